"""The inbox, as a reviewer uses it while users, other reviewers and the network do what they like."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import pytest
from playwright.async_api import expect
from starlette.exceptions import HTTPException

from picoflow import Actor
from picoflow.errors import TurnFailed
from picoflow.http import create_app
from tests.console.kit import MARKUP, shoot
from tests.http.desk import LEE, ask, desk
from tests.kit import KIM, Gate

pytestmark = pytest.mark.slow

LIST, ONE = "**/approvals?*", "**/approvals/*"
BIG = 9007199254740993
PHONE, DESK = {"width": 380, "height": 740}, {"width": 1180, "height": 760}
_PLACES = """() => [...document.querySelectorAll(".inbox article")].map((card) => {
  const { x, y, width, height } = card.getBoundingClientRect();
  return [card.dataset.key, x, y, width, height];
})"""


@dataclass
class Office:
    """The desk's engine, and a page that `actor` has signed in to. An `actor` that is a status is refused."""

    engine: Any
    booked: list
    actor: Any = None
    page: Any = None

    @property
    def cards(self):
        return self.page.get_by_role("article")

    def card(self, item):
        return self.cards.filter(has=self.page.get_by_text(f"Book {item}?", exact=True))

    def button(self, item, name="Approve"):
        return self.card(item).get_by_role("button", name=name)

    async def poll(self):
        """Have the page ask the server now, as it does when its tab comes to the front."""
        await self.page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")

    async def says(self, item, words):
        await self.poll()
        await expect(self.card(item)).to_contain_text(words)

    async def places(self):
        return await self.page.evaluate(_PLACES)

    async def waiting(self):
        return [each.args["item"] for each in await self.engine.approvals(order="oldest", limit=1000)]

    async def decide(self, approval, decision, by=LEE, **details):
        await self.engine.decide(approval.session_id, approval.id, decision, by=by, **details)


@pytest.fixture
def open_inbox(engines, serve, visit, clock):
    """Makes a request in a new session for each message, and opens kim's inbox once it shows them."""

    async def start(*messages, actor=KIM, viewport=DESK, **options):
        flow, booked = desk(**options)
        office, asked = Office(engines(flow, clock=clock), booked, actor), []
        for message in messages:
            asked += await ask(office.engine, message)
            clock.advance(seconds=1)

        async def authenticate(request):
            if isinstance(office.actor, int):
                raise HTTPException(office.actor)
            return office.actor

        client = await serve(
            office.engine, create_app(office.engine, authenticate=authenticate, console=True)
        )
        office.page = await visit(client.base_url.join("/console/"), viewport=viewport)
        await expect(office.cards).to_have_count(min(len(asked), 50))
        return office, *asked

    return start


async def test_a_double_click_decides_one_request_whose_card_stays_and_tells_what_happened(open_inbox):
    office, *_ = await open_inbox("lamp", "vase", "rug", viewport={"width": 1180, "height": 1300})
    before = await office.places()
    for item, name, words in (
        ("lamp", "Approve", "It ran and succeeded."),
        ("vase", "Reject", "Rejected by kim"),
    ):
        box = await office.button(item, name).bounding_box()
        await office.page.mouse.dblclick(box["x"] + 9, box["y"] + 9, delay=60)
        await office.says(item, words)
        await office.page.mouse.click(box["x"] + 9, box["y"] + 9)  # A slow hand's second click.
        await expect(office.button(item, name)).to_be_disabled()
    assert (await office.waiting(), office.booked) == (["rug"], [("lamp", 100)])
    assert await office.places() == before
    await expect(office.page.get_by_role("alert")).to_have_count(0)
    await shoot(office.page, "inbox-decided")


@pytest.mark.parametrize("viewport", [DESK, PHONE], ids=["desk", "phone"])
async def test_no_card_moves_whatever_becomes_of_those_above_it(open_inbox, clock, viewport):
    items = ["clock", "lamp", "vase", "rug", "sofa", "desk", "bed", "last"]
    office, _, lamp, vase, rug, sofa, deleted, bed, _ = await open_inbox(*items, viewport=viewport)
    await office.card("vase").get_by_label("Note").fill("Asked the vendor")
    await office.page.locator(".inbox footer").scroll_into_view_if_needed()
    # The browser's own anchoring would hide a change of height, and is off at the top of a list.
    await office.page.locator(".inbox .cards").evaluate("list => list.style.overflowAnchor = 'none'")
    before = await office.places()

    await office.decide(lamp, "approve", args={"cost": 80}, note="A long story. " * 35)
    await ask(office.engine, "instead urn", vase)
    await office.engine.cancel(rug.session_id)
    with pytest.raises(TurnFailed):
        await ask(office.engine, "crash", sofa)
    await office.engine.delete(deleted.session_id)
    await office.decide(bed, "reject", note="Too dear")
    clock.now = lamp.expires_at - timedelta(milliseconds=1)
    await office.says("clock", "It expired, and did not run.")
    await office.says("lamp", "A reviewer corrected it. Approved by lee")
    await office.says("lamp", "It ran and succeeded. cost was 100, and is now 80.")
    await office.says("vase", "The request changed, and these values did not run.")
    await office.says("urn", "Changed since you were shown it. item was vase, and is now urn.")
    await office.says("rug", "It was withdrawn")
    await office.says("sofa", "Held: the user's last message failed")
    await office.says("bed", "It did not run. Note: Too dear")
    await expect(office.cards.nth(5)).to_contain_text("You can no longer see this request.")
    await expect(office.card("desk")).to_have_count(0)
    await expect(office.page.get_by_role("button", name="Approve", disabled=False)).to_have_count(3)
    assert (await office.places())[:-1] == before

    await office.page.route(LIST, lambda route: route.abort())
    await office.poll()
    await expect(office.page.get_by_role("alert")).to_contain_text("cannot be reached")
    assert (await office.places())[:-1] == before
    assert await office.page.locator(".inbox .cards").evaluate("list => list.scrollWidth <= list.clientWidth")

    await office.cards.nth(5).scroll_into_view_if_needed()
    await shoot(office.page, "inbox-gone")
    await office.button("vase", "Go to the new request").click()
    await expect(office.card("urn")).to_be_focused()
    for item in "vase", "urn":
        await expect(office.card(item).get_by_label("Note")).to_have_value("Asked the vendor")
    await shoot(office.page, "inbox-changed")


async def test_a_click_on_a_request_that_has_just_gone_stale_is_refused_for_good(open_inbox):
    office, lamp, vase, _ = await open_inbox("lamp", "vase", "rug")
    await office.page.route(LIST, lambda route: route.abort())
    await office.poll()
    await expect(office.page.get_by_role("alert")).to_be_visible()
    await office.decide(lamp, "reject")
    await ask(office.engine, "instead urn", vase)
    for item in "lamp", "vase":
        await office.button(item).dblclick()
    await office.page.unroute(LIST)
    await office.says("urn", "Changed since")
    for item, words in ("lamp", "Rejected by lee"), ("vase", "The request changed"):
        await office.says(item, words)
        await expect(office.card(item).get_by_role("alert")).to_have_text(
            "Not recorded. Your decision came too late."
        )
    assert (await office.waiting(), office.booked) == (["rug", "urn"], [])
    await shoot(office.page, "inbox-stale")


async def test_a_replacement_is_marked_after_two_changes_or_when_it_comes_late(open_inbox):
    office, lamp, vase = await open_inbox("lamp", "vase")
    await office.page.route(LIST, lambda route: route.abort())
    await ask(office.engine, "instead torch", lamp)
    await ask(office.engine, "instead candle", lamp)
    await ask(office.engine, "instead", vase)
    await office.page.unroute(LIST)
    await office.says("candle", "item was lamp, and is now candle.")
    await office.says("vase", "The request changed")
    await office.page.get_by_role("button", name="Clear finished (2)").click()
    await ask(office.engine, "urn", vase)
    await office.says("urn", "item was vase, and is now urn.")
    await expect(office.cards).to_have_count(2)


async def test_after_a_lost_answer_a_card_finds_out_what_happened(open_inbox):
    office, *_ = await open_inbox("lamp", "vase")

    async def lose_the_answer(route):
        if route.request.method == "POST":
            await route.fetch()
        await route.abort()

    await office.page.route(ONE, lose_the_answer)
    await office.button("lamp").click()
    await office.says("lamp", "may or may not stand")
    await expect(office.button("lamp", "Reject")).to_be_disabled()
    assert office.booked == [("lamp", 100)]
    await shoot(office.page, "inbox-lost")
    await office.page.unroute(ONE)
    await office.says("lamp", "It ran and succeeded.")

    await office.page.route(ONE, lambda route: route.abort(), times=1)  # This one never reaches the server.
    await office.button("vase").click()
    await office.says("vase", "No answer came, and the request still waits.")
    await shoot(office.page, "inbox-found")
    await office.button("vase").click()
    await office.says("vase", "It ran and succeeded.")
    assert office.booked == [("lamp", 100), ("vase", 100)]


@pytest.mark.parametrize("roles", [["supervisor"], ["supervisor", "operator"]])
async def test_a_card_follows_a_slow_effect_and_says_that_it_ran_though_on_outcome_raises(open_inbox, roles):
    gate = Gate()
    office, *_ = await open_inbox("cursed", "sold out", actor=Actor("kim", roles=roles), during=gate.passing)
    await office.button("cursed").click()
    await gate.reached()
    await office.says("cursed", "It is running.")
    async with office.page.expect_response(lambda response: response.request.method == "POST"):
        gate.open()
    await office.says("cursed", "It ran and succeeded.")
    await office.button("sold out").click()
    await office.says("sold out", "It was tried and failed.")
    await expect(office.page.get_by_role("alert")).to_have_count(0)
    await expect(office.page.locator(".inbox")).not_to_contain_text("No answer came")
    assert office.booked == [("cursed", 100)]


async def test_a_held_request_that_is_approved_waits_and_then_runs(open_inbox):
    office, lamp = await open_inbox("lamp")
    with pytest.raises(TurnFailed):
        await ask(office.engine, "crash", lamp)
    await office.says("lamp", "If you approve, it waits too.")
    for name, moment in ("Asked", lamp.requested_at), ("Expires", lamp.expires_at):
        shown = office.card("lamp").get_by_text(name).locator("time")
        await expect(shown).to_have_attribute("datetime", f"{moment:%FT%TZ}")
    await expect(office.card("lamp").get_by_role("link")).to_have_attribute(
        "href", f"#inspector/{lamp.session_id}"
    )
    await expect(office.card("lamp").get_by_text("The user may be shown it.")).to_be_visible()
    await shoot(office.page, "inbox-held")
    before = await office.places()
    await office.button("lamp").click()
    await office.says("lamp", "It has not run, and is held")
    await expect(office.page.locator("nav .count")).to_have_count(0)
    assert (office.booked, await office.places()) == ([], before)
    await ask(office.engine, "", lamp)
    await office.says("lamp", "It ran and succeeded.")


async def test_all_of_a_long_inbox_can_be_reached_oldest_first_and_a_note_outlasts_it_all(open_inbox):
    items = [f"item {number}" for number in range(210)]
    office, *_ = await open_inbox(items[0], *[", ".join(items[at : at + 19]) for at in range(1, 210, 19)])
    page, note = office.page, office.card("item 0").get_by_label("Note")
    await note.press_sequentially("Half a")
    await ask(office.engine, "newest")
    await office.poll()
    await expect(page.get_by_role("navigation")).to_contain_text("Inbox211")
    await page.keyboard.type(" thought")
    await page.reload()
    await page.locator(".inbox footer button").focus()
    await shoot(page, "inbox-long")
    for count in (100, 150, 200, 211):
        await page.locator(".inbox footer button").click()
        await expect(page.locator(".inbox article")).to_have_count(count)
    assert await page.locator(".inbox .summary").all_inner_texts() == [
        f"Book {item}?" for item in await office.waiting()
    ]
    await expect(page.locator(".inbox footer")).to_contain_text("That is all.")
    await expect(note).to_have_value("Half a thought")
    await office.button("item 0", "Reject").click()
    await office.says("item 0", "Note: Half a thought")


async def test_values_are_exact_and_a_correction_that_is_refused_says_why(open_inbox):
    office, *_ = await open_inbox(f"{MARKUP} for {BIG}", "two\nlines")
    card = office.card(MARKUP)
    await expect(card.locator("dd")).to_have_text([MARKUP, str(BIG)])
    await card.get_by_text("Correct, or set bounds").click()
    height = (await card.bounding_box())["height"]
    for typed, reason in ("1,5", "“1,5” is not a value for cost."), ("-50", "A cost cannot be below zero."):
        await card.get_by_label("cost: value").fill(typed)
        await office.button(MARKUP, "Approve with changes").click()
        await office.says(MARKUP, reason)
    assert (await card.bounding_box())["height"] == height
    await office.button(MARKUP).scroll_into_view_if_needed()
    assert await office.button(MARKUP).evaluate("button => button.scrollWidth <= button.clientWidth")
    await shoot(office.page, "inbox-refused")
    await card.get_by_label("cost: value").fill(str(BIG + 2))
    await card.get_by_label("cost: at most").fill(str(BIG + 2))
    await office.button(MARKUP).click()
    await office.says(MARKUP, f"It ran and succeeded. cost was {BIG}, and is now {BIG + 2}.")

    await office.card("two lines").get_by_text("Correct, or set bounds").click()
    await office.card("two lines").get_by_label("item: value").press_sequentially("!")
    await office.button("two lines").click()
    await office.says("two lines", "It ran and succeeded.")
    assert office.booked == [(MARKUP, BIG + 2), ("two\nlines!", 100)]
    assert await office.page.locator("main img, main b").count() == 0


@pytest.mark.parametrize("status", [401, 403])
async def test_the_cards_go_when_the_reviewer_is_turned_away_and_a_note_comes_back(open_inbox, status):
    office, *_ = await open_inbox("lamp", "vase")
    await office.button("vase").click()
    await office.says("vase", "It ran")
    await office.card("lamp").get_by_label("Note").fill("Call back")
    office.actor = status
    await office.poll()
    await expect(office.page.get_by_role("alert")).to_be_visible()
    assert "Book" not in await office.page.locator(".inbox").inner_html()
    await expect(office.page.locator("nav .count")).to_have_count(0)
    await shoot(office.page, "inbox-signed-out")
    office.actor = KIM
    await office.poll()
    await expect(office.card("lamp").get_by_label("Note")).to_have_value("Call back")


async def test_a_reviewer_works_through_the_inbox_by_keyboard(open_inbox):
    office, *_ = await open_inbox("lamp", "vase", "rug", editable=[])
    page, keys = office.page, office.page.keyboard
    for key in "j", "Tab", "Tab", *"jk", "Tab", "Tab", "Enter":
        await keys.press(key)
    await office.says("lamp", "It ran and succeeded. Note: jk")
    await expect(office.card("lamp")).to_be_focused()
    for key in "Enter", *"jjkk":  # The first card is finished, so "k" stops at the second.
        await keys.press(key)
    await expect(office.card("vase")).to_be_focused()
    await page.get_by_role("button", name="Clear finished (1)").press("Enter")
    await expect(office.cards).to_have_count(2)
    await expect(office.card("vase")).to_be_focused()
    assert await office.waiting() == ["vase", "rug"]
    for item in "vase", "rug":
        await office.button(item, "Reject").press("Space")
        await office.says(item, "Rejected by kim")
    await page.get_by_role("button", name="Clear finished (2)").press("Enter")
    await expect(page.get_by_text("Nothing waits for you")).to_be_visible()
    await shoot(page, "inbox-empty")


async def test_the_second_click_of_a_double_click_decides_nothing(open_inbox):
    office, _ = await open_inbox("lamp")
    await office.button("lamp").hover()
    await office.page.mouse.down(click_count=2)
    await office.page.mouse.up(click_count=2)
    await office.button("lamp", "Reject").click()
    await office.says("lamp", "Rejected by kim")
    assert office.booked == []
