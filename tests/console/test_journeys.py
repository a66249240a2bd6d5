"""Whole stories that pass through several of the console's views."""

import pytest
from playwright.async_api import expect

from picoflow import Actor
from picoflow_flows.hotel import hotel
from picoflow_flows.vendor import Vendor
from tests.console.kit import MARKUP, go, shoot, write
from tests.http.conftest import process

pytestmark = pytest.mark.slow

PHONE = {"width": 320, "height": 640}


async def test_in_the_demo_a_changed_request_supersedes_its_approval_and_one_visit_is_booked(visit):
    with process("picoflow.cli", "demo") as server:
        page = await visit(server.url)
        log, cards = page.get_by_role("log"), page.get_by_role("article", name="Approval of book")
        await page.get_by_role("button", name="The heating is broken at North").click()
        await expect(page.get_by_text("Book: awaiting approval")).to_be_visible()
        await go(page, "Inbox")
        await expect(cards).to_contain_text("North")
        await go(page, "Chat")
        await write(page, "Make it South on Monday instead")
        await expect(log).to_contain_text("Harbour Fixers can come to South")
        await go(page, "Inbox")
        await expect(cards).to_contain_text(
            ["these values did not run", "office was North, and is now South"]
        )
        await cards.last.get_by_text("Correct, or set bounds").click()
        for cost, news in ("-50", "between €1 and €10,000"), ("300", "It ran and succeeded."):
            await cards.last.get_by_label("cost: value").fill(cost)
            await cards.last.get_by_role("button", name="Approve with changes").click()
            await expect(cards.last).to_contain_text(news)
        orders = await Vendor("maintenance").orders()
        assert [(order["office"], order["cost"]) for order in orders] == [("South", 300)]

        await cards.last.get_by_role("link", name="Open the session").click()
        change = page.locator(".state-change", has_text="state.office").first
        await expect(change).to_have_text('state.office "North" "South"')
        await page.get_by_role("button", name="Actions").click()
        trails = page.get_by_role("article", name="effect book")
        await expect(trails.first).to_contain_text("decided by supervisor")
        await expect(trails.last).to_contain_text("the request changed")
        await shoot(page, "inspector-actions")
        await go(page, "Chat")
        await expect(log).to_contain_text("Booked: Harbour Fixers for South")
        await page.close()


async def test_a_guest_on_a_small_phone_is_told_the_price_and_books_a_room(engines, demo_of):
    vendor = Vendor("hotel")
    page = await demo_of(engines(hotel, deps=vendor), viewport=PHONE)
    for text in "Lisbon, 3 to 6 June", "Porto instead", "book 1":
        await write(page, text)
    await expect(page.get_by_text("Shall I book")).to_contain_text("at €")
    await page.get_by_role("button", name="Confirm").dblclick()
    await expect(page.get_by_text("This conversation is completed.")).to_be_visible()
    await expect(page.get_by_role("alert")).to_have_count(0)
    assert len(await vendor.orders()) == 1
    await go(page, "Inspector")
    await page.locator("a.session").click()
    await expect(page.get_by_role("img", name="Path: gather, then choose")).to_be_visible()


async def test_the_four_tabs_fit_any_screen_and_their_counts_move_nothing(at_counter):
    page, engine = at_counter
    tabs = page.get_by_role("navigation").get_by_role("link")

    async def tops():
        found = []
        for width in 320, 380, 700, 780, 940:
            await page.set_viewport_size({"width": width, "height": 640})
            for tab in await tabs.all():
                await expect(tab).to_be_in_viewport(ratio=0.99)
            assert await page.locator("html").evaluate("page => page.scrollWidth <= page.clientWidth")
            found.append((await page.locator("main").bounding_box())["y"])
        return found

    await expect(tabs).to_have_count(4)
    await expect(tabs.first).to_have_accessible_name("Chat as guest")
    before = await tops()
    await engine.run("report", "refund vase", owner="ann")
    await go(page, "Inbox")
    await expect(tabs.locator(".count")).to_have_text(["1"])
    assert await tops() == before


async def test_a_guest_reads_a_summary_once_and_answers_in_words_or_by_button(at_counter):
    page, engine = at_counter
    buttons = page.get_by_role("group", name="Confirm: cancel")
    await write(page, f"cancel {MARKUP}")
    await expect(buttons).to_contain_text("also answer in words")
    await expect(page.locator(".chat").get_by_text(f"Cancel the {MARKUP}?")).to_have_count(1)
    await shoot(page, "chat-question")
    await write(page, "yes please")
    await expect(page.get_by_text("Cancel: succeeded")).to_have_count(1)
    await write(page, "cancel vase")
    await expect(buttons).to_be_visible()
    await engine.post((await engine.sessions())[0].id, "Anything else?", by=Actor("kim"))
    await expect(buttons).to_contain_text("Cancel the vase?")  # It is no longer the last thing said.
    await buttons.get_by_role("button", name="Confirm").click()
    await expect(page.get_by_text("Cancel: succeeded")).to_have_count(2)
    await write(page, f"wrap {MARKUP}")
    await expect(page.get_by_role("group", name="Confirm: wrap")).to_contain_text(f"Wrap the {MARKUP}?")
    await go(page, "Inspector")
    await page.locator("a.session").click()
    await expect(page.locator(".timeline")).to_contain_text("approved in chat, by message")
    await page.get_by_role("button", name="Actions").click()
    trails = page.get_by_role("article", name="effect cancel")
    await expect(trails).to_contain_text(["Cancel the vase?", f"Cancel the {MARKUP}?"])
    await expect(trails.first).not_to_contain_text("Answered in chat")
    await expect(trails.last.locator("q")).to_have_text("yes please")
    assert await page.locator("main img, main b").count() == 0


async def test_every_view_counts_the_approvers_and_the_first_is_told_that_nothing_has_run(at_counter):
    page, engine = at_counter
    cards = page.get_by_role("article", name="Approval of refund")
    first, second = cards.filter(has_text=f"Refund the {MARKUP}?"), cards.filter(has_text="vase")
    await write(page, f"refund {MARKUP}")
    await write(page, "refund vase")
    await go(page, "Inbox")
    await expect(first).to_contain_text("Approved by 0 of 2")
    await expect(cards).to_have_count(2)
    await first.get_by_role("button", name="Approve").click()
    await expect(first).to_contain_text("Approved by 1 of 2: supervisor. It has not run")
    vase = next(each for each in await engine.approvals() if each.args == {"item": "vase"})
    await engine.decide(vase.session_id, vase.id, "approve", by=Actor("lee", roles=["supervisor"]))
    await expect(second).to_contain_text("Approved by 1 of 2: lee")
    await shoot(page, "inbox-two-approvers")
    await second.get_by_role("button", name="Approve").click()
    await expect(second).to_contain_text("Approved by lee, supervisor")
    await expect(second).to_contain_text("It ran and succeeded.")
    actions = (await engine.get(vase.session_id)).actions
    assert [action.status for action in actions] == ["proposed", "succeeded"]
    await second.get_by_role("link", name="Open the session").click()
    await page.get_by_role("button", name="Actions").click()
    await expect(page.get_by_text("Approved by 2 of 2: lee, supervisor")).to_be_visible()
    await go(page, "Chat")
    await expect(page.get_by_text("supervisor: 1 of 2 so far")).to_have_count(1)
    assert await page.locator("main img, main b").count() == 0
