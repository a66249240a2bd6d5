"""The real engine under a seeded state machine. Every assertion is made at the vendor."""

import asyncio
from collections import Counter

from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, precondition, rule

from tests.kit import KIM, replay_here
from tests.machine.app import HOUR, flow
from tests.machine.vendor import MODES
from tests.machine.world import AT_A_SAVE, World

BOOKINGS = Counter()


class Machine(World):
    """Two workers and a front end. A call can be left hanging at a save or at the vendor."""

    def __init__(self):
        super().__init__()
        self.day, self.stored, self.withdrawn = "", {}, set()
        self.approved = {}  # by action id: the deadline of its approval

    def engine(self, dispatch):
        return self.process(flow, dispatch)

    def observe(self, change):
        """After each commit, work out from its inputs alone which claims would be legitimate."""
        session = self.session()
        entry = session.journal[-1]
        self.stored[session.revision] = session
        if entry.kind == "cancel":
            self.withdrawn |= {action.id for action in session.actions}
            confirmed = session.cancellation.effects.items()
            self.vendor.impossible |= {action_id for action_id, status in confirmed if status == "confirmed"}
        if session.state["day"] != self.day:
            self.day = session.state["day"]
            self.withdrawn |= {
                action.id for action in session.actions if action.trail[0].revision < entry.revision
            }
        self.observe_consent(session, entry)
        for action in session.actions:
            if action.status == "failed":
                self.vendor.impossible.add(action.id)
            if (
                action.status == "running"
                and action.trail[-1].revision == entry.revision
                and entry.kind == "claim"
            ):
                if action.id in self.withdrawn or not entry.at < self.approved.get(action.id, entry.at):
                    self.vendor.breaches.append("claimed without a standing approval")
                self.vendor.allowed.add(action.id)

    def observe_consent(self, session, entry):
        if entry.kind == "decision":
            approval = session.approval(entry.input["approval_id"])
            if entry.input["decision"] == "approve":
                self.approved[approval.action_id] = approval.requested_at + HOUR
            else:
                self.withdrawn.add(approval.action_id)

    # The rules

    FAULTS = st.none() | st.tuples(
        st.sampled_from(
            ["claim", "claim", "outcome", "delivery", "decision", "message", "reconcile", "cancel", "expiry"]
        ),
        st.sampled_from(AT_A_SAVE),
    )
    VENDOR = st.sampled_from(MODES)

    @initialize(verb=st.sampled_from(["book", "keyed"]), voids=st.booleans(), approved=st.booleans())
    def begin(self, verb, voids, approved):
        self.vendor.voids = voids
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
        self.fault, self.vendor.mode = fault, vendor
        self.start(
            self.engine(dispatch).decide("s", self.session().approvals[-back:][0].id, decision, by=KIM)
        )

    @precondition(lambda self: any(each.open for each in self.stored[max(self.stored)].actions))
    @rule(both=st.booleans(), fault=FAULTS, vendor=VENDOR)
    def work(self, both, fault, vendor):
        self.fault, self.vendor.mode = fault, vendor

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
        self.release(which)

    @invariant()
    def the_vendor_agrees_with_the_document(self):
        self.vendor.assert_agrees_with(self.session().actions)

    def finish(self):
        self.calm_down()
        for _ in range(2):
            self.clock.advance(days=1)
            self.start(self.engine("worker").work())
        self.the_vendor_agrees_with_the_document()
        self.assert_only_expected_errors()
        session = self.session()
        assert {each.id for each in session.actions if each.status == "succeeded"} == set(self.vendor.booked)
        assert all(session.at(revision) == stored for revision, stored in self.stored.items())
        report = self.runner.run(replay_here(flow, session))
        assert (report.status, report.compared[0]) == ("same", 2), str(report)
        BOOKINGS.update(session.action(each).name for each in self.vendor.booked)
