"""Each thing that a user, staff or a worker can do to one owner's sessions, and the checks that follow."""

import asyncio
import itertools
from collections import Counter
from unittest.mock import patch

from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, precondition, rule

from picoflow import Limits
from picoflow.errors import SessionEnded, TurnFailed
from tests.kit import KIM, OPERATOR, replay_here
from tests.machine.together.app import WORLD, build
from tests.machine.together.consent import asked_on_screen
from tests.machine.together.ledger import Ledger
from tests.machine.vendor import MODES
from tests.machine.world import AT_A_SAVE, World
from tests.over_time.kit import ALEX

one_of = st.sampled_from
DEEDS = [
    "free",
    "keyed",
    "book",
    "ask",
    "look",
    "change",
    "prefer",
    "enter",
    "done",
    "human",
    "speak",
    "fail",
]
SCREENED = ["note", "choke", "refuse:together", "refuse:middle", "steer:together", "steer:middle"]
VERBS = one_of(DEEDS) | one_of(["ask", "book", "enter", "prefer", "chat"]) | one_of(SCREENED)
DAYS, PROCESS = one_of(["fri", "fri", "mon"]), st.integers(0, 1)
IN_FLIGHT = st.tuples(one_of(["model", "model", "model", "hook", "job"]), st.just("hangs"), one_of([0, 0, 1]))
AT_THE_STORE = st.tuples(one_of(["save", "save", "load"]), one_of(AT_A_SAVE), st.integers(0, 4))
HOW = st.tuples(PROCESS, st.one_of(st.none(), IN_FLIGHT, AT_THE_STORE), one_of(MODES))
SMOOTHLY = (0, None, "answers")
SEEN = Counter()
"""How often each thing of interest happened, so that a test can tell that the machine got there."""


class SingleMoves(World):
    """The rules act on `self.id`, which is one of two sessions or a fork."""

    def __init__(self):
        super().__init__()
        WORLD.set(self)
        self.ledger, self.id = Ledger(self.vendor, self.session), "s"
        self.engines, self.sent, self.numbers = {}, [], itertools.count(1)

    def observe(self, change):
        self.ledger.observe(change)

    @property
    def now(self):
        return self.ledger.sessions[self.id]

    def engine(self, how):
        """Set the faults, and return a process. The second has no cache. One that crashed restarts."""
        number, self.fault, self.vendor.mode = how
        if number not in self.engines or self.engines[number] in self.crashed:
            options = {"limits": Limits(cache_bytes=0)} if number else {}
            self.engines[number] = self.process(self.flow, self.dispatch if number else "inline", **options)
        return self.engines[number]

    def write(self, verb, day, how):
        tag = f"#{next(self.numbers)}"
        if verb == "yes":
            self.ledger.consent[self.id].agrees_to[tag] = asked_on_screen(self.now)
        self.send(self.id, f"{verb} {day} {tag}", how)

    def send(self, session_id, text, how):
        engine, tag = self.engine(how), text.split()[-1]
        request_id = None if tag.endswith("5") and "choke" not in text else tag

        async def call():
            try:
                await engine.run(
                    "together", text, session_id=session_id, owner="guest", request_id=request_id
                )
            except (TurnFailed, SessionEnded):
                is_only_try = self.sent.count((session_id, text)) <= 1
                if is_only_try and tag in self.ledger.messages[session_id].waiting:
                    self.vendor.breaches.append(
                        f"message {tag} is still waiting, and its caller was told it failed"
                    )
                raise
            if self.ledger.messages[session_id].fates.get(tag) not in ("answered", "with a person"):
                self.vendor.breaches.append(f"message {tag} was acknowledged, and is not answered")

        self.sent += [(session_id, text)] if request_id else []
        self.start(call())

    @initialize(
        on_busy=one_of(["merge", "merge", "queue"]),
        dispatch=one_of(["inline", "worker"]),
        voids=st.booleans(),
        depth=one_of([0, 1, 1, 2]),
    )
    def begin(self, on_busy, dispatch, voids, depth):
        self.flow, self.dispatch, self.vendor.voids = build(on_busy), dispatch, voids
        for verb in ["enter"] * depth or ["chat"]:
            self.write(verb, "fri", SMOOTHLY)

    # The user

    @rule(verb=VERBS, day=DAYS, how=HOW)
    def message(self, verb, day, how):
        self.write(verb, day, how)

    @rule(verb=one_of(DEEDS), day=DAYS, how=HOW)
    def set_a_timer(self, verb, day, how):
        self.write(f"later:{verb}", day, how)

    @rule(word=one_of(["yes", "yes", "yes", "no"]), how=HOW)
    def answer(self, word, how):
        if not asked_on_screen(self.now):
            self.write("ask", "fri", SMOOTHLY)
        self.write(word, "fri", how)

    @rule(back=one_of([1, 1, 2, 3]), how=HOW)
    def send_again(self, back, how):
        self.send(*self.sent[-back:][0], how)

    @rule(how=HOW)
    def let_the_flow_speak(self, how):
        self.start(self.engine(how).run("together", session_id=self.id))

    @precondition(lambda self: self.hanging)
    @rule(which=st.integers(0, 3))
    def stop_waiting(self, which):
        if waiting := [task for task in self.tasks if not task.done()]:
            waiting[which % len(waiting)].cancel()
            self.start(None)

    @rule(verb=one_of(["prefer", "note"]), day=DAYS, how=HOW)
    def write_in_another_session(self, verb, day, how):
        self.send("t", f"{verb} {day} #{next(self.numbers)}", how)

    # Staff and other systems

    @rule(decision=one_of(["approve"] * 4 + ["reject", "revoke"]), how=HOW)
    def decide(self, decision, how):
        if not any(each.live and each.role for each in self.now.approvals):
            self.write("book", "fri", SMOOTHLY)
        if asked := [each for each in self.now.approvals if each.role]:
            self.start(self.engine(how).decide(self.id, asked[-1].id, decision, by=KIM))

    @rule(how=HOW)
    def take_over_or_hand_back(self, how):
        engine = self.engine(how)
        self.start((engine.hand_back if self.now.handover else engine.take_over)(self.id, by=ALEX))

    @precondition(lambda self: self.now.handover)
    @rule(how=HOW)
    def post_and_hand_back(self, how):
        self.start(self.engine(SMOOTHLY).post(self.id, "Anything else?", by=ALEX))
        self.start(self.engine(how).hand_back(self.id, by=ALEX, note="Done by hand."))

    @rule(verb=one_of([*DEEDS, "recall", "recall"]), day=DAYS, how=HOW)
    def event(self, verb, day, how):
        tag = f"#{next(self.numbers)}"
        event = ("recall", tag) if verb == "recall" else ("due", [verb, day, tag, self.clock().isoformat()])
        self.start(self.engine(how).send(self.id, *event))

    @rule(back=one_of([0, 1, 2, 3, 5, 8, 99]), force=st.booleans(), how=HOW)
    def rewind(self, back, force, how):
        self.start(self.engine(how).rewind(self.id, max(self.now.revision - back, 1), force=force))

    @precondition(lambda self: self.hanging or self.now.timers or self.now.unanswered)
    @rule(how=HOW)
    def stop(self, how):
        self.start(self.engine(how).cancel(self.id))

    @precondition(lambda self: self.id != "s" or len(self.ledger.sessions) < 4)
    @rule(back=one_of([0, 1, 2, 5]))
    def fork_or_go_back(self, back):
        if self.id != "s":
            self.id = "s"
            return
        self.id, revision = f"fork{next(self.numbers)}", max(self.now.revision - back, 1)
        with patch(
            "picoflow.engine.random_id", lambda: self.id
        ):  # Workers take sessions in the order of ids.
            self.start(self.engine(SMOOTHLY).fork("s", revision))

    @precondition(lambda self: any(each.parked for each in self.now.timers))
    @rule(resolution=one_of(["redeliver", "failed"]), how=HOW)
    def resolve(self, resolution, how):
        parked = next(each for each in self.now.timers if each.parked)
        self.start(self.engine(how).resolve(self.id, parked.id, resolution, by=OPERATOR))

    # Workers and time

    @rule(minutes=one_of([0, 2, 2, 2, 10, 61]), both=st.booleans(), how=HOW)
    def work(self, minutes, both, how):
        self.clock.advance(minutes=minutes)
        engines = [self.engine((1 - how[0], *how[1:]))] * both + [self.engine(how)]

        async def workers():
            await asyncio.gather(*[each.work() for each in engines], return_exceptions=True)

        self.start(workers())

    @precondition(lambda self: self.hanging)
    @rule()
    def processes_poll(self):
        self.runner.get_loop().seconds += 0.5
        self.start(None)

    @precondition(lambda self: self.hanging)
    @rule(which=st.integers(0, 3), how=HOW)
    def let_go(self, which, how):
        _, self.fault, self.vendor.mode = how
        self.release(which)

    @invariant()
    def nothing_has_gone_wrong(self):
        actions = self.ledger.actions
        self.vendor.assert_agrees_with(actions)
        tags = [each.args["tag"] for each in actions if each.id in self.vendor.booked]
        assert len(tags) == len(set(tags)), "two bookings for one message"

    def finish(self):
        self.nothing_has_gone_wrong()
        self.calm_down()
        for hours in 0, 2, 2, 2:  # An outcome or a timer is tried three times.
            for session in list(self.ledger.sessions.values()):
                if session.handover:
                    self.start(self.engine(SMOOTHLY).hand_back(session.id, by=ALEX))
                self.approve_all(session.id)
            self.clock.advance(hours=hours)
            self.start(self.engine(SMOOTHLY).work())
        self.nothing_has_gone_wrong()
        self.assert_only_expected_errors()
        assert all(task.done() for task in self.tasks), "a call never returned"
        assert not self.ledger.profile.outstanding, "a change never reached the profile"
        for session in self.ledger.sessions.values():
            assert not self.ledger.messages[session.id].waiting, "a message was never answered"
            assert all(each.parked for each in session.timers) or session.handover, "a timer never fired"
            if any(entry.result and not entry.error for entry in session.journal):
                report = self.runner.run(replay_here(self.flow, session))
                assert report.status == "same", f"it does not replay: {report}"
            self.count(session)

    def approve_all(self, session_id):
        """So that an effect which should have been withdrawn, and was not, does reach the vendor."""
        for approval in self.ledger.sessions[session_id].approvals:
            if approval.role and approval.status == "pending":
                self.start(self.engine(SMOOTHLY).decide(session_id, approval.id, "approve", by=KIM))

    def count(self, session):
        own = session.journal[session.origin.revision if session.origin else 0 :]
        SEEN.update(entry.kind for entry in own if not entry.failed)
        SEEN.update("merged" for entry in own if entry.closed and len(entry.closed.revisions) > 1)
        SEEN.update(self.ledger.messages[session.id].fates.values())
        if not session.origin:
            booked = [each for each in session.actions if each.id in self.vendor.booked]
            SEEN.update(f"booked {each.name}" for each in booked)
            SEEN.update("booked in a sub-flow" for each in booked if each.scope)
