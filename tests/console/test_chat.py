"""The demo's chat, with a model that streams slowly, responses that are lost and a server that dies."""

import asyncio
import re
import signal
import sys
from dataclasses import dataclass, field

import pytest
from playwright.async_api import expect

from picoflow import Actor, Approval, Flow, hand_over, say
from picoflow.testing import FunctionModel, call
from picoflow_flows.vendor import Vendor
from tests.console.kit import MARKUP, button, go, shoot, write
from tests.counter import PHOTO
from tests.kit import GUEST, OPERATOR, Gate, environment, eventually, said
from tests.servers import free_port, serving

pytestmark = pytest.mark.slow

ARABIC = "مرحبا، أريد حجز غرفة رقم 12!"
TABLE = """Here they are:
| No. | Hotel | Neighbourhood | Facilities | Price a night | Cancellation | Total |
| --- | --- | --- | --- | --- | --- | --- |
| 1 | Sixth Bridge | Ribeira | spa \\| pool | €95 | free | €285 |
| 2 | The Cartographer | Massarelos | restaurant | €120 | non-refundable | €360 |
Which one?"""


@dataclass
class Office:
    """A flow whose model and effects the test can hold up. A message is a tool's name and its argument."""

    done: list = field(default_factory=list)
    """What its effects have done."""
    speaking: Gate | None = None
    """The model stops here, after the first words of a reply."""
    sending: Gate | None = None
    broken: bool = False

    async def answer(self, request):
        if not request.messages:
            return "Welcome."
        last = request.messages[-1]
        word, _, item = last.content.partition(" ")
        if last.role == "user" and word in [tool.name for tool in request.tools]:
            return call(word, item=item)
        if self.speaking:
            request.on_text("Let me think")
            await self.speaking.passing()
        if self.broken:
            return ValueError("the model is down")
        return f"You said {last.content}" if last.role == "user" else "Done."

    def flow(self):
        flow = Flow("report", model=FunctionModel(self.answer))
        desk = flow.step("desk")

        @desk.effect(depends_on=None)
        async def send(ctx, item: str):
            if self.sending:
                await self.sending.passing()
            self.done.append(item)

        @desk.effect(depends_on=None, approval=Approval(summary=lambda item, **_: f"Book {item} for €285?"))
        def book(ctx, item: str, check_in: str = "2030-06-03"):
            self.done.append(item)

        @desk.tool
        def compare(ctx, item: str):
            rooms = [{"roomType": "Twin", "sea_view": True}, {"roomType": "Suite", "sea_view": False}]
            ctx.emit({"hotel_name": item, "booking_number": 9007199254740993, "rooms": rooms})
            return say(TABLE)

        desk.tool(name="person")(lambda ctx, item: hand_over("One moment.", role="agent"))
        return flow


@pytest.fixture
async def chat(engines, demo_of):
    """The page, the engine and the office."""
    engine = engines((office := Office()).flow())
    yield await demo_of(engine), engine, office
    for gate in filter(None, (office.speaking, office.sending)):
        gate.open()


def lines(page):
    """The saved messages and stops."""
    return page.get_by_role("log").locator(".bubble, .note")


async def talk(page, text, reply=None):
    await write(page, text)
    await expect(lines(page).last).to_have_text(reply or f"You said {text}")


async def only_session(engine):
    (summary,) = await engine.sessions()
    return await engine.get(summary.id)


async def lose_response(page, pattern):
    """Let the next such request reach the server, and drop its answer."""

    async def drop(route):
        await route.fetch()
        await route.abort()

    await page.route(pattern, drop, times=1)


async def deafen(page):
    """Reload without the session's events, so that the page cannot learn what was saved."""
    await page.route("**/events?*", lambda route: route.abort())
    await page.reload()
    await expect(page.get_by_text("The connection was lost")).to_be_visible()


async def test_a_report_is_delivered_once_though_the_server_dies_after_saving_its_turn(
    visit, engines, sqlite_url
):
    port, queue = free_port(), Vendor("report")

    def server(turns):
        command = [sys.executable, "-m", "tests.console.dying_demo", sqlite_url, str(port), str(turns)]
        return serving(command, port, env=environment())

    with server(2) as dying:  # The first turn is the greeting.
        page = await visit(f"http://127.0.0.1:{port}/console/")
        await page.route("**/events?*", lambda route: route.abort())
        await write(page, ask := "Send the sales report to ops@example.com")
        await expect(page.get_by_text("this may not have arrived")).to_be_visible()
        assert dying.wait(20) == -signal.SIGKILL
    await shoot(page, "chat-lost")
    with server(0):
        await eventually(queue.orders)  # From here on, another turn would not replace this delivery.
        await page.reload()
        async with page.expect_response("**/messages") as repeat:
            await button(page, "Try again").click()
        assert (await repeat.value).ok
        await page.unroute("**/events?*")
        await expect(page.get_by_role("log")).to_contain_text("R-1001")
        await expect(page.get_by_role("alert")).to_have_count(0)
        await expect(page.locator(".chat .bubble.user")).to_have_text([ask])
        await page.close()
    session = await only_session(engines(store=sqlite_url))
    assert (said(session, "user"), len(await queue.orders())) == ([ask], 1)
    assert [action.name for action in session.actions] == ["retrieve", "deliver"]


async def test_a_lost_response_repeats_neither_a_session_nor_a_message(chat):
    page, engine, office = chat
    await lose_response(page, "**/sessions")
    await write(page, "send tea")
    await expect(page.get_by_text("this may not have arrived")).to_be_visible()
    await page.reload()
    await button(page, "Try again").click()
    await expect(lines(page)).to_have_text(["Welcome.", "send tea", "Done."])

    await deafen(page)
    await lose_response(page, "**/messages")
    await write(page, "send cake")
    await expect(button(page, "Try again")).to_be_visible()
    async with page.expect_response("**/messages"):
        await write(page, "send cake")  # Writing it again is the same as trying again.
    await page.unroute("**/events?*")
    await expect(lines(page)).to_have_count(5)
    await write(page, "send cake")  # But once it has been answered, it is a second order.
    await expect(lines(page)).to_have_count(7)
    assert said(await only_session(engine), "user") == ["send tea", "send cake", "send cake"]
    assert office.done == ["tea", "cake", "cake"]

    office.speaking = Gate()  # A reload loses the response too, and then the transcript settles the doubt.
    await write(page, "hello")
    await office.speaking.reached()
    await page.reload()
    await expect(page.locator(".bubble.user").last).to_have_text("hello")
    await expect(button(page, "Stop")).to_be_visible()
    office.speaking.open()
    await expect(lines(page).last).to_have_text("You said hello")
    await expect(page.get_by_role("alert")).to_have_count(0)


async def test_a_failed_message_and_the_word_of_it_stay_until_the_guest_deals_with_them(chat):
    page, engine, office = chat
    alerts = page.get_by_role("alert")
    office.broken = True
    await write(page, "first")
    await page.get_by_label("Message").fill("half a thought")
    await expect(lines(page).last).to_have_text("first Not taken in")
    await expect(page.get_by_label("Message")).to_have_value("half a thought")
    await page.route("**/messages", lambda route: route.abort(), times=1)
    await write(page, "second")
    await expect(alerts).to_have_count(2)
    await write(page, "send tea")  # The effect runs, and then the model fails.
    await expect(alerts).to_have_count(3)
    address = page.url
    other = await page.context.new_page()
    await page.close()
    await (page := other).goto(address)
    alerts = page.get_by_role("alert")
    await expect(alerts).to_contain_text(["not taken in", "the reply to it failed", "may not have arrived"])
    await shoot(page, "chat-failed")

    office.broken = False
    tries = [each.content for each in (await only_session(engine)).messages if each.role == "user"]
    assert tries == ["first", "send tea"]  # Nothing is repeated unasked.
    for left in (2, 1, 0):
        await button(page, "Try again").last.click()
        await expect(alerts).to_have_count(left)
    await expect(lines(page).last).to_have_text("You said first")
    await expect(page.locator(".bubble.user")).to_have_text(["send tea", "second", "first"])
    assert office.done == ["tea"]

    office.broken = True
    await write(page, "yes")
    await expect(lines(page).last).to_have_text("yes Not taken in")
    await expect(alerts).to_have_count(1)
    office.broken = False
    await talk(page, "yes")
    await expect(alerts).to_have_count(0)
    keys = [each.request_id for each in (await only_session(engine)).journal if each.kind == "message"]
    assert keys[1] == keys[-3]  # "first" kept its key.
    assert keys[-2] != keys[-1]  # The second "yes" may answer another question, so it is another message.


async def test_each_stop_stays_in_its_place_and_tells_of_what_was_open_then(chat):
    page, engine, office = chat
    stops = page.locator(".stop")
    await talk(page, "send first", "Done.")
    await write(page, "book second")
    await expect(button(page, "Confirm")).to_be_visible()
    await button(page, "Stop").dblclick()
    await expect(stops).to_have_text(["Stopped. Nothing was submitted."])
    await expect(page.get_by_label("Message")).to_be_focused()

    office.speaking = Gate()  # No turn succeeds before this stop, so it shares the last one's record.
    await write(page, "hello")
    await expect(page.get_by_text("Let me think")).to_be_visible()
    await shoot(page, "chat-streaming")
    await button(page, "Stop").press("Enter")
    await expect(lines(page).nth(-2)).to_have_text("hello Not taken in")
    await expect(page.get_by_label("Message")).to_be_focused()

    office.speaking = Gate()  # This effect has ended, but the guest has not been told.
    await write(page, "send third")
    await office.speaking.reached()
    await button(page, "Stop").click()
    await expect(stops.last).to_have_text("Stopped. “Send” had already been submitted.")

    office.speaking, office.sending = None, Gate()
    await write(page, "send fourth")
    await office.sending.reached()
    await button(page, "Stop").click()
    await expect(stops.last).to_contain_text("its outcome is not known yet")
    await shoot(page, "chat-stops")
    office.sending.open()
    await talk(page, "thanks")
    expected = [
        *("Welcome.", "send first", "Done."),
        *("book second", "Done.", "Stopped. Nothing was submitted."),
        *("hello Not taken in", "Stopped. No action was under way."),
        *("send third", "Stopped. “Send” had already been submitted."),
        *("send fourth", "Stopped. “Send” had already been submitted."),
        *("thanks", "You said thanks"),
    ]
    await expect(lines(page)).to_have_text(expected)
    await page.reload()
    await expect(lines(page)).to_have_text(expected)
    await expect(page.get_by_role("alert")).to_have_count(0)
    assert office.done == ["first", "third", "fourth"]
    assert (await only_session(engine)).cancellation.open_status == "already_submitted"


async def test_what_staff_do_shows_as_theirs(chat):
    page, engine, _ = chat
    await talk(page, "one")
    kept = await only_session(engine)
    await talk(page, "two")
    await engine.cancel(kept.id, by=GUEST)
    await expect(lines(page).last).to_contain_text("Stopped.")
    await engine.rewind(kept.id, kept.revision, by=OPERATOR)
    rewound = ["Welcome.", "one", "You said one", "The conversation was taken back to this point."]
    await expect(lines(page)).to_have_text(rewound)
    await engine.cancel(kept.id, by=OPERATOR)
    await expect(lines(page).last).to_contain_text("Stopped by the service.")

    await talk(page, "person please", "One moment.")
    await expect(page.get_by_text("Waiting for a person.")).to_be_visible()
    await engine.take_over(kept.id, by=(alex := Actor("alex", roles=["agent"])))
    await engine.post(kept.id, f"Hello {MARKUP}", by=alex)
    await expect(page.get_by_text("alex has this conversation.")).to_be_visible()
    await talk(page, "Hello alex", "Hello alex")
    await expect(lines(page).nth(-2)).to_have_text(f"alex Hello {MARKUP}")
    await shoot(page, "chat-staff")
    await engine.hand_back(kept.id, by=alex, note="PRIVATE")
    await expect(page.get_by_text("has this conversation")).to_have_count(0)
    assert "PRIVATE" not in await page.locator(".chat").inner_text()

    await page.route("**/messages", lambda route: route.abort())
    await write(page, "Are you there?")
    await engine.delete(kept.id)
    await expect(page.get_by_text("This conversation does not exist")).to_be_visible()
    await expect(page.get_by_label("Message")).to_be_disabled()
    await shoot(page, "chat-gone")
    await button(page, "Copy to a new chat").click()
    await expect(page.get_by_label("Message")).to_have_value("Are you there?")


async def test_an_earlier_conversation_opens_again_and_each_answer_is_one_decision(chat):
    page, engine, office = chat
    cards, decisions = page.get_by_role("group", name="Confirm: book"), []
    page.on("request", lambda request: "/approvals/" in request.url and decisions.append(request.url))
    await shoot(page, "chat-empty")
    for room in ("the attic", "the barn", "the cellar", "the den"):
        await talk(page, f"book {room}", "Done.")
        await expect(cards.last).to_contain_text(f"Book {room} for €285?")
    first = await only_session(engine)
    assert page.url.endswith(f"#chat/{first.id}")
    for number in range(10):
        await engine.run("report", f"{ARABIC} {number}" if number % 2 else f"{MARKUP} " * 9, owner="guest")
    await button(page, "New chat").click()
    await talk(page, "hello")
    await button(page, "Earlier chats").click()
    rows = page.get_by_role("region", name="Earlier chats").get_by_role("link")
    await expect(rows).to_have_count(10)
    await button(page, "Show older chats").click()
    await expect(rows.last).to_contain_text(re.compile("book the attic.*awaiting approval", re.S))
    await shoot(page, "chat-earlier")
    await rows.last.click()
    await go(page, "Inbox")
    await go(page, "Chat")
    await expect(page).to_have_url(re.compile(f"#chat/{first.id}$"))
    await cards.last.get_by_text("Details").click()
    await expect(cards.last.locator("dt")).to_have_text(["Item", "Check in"])
    await shoot(page, "chat-confirm")

    confirm = cards.first.get_by_role("button", name="Confirm")
    await confirm.dblclick()
    await expect(cards).to_have_count(3)
    await confirm.dispatch_event("click", {"detail": 2})  # A slow double click, on the card that moved up.
    await lose_response(page, "**/approvals/*")
    await confirm.evaluate("button => { button.click(); button.click(); }")
    await expect(cards).to_have_count(2)
    await expect(page.get_by_role("alert")).to_have_count(0)
    assert (len(decisions), office.done) == (2, ["the attic", "the barn"])

    async def declined_elsewhere(route):
        await engine.decide(first.id, route.request.url.rpartition("/")[2], "reject", by=GUEST)
        await route.continue_()

    await page.route("**/approvals/*", declined_elsewhere, times=1)
    await confirm.click()
    await expect(page.get_by_role("alert")).to_contain_text("came too late")
    await page.route("**/approvals/*", lambda route: route.abort(), times=1)
    await confirm.click()
    await expect(page.get_by_role("alert").last).to_contain_text("safe to give it again")
    await confirm.click()
    await expect(page.get_by_text("Book: succeeded")).to_have_count(3)
    assert office.done == ["the attic", "the barn", "the den"]


async def test_writing_and_reading_on_a_phone(chat):
    page, engine, office = chat
    box, scroller = page.get_by_label("Message"), page.get_by_role("region", name="Transcript")
    await page.set_viewport_size({"width": 380, "height": 740})
    await box.focus()
    await page.keyboard.insert_text("one\ntwo")
    await page.keyboard.press("Shift+Enter")
    await page.keyboard.type("three ")
    keyboard = await page.context.new_cdp_session(page)
    await keyboard.send("Input.imeSetComposition", {"text": "に", "selectionStart": 1, "selectionEnd": 1})
    await keyboard.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter"})
    await page.keyboard.insert_text("日")
    await page.keyboard.press("Enter")
    await expect(lines(page)).to_have_count(3)
    assert await lines(page).nth(1).inner_text() == "one\ntwo\nthree 日"
    session = await only_session(engine)
    assert said(session, "user") == ["one\ntwo\nthree 日"]

    await engine.run("report", ARABIC, session_id=session.id, attachments=[PHOTO])
    await expect(page.get_by_text(ARABIC, exact=True)).to_have_css("direction", "rtl")
    async with page.expect_download() as download:
        await page.get_by_role("link", name="passport.png").click()
    saved = await (await download.value).path()
    assert await asyncio.to_thread(saved.read_bytes) == b"a photo of a passport"

    await write(page, "compare Sixth Bridge")
    card, table = page.get_by_role("log").get_by_role("figure"), page.get_by_label("Table").last
    await expect(card.locator("dt, th")).to_have_text(
        ["Hotel name", "Booking number", "Rooms", "Room type", "Sea view"]
    )
    await expect(card).to_contain_text("9007199254740993")
    await expect(page.get_by_role("cell", name="spa | pool")).to_be_visible()
    await box.fill(ARABIC)
    await expect(box).to_have_css("direction", "rtl")
    await shoot(page, "chat-table")
    await table.hover()
    await page.mouse.wheel(2000, 0)
    await expect(page.get_by_role("cell", name="€360")).to_be_in_viewport(ratio=0.95)
    assert await scroller.evaluate("each => each.scrollWidth <= each.clientWidth")

    async def top():
        frames = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"
        return await scroller.evaluate(f"async (each) => (await {frames}, each.scrollTop)")

    office.speaking = Gate()
    await write(page, "word " * 200)
    await expect(page.get_by_text("Let me think")).to_be_in_viewport()
    await scroller.evaluate("each => each.scrollTo(0, 100)")
    assert await top() == 100
    office.speaking.open()
    await expect(lines(page).last).to_contain_text("You said word")
    assert await top() == 100
    await scroller.evaluate("each => each.scrollTo(0, each.scrollHeight)")
    await top()
    await engine.post(session.id, "Anything else?\n" * 5, by=Actor("kim"))
    await expect(lines(page).filter(has_text="Anything else?")).to_be_in_viewport(ratio=0.95)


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
    await expect(log.get_by_role("figure", name="Card")).to_have_text([MARKUP, f"Item{MARKUP}Price5"])
    await expect(page.get_by_role("figure", name="Card")).to_have_count(2)
    await expect(log).to_contain_text("my password is [masked]")
    assert await page.get_by_text("hunter2").count() == await page.locator("main img, main b").count() == 0
    assert "hunter2" not in await page.evaluate("JSON.stringify([localStorage, sessionStorage])")
    await write(page, "crash now")  # The screening fails, so only the browser has this text.
    await expect(page.get_by_role("alert")).to_contain_text("This was not taken in")
    await expect(page.locator(".bubble").last).to_have_text("crash now")
    await shoot(page, "chat-cards")
    await button(page, "Dismiss").click()
    await expect(page.get_by_role("alert")).to_have_count(0)
    assert "crash" not in await page.evaluate("JSON.stringify(localStorage)")
