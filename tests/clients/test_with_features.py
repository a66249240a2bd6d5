"""Where the chat protocols meet merging, stops, guards, timers, sub-flows and the end of a session."""

from datetime import timedelta

import pytest

from picoflow import Flow, finish, goto, say
from tests.kit import Gate

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("library", ["ag-ui", "ai-7"])]


async def test_merged_messages_get_one_answer_and_no_edit_loses_the_first(open_site):
    site = await open_site(on_busy="merge", rewindable=True)
    client, site.in_model = await site.client(), Gate()
    sending = client.send("one")
    await client.shows("Reply")
    await client.drop()
    await sending
    view = await client.send("two")
    assert (view.error, view.texts[-2:], site.heard[-1]) == (None, ["two", "Reply 2."], ["one", "two"])
    for attempt in (lambda: client.regenerate(1), lambda: client.edit(1, "second")):
        assert (await attempt()).error == "rewind_refused"
        await client.restore(view.state)
    assert await site.transcript() == ["one", "two", "Reply 2."]
    assert (await client.edit(0, "both")).texts == await site.transcript() == ["both", "Reply 3."]
    assert (await client.regenerate(0)).texts == ["both", "Reply 4."]


@pytest.mark.parametrize("on_busy", ["queue", "merge"])
async def test_a_stopped_message_is_answered_only_when_the_user_asks_again(open_site, on_busy):
    site = await open_site(on_busy=on_busy)
    client, site.in_model = await site.client(), Gate()
    sending = client.send("one")
    await client.shows("Reply")
    await site.http.post(f"/sessions/{(await site.session()).id}/cancel", json={})
    assert (await sending).error == "turn_cancelled"
    view = await client.recover()
    assert (view.error, view.texts) == (None if site.library == "ag-ui" else "turn_cancelled", ["one"])
    assert (await client.regenerate(0)).texts == ["one", "Reply 2."]


async def test_text_that_a_guard_replaces_never_reaches_the_client(open_site):
    def declare(flow):
        flow.on_message(lambda ctx, text: say("Blocked.") if text == "lawsuit" else None)
        flow.on_reply(lambda ctx, text: text.replace("Reply", "Safe"))

    client = await (await open_site(declare=declare, rewindable=True)).client()
    assert (await client.send("lawsuit")).texts == ["lawsuit", "Blocked."]
    view = await client.edit(0, "hello")
    assert view.texts == ["hello", "Safe 1."]
    assert '"Reply' not in str(view.state).replace("'", '"')


async def test_what_a_timer_says_is_shown_once_and_cannot_be_rewound(open_site):
    def declare(flow):
        flow.on_message(lambda ctx, text: ctx.schedule("nudge", after=timedelta(0)))
        flow.on_event("nudge")(lambda ctx, data: say("Still there?"))

    site = await open_site(declare=declare, rewindable=True)
    await (client := await site.client()).send("one")
    await site.engine.work()
    await client.send("two")
    assert (await client.send("three")).texts.count("Still there?") == 1
    assert (await client.regenerate(0)).error == "rewind_refused"


async def test_a_sub_flow_keeps_its_data_and_an_ended_session_takes_only_an_edit(open_site):
    def declare(flow):
        inner = Flow("inner")
        inner.step("ask").tool(name="code")(lambda ctx, item: finish("Thanks.", {"code": "INTERNAL"}))
        verify = flow.subflow("verify", inner)
        verify.on_finish(lambda ctx, data: finish("Bye."))
        flow.on_message(lambda ctx, text: goto(verify) if text == "enter" else None)

    client = await (await open_site(declare=declare, rewindable=True)).client()
    await client.send("enter")
    view = await client.send("code 7")
    assert view.texts[-1].endswith("Bye.") and "INTERNAL" not in str(view.state)
    assert (await client.send("more")).error == "session_ended"
    assert (await client.edit(1, "wait")).texts == ["enter", "Reply 1.", "wait", "Reply 3."]
