"""No effect runs without the consent that it asks for, given after it was shown."""

from collections import defaultdict

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import initialize, precondition, rule

from picoflow import Actor
from picoflow.actions import approvals
from picoflow.runtime.draft_runner import DraftRunner
from picoflow.turn import confirmation
from tests.kit import GUEST, KIM
from tests.machine.app import HOUR
from tests.machine.machine import BOOKINGS, Machine
from tests.machine.world import explore, play

pytestmark = pytest.mark.slow
LEE = Actor("lee", roles=["supervisor"])
DELAYS = st.sampled_from([None, ("message", "hangs before")]) | Machine.FAULTS
SIGNERS = st.sampled_from([[KIM, LEE], [LEE, KIM], [KIM, KIM], [LEE], [GUEST]])
SEATS = st.sampled_from([None, None, None, 2])


class ConsentMachine(Machine):
    """It works out who consented to what from the users' side: what was on their screen as they wrote."""

    def __init__(self):
        super().__init__()
        self.on_screen = {}  # by the text of an answer: the actions that its writer was being asked about
        self.signatures = defaultdict(set)
        self.front = None

    def observe_consent(self, session, entry):
        if entry.kind == "decision":
            approval = session.approval(entry.input["approval_id"])
            if entry.input["decision"] != "approve":
                self.withdrawn.add(approval.action_id)
                return
            if approval.status == "superseded":  # The decision was a correction.
                approval = session.approvals[-1]
            signed = self.signatures[approval.action_id]
            signed.add(entry.actor.id)
            needs = {"ask": {"guest"}, "large": {"kim", "lee"}}.get(approval.name, signed - {"guest"})
            if needs and needs <= signed:
                self.approved[approval.action_id] = approval.requested_at + HOUR
        for message in session.messages:
            if message.revision == entry.revision and message.content[:3] == "yes" and not entry.failed:
                self.approved |= {
                    each.action_id: each.requested_at + HOUR for each in self.on_screen[message.content]
                }

    def write(self, text, same_process, **options):
        if not (same_process and self.front):
            self.front = self.engine("inline")
        self.start(self.front.run("machine", text, session_id="s", owner="guest", **options))

    @initialize(verb=st.sampled_from(["ask", "large"]), voids=st.booleans())
    def begin(self, verb, voids):
        self.vendor.voids = voids
        self.write(f"{verb} fri", same_process=False)

    @rule(text=st.sampled_from(["ask mon", "ask fri", "large fri"]), same_process=st.booleans(), fault=DELAYS)
    def request(self, text, same_process, fault):
        self.fault = fault
        self.write(text, same_process)

    @rule(
        word=st.sampled_from(["yes"] * 4 + ["no"]),
        same_process=st.booleans(),
        fault=DELAYS,
        vendor=Machine.VENDOR,
    )
    def answer(self, word, same_process, fault, vendor):
        self.fault, self.vendor.mode = fault, vendor
        session, text = self.session(), f"{word} {len(self.on_screen)}"
        last = [each for each in session.messages if each.spoken][-1]
        self.on_screen[text] = [
            each
            for each in session.approvals
            if each.status == "pending"
            and each.name == "ask"
            and last.content.endswith(f"{each.args['day']}?")
        ]
        self.write(text, same_process, request_id=text)

    @rule(day=st.sampled_from(["mon", "fri"]), same_process=st.booleans())
    def say_yes_too_early(self, day, same_process):
        """The answer is written while the request is on its way, and is saved after it."""
        hanging = len(self.hanging)
        self.request(f"ask {day}", same_process, ("message", "hangs before"))
        self.answer("yes", same_process, None if same_process else ("message", "hangs before"), "answers")
        while len(self.hanging) > hanging:
            self.let_go(hanging)

    @precondition(lambda self: self.on_screen)
    @rule()
    def send_the_last_answer_again(self):
        self.fault, text = None, list(self.on_screen)[-1]
        self.write(text, same_process=False, request_id=text)

    @rule()
    def a_person_asks_something_else(self):
        self.start(self.engine("worker").post("s", "Is that all", by=KIM))

    @rule(people=SIGNERS, seats=SEATS, fault=Machine.FAULTS)
    def request_and_sign(self, people, seats, fault):
        """Left to chance, few large requests would still be waiting when people come to sign."""
        self.request("large fri", same_process=False, fault=None)
        self.sign(people, seats, fault)

    @precondition(lambda self: any(each.live for each in self.stored[max(self.stored)].approvals))
    @rule(people=SIGNERS, seats=SEATS, fault=Machine.FAULTS)
    def sign(self, people, seats, fault):
        """The last of these people may correct the request."""
        self.fault = fault
        for n, by in enumerate(people, 1):
            args = {"seats": seats} if seats and n == len(people) else None
            approval = self.session().approvals[-1]
            self.start(self.engine("inline").decide("s", approval.id, "approve", by=by, args=args))


def test_no_history_books_without_consent_and_each_replays_the_same():
    BOOKINGS.clear()
    explore(ConsentMachine, 80)
    assert BOOKINGS["ask"] > 5 and BOOKINGS["large"] > 5, BOOKINGS  # so that it cannot pass by never booking


def a_yes_overtakes_its_question(machine):
    machine.begin("ask", voids=True)
    machine.say_yes_too_early("mon", same_process=False)


def a_yes_answers_something_else(machine):
    machine.begin("ask", voids=True)
    machine.a_person_asks_something_else()
    machine.answer("yes", same_process=False, fault=None, vendor="answers")


def one_person_signs_twice(machine):
    machine.begin("large", voids=True)
    machine.sign([KIM, KIM], seats=None, fault=None)


def everything_is_shown(turn):
    return {each.id for each in turn.draft.actions.asked_in_chat()}


@pytest.mark.parametrize(
    ("history", "fault"),
    [
        (a_yes_overtakes_its_question, (DraftRunner, "_with_arrival", lambda self, trigger, base: trigger)),
        (a_yes_answers_something_else, (confirmation, "still_shown", everything_is_shown)),
        (one_person_signs_twice, (approvals, "has_approved", lambda approval, by: False)),
    ],
)
def test_the_machine_notices_a_planted_fault(monkeypatch, history, fault):
    play(ConsentMachine, history)
    monkeypatch.setattr(*fault)
    with pytest.raises(AssertionError, match="without a standing approval"):
        play(ConsentMachine, history)
