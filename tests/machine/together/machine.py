"""Makes features meet. Left to chance, single moves would seldom hit the moment at which that matters.

Each rule leaves something half done, and then `interrupt` does something else before it may go on.
"""

from hypothesis import strategies as st
from hypothesis.stateful import rule

from tests.machine.together.consent import asked_on_screen
from tests.machine.together.moves import DAYS, DEEDS, PROCESS, SMOOTHLY, VERBS, SingleMoves, one_of
from tests.over_time.kit import ALEX

MEANWHILE = ["message", "slow message", "outer route", "person", "rewind", "worker", "stop", "fork", "event"]
INTERRUPTION = st.tuples(one_of(MEANWHILE), VERBS, DAYS, PROCESS)


def hanging(place, how="hangs before", passes=0):
    return 0, (place, how, passes), "answers"


class TogetherMachine(SingleMoves):
    def clear_the_way(self):
        """Make the session one whose flow answers."""
        self.calm_down()
        if self.now.status != "running":
            self.rewind(self.now.revision, True, SMOOTHLY)
        if self.now.handover:
            self.take_over_or_hand_back(SMOOTHLY)

    def interrupt(self, interruption):
        what, verb, day, process = interruption
        how = (process, None, "answers")
        match what:
            case "message":
                self.write(verb, day, how)
            case "slow message":
                self.write(verb, day, (process, ("model", "hangs"), "answers"))
            case "outer route":
                self.write("steer:together", day, how)
            case "person":
                self.start(self.engine(how).take_over(self.id, by=ALEX))
                if day == "fri":
                    self.post_and_hand_back(how)
            case "rewind":
                self.rewind(1 if day == "fri" else 3, True, how)
            case "worker":
                self.work(0, False, (1, None, "answers"))
            case "stop":
                self.stop(how)
            case "fork":
                self.fork_or_go_back(0)
            case "event":
                self.event(verb if verb in DEEDS else "recall", day, how)
        if self.hanging:
            self.release(0)
        self.work(0, False, (1, None, "answers"))
        self.approve_all(self.id)
        self.calm_down()

    @rule(verb=one_of(["free", "keyed"]), vendor_is_slow=one_of([False, False, True]), then=INTERRUPTION)
    def as_an_effect_starts(self, verb, vendor_is_slow, then):
        self.clear_the_way()
        self.write(verb, "fri", (0, None, "delays") if vendor_is_slow else hanging("claim"))
        self.interrupt(then)

    @rule(then=INTERRUPTION)
    def as_an_approval_waits_in_a_sub_flow(self, then):
        self.clear_the_way()
        if "." not in self.now.step:
            self.write("enter", "fri", SMOOTHLY)
        self.write("book", "fri", SMOOTHLY)
        self.interrupt(then)

    @rule(verb=VERBS, then=INTERRUPTION)
    def as_a_message_is_answered(self, verb, then):
        self.clear_the_way()
        self.write(verb, "fri", hanging("model"))
        self.interrupt(then)

    @rule(after_a_doubt=st.booleans(), then=INTERRUPTION)
    def as_the_user_agrees(self, after_a_doubt, then):
        self.clear_the_way()
        if not asked_on_screen(self.now):
            self.write("ask", "fri", SMOOTHLY)
        if after_a_doubt:
            self.write("chat", "fri", hanging("model"))
        self.write("yes", "fri", SMOOTHLY if after_a_doubt else hanging("model"))
        self.interrupt(then)

    @rule(deed=one_of(DEEDS), moment=one_of(["hangs before", "hangs after"]), then=INTERRUPTION)
    def as_a_timer_fires(self, deed, moment, then):
        self.clear_the_way()
        self.set_a_timer(deed, "fri", SMOOTHLY)
        self.work(2, False, hanging("timer", moment))
        self.interrupt(then)

    @rule(moment=one_of(["hangs before", "hangs after", "crashes after"]), then=INTERRUPTION)
    def as_the_profile_changes(self, moment, then):
        self.clear_the_way()
        self.write("prefer", "fri", hanging("profile", moment, passes=not self.ledger.profile.fields))
        self.write_in_another_session("prefer", "fri", (1, None, "answers"))
        self.interrupt(then)

    @rule(verb=VERBS, then=INTERRUPTION)
    def as_a_caller_dies(self, verb, then):
        self.clear_the_way()
        self.write(verb, "fri", hanging("message", "crashes after"))
        self.interrupt(then)
        self.work(10, False, SMOOTHLY)
        assert not any(each.waiting for each in self.ledger.messages.values()), "a message was never answered"
