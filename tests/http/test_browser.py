"""The demo in real Chromium. With PICOFLOW_SCREENSHOTS set to a folder, it leaves pictures there."""

import json
import os
import shutil
from pathlib import Path

import pytest
from playwright.async_api import async_playwright, expect

from picoflow_flows.vendor import Vendor
from tests.http.conftest import process

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
expect.set_options(timeout=20_000)


@pytest.fixture
async def page():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("no Chromium")
    with process("picoflow.cli", "demo") as server:
        async with async_playwright() as playwright:
            browser = await playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])
            page, complaints = await browser.new_page(viewport={"width": 1180, "height": 760}), []
            page.on("pageerror", lambda error: complaints.append(error))
            page.on("console", lambda line: "Content Security" in line.text and complaints.append(line.text))
            page.on("request", lambda request: server.url in request.url or complaints.append(request.url))
            await page.goto(server.url)
            yield page
            await browser.close()
    assert complaints == []


async def shoot(page, name):
    if folder := os.environ.get("PICOFLOW_SCREENSHOTS"):
        await page.screenshot(path=Path(folder, f"{name}.png"))


async def write(page, text):
    await expect(page.get_by_role("button", name="Send", exact=True)).to_be_enabled()
    await page.get_by_label("Message").fill(text)
    await page.keyboard.press("Enter")


async def go(page, view):
    await page.get_by_role("navigation").get_by_role("link", name=view).press("Enter")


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
