"""The inspector, in a real browser and against a real server."""

import json
from pathlib import Path
from urllib.parse import quote

import pytest
from playwright.async_api import expect

from picoflow import Actor
from picoflow.http import create_app
from picoflow_stores.memory import MemoryStore
from tests.console.kit import MARKUP, shoot
from tests.kit import OPERATOR, Gate, holding
from tests.stuck import Workshop

pytestmark = pytest.mark.slow
PHONE = {"width": 380, "height": 740}


class Desk(Workshop):
    """The workshop, and a page on it. `actor` is who is signed in, and `refused` what they may not do."""

    def __init__(self, engines, serve, visit, **options):
        super().__init__(engines, **options)
        self._serve, self._visit, self.actor, self.refused = serve, visit, OPERATOR, set()

    async def open(self, *address, **options):
        app = create_app(
            self.engine,
            authenticate=lambda request: self.actor,
            authorize=lambda access: access.operation not in self.refused,
            console=True,
            work=False,
        )
        url = (await self._serve(self.engine, app)).base_url.join("/console/")
        path = "/".join(quote(str(part), safe="") for part in ("inspector", *address))
        self.page = await self._visit(f"{url}#{path}", locale="en-GB", timezone_id="UTC", **options)
        self.detail, self.dialog = self.page.locator(".inspector .detail"), self.page.get_by_role("dialog")
        return self.page

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def revision(self, number):
        return self.page.get_by_label(f"Revision {number}", exact=True)

    async def rewind_to(self, number):
        await self.revision(number).get_by_role("button", name="Rewind to here").click()

    async def repairs(self, session_id="s"):
        journal = (await self.engine.get(session_id)).journal
        return [entry.input for entry in journal if entry.kind in ("resolve", "rewind")]

    async def come_back_to_the_window(self):
        await self.page.evaluate("dispatchEvent(new Event('focus'))")


@pytest.fixture
def desk(engines, serve, visit):
    return Desk(engines, serve, visit)


async def lose_the_answer(route):
    await route.fetch()
    await route.abort()


async def test_rows_and_filters_tell_each_kind_of_trouble_apart(desk):
    await desk.say("fine", "hello")
    await desk.say("failed", "hello", "crash now")
    await desk.say("recovered", "crash now", "hello")
    await desk.say("unknown", "ship lost lamp")
    await desk.park("timer", "remind cup")
    await desk.say("person", "remind cup", "human please")
    page = await desk.open()
    marks = page.locator(".session .marks")
    await expect(marks).to_have_text(
        [
            "handed over",
            "needs an operator last turn failed",
            "needs an operator 1 error",
            "recovered from 1 error",
            "last turn failed",
            "",
        ]
    )
    await shoot(page, "inspector-list")
    for label, ids in {
        "Needs an operator": ["timer", "unknown"],
        "Last turn failed": ["timer", "failed"],
        "Handed over": ["person"],
    }.items():
        await page.get_by_label(label).check()
        await expect(page.locator(".session code")).to_have_text(ids)
        await page.get_by_label(label).uncheck()
    await page.locator("[data-id=failed]").click()
    await expect(desk.detail).to_contain_text("The last turn failed, at revision 3")
    await page.locator("[data-id=person]").click()
    await expect(desk.detail).to_contain_text("Waiting for a person with the role agent")
    await expect(page.get_by_role("link", name="Open the handover")).to_have_attribute(
        "href", "#handovers/person"
    )
    await desk.button("Timers").click()
    await expect(page.get_by_role("article", name="timer reminder")).to_contain_text("Due 2 Jan 2030, 12:10:")
    await shoot(page, "inspector-timers")
    await desk.engine.take_over("person", by=Actor("kim", roles=["agent"]))
    await desk.button("Refresh").or_(desk.button("Show changes")).click()
    await expect(desk.detail).to_contain_text("With kim")
    assert await page.locator(".inspector aside").evaluate("pane => pane.scrollWidth <= pane.clientWidth")


async def test_a_session_is_found_by_its_id_and_keeps_its_address_on_a_phone(desk):
    odd = "ann's order #1 + 100%?"
    await desk.say(odd, "choose lamp", "choose vase")
    await desk.say("4f2a9c", "hello")
    page = await desk.open(viewport=PHONE)
    search, rows = page.get_by_label("Session id"), page.get_by_role("complementary", name="Sessions")
    await search.fill("4f2a")
    await search.press("Enter")
    await expect(page.get_by_role("alert")).to_contain_text("No session has this id")
    for pasted, found in {"\u00a04f2 a9c\u200b ": "4f2a9c", f"  {odd} ": odd}.items():
        await expect(desk.detail).to_be_hidden()
        await search.fill(pasted)
        await search.press("Enter")
        await expect(desk.detail.locator(".id")).to_have_text(found)
        await expect(rows).to_be_hidden()
        await expect(desk.detail).to_be_focused()
        await page.get_by_role("link", name="All sessions").click()
    await page.go_back()
    await desk.revision(2).get_by_role("link", name="State").click()
    await page.reload()
    await expect(page.get_by_role("article", name="Flow workshop")).to_contain_text('item"lamp"')
    await page.go_back()
    await expect(desk.revision(3)).to_contain_text("choose vase")
    await desk.engine.delete(odd)
    await desk.come_back_to_the_window()
    await expect(desk.detail.get_by_role("alert")).to_be_visible()
    await expect(desk.detail).not_to_contain_text("choose vase")


async def test_the_timeline_has_dates_costs_whole_texts_and_exact_prompts(desk):
    story = "word " * 200 + "THE END"
    await desk.say("s", "choose lamp", story, "choose 9007199254740993")
    page = await desk.open("s")
    await expect(desk.revision(4).locator("time")).to_have_text("2 Jan 2030, 09:00:03")
    await expect(desk.revision(3)).to_contain_text("1,200 tokens in (1,000 cached) · 34 out · $0.000042")
    await expect(desk.revision(4).locator(".state-change").first).to_have_text(
        'state.item "lamp" 9007199254740993'
    )
    await expect(page.get_by_text("THE END")).to_be_hidden()
    await page.get_by_text("Whole text, 1,007 characters").click()
    await expect(page.get_by_text("THE END")).to_be_visible()
    for summary in await desk.revision(4).get_by_text("Prompt", exact=True).all():
        await summary.click()
    await expect(page.locator("pre")).to_have_count(2)
    assert await page.locator("pre").all_text_contents() == desk.prompts[-2:]
    await shoot(page, "inspector-timeline")
    await desk.say("s", "one more, from ann@example.com")
    await desk.come_back_to_the_window()
    await desk.button("Show changes").click()
    await expect(desk.revision(5)).to_contain_text("one more")
    await expect(page.get_by_text("THE END")).to_be_visible()
    for name, is_raw in ("Export", False), ("Export raw", True):
        async with page.expect_download() as download:
            await desk.button(name).click()
        exported = Path(await (await download.value).path()).read_text()
        assert (json.loads(exported)["revision"], "ann@example.com" in exported) == (5, is_raw)


async def test_the_state_of_each_flow_is_shown_now_and_at_any_revision(desk):
    await desk.say("s", "choose 9007199254740993", "enter it", "try ann", "enter it", "try 1234")
    page = await desk.open("s", "state")
    cards = page.get_by_role("article")
    await expect(page.get_by_label("Stack of sub-flows").locator("li")).to_have_text(
        ["workshop", "verify", "code"]
    )
    await expect(cards).to_contain_text(["item9007199254740993", '"ann"', '"1234"'])
    await expect(page.get_by_role("img", name="Path: desk, then verify.ask")).to_be_visible()
    await shoot(page, "inspector-state")
    await page.get_by_label("After revision").fill("3")
    await page.keyboard.press("Enter")
    await expect(cards).to_have_count(2)
    await expect(cards.last).to_have_text("Sub-flow verify entered from desk tried[]")
    await page.route("**/overview", lambda route: route.abort(), times=1)
    await page.reload()
    await desk.button("Try again").click()
    await expect(cards).to_have_count(2)
    await page.goto(page.url.replace("state/3", "state/99"))
    await expect(page.get_by_role("alert")).to_contain_text("has revisions 1 to 6, not 99")


async def test_a_long_session_comes_a_page_at_a_time_and_without_its_prompts(desk):
    await desk.say("s", *[f"hello {number}" for number in range(110)])
    page, asked = await desk.open(), []
    page.on("request", lambda request: "/sessions/" in request.url and asked.append(request.url))
    await page.locator(".session").click()
    moments = page.locator(".timeline > li")
    await expect(moments).to_have_count(50)
    assert {url.rpartition("/")[2] for url in asked if "?select=" not in url} == {"overview", "revisions"}
    await page.route("**/revisions?*", lambda route: route.abort(), times=1)
    await desk.button("Earlier revisions").click()
    await desk.button("Try again").click()
    await expect(moments).to_have_count(100)
    await page.get_by_label("from revision").fill("2")
    await page.keyboard.press("Enter")
    await expect(moments).to_contain_text(["hello 0", "create"])


async def test_an_unknown_effect_is_settled_once_although_the_answer_is_lost(desk):
    await desk.say("s", "ship lost lamp", "ship lost vase")
    page = await desk.open("s")
    cards = page.get_by_role("article", name="Unknown effect: ship")
    await expect(cards).to_contain_text(["lost lamp", "lost vase"])
    await shoot(page, "inspector-unknown")
    await cards.first.get_by_role("button", name="It happened").dblclick()
    for result, complaint in {"seven": "is not JSON", '"seven"': "is not of the type"}.items():
        await desk.dialog.get_by_label("Result").fill(result)
        await desk.button("Mark as succeeded").click()
        await expect(desk.dialog.get_by_role("alert")).to_contain_text(complaint)
    await desk.dialog.get_by_label("Result").fill('{"number": 9007199254740993}')
    await desk.dialog.get_by_label("Note").fill("Seen on the van")
    await shoot(page, "inspector-settle")
    await page.route("**/resolve", lose_the_answer)
    await desk.button("Mark as succeeded").dblclick()
    await expect(desk.dialog).to_contain_text("The answer was lost. Revision")
    await expect(desk.dialog).to_contain_text("op marked it as succeeded")
    await shoot(page, "inspector-settled")
    await desk.button("Close").click()
    await expect(cards).to_contain_text(["lost vase"])
    lamp, vase = (await desk.engine.get("s")).actions
    assert (lamp.status, lamp.result, lamp.reason) == ("succeeded", {"number": 2**53 + 1}, "Seen on the van")
    assert (vase.status, desk.shipped) == ("unknown", ["lost lamp", "lost vase"])

    await desk.button("It did not happen").click()
    await desk.engine.resolve("s", vase.id, "succeeded", by=Actor("lee"))
    await desk.button("Mark as failed").click()
    await expect(desk.dialog).to_contain_text("Nothing was sent.")
    await expect(desk.dialog).to_contain_text("lee marked it as succeeded")


async def test_a_parked_outcome_and_parked_timers_are_settled(desk):
    await desk.say("s", "remind cup", "remind pot")
    await desk.park("s", "ship lamp")
    page = await desk.open("s")
    await expect(page.get_by_role("article", name="Parked")).to_have_count(3)
    await shoot(page, "inspector-parked")
    await desk.button("Deliver again").click()
    await desk.button("Deliver the outcome").click()
    await expect(desk.dialog).to_contain_text("op had its outcome delivered again.")
    await page.keyboard.press("Escape")
    for item, offer, confirm in (("cup", "Fire again", "Fire the timer"), ("pot", "Drop", "Drop the timer")):
        await page.get_by_role("article").filter(has_text=item).get_by_role("button", name=offer).click()
        await desk.button(confirm).click()
        await desk.button("Close").click()
    await expect(page.get_by_role("article", name="Parked")).to_have_count(0)
    await expect(page.locator(".session")).not_to_contain_text("needs an operator")
    await desk.engine.work()
    assert (desk.heard, desk.shipped) == (["succeeded", "cup"], ["lamp"])
    assert (await desk.engine.get("s")).timers == []


async def test_a_settlement_that_is_saved_is_not_called_a_failure_because_the_next_turn_fails(desk):
    await desk.say("s", "ship lost lamp")
    await desk.open("s")
    desk.broken = True
    await desk.button("It did not happen").click()
    await desk.button("Mark as failed").click()
    await expect(desk.dialog.get_by_role("status")).to_contain_text(
        "op marked it as failed. The turn that followed failed with RuntimeError"
    )
    assert (await desk.engine.get("s")).actions[0].status == "failed"


async def test_a_rewind_is_confirmed_sent_once_and_shows_what_it_took_back(engines, serve, visit):
    gate = Gate()
    desk = Desk(engines, serve, visit, store=holding(MemoryStore(), "rewind", gate))
    await desk.say("s", "choose lamp", "choose vase")
    page, sent = await desk.open("s"), []
    page.on("request", lambda request: request.method == "POST" and sent.append(request.url))
    await desk.rewind_to(1)
    await desk.button("Rewind").dispatch_event("click", {"detail": 2})  # The second half of a double click.
    await desk.button("Cancel").click()
    await desk.rewind_to(2)
    await shoot(page, "inspector-rewind")
    await desk.button("Rewind").dblclick()
    await gate.reached()
    await page.keyboard.press("Enter")
    await expect(desk.button("Cancel")).to_be_disabled()
    gate.open()
    await expect(desk.dialog).to_contain_text("Revision 4 records that op rewound the session to revision 2.")
    await desk.button("Close").click()
    await expect(desk.revision(4)).to_contain_text("the user's message of revision 3 was taken back")
    await expect(page.locator(".taken-back")).to_contain_text(["choose vase"])
    await shoot(page, "inspector-rewound")
    assert (len(sent), await desk.repairs()) == (1, [{"revision": 2, "forced": False}])
    assert (await desk.engine.get("s")).state["item"] == "lamp"


async def test_a_refused_rewind_names_its_cause_and_is_forced_only_on_purpose(desk):
    await desk.say("s", "choose lamp", "ship lamp")
    page = await desk.open("s")

    async def be_refused():
        await desk.rewind_to(2)
        await desk.button("Rewind").click()
        await expect(desk.dialog.get_by_role("alert")).to_contain_text('the effect "ship" was started')

    await be_refused()
    await shoot(page, "inspector-refused")
    await desk.button("Force the rewind").click()
    await page.get_by_label("I want to rewind all the same").check()
    await desk.say("s", "ship vase")  # The operator was not told of this one.
    await desk.button("Force the rewind").click()
    await expect(desk.dialog).to_contain_text("Nothing was sent. The session has moved on")
    assert await desk.repairs() == []
    await desk.button("Close").click()
    await expect(desk.detail).to_contain_text("ship vase")
    await be_refused()
    await page.get_by_label("I want to rewind all the same").check()
    await desk.button("Force the rewind").click()
    await expect(desk.dialog).to_contain_text("to revision 2, by force")
    assert await desk.repairs() == [{"revision": 2, "forced": True}]


async def test_a_rewind_with_no_answer_says_only_what_is_known_and_is_not_made_twice(desk):
    await desk.say("s", "choose lamp", "choose vase")
    page = await desk.open("s")
    await desk.rewind_to(2)
    await page.route("**/rewind", lambda route: route.abort(), times=1)
    await desk.button("Rewind").click()
    await expect(desk.dialog.get_by_role("alert")).to_contain_text("The record does not show it so far")
    assert await desk.repairs() == []

    async def go_offline(route):
        await page.route("**/overview", lambda route: route.abort())
        await lose_the_answer(route)

    await page.route("**/rewind", go_offline)
    await desk.button("Rewind").click()
    await expect(desk.dialog.get_by_role("alert")).to_contain_text("whether it was done is not known")
    await page.unroute("**/overview")
    await desk.say("s", "choose cup")
    await desk.button("Rewind").click()
    await expect(desk.dialog).to_contain_text("Nothing more was sent. Revision 4 records that op rewound")
    assert (await desk.engine.get("s")).state["item"] == "cup"


async def test_what_is_shown_goes_when_access_ends(desk):
    await desk.say("s", "ship lost PRIVATE")
    page = await desk.open("s")
    body = page.locator("body")
    await desk.button("It happened").click()
    desk.refused = {"resolve"}
    await desk.button("Mark as succeeded").click()
    await expect(desk.dialog.get_by_role("alert")).to_contain_text('You may not do "resolve"')
    desk.actor = None
    await desk.come_back_to_the_window()
    await expect(page.get_by_role("alert")).to_contain_text("Sign in first")
    await expect(body).not_to_contain_text("PRIVATE")
    await expect(body).not_to_contain_text("workshop")
    await shoot(page, "inspector-denied")
    desk.actor = OPERATOR
    await desk.button("Try again").click()
    await expect(desk.revision(2)).to_contain_text("PRIVATE")
    desk.refused = {"inspect"}
    await desk.come_back_to_the_window()
    await expect(page.get_by_role("alert")).to_contain_text('You may not do "inspect"')
    await expect(body).not_to_contain_text("PRIVATE")


async def test_markup_stays_text_and_nothing_overflows_a_phone_on_any_tab(desk):
    name, item = MARKUP.replace("/", ""), MARKUP + "x" * 150
    await desk.say(name, *[f"{word} {item}" for word in ("choose", "remind", "ship lost", "crash")])
    page = await desk.open(name, viewport=PHONE)
    await desk.revision(2).get_by_text("Prompt", exact=True).last.click()
    await expect(page.locator("pre").last).to_contain_text(MARKUP)
    for tab in ("Timeline", "State", "Actions", "Timers", "Logs"):
        await desk.button(tab).click()
        await expect(desk.button(tab)).to_have_attribute("aria-pressed", "true")
        await expect(page.locator(".panel")).to_contain_text(MARKUP)
        assert await page.locator("main img, main b").count() == 0
        assert await desk.detail.evaluate("pane => pane.scrollWidth <= pane.clientWidth")
        await page.locator(".tabs").evaluate("tabs => tabs.scrollIntoView()")
        await shoot(page, f"inspector-markup-{tab}")
    await desk.button("It happened").click()
    await expect(desk.dialog).to_contain_text(MARKUP)
    assert await desk.dialog.locator("img, b").count() == 0
