"""An action that has left the head is still part of its session, for flow code and for late news."""

import asyncio
import itertools
from contextlib import asynccontextmanager, suppress
from datetime import timedelta

import pytest

from picoflow import (
    Budget,
    Flow,
    Limits,
    Restart,
    SessionNotFound,
    TextDelta,
    Usage,
    say,
)
from picoflow.document.head import Head
from picoflow.errors import StoreUnavailable
from picoflow.models import ModelReply
from picoflow.store import Change
from picoflow.testing import FunctionModel, ScriptedModel, call
from picoflow_stores.memory import MemoryStore
from tests.kit import OPERATOR, Gate, PlainStore, eventually, replay_here
from tests.sessions.kit import COLD, Basket, Metered, shop


async def buy(engine, *items):
    for item in items:
        await engine.run("shop", f"buy {item}", session_id="s", owner="ann")


def tool_results(session):
    return [message.content for message in session.messages if message.author == "count"]


async def test_a_cold_turn_sees_every_action_and_pays_for_each_model_call_once(engines, store):
    await buy(engines(shop(), store=store), "tea", "jam")
    cold = engines(flow := shop(lambda ctx: f"It is {ctx.now()}, {ctx.new_id()}."), store=store, limits=COLD)
    reply = await cold.run("shop", "count all", session_id="s")
    session = await cold.get("s")
    assert (tool_results(session), len(flow.requests), reply.usage.calls) == (["2"], 2, 2)
    assert [call.discarded for call in session.journal[-1].model_calls] == [False, False]
    assert (await replay_here(flow, session)).status == "same"


async def test_a_session_that_has_read_its_actions_is_never_run_twice_for_them_again(engines):
    runs = []
    flow = shop(lambda ctx: runs.append(ctx.message) or "Sell.")
    cold = engines(flow, limits=COLD)
    await buy(cold, "tea")
    for text in ("count first", "count second"):
        await cold.run("shop", text, session_id="s")
    assert (runs.count("count first"), runs.count("count second")) == (3, 2)


@pytest.mark.parametrize("way", ["catches it", "on_error", "deps", "gather", "task group", "thread"])
async def test_no_code_can_mistake_actions_that_are_not_loaded_for_none(engines, way):
    @asynccontextmanager
    async def deps(identity):
        with suppress(BaseException if way == "deps" else ()):
            yield

    flow, handled = Flow("shop"), []
    send = flow.effect(name="send")(lambda ctx: "sent")
    in_thread = flow.tool(name="in_thread")(lambda ctx: len(ctx.actions))
    flow.on_error(lambda ctx, error: handled.append(error) or say("sorry"))

    @flow.logic
    async def once(ctx):
        async def count():
            return len(ctx.actions)

        if ctx.message == "first":
            ctx.propose(send)
            return say("sending")
        try:
            if way == "gather":
                (sent,) = await ctx.gather(count(), return_exceptions=True)
            elif way == "task group":
                async with asyncio.TaskGroup() as group:
                    task = group.create_task(count())
                sent = task.result()
            else:
                sent = await (ctx.call(in_thread) if way == "thread" else count())
        except BaseException:
            if way == "on_error":
                raise ValueError from None
            if way != "catches it":
                raise
            sent = 0
        if sent != 1:
            ctx.propose(send)
        return say(f"sent {sent}")

    engine = engines(flow, limits=COLD, deps_factory=deps)
    await engine.run("shop", "first", session_id="s")
    assert (await engine.run("shop", "again", session_id="s")).text == "sent 1"
    session = await engine.get("s")
    assert (len(session.actions), session.errors, handled) == (1, 0, [])


async def test_a_stream_takes_back_what_the_dropped_run_said(engines):
    await buy(warm := engines(shop()), "tea")
    flow = shop()
    flow.steps[0].on_reply(lambda ctx, text: say(f"{text}, after {len(ctx.actions)}"))
    text = ""
    async for event in engines(flow, store=warm.store, limits=COLD).stream("shop", "hi", session_id="s"):
        text = (
            event.text
            if isinstance(event, Restart)
            else text + event.text
            if isinstance(event, TextDelta)
            else text
        )
    assert text == event.reply.text == "answer 1, after 1"


async def test_the_latest_result_of_a_job_stays_in_the_head_and_earlier_ones_leave(engines):
    warm = engines(shop(), dispatch="worker")
    for item in ("tea", "jam"):
        await warm.run("shop", f"quote {item}", session_id="s")
        await warm.work()
    flow = shop(lambda ctx: f"Latest: {ctx.result_of(flow.quote)}")
    await engines(flow, store=(meter := Metered(warm.store)), limits=COLD).run("shop", "hi", session_id="s")
    assert (flow.requests[0].prompt, meter.moved["commits_read"]) == ("Latest: price of jam", 0)
    assert [action.args for action in (await warm.store.load("s")).head.actions] == [{"item": "jam"}]


async def test_a_late_success_brings_back_an_action_that_had_left_the_head(engines, store):
    def reply(request):
        last = request.messages[-1]
        return call(last.content) if last.role == "user" and last.content != "hi" else "ok"

    flow, gate = Flow("shop", model=FunctionModel(reply)), Gate()
    step = flow.step("desk")
    step.effect(name="quick")(lambda ctx: "done")

    @step.effect(timeout=timedelta(milliseconds=20))
    async def slow(ctx):
        await gate.passing()
        return "late"

    engine = engines(flow, store=store, limits=COLD)
    await engine.run("shop", "quick", session_id="s")
    (action,) = (await engine.run("shop", "slow", session_id="s")).actions
    await engine.resolve("s", action.id, "failed", by=OPERATOR)
    await engine.run("shop", "quick", session_id="s")
    assert (await store.load("s")).head.actions == []
    gate.open()

    async def succeeded():
        return (await engine.get("s")).action(action.id).status == "succeeded"

    await eventually(succeeded)
    await engine.work()
    session = await engine.get("s")
    assert [(each.name, each.result) for each in session.actions] == [
        ("quick", "done"),
        ("slow", "late"),
        ("quick", "done"),
    ]
    assert (await store.load("s")).head.actions == []
    assert len((await engine.cancel("s")).completed) == 3


async def test_history_is_never_fetched_from_a_namesake(engines, store):
    await buy(warm := engines(shop(), store=store), "tea")
    cold = engines(shop(), store=store, limits=COLD)
    snapshot = await cold.queries.snapshot("s")
    await warm.delete("s")
    await buy(warm, "someone else's", "things")
    with pytest.raises(SessionNotFound):
        await cold.queries.read(snapshot, lambda _: snapshot.actions.all())


class Rerouted(MemoryStore):
    """A user's subclass, whose own `load` and `save` the optional methods would bypass."""

    async def load(self, session_id, *, after=None):
        return await self.inner.load(session_id, after=after)

    async def save(self, change, *, expected):
        return await self.inner.save(change, expected=expected)

    def __init__(self):
        super().__init__()
        self.inner = MemoryStore()


class Wrapped:
    """The same, as a wrapper that passes on what it does not know."""

    load, save = Rerouted.load, Rerouted.save

    def __init__(self):
        self.inner, self.other = MemoryStore(), MemoryStore()

    def __getattr__(self, name):
        return getattr(self.other, name)


@pytest.mark.parametrize("own", [PlainStore, Rerouted, Wrapped])
async def test_a_users_own_store_carries_everything(engines, own):
    engine = engines(flow := shop(), store=own(), limits=COLD)
    first = await engine.run("shop", "buy tea", session_id="s", request_id="r")
    for text in ("buy jam", "count all"):
        await engine.run("shop", text, session_id="s")
    assert await engine.run("shop", "buy tea", session_id="s", request_id="r") == first
    assert (tool_results(await engine.get("s")), len(flow.requests)) == (["2"], 6)


class ColumnStore(PlainStore):
    """It has a column for each field that a head had in the first release, and so drops the outline."""

    async def save(self, change, *, expected):
        head = Head.model_validate(change.head.model_dump(exclude={"outline"}))
        return await super().save(Change(head, change.commits), expected=expected)


@pytest.mark.damages_the_store
@pytest.mark.parametrize("limits", [COLD, Limits()], ids=["cold", "warm"])
async def test_a_store_that_keeps_only_the_released_fields_of_a_head_loses_no_action(engines, limits):
    one = engines(flow := shop(), store=ColumnStore(), limits=limits)
    other = engines(flow, store=one.store, limits=limits)
    first = await one.run("shop", "buy tea", session_id="s", owner="ann", request_id="r")
    await buy(other, "jam")
    await one.cancel("s")
    await buy(one, "tea")
    await other.run("shop", "count all", session_id="s")
    assert await other.run("shop", "buy tea", session_id="s", request_id="r") == first
    session = await one.get("s")
    assert (tool_results(session), session.stop_count) == (["3"], 1)
    assert len({action.idempotency_key for action in session.actions}) == 3
    assert (await replay_here(flow, session)).status == "same"


async def test_a_call_that_is_used_again_counts_once_toward_the_budget(engines):
    await buy(warm := engines(shop()), "tea")
    per_call, spent = Usage(input_tokens=1_000, calls=1), (await warm.get("s")).usage.total_tokens
    replies = [ModelReply(calls=[call("count", item="")], usage=per_call)]
    replies += [ModelReply(text="One.", usage=per_call)]
    flow = shop(model=ScriptedModel(*replies), budget=Budget(tokens=spent + 1_500))
    reply = await engines(flow, store=warm.store, limits=COLD).run("shop", "count all", session_id="s")
    assert (reply.text, reply.usage.input_tokens) == ("One.", 2_000)


async def test_a_call_that_the_second_run_cannot_use_is_still_paid_for(engines):
    await buy(warm := engines(shop()), "tea")
    same, ticks = Usage(input_tokens=10, calls=1), itertools.count()

    def reply(request):
        name = {"ann": "tick", "tick": "count"}.get(request.messages[-1].author)
        return ModelReply(text="ok", calls=[call(name, item="")] if name else [], usage=same)

    flow = shop(model=FunctionModel(reply))
    flow.steps[0].tool(name="tick")(lambda ctx, item: next(ticks))
    reply = await engines(flow, store=warm.store, limits=COLD).run("shop", "go", session_id="s")
    calls = (await warm.get("s")).journal[-1].model_calls
    assert ([call.discarded for call in calls], reply.usage.calls) == ([True, False, False, False], 4)


@pytest.mark.parametrize("way", ["catches it", "task group", "raises another"])
async def test_a_run_that_is_to_be_dropped_calls_no_more_tools_and_logs_no_failure(engines, caplog, way):
    await buy(warm := engines(shop()), "tea")
    flow, told = Flow("shop", state=Basket), []
    tell = flow.tool(name="tell")(lambda ctx, count: told.append(count))

    @flow.logic(name="desk")
    async def desk(ctx):
        async def count():
            return len(ctx.actions)

        try:
            async with asyncio.TaskGroup() as group:
                task = group.create_task(count())
            found = task.result()
        except BaseException:
            if way == "raises another":
                raise ValueError from None
            if way == "task group":
                raise
            found = 0
        await ctx.call(tell, found)
        return say("told")

    await engines(flow, store=warm.store, limits=COLD).run("shop", "go", session_id="s")
    assert (told, caplog.records) == ([1], [])


async def test_a_tool_whose_task_group_reads_the_actions_is_not_seen_to_fail(engines):
    await buy(warm := engines(shop()), "tea")
    flow, seen = Flow("shop", state=Basket), []

    @flow.tool
    async def count(ctx):
        async def read():
            return len(ctx.actions)

        async with asyncio.TaskGroup() as group:
            task = group.create_task(read())
        return task.result()

    @flow.logic(name="desk")
    async def desk(ctx):
        try:
            return say(str(await ctx.call(count)))
        except Exception as error:
            seen.append(error)
            raise

    reply = await engines(flow, store=warm.store, limits=COLD).run("shop", "go", session_id="s")
    assert (reply.text, seen) == ("1", [])


async def test_one_blip_in_fetching_history_undoes_neither_a_turn_nor_a_cancellation(engines):
    await buy(warm := engines(shop()), "tea")
    meter, blips = Metered(warm.store), itertools.cycle([True, False])

    async def load_excerpt(session_id, selection):
        if selection.keys and next(blips):
            raise StoreUnavailable("a blip")
        return await warm.store.load_excerpt(session_id, selection)

    meter.load_excerpt = load_excerpt
    cold = engines(flow := shop("A prompt that is new."), store=meter, limits=COLD)
    assert (await cold.run("shop", "hi", session_id="s")).text == "answer 1"
    assert (len((await cold.cancel("s")).completed), len(flow.requests)) == (1, 1)


async def test_a_parked_outcome_stays_in_the_head(engines, clock):
    flow = shop()
    flow.find_action("buy").on_outcome(lambda ctx, outcome: 1 / 0)
    engine = engines(flow, dispatch="worker", clock=clock)
    await engine.run("shop", "buy tea", session_id="s")
    for _ in range(4):
        await engine.work()
        await engine.run("shop", "hi", session_id="s")
        clock.advance(hours=1)
    assert [action.parked for action in (await engine.store.load("s")).head.actions] == [True]
    assert [summary.id for summary in await engine.sessions(needs_operator=True)] == ["s"]
