"""Whole stories that pass through several of the console's views."""

import json
from pathlib import Path

import pytest
from playwright.async_api import expect

from picoflow import Actor
from picoflow_flows.vendor import Vendor
from tests.console.kit import MARKUP, go, shoot, write
from tests.http.conftest import process
from tests.kit import Gate

pytestmark = pytest.mark.slow


@pytest.fixture
async def page(visit):
    with process("picoflow.cli", "demo") as server:
        page = await visit(server.url)
        yield page
        await page.close()


async def test_a_changed_request_supersedes_its_approval_and_one_visit_is_booked(page):
    log, cards = page.get_by_role("log"), page.get_by_role("article", name="Approval of book")
    await page.get_by_role("button", name="The heating is broken at North").click()
    await expect(log).to_contain_text("waiting for a supervisor")
    await go(page, "Inbox")
    await expect(cards).to_contain_text("North")
    await go(page, "Chat")
    await write(page, "Make it South on Monday instead")
    await expect(log).to_contain_text("Harbour Fixers can come to South")
    await expect(page.get_by_text("book: superseded")).to_be_visible()
    await shoot(page, "chat")
    await go(page, "Inbox")
    await expect(cards).to_have_count(1)
    await expect(cards).to_contain_text("South")
    await cards.get_by_text("Correct, or set bounds").click()
    await cards.get_by_label("cost: value").fill("300")
    await cards.get_by_label("cost: at most").fill("350")
    await cards.get_by_label("Note").fill("Agreed by phone")
    await shoot(page, "inbox")
    await cards.get_by_role("button", name="Approve with changes").click()
    await expect(page.get_by_text("Nothing waits for you")).to_be_visible()
    await go(page, "Chat")
    await expect(log).to_contain_text("Booked: Harbour Fixers for South")
    assert [(order["office"], order["cost"]) for order in await Vendor("maintenance").orders()] == [
        ("South", 300)
    ]

    await go(page, "Inspector")
    await expect(page.get_by_role("img", name="Path: desk")).to_be_visible()
    await expect(page.locator(".change", has_text="state.office").last).to_have_text(
        'state.office "North""South"'
    )
    await shoot(page, "inspector")
    await page.get_by_role("button", name="Actions").click()
    trails = page.get_by_role("article", name="effect book")
    await expect(trails.first).to_contain_text("the request changed")
    await expect(trails.last).to_contain_text("decided by supervisor")
    await page.emulate_media(color_scheme="dark")
    await shoot(page, "trail-dark")
    async with page.expect_download() as download:
        await page.get_by_role("button", name="Export", exact=True).click()
    assert json.loads(Path(await (await download.value).path()).read_text())["flow"] == "maintenance"
    await page.get_by_label("With errors").check()
    await expect(page.get_by_text("None matches these filters")).to_be_visible()


async def test_markup_stays_text_on_a_narrow_screen(page):
    await page.set_viewport_size({"width": 380, "height": 740})
    await shoot(page, "empty-narrow")
    await write(page, f"{MARKUP} North tomorrow")
    await go(page, "Inbox")
    await page.get_by_text("Correct, or set bounds").click()
    await page.get_by_label("provider: value").fill(MARKUP)
    await page.get_by_label("Note").fill(MARKUP)
    await page.get_by_role("button", name="Approve with changes").click()
    await go(page, "Chat")
    await expect(page.get_by_role("log")).to_contain_text(f"Booked: {MARKUP}")
    await go(page, "Inspector")
    for tab in ("Timeline", "Actions"):
        await page.get_by_role("button", name=tab).click()
        await expect(page.locator(".detail")).to_contain_text(MARKUP)
        assert await page.locator("main img, main b").count() == 0
        assert await page.locator("main").evaluate("main => main.scrollWidth <= main.clientWidth")
    await shoot(page, "inspector-narrow")


async def test_a_guest_stops_a_report_confirms_a_room_and_survives_an_outage(page):
    await page.get_by_label("Flow", exact=True).select_option("report")
    await page.get_by_role("button", name="Send the sales report").click()
    await expect(page.get_by_text("retrieve: running")).to_be_visible()
    await page.get_by_role("button", name="Stop").click()
    await expect(page.get_by_text("Stopped. Nothing was submitted.")).to_be_visible()
    await page.get_by_label("Flow", exact=True).select_option("hotel")
    for text in (
        "Lisbon, 3 to 6 June",
        "Porto instead, with a spa, under 50",
        "no limit",
        "compare",
        "book 1",
    ):
        await write(page, text)
    await page.reload()
    await expect(page.get_by_role("cell", name="Sixth Bridge")).to_be_visible()
    await shoot(page, "hotel")
    await page.get_by_role("button", name="Confirm").click()
    await expect(page.get_by_text("This conversation is completed.")).to_be_visible()
    await go(page, "Inspector")
    await expect(page.get_by_role("img", name="Path: gather, then choose, then gather")).to_be_visible()
    await shoot(page, "path")
    await page.route("**/approvals", lambda route: route.abort())
    await go(page, "Inbox")
    await expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    assert await Vendor("report").orders() == []


async def test_cards_tools_and_rewritten_messages_are_shown_as_text(at_counter):
    (page, engine), gate = at_counter, Gate()

    @engine.flows["report"].steps[0].tool(visible=True)
    async def ponder(ctx, item: str):
        ctx.emit(item)
        await gate.passing()

    log = page.get_by_role("log")
    await write(page, f"ponder {MARKUP}")
    await expect(page.get_by_text("Running ponder")).to_be_visible()
    await expect(page.get_by_role("figure", name="Card")).to_have_text(MARKUP)
    gate.open()
    await write(page, "my password is hunter2")
    await write(page, f"find {MARKUP}")
    await expect(log.get_by_role("figure", name="Card")).to_have_text([MARKUP, f"item{MARKUP}price5"])
    await expect(page.get_by_role("figure", name="Card")).to_have_count(2)
    await expect(log).to_contain_text("my password is [masked]")
    assert await page.get_by_text("hunter2").count() == await page.locator("main img, main b").count() == 0
    await shoot(page, "cards")


async def test_a_guest_reads_a_summary_once_and_answers_in_words_or_by_button(at_counter):
    page, engine = at_counter
    buttons = page.get_by_role("group", name="Confirm: cancel")
    await write(page, f"cancel {MARKUP}")
    await expect(buttons).to_contain_text("also answer in words")
    await expect(page.locator(".chat").get_by_text(f"Cancel the {MARKUP}?")).to_have_count(1)
    await shoot(page, "confirm")
    await write(page, "yes please")
    await expect(page.get_by_text("cancel: succeeded")).to_have_count(1)
    await write(page, "cancel vase")
    await expect(buttons).to_be_visible()
    await engine.post((await engine.sessions())[0].id, "Anything else?", by=Actor("kim"))
    await expect(buttons).to_contain_text("Cancel the vase?")  # It is no longer the last thing said.
    await buttons.get_by_role("button", name="Confirm").click()
    await expect(page.get_by_text("cancel: succeeded")).to_have_count(2)
    await write(page, f"wrap {MARKUP}")
    await expect(page.get_by_role("group", name="Confirm: wrap")).to_contain_text(f"Wrap the {MARKUP}?")
    await go(page, "Inspector")
    await expect(page.locator(".timeline")).to_contain_text("approved in chat, by message")
    await page.get_by_role("button", name="Actions").click()
    in_words, by_button = await page.get_by_role("article", name="effect cancel").all()
    await expect(in_words).to_contain_text(f"Cancel the {MARKUP}?")
    await expect(in_words.locator("q")).to_have_text("yes please")
    await expect(by_button).not_to_contain_text("Answered in chat")
    assert await page.locator("main img, main b").count() == 0


async def test_the_inbox_counts_approvers_and_tells_the_first_that_nothing_has_run(at_counter):
    page, engine = at_counter
    cards, lee = page.get_by_role("article", name="Approval of refund"), Actor("lee", roles=["supervisor"])
    await write(page, f"refund {MARKUP}")
    await write(page, "refund vase")
    await go(page, "Inbox")
    await expect(cards.filter(has_text=f"Refund the {MARKUP}?")).to_contain_text("Approved by 0 of 2")
    await cards.filter(has_text=MARKUP).get_by_role("button", name="Approve").click()
    await expect(page.get_by_text("That is 1 of 2, so it has not run")).to_be_visible()
    vase = next(each for each in await engine.approvals() if each.args == {"item": "vase"})
    await engine.decide(vase.session_id, vase.id, "approve", by=lee)
    await expect(cards).to_have_count(1)
    await expect(cards).to_contain_text("Approved by 1 of 2: lee")
    await shoot(page, "two-approvers")
    await cards.get_by_role("button", name="Approve").click()
    await expect(page.locator(".inbox .note")).to_have_text("You approved refund. succeeded")
    await go(page, "Chat")
    await expect(page.get_by_text("supervisor: 1 of 2 so far")).to_have_count(1)
    await go(page, "Inspector")
    await page.get_by_role("button", name="Actions").click()
    await expect(page.get_by_text("Approved by 2 of 2: lee, supervisor")).to_be_visible()
    assert await page.locator("main img, main b").count() == 0
