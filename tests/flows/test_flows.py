from datetime import date
from decimal import Decimal

import pytest

from picoflow_flows.dates import take_days, take_stays
from picoflow_flows.hotel import hotel
from picoflow_flows.hotel.catalogue import HOTELS, price
from picoflow_flows.phrases import Phrase
from picoflow_flows.vendor import Vendor
from tests.kit import GUEST


@pytest.mark.parametrize(
    ("text", "days"),
    [
        ("3-6 june", "2030-06-03 2030-06-06"),
        ("from the 3rd to the 6th of june", "2030-06-03 2030-06-06"),
        ("june 28 to 2 july", "2030-06-28 2030-07-02"),
        ("dec 30th until jan 2nd", "2030-12-30 2031-01-02"),
        ("1 january 2032", "2032-01-01"),
        ("in june 3 nights", ""),
        ("tomorrow", "2030-01-03"),
        ("friday to monday", "2030-01-04 2030-01-07"),
        ("june 3rd to 6th, 2031", "2031-06-03 2031-06-06"),
        ("friday 11 january", "2030-01-11"),
        ("wednesday", "2030-01-09"),
        ("maybe 2", ""),
    ],
)
def test_everyday_dates_are_read(text, days):
    phrase, today = Phrase(text), date(2030, 1, 2)
    found = [day for stay in take_stays(phrase, today) for day in stay] + take_days(phrase, today)
    assert " ".join(map(str, found)) == days


def test_prices_rise_at_weekends_and_in_summer():
    assert price(HOTELS["Lisbon"][0], date(2030, 5, 30), 3) == Decimal("92") + Decimal("110.40") + Decimal(
        "138"
    )


@pytest.mark.parametrize(
    ("text", "wish"),
    [
        ("Two nights in Rome from Friday, with my dog", {"city": "Rome", "nights": 2, "amenities": ["pets"]}),
        ("paris for a week, max 150 per night", {"city": "Paris", "nights": 7, "budget": 150}),
        ("My budget is €90 and I need wi-fi but no gym", {"budget": 90, "amenities": ["wifi"]}),
    ],
)
async def test_the_offline_model_understands_ordinary_phrasings(engines, clock, text, wish):
    await (engine := engines(hotel, clock=clock)).run("hotel", text, session_id="s")
    assert wish.items() <= (await engine.get("s")).state.items()


async def test_a_guest_searches_goes_back_and_books(engines, store, clock):
    engine, vendor = engines(hotel, store=store, clock=clock), Vendor("hotel")

    async def say(text):
        return await engine.run("hotel", text, session_id="s", owner="guest")

    assert "offline demo" in (await say("sing me a song")).text
    assert (await say("Lisbon, 8 to 10 January, under 60 euros with a spa")).text.startswith(
        "Nothing matches"
    )
    assert (await say("ok, no spa and up to 100")).step == "choose"
    assert [offer["total"] for offer in (await say("compare them")).data] == ["116.00", "168.00", "184.00"]
    assert "numbered 1 to 3" in (await say("book 7")).text
    (first,) = (await say("I'll take Tile Garden")).approvals
    assert (await say("actually, Porto")).approvals == []
    (second,) = (await say("the cheapest")).approvals
    reply = await engine.decide("s", second.id, "approve", by=GUEST)
    assert (reply.status, first.args["hotel"]) == ("completed", "Tile Garden")
    assert [(order["hotel"], order["total"]) for order in await vendor.orders()] == [("Little Quay", "98.00")]
