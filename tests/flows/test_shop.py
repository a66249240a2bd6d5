"""Whole conversations with the bundled shop. Each ends by replaying its sessions."""

import asyncio
import tomllib
from decimal import Decimal
from functools import partial

import pytest

from picoflow import Actor, EffectFailed, NotAuthorized, StaleDecision, TurnFailed
from picoflow.testing import FunctionModel, call
from picoflow_flows.shop import shop
from picoflow_flows.shop.back_office import BackOffice
from picoflow_flows.shop.offline import offline
from tests.kit import GUEST, KIM, ROOT, Gate, cli, named, replay_here, said
from tests.over_time.kit import ALEX, started

LEE = Actor("lee", roles=["supervisor"])
ANN = "I am ann@example.com, postcode 10115"
ELM = {"street": "5 Elm Street", "city": "Westford", "postcode": "30159"}
NUDGE = "Are you still there? I need your answer before I can go on.\n\nShall I cancel order {}?"
RETURNED, REFUNDED = ("return", "A-1005", 0), ("refund", "A-1005", Decimal(480))


class WatchedOffice(BackOffice):
    """It lists every write that it is asked for, refused or repeated, and can lose some, or their answers."""

    def __init__(self):
        super().__init__()
        self.asked, self.loses, self.loses_answer_to = [], [], []

    async def _write(self, key, kind, *args, **options):
        self.asked.append(kind)
        if kind in self.loses:
            self.loses.remove(kind)
            self.arrives_late = partial(super()._write, key, kind, *args, **options)
            raise ConnectionError("the request was lost")
        order = await super()._write(key, kind, *args, **options)
        if kind in self.loses_answer_to:
            self.loses_answer_to.remove(kind)
            raise ConnectionError("the response was lost")
        return order


class Desk:
    """The shop on its offline model, which gives way to a script while there is one."""

    def __init__(self, engines, **options):
        self.office, self.script, self.requests, self.session_ids = WatchedOffice(), [], [], set()
        self.engine = engines(shop, deps=self.office, model=FunctionModel(self._reply), **options)

    async def _reply(self, request):
        self.requests.append(request)
        scripted = self.script.pop(0) if self.script else offline.reply
        if isinstance(scripted, Gate):
            return await scripted.passing()
        return scripted(request) if callable(scripted) else scripted

    async def say(self, *texts, script=(), session="s", owner="guest"):
        self.script += script
        self.session_ids.add(session)
        for text in texts:
            reply = await self.engine.run("shop", text, session_id=session, owner=owner)
        assert self.script == []
        return reply

    async def say_at_once(self, first, *others):
        """Send the other messages while the model is still thinking about the first."""
        self.script.append(gate := Gate())
        self.session_ids.add("s")
        run = partial(self.engine.run, "shop", session_id="s", owner="guest")
        *earlier, reply = await asyncio.gather(await started(run(first), gate), *map(run, others))
        assert earlier == [reply] * len(others)
        return reply

    async def wait(self, session="s", **time):
        """Let time pass, and return what the shop says meanwhile."""
        before = len(said(await self.engine.get(session), "assistant"))
        self.engine.clock.advance(**time)
        await self.engine.work()
        return "\n\n".join(said(await self.engine.get(session), "assistant")[before:])

    async def approve(self, *reviewers):
        (approval,) = await self.engine.approvals()
        for reviewer in reviewers:
            reply = await self.engine.decide(approval.session_id, approval.id, "approve", by=reviewer)
        return reply

    def last_results(self, count=1):
        return [each.content for each in self.requests[-1].messages if each.role == "tool"][-count:]


@pytest.fixture
async def desk(engines, sqlite_url, clock):
    yield (desk := Desk(engines, store=sqlite_url, clock=clock))
    for session_id in desk.session_ids:
        report = await replay_here(shop, await desk.engine.get(session_id))
        assert report.status == "same", report


async def test_a_customer_looks_up_cancels_redirects_and_returns_orders(desk):
    assert "postcode" in (await desk.say("Cancel A-1001")).text
    assert [card["order"] for card in (await desk.say(ANN)).cards] == [f"A-100{n}" for n in range(1, 7)]
    (card,) = (await desk.say("Where is a-1003?")).cards
    assert (card["item"], card["total"], card["status"]) == ("rain jacket", "€89.00", "shipped")

    assert (await desk.say("Please cancel order A-1001")).text.endswith("Shall I cancel order A-1001?")
    assert desk.office.asked == []
    assert (await desk.say("Yes, please!")).text == "Order A-1001 is cancelled."

    asked = await desk.say("send A-1002 to 5 Elm Street, Westford 30159")
    assert asked.text.endswith("Shall I send order A-1002 to 5 Elm Street, Westford 30159?")
    assert (await desk.say("ok")).text == "Order A-1002 will go to 5 Elm Street, Westford 30159."

    reply = await desk.say("I'd like to return A-1004", "yes")
    assert reply.text == "The return of order A-1004 is booked.\n\nI have refunded €40.00 for order A-1004."
    assert await desk.office.writes() == [
        ("cancel", "A-1001", 0),
        ("redirect", "A-1002", 0),
        ("return", "A-1004", 0),
        ("refund", "A-1004", 40),
    ]
    assert len(desk.office.asked) == 4


@pytest.mark.parametrize(
    "text",
    [
        "don't cancel",
        "don't cancel A-1001",
        "yes but change the address",
        "yes?",
        "yes, if it is free",
        "yes no",
        "not sure",
        "Can I still cancel A-1002?",
        "cancel A-1002?",
        "cancel A-1001 and A-1002",
        "return A-1004 or A-1005",
        "send A-1002 to my mother",
        "yesterday",
    ],
)
async def test_the_offline_rules_ask_again_when_a_message_is_unclear(desk, text):
    asked = await desk.say(ANN, "cancel A-1001")
    reply = await desk.say(text)
    assert reply.text.startswith("I am not sure")
    assert reply.text.endswith("Shall I cancel order A-1001?")
    assert ([each.id for each in reply.approvals], desk.office.asked) == ([asked.approvals[0].id], [])


async def test_a_no_declines_and_a_later_yes_finds_nothing_to_confirm(desk):
    reply = await desk.say(ANN, "cancel A-1001", "No, thanks")
    assert (reply.text, reply.approvals) == ("The change was declined, so I have not made it.", [])
    assert (await desk.say("yes")).text.startswith("I am not sure")
    assert desk.office.asked == []


@pytest.mark.parametrize("correction", ["sorry, cancel A-1002 instead", "sorry, order A-1002"])
async def test_a_correction_replaces_the_request_and_only_it_is_carried_out(desk, correction):
    reply = await desk.say(ANN, "cancel A-1001", correction)
    assert reply.text == "I need a yes or a no from you first.\n\nShall I cancel order A-1002?"
    await desk.say("yes")
    assert await desk.office.writes() == [("cancel", "A-1002", 0)]


async def test_one_yes_confirms_neither_of_two_requests(desk):
    reply = await desk.say(ANN, "cancel A-1001", "return A-1004", "yes")
    assert (reply.text.startswith("I cannot tell which"), len(reply.approvals)) == (True, 2)
    assert ((await desk.say("no")).approvals, desk.office.asked) == ([], [])


@pytest.mark.parametrize(
    ("text", "refusal"),
    [
        ("cancel A-1003", "A-1003 is shipped"),
        ("send A-1004 to 5 Elm Street, Westford 30159", "A-1004 is delivered"),
        ("send A-1001 to 4 Mill Lane, Northam 10115", "already going to that address"),
        ("send A-1001 to 5 <b>Elm</b>, Westford 30159", "cannot use that address"),
        ("return A-1001", "A-1001 is processing"),
        ("return A-1006", "more than 30 days ago"),
        ("cancel A-9999", "A-9999 is not among"),
        ("where is A-1007", "A-1007 is not among"),
    ],
)
async def test_what_the_shop_does_not_allow_is_refused_before_anyone_is_asked(desk, text, refusal):
    reply = await desk.say(ANN, text)
    assert refusal in reply.text
    assert (reply.cards, (await desk.engine.get("s")).actions) == ([], [])


@pytest.mark.parametrize("text", ["cancel A-1001", "send A-1001 to 5 Elm Street, Westford 30159"])
async def test_an_order_that_ships_while_the_customer_thinks_is_left_alone(desk, text):
    await desk.say(ANN, text)
    await BackOffice().ship("warehouse", "A-1001")
    assert "could not be made" in (await desk.say("yes")).text
    assert desk.office.asked == []


async def test_one_conversation_signs_in_merges_nudges_hands_over_and_remembers(desk):
    assert (await desk.say("Hello")).step == "verify.ask"
    reply = await desk.say_at_once("ann@example.com", "10115")
    assert (reply.step, reply.text.startswith("Hello, Ann.\n\nA-1001: desk lamp")) == ("desk", True)

    await desk.say_at_once("cancel order A-1001", "sorry, order A-1002")
    assert await desk.wait(minutes=10) == NUDGE.format("A-1002")
    assert (await desk.say("yes")).text == "Order A-1002 is cancelled."
    await desk.say("reminders off", "return A-1005", "yes", "talk to a person")

    await desk.engine.take_over("s", by=ALEX)
    assert (await desk.say("When do I get my money?")).text == ""
    await desk.engine.post("s", "Tomorrow.", by=ALEX)
    await desk.engine.hand_back("s", by=ALEX)
    await desk.wait(days=1)
    await desk.approve(KIM, LEE)

    assert await desk.office.writes() == [("cancel", "A-1002", 0), RETURNED, REFUNDED]
    assert await desk.engine.profile("guest") == {"reminders": False}
    assert (await replay_here(shop, await desk.engine.get("s"))).status == "same"


@pytest.mark.parametrize(
    ("texts", "question"),
    [
        (["cancel A-1001", "sorry, A-1002"], "cancel order A-1002"),
        (["cancel a-1001", "Sorry, I meant order A-1003", "actually a-1002, thanks"], "cancel order A-1002"),
        (["return A-1005", "sorry, A-1004"], "book the return of order A-1004"),
        (
            ["send A-1001 to 5 Elm Street, Westford 30159", "sorry, A-1002"],
            "send order A-1002 to 5 Elm Street, Westford 30159",
        ),
    ],
)
async def test_a_request_that_is_corrected_at_once_is_never_proposed(desk, texts, question):
    await desk.say(ANN)
    assert (await desk.say_at_once(*texts)).text.endswith(f"Shall I {question}?")
    assert len((await desk.engine.get("s")).actions) == 1


@pytest.mark.parametrize(
    "texts",
    [
        ["cancel A-1002", "no, wait"],
        ["cancel A-1002", "return A-1004"],
        ["cancel A-1002", "A-1001"],
        ["cancel A-1002", "sorry, A-1001?"],
        ["don't cancel A-1002", "sorry, A-1001"],
        ["talk to a person", "no, wait"],
        ["cancel A-1002", "talk to a person"],
        ["yes", "no, wait"],
        ["yes", "sorry, A-1002"],
        ["no", "yes"],
    ],
    ids=" / ".join,
)
async def test_the_offline_rules_ask_again_when_messages_together_are_unclear(desk, texts):
    asked = await desk.say(ANN, "cancel A-1001")
    reply = await desk.say_at_once(*texts)
    assert reply.text.startswith("I am not sure")
    assert ([each.id for each in reply.approvals], desk.office.asked) == ([asked.approvals[0].id], [])


async def test_a_bare_correction_is_not_applied_to_a_change_that_is_made_or_to_a_look_up(desk):
    assert (await desk.say(ANN, "cancel A-1001", "yes", "sorry, A-1002")).approvals == []
    reply = await desk.say("return A-1004", "where is A-1003?", "sorry, A-1005")
    assert [each.args for each in reply.approvals] == [{"order_id": "A-1004"}]


async def test_an_open_question_gets_one_nudge_ten_minutes_after_the_last_message(desk):
    await desk.say(ANN, "cancel A-1001")
    assert await desk.wait(minutes=9) == ""
    await desk.say("Hm")
    assert await desk.wait(minutes=9) == ""
    assert await desk.wait(minutes=1) == NUDGE.format("A-1001")
    assert await desk.wait(hours=1) == ""


@pytest.mark.parametrize("texts", [[ANN], [ANN, "cancel A-1001", "yes"], [ANN, "return A-1005", "yes"]])
async def test_a_customer_who_owes_no_answer_is_left_in_peace(desk, texts):
    await desk.say(*texts)
    assert await desk.wait(hours=1) == ""


async def test_a_wish_for_no_reminders_holds_in_that_owners_later_chats_and_no_others(desk):
    await desk.say(ANN, "Reminders off, please", session="first")
    await desk.say(ANN, "cancel A-1001")
    assert await desk.wait(minutes=10) == ""
    await desk.say(ANN, "cancel A-1001", session="other", owner="bob")
    assert await desk.wait("other", minutes=10) == NUDGE.format("A-1001")
    await desk.say("reminders on")
    assert await desk.wait(minutes=10) == NUDGE.format("A-1001")


async def test_a_chat_with_no_owner_can_look_orders_up_and_has_no_preferences(desk):
    assert "A-1003: rain jacket" in (await desk.say(ANN, owner=None)).text
    assert "cannot remember" in (await desk.say("reminders off", owner=None)).text
    await desk.say("Stop them", script=[call("set_reminders", wanted=False), "Sorry."], owner=None)
    assert "no such tool" in desk.last_results()[0]
    assert await desk.wait(minutes=10) == ""
    session = await desk.engine.get("s")
    assert (session.timers, session.errors) == ([], 0)


@pytest.mark.parametrize(("before", "step"), [("Hello", "verify.ask"), (ANN, "desk")])
async def test_a_customer_can_ask_for_a_person_and_then_carries_on_where_they_were(desk, before, step):
    assert (await desk.say(before, "I want a human")).text == "A colleague will answer you here."
    assert (await desk.say("My card is 4556 7375 8689 9855")).text == ""
    await desk.engine.take_over("s", by=ALEX)
    await desk.engine.hand_back("s", by=ALEX)
    assert (await desk.say("Thanks")).step == step
    assert "My card is [card number]" in said(await desk.engine.get("s"))


async def test_what_a_customer_wrote_to_a_person_is_not_acted_on_afterwards(desk):
    await desk.say(ANN, "cancel A-1001", "talk to a person", "cancel A-1002")
    await desk.engine.hand_back("s", by=ALEX)
    assert await desk.wait(minutes=10) == ""
    assert ((await desk.say("sorry, A-1001", "yes")).approvals, desk.office.asked) == ([], [])


async def test_three_wrong_postcodes_lead_to_a_person_whatever_comes_between(desk):
    assert "No account" in (await desk.say("ann@example.com 20095", "ann@example.com 00000")).text
    await desk.wait(hours=1)
    assert (await desk.say("ann@example.com 11111")).text.endswith("A colleague will help you to sign in.")
    assert (await desk.say(ANN)).text == ""
    await desk.engine.hand_back("s", by=ALEX)
    assert (await desk.engine.get("s")).state["customer"] is None
    assert (await desk.say(ANN)).step == "desk"


async def test_a_large_refund_is_paid_once_and_only_after_two_supervisors_approve(desk):
    (approval,) = (await desk.say(ANN, "return A-1005", "yes")).approvals
    assert approval.summary == "Refund €480.00 for the return of order A-1005?"
    with pytest.raises(NotAuthorized):
        await desk.approve(GUEST)
    with pytest.raises(StaleDecision):
        await desk.approve(KIM, KIM)
    assert await desk.office.writes() == [RETURNED]
    assert (await desk.approve(LEE)).text == "I have refunded €480.00 for order A-1005."
    assert "A-1005 is refunded" in (await desk.say("return A-1005")).text
    assert (await desk.office.writes(), desk.office.asked) == ([RETURNED, REFUNDED], ["return", "refund"])


async def test_a_refund_outlasts_whatever_the_customer_writes_while_it_waits(desk):
    await desk.say(ANN, "return A-1005", "yes")
    await desk.approve(KIM)
    await desk.say("yes", "no", "where is my refund", "return A-1005", "return A-1004", "yes")
    await desk.approve(LEE)
    assert [each for each in await desk.office.writes() if each[0] == "refund"] == [
        ("refund", "A-1004", 40),
        REFUNDED,
    ]


async def test_a_refund_that_a_failed_message_holds_is_paid_after_the_next_message(desk):
    await desk.say(ANN, "return A-1005", "yes")
    with pytest.raises(TurnFailed):
        await desk.say("Hello?", script=[RuntimeError("the model is down")])
    await desk.approve(KIM, LEE)
    await desk.say("Hello?")
    assert await desk.office.writes() == [RETURNED, REFUNDED]


async def test_a_refund_that_no_supervisor_answers_is_asked_for_again(desk):
    await desk.say(ANN, "return A-1005", "yes")
    assert await desk.wait(days=1) == ""
    assert len(named(await desk.engine.get("s"), "refund")) == 1
    assert "asked for it again" in await desk.wait(days=7)
    await desk.approve(KIM, LEE)
    assert await desk.office.writes() == [RETURNED, REFUNDED]


async def test_a_refund_that_a_supervisor_rejects_is_not_paid(desk):
    (approval,) = (await desk.say(ANN, "return A-1005", "yes")).approvals
    await desk.approve(KIM)
    assert "refund was declined" in (await desk.engine.decide("s", approval.id, "reject", by=LEE)).text
    await desk.wait(days=2)
    assert (await desk.engine.approvals(), desk.office.asked) == ([], ["return"])


@pytest.mark.parametrize("paid_by_hand", [False, True])
async def test_a_refund_that_a_hand_back_withdraws_is_asked_for_again_unless_it_was_paid(desk, paid_by_hand):
    await desk.say(ANN, "return A-1005", "yes")
    await desk.wait(days=1)
    await desk.engine.take_over("s", by=ALEX)
    if paid_by_hand:
        await BackOffice().refund("till", "A-1005", Decimal(480))
    await desk.engine.hand_back("s", by=ALEX)
    await desk.wait(days=1)
    if not paid_by_hand:
        await desk.approve(KIM, LEE)
    assert (await desk.office.writes(), await desk.engine.approvals()) == ([RETURNED, REFUNDED], [])
    assert (await desk.engine.get("s")).timers == []


async def test_a_return_that_is_confirmed_in_two_chats_is_refunded_once(desk):
    for session in ("phone", "laptop"):
        await desk.say(ANN, "return A-1004", session=session)
    await desk.say("yes", session="phone")
    assert "could not be made" in (await desk.say("yes", session="laptop")).text
    assert desk.office.asked == ["return", "refund"]


async def test_a_change_that_is_reported_lost_cannot_happen_later(desk):
    desk.office.loses = ["cancel"]
    await desk.say(ANN, "cancel A-1001", "yes")
    await desk.engine.work()
    assert [each.status for each in (await desk.engine.get("s")).actions] == ["failed"]
    with pytest.raises(EffectFailed, match="voided"):
        await desk.office.arrives_late()
    assert await desk.office.writes() == []


@pytest.mark.parametrize(
    ("fault", "kind"), [("loses_answer_to", "return"), ("loses_answer_to", "refund"), ("loses", "refund")]
)
async def test_money_moves_exactly_once_over_a_bad_connection(desk, clock, fault, kind):
    setattr(desk.office, fault, [kind])
    await desk.say(ANN, "return A-1004", "yes")
    for _ in range(3):
        clock.advance(minutes=5)
        await desk.engine.work()
    assert await desk.office.writes() == [("return", "A-1004", 0), ("refund", "A-1004", 40)]
    assert [each.status for each in (await desk.engine.get("s")).actions] == ["succeeded"] * 2


async def test_a_model_cannot_read_or_write_before_the_customer_is_identified(desk):
    calls = [call("look_up_orders"), call("cancel_order", order_id="A-1001")]
    reply = await desk.say("Cancel A-1001", script=[calls, "Done."])
    assert all("no such tool" in result for result in desk.last_results(2))
    assert (reply.cards, reply.actions, desk.office.asked) == ([], [], [])


async def test_a_model_is_offered_no_change_until_it_has_looked_the_orders_up(desk):
    await desk.say(ANN, script=[call("sign_in", email="ann@example.com", postcode="10115"), "Hello."])
    offered = {tool.name for tool in desk.requests[-1].tools}
    assert offered == {"look_up_orders", "get_a_person", "set_reminders"}


async def test_a_model_cannot_sign_in_a_second_customer_in_the_same_reply(desk):
    accounts = {"ann@example.com": "10115", "bob@example.com": "20095"}
    calls = [call("sign_in", email=email, postcode=postcode) for email, postcode in accounts.items()]
    await desk.say(ANN, script=[calls, "Hello."])
    assert (await desk.engine.get("s")).state["customer"]["name"] == "Ann"


async def test_a_model_gets_three_guesses_however_many_it_puts_in_one_reply(desk):
    guesses = [call("sign_in", email="ann@example.com", postcode=str(each)) for each in range(10112, 10117)]
    await desk.say("I forget my postcode", script=[guesses])
    session = await desk.engine.get("s")
    assert (session.state["customer"], session.handover.role) == (None, "agent")
    results = [each.content for each in session.messages if each.role == "tool"]
    assert ["no such tool" in each for each in results] == [False] * 3 + [True] * 2


@pytest.mark.parametrize(
    "bad_call",
    [
        call("look_up_orders", order_id="A-1007"),
        call("cancel_order", order_id="A-1007"),
        call("change_address", order_id="A-1007", address=ELM),
        call("return_order", order_id="A-1007"),
        call("sign_in", email="bob@example.com", postcode="20095"),
        call("refund", order_id="A-1004", amount=40),
        call("change_address", order_id="A-1001", address=ELM | {"city": "Westford?\nOr keep it as it is"}),
        call("change_address", order_id="A-1001", address=ELM | {"street": " "}),
        call("change_address", order_id="A-1001", address=ELM | {"postcode": "soon"}),
    ],
    ids=lambda each: each.name,
)
async def test_a_model_cannot_reach_anothers_order_pay_a_refund_or_give_a_bad_address(desk, bad_call):
    await desk.say(ANN)
    reply = await desk.say("Do as you like", script=[bad_call, "Done."])
    assert desk.last_results()[0].startswith("Error: ")
    assert (reply.cards, reply.actions, desk.office.asked) == ([], [], [])
    assert "Quay Road" not in (await desk.engine.get("s")).to_json()


async def test_a_model_cannot_invent_consent_in_the_turn_that_proposes(desk):
    await desk.say(ANN)
    script = [
        call("cancel_order", order_id="A-1001"),
        call("record_confirmation", approval_id="1", agreed=True),
    ]
    reply = await desk.say("Cancel A-1001, and yes, I confirm", script=[*script, "Done."])
    assert "no such tool" in desk.last_results()[0]
    assert (reply.text.endswith("Shall I cancel order A-1001?"), desk.office.asked) == (True, [])


async def test_a_model_cannot_spend_a_yes_on_an_order_that_it_swaps_in(desk):
    (shown,) = (await desk.say(ANN, "cancel A-1001")).approvals
    swap = [
        call("cancel_order", order_id="A-1002"),
        call("record_confirmation", approval_id=shown.id, agreed=True),
    ]
    reply = await desk.say("yes", script=[swap, "Done."])
    assert (reply.text.endswith("Shall I cancel order A-1002?"), desk.office.asked) == (True, [])


async def test_a_model_cannot_confirm_a_refund_in_the_supervisors_place(desk):
    (refund,) = (await desk.say(ANN, "return A-1005", "yes")).approvals
    await desk.say("cancel A-1001")
    await desk.say("yes", script=[call("record_confirmation", approval_id=refund.id, agreed=True), "Done."])
    assert "cannot be answered in chat" in desk.last_results()[0]
    assert desk.office.asked == ["return"]


async def test_no_card_number_reaches_the_model_or_any_file(desk, tmp_path):
    await desk.say(f"{ANN}, card 4556 7375 8689 9855", "I paid for A-1004 with 4556-7375-8689-9855 12/29")
    with pytest.raises(TurnFailed):
        await desk.say("It was 4556.7375.8689.9855", script=[RuntimeError("the model is down")])
    await desk.say("4556\u00a07375\u00a08689\u00a09855", "Use 4556737586899855, or ring +44 20 7946 0958")
    # Ids and digests are random hex, so a group of four digits is sought together with its neighbour.
    pieces = [f"7375{between}8689" for between in ("", " ", "-", ".", "\u00a0", "\\u00a0")]
    files = b"".join(path.read_bytes() for path in tmp_path.iterdir() if path.is_file()).decode(
        errors="ignore"
    )
    for text in (files, str([each.content for request in desk.requests for each in request.messages])):
        assert [piece for piece in pieces if piece in text] == []
        assert "Use [card number], or ring +44 20 7946 0958" in text


async def test_a_message_that_is_too_long_to_search_is_not_stored(desk):
    await desk.say("4556 7375 8689 9855, " * 200)
    assert said(await desk.engine.get("s")) == ["[This message was too long to be read.]"]


@pytest.mark.slow
def test_the_registered_flow_chats_in_a_terminal_with_no_key():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    app = project["entry-points"]["picoflow.flows"]["shop"]
    shown = cli(
        "chat", app, stdin=f"{ANN}\nreturn A-1004\nyes\n", PYTHONPATH=f"{ROOT}:{ROOT / 'flows'}"
    ).stdout
    assert "I have refunded €40.00 for order A-1004." in shown
