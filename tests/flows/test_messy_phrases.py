"""The offline rules never act on a guess. Each story ends with what reached the vendor.

Today is Wednesday 2 January 2030. At the end of a story, whatever still waits is approved, so a request that
was filed by mistake shows as an order.
"""

from datetime import date

import pytest

from picoflow.errors import InvalidInput
from picoflow.testing import ScriptedModel, call
from picoflow_flows.hotel import hotel
from picoflow_flows.maintenance import maintenance
from picoflow_flows.report import report
from picoflow_flows.shop import shop
from picoflow_flows.shop.back_office import BackOffice
from picoflow_flows.vendor import Vendor
from tests.kit import GUEST, KIM, Gate, holding
from tests.over_time.kit import started

FRIDAY = ("North", "2030-01-04", "general")
LISBON = "Lisbon, 8 to 10 January"
SALES = "Send the sales report to ops@example.com"
ANN = "ann@example.com 10115"
FIELDS = {
    "maintenance": ("office", "day", "trade"),
    "hotel": ("hotel", "check_in", "nights"),
    "report": ("recipient", "recalls"),
}
NOISE = ["?", "👎", "x" * 5000, "مرحبا", "<b>stop</b>", "don't stop", "should I stop?", "yes no"]


class Chat:
    def __init__(self, engines, clock, flow):
        self.flow, self.vendor = flow, Vendor(flow.name)
        self.engine = engines(
            flow, clock=clock, deps=None if flow is shop else self.vendor, dispatch="worker"
        )

    async def say(self, *texts, work=True):
        for text in texts:
            reply = await self.engine.run(self.flow.name, text, session_id="s", owner="guest")
            if work:
                await self.engine.work()
        return reply.text

    async def is_asked_about(self, texts):
        """Check that each text gets an answer in words, with no tool called."""
        for text in texts:
            reply = await self.engine.run(self.flow.name, text, session_id="s", owner="guest")
            entry = (await self.engine.get("s")).journal[reply.revision - 1]
            assert (text, entry.tool_calls) == (text, ())
            assert "changed nothing" in reply.text or "offline demo" in reply.text, text

    async def orders(self, approve=True):
        await self.engine.work()
        for approval in await self.engine.approvals() if approve else ():
            await self.engine.decide("s", approval.id, "approve", by=KIM if approval.role else GUEST)
        await self.engine.work()
        return [tuple(map(order.get, FIELDS[self.flow.name])) for order in await self.vendor.orders()]


@pytest.fixture
def chat(engines, clock):
    return lambda flow: Chat(engines, clock, flow)


def lines(text):
    return [line.strip() for line in text.strip().splitlines()]


# Repairs


async def test_an_unclear_message_leaves_a_repair_as_it_was(chat):
    await (desk := chat(maintenance)).say("North on Friday")
    await desk.is_asked_about(
        NOISE
        + lines("""
        not Monday
        Monday doesn't work
        Monday doesn't work, make it Monday
        Friday doesn't work
        Monday is no good
        anything but Monday
        I can't do Monday
        Monday?
        is Monday free
        can someone come on Monday? or is that too soon?
        could you come on Monday if it is cheap?
        Monday or Tuesday
        Monday and Tuesday
        Monday to Wednesday
        from Monday
        before Monday
        last Monday
        next Monday
        the day after tomorrow
        next week
        South at 3 pm
        South on 31 June
        South on 30 February
        South on 2030-13-01
        South on 0 May
        South on 3/4
        South on the 15th
        South in June
        South on Mondya
        Tuesday 7 January
        South and West
        North-West
        Southampton
        not South
        the South office is fine
        the heating is fine
        the heating is not broken
        the boiler and the toilet
        a lighthouse
        don't try again
        what was the status of South?
        cancel Monday
        yes
        no
        ❌ Monday
        """)
    )
    assert await desk.orders() == [FRIDAY]


@pytest.mark.parametrize(
    ("text", "visit"),
    [
        ("Friday doesn't work, make it Monday", ("North", "2030-01-07", "general")),
        ("Friday doesn’t work.  Saturday please!", ("North", "2030-01-05", "general")),
        ("Monday instead of Friday", ("North", "2030-01-07", "general")),
        ("sorry, move it to Monday 14 January", ("North", "2030-01-14", "general")),
        ("this Wednesday", ("North", "2030-01-02", "general")),
        ("Could you come on the 3rd of March?", ("North", "2030-03-03", "general")),
        ("THE LIGHTS ARE NOT WORKING\nat the West office", ("West", "2030-01-04", "electrical")),
        ("South on 3 June 2020", FRIDAY),
        ("South on 9999-12-31", FRIDAY),
    ],
)
async def test_a_plain_change_is_what_gets_booked_and_an_impossible_one_is_not(chat, text, visit):
    await (desk := chat(maintenance)).say("North on Friday", text)
    assert await desk.orders() == [visit]


@pytest.mark.parametrize("text", ["stop", "No, wait! STOP", "please cancel the visit", "never mind"])
@pytest.mark.parametrize("moment", ["researching", "waiting", "approved"])
async def test_stop_in_words_stops_a_repair_for_good(chat, text, moment):
    await (desk := chat(maintenance)).say("North on Friday", work=moment != "researching")
    if moment == "approved":
        await desk.engine.decide("s", (await desk.engine.approvals())[0].id, "approve", by=KIM)
    assert await desk.say(text) == "I have stopped it, and nothing was submitted for it."
    assert (await desk.engine.get("s")).transcript[-1].content.startswith("I have stopped it")
    await desk.say("What's the status?", "yes", "try again")
    assert await desk.orders() == []


@pytest.mark.parametrize("ending", ["cancelled", "rejected", "expired"])
async def test_asking_for_the_status_files_nothing_again(chat, clock, ending):
    desk = chat(maintenance)
    assert await desk.say("status") == "Nothing has been requested yet."
    await desk.say("North on Friday", work=False)
    assert "still working" in await desk.say("any news?")
    assert "is waiting for approval" in await desk.say("status?")
    if ending == "cancelled":
        await desk.engine.cancel("s")
    elif ending == "rejected":
        await desk.engine.decide("s", (await desk.engine.approvals())[0].id, "reject", by=KIM)
    else:
        clock.advance(hours=5)
    assert f"was {ending}, and was never submitted" in await desk.say("What's the status?")
    assert await desk.orders() == []
    await desk.say("try again")
    assert await desk.orders() == [FRIDAY]


@pytest.mark.parametrize(("lost", "news"), [(0, "the reference M-1001"), (1, "not known yet")])
async def test_a_stop_that_comes_too_late_says_so(chat, lost, news):
    await (desk := chat(maintenance)).say("North on Friday")
    desk.vendor.lose_responses = lost
    assert await desk.orders() == [FRIDAY]
    answer = await desk.say("stop")
    assert answer.startswith("There is nothing to stop.") and news in answer


async def test_a_correction_that_makes_no_sense_is_refused_with_the_reason(chat):
    await (desk := chat(maintenance)).say("North on Friday")
    (approval,) = await desk.engine.approvals()
    assert approval.summary == (
        "Book Brightside Repairs for general work at the North office on Friday 4 January 2030, for €240?"
    )
    for correction, reason in [
        ({"cost": -50}, "between €1 and €10,000"),
        ({"cost": 0}, "between €1 and €10,000"),
        ({"cost": 2**53 + 1}, "between €1 and €10,000"),
        ({"cost": 12.5}, "cost"),
        ({"day": "2020-06-01"}, "Monday 1 June 2020 has passed"),
        ({"day": "2030-01-01"}, "has passed"),
        ({"day": "2300-01-01"}, "more than a year away"),
        ({"day": "2030-06-31"}, "day"),
        ({"provider": ""}, "must be Brightside Repairs or Allround Works"),
        ({"office": "South"}, "must be Harbour Fixers or Allround Works"),
    ]:
        with pytest.raises(InvalidInput, match=reason):
            await desk.engine.decide("s", approval.id, "approve", by=KIM, args=correction)
    assert await desk.orders(approve=False) == []
    correction = {"office": "South", "provider": "Allround Works", "day": "2030-01-02"}
    await desk.engine.decide("s", approval.id, "approve", by=KIM, args=correction)
    assert await desk.orders() == [("South", "2030-01-02", "general")]


async def test_a_day_that_passes_during_the_research_is_not_requested(chat, clock):
    await (desk := chat(maintenance)).say("North today", work=False)
    clock.advance(days=1)
    assert await desk.orders() == []
    assert "has passed" in (await desk.engine.get("s")).transcript[-1].content


# Hotels


async def test_an_unclear_message_neither_picks_a_hotel_nor_confirms_one(chat):
    await (desk := chat(hotel)).say(LISBON, "book 1")
    await desk.is_asked_about(
        NOISE
        + lines("""
        don't book the second one
        not the second one
        anything but Seven Gulls
        Seven Gulls is too expensive
        is the second one any good?
        book 2?
        book 2 or 3
        book 2 and 3
        book 2 rooms
        book one
        book the second one if it has a view
        book the second one in Porto
        wait a second
        first tell me the price
        the second cheapest
        not Porto
        Porto or Rome
        I live in Berlin
        Porto, 31 June
        Porto, 28 to 31 June
        Porto on Friday or Saturday
        Porto, 3 to 6 June, for 5 nights
        Porto for 2 people
        Porto for 1.5 nights
        Porto for -2 nights
        Porto under $90
        Porto under 0
        Porto under 1,500
        more than 100 euros
        no pool and spa
        a pool, no pool
        I hate dogs
        is there a gym?
        yes?
        yes, but with a pool
        yes if it is free
        not yes
        yesterday
        """)
    )
    assert await desk.orders(approve=False) == []
    assert await desk.orders() == [("Tramline Rooms", "2030-01-08", 2)]


@pytest.mark.parametrize(
    ("texts", "booked"),
    [
        (["book the second one", "yes"], ("Saffron Stairs", "2030-01-08", 2)),
        (["I’ll take Seven Gulls, thanks", "Yes, book it!"], ("Seven Gulls", "2030-01-08", 2)),
        (["1", "sorry, number 3", "ok"], ("Tile Garden", "2030-01-08", 2)),
        (["book 1", "hmm", "status", "go ahead"], ("Tramline Rooms", "2030-01-08", 2)),
        (["Rome on Friday 11 January for a week", "the cheapest", "yes"], ("Sleeping Cat", "2030-01-11", 7)),
        (["6 to 3 June", "40 nights", "3 June 2020", "book 1", "yes"], ("Tramline Rooms", "2030-01-08", 2)),
        (["yes", "book it"], None),
        (["book 0", "book 7", "yes"], None),
        (["book 1", "no", "yes"], None),
        (["book 1", "stop", "yes"], None),
        (["book 1", "don't book it", "yes"], None),
        (["book 1", "Porto", "yes"], None),
    ],
)
async def test_a_room_is_booked_only_by_a_yes_to_its_question(chat, texts, booked):
    await (desk := chat(hotel)).say(LISBON, *texts)
    assert await desk.orders(approve=not booked) == ([booked] if booked else [])


async def test_the_question_has_the_price_and_the_date_and_an_old_search_cannot_be_booked(chat, clock):
    desk = chat(hotel)
    assert (await desk.say(LISBON, "book 1")).endswith(
        "Shall I book Tramline Rooms for 2 nights from Tuesday 8 January 2030, at €116.00 in all?"
    )
    clock.advance(days=7)
    assert "must be between today and" in await desk.say("book 2")
    assert await desk.orders() == []


# Reports


async def test_an_unclear_message_neither_sends_a_report_nor_recalls_one(chat):
    await (desk := chat(report)).say(SALES)
    await desk.is_asked_about(
        NOISE
        + lines("""
        don't send the cost report to bob@example.com
        did you send the cost report to bob@example.com?
        send the cost report to bob@example.com?
        send the cost report to bob@example.com or eve@example.com
        send the cost report to bob@example.com, eve@example.com
        send the cost report to bob@example.com tomorrow
        send the cost report to bob@example.com if he asks
        send the cost report to everyone but bob@example.com
        send the cost report to bob@example
        send the sales or cost report to bob@example.com
        send no report to bob@example.com
        send the report to bob@example.com
        send the same report to bob@example.com
        send a report on Friday to bob@example.com
        bob@example.com has the cost report
        don't recall it
        can I recall it?
        I recall asking for costs
        recall it if it was wrong
        recall the first one
        undo
        yes
        """)
    )
    assert await desk.orders() == [("ops@example.com", None)]


async def test_stop_in_words_stops_a_report_whenever_it_comes_before_the_claim(chat):
    desk = chat(report)
    await desk.say(SALES, "stop", work=False)
    assert await desk.orders() == []

    async def stop_once():
        del desk.vendor.wait
        assert (await desk.say("Don't send it!", work=False)).startswith("I have stopped it")

    desk.vendor.wait = stop_once
    await desk.say(SALES)
    assert await desk.orders() == []
    assert "nothing was submitted" in await desk.say("status")


@pytest.mark.parametrize("text", ["stop", "Send a report on costs to bob@example.com"])
async def test_a_finished_report_is_not_sent_if_the_request_changes_first(chat, engines, clock, text):
    await (desk := chat(report)).say(SALES, work=False)
    store = holding(desk.engine.store, "outcome", gate := Gate(), after=True)
    worker = engines(report, store=store, clock=clock, deps=desk.vendor, dispatch="worker")
    working = await started(worker.work(), gate)
    await desk.say(text, work=False)
    gate.open()
    await working
    await desk.engine.work()
    sent = [(order["recipient"], order["body"][:16]) for order in await desk.vendor.orders()]
    assert sent == ([] if text == "stop" else [("bob@example.com", "Summary of costs")])


@pytest.mark.parametrize("in_words", [True, False])
async def test_recall_it_never_means_an_earlier_report_than_the_one_that_was_stopped(chat, in_words):
    await (desk := chat(report)).say(SALES)
    await desk.say("Send a report on costs to bob@example.com", work=False)
    if in_words:
        assert "R-1001" not in await desk.say("stop")
    else:
        await desk.engine.cancel("s")
    assert '"recall R-1001"' in await desk.say("recall it")
    assert "is not a report of this chat's" in await desk.say("recall R-1002")
    assert await desk.orders() == [("ops@example.com", None)]
    await desk.say("recall r-1001", "recall R-1001")
    assert await desk.orders() == [("ops@example.com", None), (None, "R-1001")]


# Any model


@pytest.mark.parametrize(
    ("flow", "bad_call"),
    [
        (maintenance, call("request_visit", office="North", day=date(2020, 6, 1))),
        (maintenance, call("request_visit", office="North", day=date(2040, 6, 1))),
        (hotel, call("update_search", city="Rome", check_in=date(2020, 6, 1), nights=2)),
        (hotel, call("update_search", city="Rome", check_in=date(2030, 6, 1), nights=-2)),
        (report, call("request_report", topic="sales", recipient="the boss")),
        (report, call("request_report", topic="sales", recipient="a@example.com, b@example.com")),
        (report, call("request_report", topic=" ", recipient="a@example.com")),
        (report, call("recall_report", receipt="R-1001")),
    ],
)
async def test_any_model_is_refused_arguments_that_make_no_sense(engines, clock, flow, bad_call):
    model = ScriptedModel(bad_call, "Sorry.")
    reply = await engines(flow, model=model, clock=clock).run(flow.name, "Do it", owner="guest")
    assert (model.requests[1].messages[-1].content[:7], reply.actions) == ("Error: ", [])


# The shop


async def test_an_unclear_message_neither_signs_in_nor_changes_an_order(chat):
    desk = chat(shop)
    await desk.is_asked_about(
        lines("""
        I am not ann@example.com, 10115
        is it ann@example.com, 10115?
        ann@example.com, 10115 or 20095
        ann@example.com, my old postcode was 10115
        ann@example.com 10115, cancel A-1001
        """)
    )
    await desk.say(ANN, "cancel A-1001")
    await desk.is_asked_about(
        NOISE
        + lines("""
        cancel
        cancel it
        send A-1002 to 5 Elm Street or 6 Oak Road, Westford 30159
        send A-1002 to 5 Elm Street, not Westford 30159
        """)
    )
    await desk.say("yes")
    assert await BackOffice().writes() == [("cancel", "A-1001", 0)]


async def test_stop_declines_a_change_in_the_shop_and_leaves_a_refund_that_is_owed(chat):
    await (desk := chat(shop)).say(ANN, "return A-1005", "yes", "cancel A-1001", "No, stop!", "yes")
    assert "stopped nothing" in await desk.say("stop")
    assert await BackOffice().writes() == [("return", "A-1005", 0)]
    assert [each.name for each in await desk.engine.approvals()] == ["refund"]
