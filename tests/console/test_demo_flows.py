"""The bundled flows as a visitor meets them: they ask when unsure, and each story ends at the vendor.

Today is Wednesday 2 January 2030. tests/flows tries many more phrases, without a browser.
"""

from pathlib import Path

import pytest
from playwright.async_api import expect

from picoflow_flows.hotel import hotel
from picoflow_flows.maintenance import maintenance
from picoflow_flows.report import report
from picoflow_flows.shop import shop
from picoflow_flows.shop.back_office import BackOffice
from picoflow_flows.vendor import Vendor
from tests.console.kit import button, go, shoot, write
from tests.flows.test_demo import OWN_APP
from tests.http.conftest import process
from tests.kit import Gate

pytestmark = pytest.mark.slow


async def hear(page, text, answer):
    """Send a message, and wait for words that have not been said in the chat before."""
    said = page.get_by_role("log").filter(has_text=answer)
    await expect(said).to_have_count(0)
    await write(page, text)
    await expect(said).to_be_visible()


async def test_a_repair_is_booked_only_for_a_day_and_a_cost_that_make_sense(engines, demo_of, clock):
    vendor = Vendor("maintenance")
    page = await demo_of(engine := engines(maintenance, deps=vendor, clock=clock))
    waiting = page.get_by_text("Book: awaiting approval")
    await write(page, "North on Friday")
    await expect(waiting).to_be_visible()
    await hear(page, "stop", "I have stopped it")
    await hear(page, "What's the status?", "was never submitted")
    assert await engine.approvals() == []

    await write(page, "North on Friday")
    await expect(waiting).to_be_visible()
    await hear(page, "South on 31 June", "There is no such date")
    await shoot(page, "demo-repair")
    await hear(page, "Friday doesn't work, make it Monday", "Monday 7 January")
    await go(page, "Inbox")
    card = page.get_by_role("article").filter(has_text="North office on Monday 7 January")
    await card.get_by_text("Correct, or set bounds").click()
    for day, cost, news in (
        ("2030-01-07", "-50", "between €1 and €10,000"),
        ("2020-06-01", "300", "1 June 2020 has passed"),
        ("2030-01-07", "300", "It ran and succeeded."),
    ):
        await card.get_by_label("day: value").fill(day)
        await card.get_by_label("cost: value").fill(cost)
        await button(card, "Approve with changes").click()
        await expect(card).to_contain_text(news)
    booked = [(order["office"], order["day"], order["cost"]) for order in await vendor.orders()]
    assert booked == [("North", "2030-01-07", 300)]


async def test_a_denial_proposes_no_room_and_a_typed_yes_books_one(engines, demo_of, clock):
    vendor = Vendor("hotel")
    page = await demo_of(engine := engines(hotel, deps=vendor, clock=clock))
    await hear(page, "Lisbon, 8 to 10 January", "Saffron Stairs")
    await hear(page, "don't book the second one", "changed nothing")
    assert await engine.approvals() == []
    await hear(page, "book the first one", "Shall I book Tramline Rooms")
    await shoot(page, "demo-hotel")
    await hear(page, "yes", "H-1001")
    assert [order["hotel"] for order in await vendor.orders()] == ["Tramline Rooms"]


async def test_stopping_a_second_report_says_nothing_of_the_first_and_recalls_nothing(engines, demo_of):
    vendor, gate = Vendor("report"), Gate()
    page = await demo_of(engines(report, deps=vendor))
    await hear(page, "Send the sales report to ops@example.com", "R-1001")
    vendor.wait = gate.passing
    await hear(page, "Send a report on costs to bob@example.com", "the report on costs")
    await gate.reached()
    await button(page, "Stop").click()
    await expect(page.locator(".stop")).to_have_text("Stopped. Nothing was submitted.")
    gate.open()
    await hear(page, "recall it", "I have recalled nothing")
    assert [order.get("recipient") for order in await vendor.orders()] == ["ops@example.com"]


async def test_the_shop_shows_an_order_with_its_currency_and_cancels_it_on_a_yes(engines, demo_of):
    page = await demo_of(engines(shop))
    await button(page, "I am ann@example.com, and my postcode is 10115").click()
    orders = page.get_by_role("log").get_by_role("figure")
    await expect(orders).to_have_count(6)
    await expect(orders.nth(2).locator("dt")).to_have_text(["Order", "Item", "Total", "Status", "Address"])
    await expect(orders.nth(2)).to_contain_text("€89.00")
    await hear(page, "Cancel A-1001", "Shall I cancel order A-1001?")
    await shoot(page, "demo-shop")
    assert await BackOffice().writes() == []
    await write(page, "yes")
    await expect(page.get_by_role("group", name="Actions")).to_contain_text("succeeded")
    assert await BackOffice().writes() == [("cancel", "A-1001", 0)]


async def test_the_demo_serves_a_flow_of_the_users_own(visit):
    Path("own_app.py").write_text(OWN_APP)
    with process("picoflow.cli", "demo", "own_app:engine") as server:
        page = await visit(server.url)
        await write(page, "Pay")
        await expect(page.get_by_text("Pay: awaiting approval")).to_be_visible()
        await go(page, "Inbox")
        await button(page, "Approve").click()
        await go(page, "Chat")
        await expect(page.get_by_role("log")).to_contain_text("Paid from my own deps.")
        await page.close()
