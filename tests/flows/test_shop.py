"""Whole conversations with the bundled shop. Each ends by replaying its sessions."""

import tomllib
from decimal import Decimal
from functools import partial

import pytest

from picoflow import Actor, EffectFailed, NotAuthorized, SessionEnded, StaleDecision, TurnFailed
from picoflow.testing import FunctionModel, call
from picoflow_flows.shop import shop
from picoflow_flows.shop.back_office import BackOffice
from picoflow_flows.shop.offline import offline
from tests.kit import GUEST, KIM, ROOT, cli, replay_here, said

LEE = Actor("lee", roles=["supervisor"])
ANN = "I am ann@example.com, postcode 10115"
ELM = {"street": "5 Elm Street", "city": "Westford", "postcode": "30159"}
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

    def _reply(self, request):
        self.requests.append(request)
        scripted = self.script.pop(0) if self.script else offline.reply
        return scripted(request) if callable(scripted) else scripted

    async def say(self, *texts, script=(), session="s"):
        self.script += script
        self.session_ids.add(session)
        for text in texts:
            reply = await self.engine.run("shop", text, session_id=session, owner="guest")
        assert self.script == []
        return reply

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
    assert [card["order"]["id"] for card in (await desk.say(ANN)).cards] == [f"A-100{n}" for n in range(1, 7)]
    (card,) = (await desk.say("Where is a-1003?")).cards
    assert (card["order"]["item"], card["order"]["status"]) == ("rain jacket", "shipped")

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


async def test_a_correction_replaces_the_request_and_only_it_is_carried_out(desk):
    await desk.say(ANN, "cancel A-1001", "sorry, cancel A-1002 instead", "yes")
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


async def test_three_wrong_postcodes_end_the_chat(desk):
    assert "No account" in (await desk.say("ann@example.com 20095", "ann@example.com 00000")).text
    assert (await desk.say("ann@example.com 11111")).status == "completed"
    with pytest.raises(SessionEnded):
        await desk.say(ANN)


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


async def test_a_refund_that_no_supervisor_answers_is_asked_for_again(desk, clock):
    await desk.say(ANN, "return A-1005", "yes")
    clock.advance(days=8)
    await desk.engine.work()
    await desk.approve(KIM, LEE)
    assert await desk.office.writes() == [RETURNED, REFUNDED]


async def test_a_refund_that_a_supervisor_rejects_is_not_paid(desk):
    (approval,) = (await desk.say(ANN, "return A-1005", "yes")).approvals
    await desk.approve(KIM)
    assert "refund was declined" in (await desk.engine.decide("s", approval.id, "reject", by=LEE)).text
    assert (await desk.engine.approvals(), desk.office.asked) == ([], ["return"])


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
    assert [tool.name for tool in desk.requests[-1].tools] == ["look_up_orders"]


async def test_a_model_cannot_sign_in_a_second_customer_in_the_same_reply(desk):
    accounts = {"ann@example.com": "10115", "bob@example.com": "20095"}
    calls = [call("sign_in", email=email, postcode=postcode) for email, postcode in accounts.items()]
    await desk.say(ANN, script=[calls, "Hello."])
    assert (await desk.engine.get("s")).state["customer"]["name"] == "Ann"


async def test_a_model_gets_three_guesses_however_many_it_puts_in_one_reply(desk):
    guesses = [call("sign_in", email="ann@example.com", postcode=str(each)) for each in range(10112, 10117)]
    assert (await desk.say("I forget my postcode", script=[guesses])).status == "completed"
    assert (await desk.engine.get("s")).state["customer"] is None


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
