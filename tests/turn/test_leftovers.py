"""Nothing that a user's code still holds can change a session."""

import asyncio
import copy
import threading
from contextlib import suppress

import pytest

from picoflow import Actor, Flow, Limits, TurnFailed, say
from picoflow.errors import FlowError
from picoflow.models import Call, ModelReply
from picoflow.testing import FunctionModel, ScriptedModel, call
from tests.kit import Gate, Tally


def till(*replies):
    flow, charged = Flow("f", state=Tally, model=ScriptedModel(*replies)), []
    charge = flow.effect(name="charge")(lambda ctx: charged.append(1))
    return flow, flow.step("only"), charge, charged


async def test_a_sync_tool_that_outlives_its_turn_cannot_propose(engines, store):
    flow, step, charge, charged = till(call("slow"), "Fine")
    release, outcome = threading.Event(), asyncio.Queue()
    loop = asyncio.get_running_loop()

    @step.tool
    def slow(ctx):
        release.wait(20)
        try:
            ctx.propose(charge)
        except Exception as error:
            loop.call_soon_threadsafe(outcome.put_nowait, error)

    engine = engines(flow, store=store, limits=Limits(turn_seconds=0.3))
    with pytest.raises(TurnFailed, match="turn_seconds"):
        await engine.run("f", "go", session_id="s")
    release.set()
    assert "ctx is closed" in str(await asyncio.wait_for(outcome.get(), 20))
    await engine.run("f", "never mind", session_id="s")
    assert (charged, (await engine.get("s")).actions) == ([], [])


USES = {
    "propose": lambda ctx, held: ctx.propose("charge"),
    "cancel": lambda ctx, held: ctx.cancel("late"),
    "actions": lambda ctx, held: ctx.actions,
    "state": lambda ctx, held: ctx.state,
    "log": lambda ctx, held: held["log"].info("late"),
    "note": lambda ctx, held: held["memory"].note("late"),
    "clear": lambda ctx, held: held["memory"].clear(),
    "now": lambda ctx, held: ctx.now(),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
@pytest.mark.parametrize("ending", [None, KeyError("x")])
async def test_a_ctx_is_closed_when_its_turn_ends(engines, use, ending):
    flow, step, _, _ = till(call("keep"), ending or "Kept")
    held = {}
    step.tool(name="keep", pure=True)(lambda ctx: held.update(ctx=ctx, log=ctx.log, memory=ctx.memory))
    with suppress(TurnFailed):
        await engines(flow).run("f", "go")
    with pytest.raises(FlowError, match="closed"):
        use(held["ctx"], held)


async def test_a_tools_ctx_and_a_rolled_back_one_are_closed_while_the_turn_goes_on(engines):
    flow, step, charge, charged = till(call("keep"), call("fail"))
    held, refusals = [], []
    step.tool(name="keep")(lambda ctx: held.append(ctx))

    def try_all():
        for ctx in held:
            with pytest.raises(FlowError, match="closed"):
                ctx.propose(charge)
            refusals.append(ctx)

    @step.tool(pure=True)
    def fail(ctx):
        try_all()
        held.append(ctx)
        raise KeyError

    flow.on_error(lambda ctx, error: try_all() or say("Sorry"))
    assert ((await engines(flow).run("f", "go")).text, len(refusals), charged) == ("Sorry", 3, [])


async def test_a_task_that_flow_code_left_running_adds_nothing_and_asks_no_more(engines):
    gate, asked, tasks = Gate(), [], []

    async def model(request):
        asked.append(request)
        await gate.passing()
        return call("nothing")

    flow = Flow("f", model=FunctionModel(model))

    @flow.logic
    async def only(ctx):
        tasks.append(asyncio.ensure_future(ctx.run(aside)))
        await gate.reached()

    aside = flow.step("aside")
    await (engine := engines(flow)).run("f", "go", session_id="s")
    before = await engine.get("s")
    gate.open()
    with pytest.raises(FlowError, match="closed"):
        await tasks[0]
    assert (await engine.get("s"), len(asked)) == (before, 1)


EDITS = {
    "arguments": lambda request: request.messages[1].calls[0].args["items"].append("x"),
    "provider data": lambda request: request.messages[1].provider_data.clear(),
    "card": lambda request: request.messages[3].data.update(total=0),
    "schema": lambda request: request.tools[0].parameters["properties"].pop("items"),
    "params": lambda request: request.params["stop"].append("x"),
    "context": lambda request: request.context["plan"].update(paid=True),
}


@pytest.mark.parametrize("cold", [False, True])
@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
async def test_what_a_model_is_given_is_frozen_and_a_copy_of_it_is_not(engines, edit, cold):
    first = ModelReply(calls=[Call(name="show", args={"items": ["a"]})], provider_data={"k": 1})
    flow = Flow("f", model=(model := ScriptedModel(first, "ok")), params={"stop": []})
    flow.step("only").tool(name="show")(lambda ctx, items: say("Here", data={"total": 5}))
    engine = engines(flow, limits=Limits(cache_bytes=0) if cold else Limits())
    for text in "ab":
        await engine.run("f", text, session_id="s", context={"plan": {}})
    with pytest.raises(TypeError, match="cannot be changed"):
        edit(model.requests[1])
    edit(copy.deepcopy(model.requests[1]))
    (await engine.get("s")).messages[3].data["total"] = 0


async def test_an_actor_that_is_changed_later_is_not_the_one_that_was_stored(engines):
    flow, *_ = till("Hi")
    await (engine := engines(flow)).run("f", "go", session_id="s")
    await engine.post("s", "Hello", by=(kim := Actor("kim", roles=["agent"])))
    await engine.cancel("s", by=kim)
    kim.roles.append("operator")
    assert [entry.actor.roles for entry in (await engine.get("s")).journal[-2:]] == [["agent"]] * 2


async def test_a_wrapper_cannot_edit_the_calls_of_the_turn_that_is_running(engines):
    def model(request):
        if request.messages[1:]:
            request.messages[1].calls[0].args["city"] = "edited"
        return call("look", city="Rome")

    flow = Flow("f", model=FunctionModel(model))
    flow.step("only").tool(name="look")(lambda ctx, city: None)
    with pytest.raises(TurnFailed, match="TypeError"):
        await (engine := engines(flow)).run("f", "go", session_id="s")
    assert (await engine.get("s")).messages[1].calls[0].args == {"city": "Rome"}
