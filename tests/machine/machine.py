"""The real engine under a seeded state machine. Every assertion is made at the vendor."""

import asyncio
from collections import Counter

from hypothesis import Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from picoflow import EffectFailed, Engine, PicoflowError, Session
from picoflow.document.change import Change
from picoflow.errors import StoreUnavailable
from picoflow_stores.memory import MemoryStore
from tests.kit import KIM, Clock, Tampered, replay_here
from tests.machine.app import HOUR, flow


class Crash(BaseException):
    """The process is gone: nothing after this point in it happens."""


class Machine(RuleBasedStateMachine):
    """Two workers and a front end. A call can be left hanging at a save or at the vendor."""

    def __init__(self):
        super().__init__()
        self.runner, self.store, self.clock = asyncio.Runner(), MemoryStore(), Clock()
        self.engines, self.hanging, self.tasks = [], [], []
        self.bookings, self.voided, self.voids = [], set(), False
        self.fault, self.at_vendor = None, "answers"
        self.day, self.stored = "", {}
        self.approved = {}  # by action id: the day and the deadline that were approved
        self.allowed, self.withdrawn, self.impossible = set(), set(), set()
        self.breaches = []

    # The vendor

    async def order(self, key, action_id):
        mode, self.at_vendor = self.at_vendor, "answers"
        if action_id not in self.allowed:
            self.breaches.append("an effect was called with no valid claim")
        if mode == "delays":
            await self.hang()
        if mode == "declines" or key in self.voided:
            raise EffectFailed("no")
        if mode != "never hears":
            if action_id in self.impossible:
                self.breaches.append("booked after failed or confirmed")
            ignores_repeats = self.session().action(action_id).name == "keyed"
            if not (ignores_repeats and (key, action_id) in self.bookings):
                self.bookings.append((key, action_id))
        if mode in ("never hears", "loses the response"):
            raise ConnectionError
        return key

    def find(self, key):
        if key in dict(self.bookings):
            return key
        if self.voids:
            self.voided.add(key)
            raise EffectFailed("voided")
        raise LookupError

    # The store

    async def hang(self):
        self.hanging.append(event := asyncio.Event())
        await event.wait()

    def engine(self, dispatch):
        async def around(kind, save):
            if dead:
                raise Crash
            await asyncio.sleep(0)  # the store is a round trip away
            how = None
            if self.fault and self.fault[0] == kind:
                how, self.fault = self.fault[1], None
            if how == "hangs before":
                await self.hang()
            saved = how != "crashes before" and await save()
            if saved:
                self.observe()
            if how == "hangs after":
                await self.hang()
            if how == "loses the acknowledgement":
                raise StoreUnavailable("no answer")
            if how in ("crashes before", "crashes after"):
                dead.append(True)
                raise Crash
            return saved

        dead = []
        self.engines.append(
            Engine([flow], store=Tampered(self.store, around), clock=self.clock, deps=self, dispatch=dispatch)
        )
        return self.engines[-1]

    def session(self):
        stored = self.store._sessions["s"]
        return Session.from_change(Change.from_json(stored.head, stored.rows))

    def observe(self):
        """After each commit, work out from its inputs alone which claims would be legitimate."""
        session = self.session()
        entry = session.journal[-1]
        self.stored[session.revision] = session
        if entry.kind == "cancel":
            self.withdrawn |= {action.id for action in session.actions}
            confirmed = session.cancellation.effects.items()
            self.impossible |= {action_id for action_id, status in confirmed if status == "confirmed"}
        if session.state["day"] != self.day:
            self.day = session.state["day"]
            self.withdrawn |= {
                action.id for action in session.actions if action.trail[0].revision < entry.revision
            }
        self.observe_consent(session, entry)
        for action in session.actions:
            if action.status == "failed":
                self.impossible.add(action.id)
            if (
                action.status == "running"
                and action.trail[-1].revision == entry.revision
                and entry.kind == "claim"
            ):
                if action.id in self.withdrawn or not entry.at < self.approved.get(action.id, entry.at):
                    self.breaches.append("claimed without a standing approval")
                self.allowed.add(action.id)

    def observe_consent(self, session, entry):
        if entry.kind == "decision":
            approval = session.approval(entry.input["approval_id"])
            if entry.input["decision"] == "approve":
                self.approved[approval.action_id] = approval.requested_at + HOUR
            else:
                self.withdrawn.add(approval.action_id)

    def start(self, work):
        """Run until everything has ended or hangs."""

        async def settle():
            if work:
                self.tasks.append(asyncio.ensure_future(work))
            for _ in range(400):  # a call that waits for another's claim polls, and never goes idle
                await asyncio.sleep(0)
                if not asyncio.get_running_loop()._ready:
                    break

        self.runner.run(settle())

    # The rules

    FAULTS = st.none() | st.tuples(
        st.sampled_from(
            ["claim", "claim", "outcome", "delivery", "decision", "message", "reconcile", "cancel", "expiry"]
        ),
        st.sampled_from(
            [
                "hangs before",
                "hangs before",
                "hangs after",
                "crashes before",
                "crashes after",
                "loses the acknowledgement",
            ]
        ),
    )
    VENDOR = st.sampled_from(
        ["answers", "answers", "delays", "declines", "never hears", "loses the response"]
    )

    @initialize(verb=st.sampled_from(["book", "keyed"]), voids=st.booleans(), approved=st.booleans())
    def begin(self, verb, voids, approved):
        self.voids = voids
        self.start(self.engine("worker").run("machine", f"{verb} fri", session_id="s", owner="guest"))
        if approved:
            self.start(self.engine("worker").decide("s", self.session().approvals[0].id, "approve", by=KIM))

    @rule(
        text=st.sampled_from(
            ["change mon", "change fri", "book mon", "book fri", "keyed mon", "chat", "fail"]
        ),
        fault=FAULTS,
    )
    def message(self, text, fault):
        self.fault = fault
        self.start(self.engine("inline").run("machine", text, session_id="s"))

    @precondition(lambda self: any(each.live for each in self.stored[max(self.stored)].approvals))
    @rule(
        back=st.sampled_from([1, 1, 1, 2]),
        decision=st.sampled_from(["approve"] * 4 + ["reject", "revoke"]),
        dispatch=st.sampled_from(["worker", "inline"]),
        fault=FAULTS,
        vendor=VENDOR,
    )
    def decide(self, back, decision, dispatch, fault, vendor):
        self.fault, self.at_vendor = fault, vendor
        self.start(
            self.engine(dispatch).decide("s", self.session().approvals[-back:][0].id, decision, by=KIM)
        )

    @precondition(lambda self: any(each.open for each in self.stored[max(self.stored)].actions))
    @rule(both=st.booleans(), fault=FAULTS, vendor=VENDOR)
    def work(self, both, fault, vendor):
        self.fault, self.at_vendor = fault, vendor

        async def workers():
            await asyncio.gather(
                *[self.engine("worker").work() for _ in range(1 + both)], return_exceptions=True
            )

        self.start(workers())

    @precondition(lambda self: self.stored[max(self.stored)].due_at)
    @rule(fault=FAULTS)
    def cancel(self, fault):
        self.fault = fault
        self.start(self.engine("worker").cancel("s"))

    @rule(minutes=st.sampled_from([2, 2, 2, 61]))
    def time_passes(self, minutes):
        self.clock.advance(minutes=minutes)

    @precondition(lambda self: self.hanging)
    @rule(which=st.integers(0, 3))
    def let_go(self, which):
        self.hanging.pop(which % len(self.hanging)).set()
        self.start(None)

    @invariant()
    def the_vendor_agrees_with_the_document(self):
        assert not self.breaches, self.breaches
        session, booked = self.session(), [action_id for _, action_id in self.bookings]
        assert len(booked) == len(set(booked)), "two bookings for one approval"
        assert {action.id for action in session.actions if action.status == "succeeded"} <= set(booked)
        assert all(session.action(each).status in ("running", "unknown", "succeeded") for each in booked)

    def teardown(self):
        try:
            if self.stored:
                self.finish()
        finally:
            for task in self.tasks:
                task.add_done_callback(lambda task: task.cancelled() or task.exception())
            self.runner.close()

    def finish(self):
        self.fault, self.at_vendor = None, "answers"
        while self.hanging:
            self.let_go(which=0)
        for _ in range(2):
            self.clock.advance(days=1)
            self.start(self.engine("worker").work())
        self.the_vendor_agrees_with_the_document()
        errors = [task.exception() for task in self.tasks if task.done() and not task.cancelled()]
        assert all(isinstance(error, PicoflowError | Crash | None) for error in errors), errors
        session = self.session()
        assert {a.id for a in session.actions if a.status == "succeeded"} == {
            each for _, each in self.bookings
        }
        assert all(session.at(revision) == stored for revision, stored in self.stored.items())
        report = self.runner.run(replay_here(flow, session))
        assert (report.status, report.compared[0]) == ("same", 2), str(report)
        BOOKINGS.update(session.action(each).name for _, each in self.bookings)


BOOKINGS = Counter()


def explore(machine, histories):
    """It stops at the first breach, so a test that expects one can allow many histories."""
    options = settings(
        max_examples=histories, stateful_step_count=16, phases=[Phase.generate], report_multiple_bugs=False
    )
    run_state_machine_as_test(seed(1)(machine), settings=options)
