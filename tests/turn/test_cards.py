"""What a turn shows besides text: cards, tools' attachments, and events for tools."""

import asyncio
from datetime import date

import pytest

from picoflow import Attachment, Limits, Retry, say
from picoflow.errors import TurnFailed
from picoflow.testing import FunctionModel, call
from tests.kit import Gate, holding, replay_here
from tests.turn.kit import assert_replays, cancelling, help_desk, streamed, write

PHOTO = Attachment.from_bytes(b"\x89PNG" * 200, media_type="image/png")


def cards_of(events):
    """The cards that a client has after these events."""
    cards = []
    for event in events:
        if event.type in ("card", "restart"):
            cards = [*cards, event.data] if event.type == "card" else list(event.cards)
    return cards


@pytest.mark.parametrize("pure", [False, True])
async def test_a_card_is_in_the_stream_the_reply_and_the_history_and_no_model_sees_it(engines, store, pure):
    flow, step, model = help_desk(call("look"), "Here.")
    step.tool(name="look", pure=pure)(lambda ctx: ctx.emit({"due": date(2030, 1, 2)}))
    *events, done = await streamed(engine := engines(flow, store=store), "go", request_id="r")
    assert cards_of(events) == done.reply.cards == [{"due": "2030-01-02"}]
    assert [each.type for each in events] == ["step", "tool", "card", "tool_finished", "text"]
    assert [each.card for each in (await engine.get("s")).messages if each.card] == done.reply.cards
    assert [each.role for each in model.requests[1].messages] == ["user", "assistant", "tool"]
    assert cards_of(await streamed(engines(flow, store=store), "go", request_id="r")) == done.reply.cards
    await assert_replays(flow, engine)


async def test_cards_from_every_turn_of_a_call_and_from_nested_work_keep_their_order(engines):
    flow, step, _ = help_desk(call("cancel_order", order_id="1"))
    first_may_go = asyncio.Event()

    @flow.tool
    async def show(ctx, n: int):
        await first_may_go.wait() if n == 1 else None
        ctx.emit(n)
        first_may_go.set()

    @step.on_enter
    async def enter(ctx):
        await ctx.gather(ctx.call(show, 1), ctx.call(show, 2))

    cancelling(step, []).on_outcome(lambda ctx, outcome: ctx.emit(0) or say("Done."))
    *events, done = await streamed(engine := engines(flow), "go")
    assert cards_of(events) == done.reply.cards == [1, 2, 0]
    await assert_replays(flow, engine)


async def test_a_turn_that_runs_again_shows_its_card_once(engines, store):
    flow, _, _ = help_desk(model=FunctionModel(lambda request: "ok"))
    flow.on_message(lambda ctx, text: ctx.emit(text))
    await write(engine := engines(flow, store=store), "a")
    gate = Gate()
    loser = asyncio.ensure_future(streamed(engines(flow, store=holding(store, "message", gate)), "c"))
    await gate.reached()
    await write(engine, "b")
    gate.open()
    events = await loser
    assert cards_of(events) == events[-1].reply.cards == ["c"]


async def test_the_card_of_a_turn_that_failed_is_taken_back(engines):
    flow, step, _ = help_desk(call("look"), KeyError())
    step.tool(name="look")(lambda ctx: ctx.emit("card"))
    flow.on_error(lambda ctx, error: say("Sorry."))
    events = await streamed(engine := engines(flow), "go")
    assert cards_of(events) == events[-1].reply.cards == []
    assert not any(each.card and each.spoken for each in (await engine.get("s")).messages)


@pytest.mark.parametrize(
    ("data", "cause"),
    [(None, "cannot be None"), (object(), "ctx.emit"), ("x" * 10**6, "result_bytes")],
    ids=["none", "object", "long"],
)
async def test_a_card_that_cannot_be_stored_is_refused(engines, data, cause):
    flow, step, _ = help_desk("ok")
    step.on_enter(lambda ctx: ctx.emit(data))
    with pytest.raises(TurnFailed, match=cause):
        await write(engines(flow), "go")


async def test_replay_notices_another_card(engines):
    flow, step, _ = help_desk("ok")
    data = [1]
    step.on_enter(lambda ctx: ctx.emit(data))
    await write(engine := engines(flow), "go")
    data.append(2)
    assert (await replay_here(flow, await engine.get("s"))).status == "diverged"


@pytest.mark.parametrize(
    ("returned", "text"), [(PHOTO, "The result is attached."), (["A cat.", PHOTO], "A cat.")]
)
async def test_a_tools_attachment_reaches_the_model_and_is_stored_once(engines, store, returned, text):
    flow, step, model = help_desk(call("photo"), "Nice.", call("photo"), "Again.")
    step.tool(name="photo")(lambda ctx: returned)
    await write(engines(flow, store=store), "go")
    await write(engine := engines(flow, store=store), "again")
    shown = [
        (each.content, each.attachments[0].data) for each in model.requests[3].messages if each.attachments
    ]
    assert shown == [(text, PHOTO.data)] * 2
    assert (await engine.get("s")).to_json().count(PHOTO.data) == 1
    await assert_replays(flow, engine)


async def test_an_attachment_over_the_limit_is_refused(engines):
    flow, step, _ = help_desk(call("photo"), "Nice.")
    step.tool(name="photo")(lambda ctx: PHOTO)
    with pytest.raises(TurnFailed, match="attachment_bytes"):
        await write(engines(flow, limits=Limits(attachment_bytes=100)), "go")


async def test_flow_code_gets_a_tools_attachment_back(engines):
    flow, step, _ = help_desk()

    @flow.tool
    def photo(ctx) -> Attachment:
        return PHOTO

    @step.on_enter
    async def enter(ctx):
        return say(str(await ctx.call(photo) == PHOTO))

    engine = engines(flow)
    assert (await write(engine, "go")).text == "True"
    await assert_replays(flow, engine)


async def test_events_pair_each_calls_start_with_its_end(engines):
    flow, step, _ = help_desk([call("look", n=1), call("look", n=2)], "ok")

    @step.tool(visible=True)
    def look(ctx, n: int):
        if n == 2:
            raise Retry("No.")

    one, one_ended, two, two_ended = [e for e in await streamed(engines(flow), "go") if "tool" in e.type]
    assert (one.args, two.args, one.visible) == ({"n": 1}, {"n": 2}, True)
    assert one.id == one_ended.id != two.id == two_ended.id
    assert (one_ended.failed, two_ended.failed) == (False, True)
