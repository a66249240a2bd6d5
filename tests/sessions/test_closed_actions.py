"""An action that has left the head is still part of its session, for flow code and for late news."""

import asyncio
from contextlib import asynccontextmanager, suppress
from datetime import timedelta

import pytest

from picoflow import Flow, Restart, SessionNotFound, TextDelta, say
from picoflow.testing import FunctionModel, call
from picoflow_stores.memory import MemoryStore
from tests.kit import OPERATOR, Gate, PlainStore, eventually, replay_here
from tests.sessions.kit import COLD, Metered, shop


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
