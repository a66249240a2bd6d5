"""`around_model` and `around_tool`, and a model that is chosen for each call."""

import asyncio
from dataclasses import replace

import pytest

from picoflow import Approval, Attachment, Budget, Limits, Retry, goto
from picoflow.errors import ModelError, TurnFailed
from picoflow.models import ModelReply
from picoflow.testing import FunctionModel, ScriptedModel, call
from tests.kit import replay_here
from tests.turn.kit import (
    assert_replays,
    cancelling,
    help_desk,
    results,
    streamed,
    write,
)


def shown(events):
    """The text that a client has after these events."""
    text = ""
    for event in events:
        text = event.text if event.type == "restart" else text + event.text if event.type == "text" else text
    return text


async def test_hooks_change_the_request_from_the_outside_in_and_the_journal_has_what_was_sent(engines):
    flow, _, model = help_desk("ok")
    for word in ("first", "second"):
        flow.around_model(
            lambda ctx, request, call_next, word=word: call_next(
                replace(request, prompt=request.prompt + word)
            )
        )
    await write(engine := engines(flow), "go")
    entry = (await engine.get("s")).journal[-1]
    assert model.requests[0].prompt == entry.prompts[entry.model_calls[0].prompt] == "firstsecond"
    await assert_replays(flow, engine)


async def test_a_hook_can_answer_with_no_model(engines):
    flow, _, model = help_desk()
    flow.around_model(lambda ctx, request, call_next: ModelReply(text="From the cache."))
    reply = await write(engine := engines(flow), "go")
    assert (reply.text, reply.usage.calls, model.requests) == ("From the cache.", 0, [])
    await assert_replays(flow, engine)


async def test_a_hook_can_ask_twice_and_change_the_reply_and_the_stream_follows(engines):
    flow, _, model = help_desk("first try", "second try", "a", "b")

    @flow.around_model
    async def twice(ctx, request, call_next):
        await call_next(request)
        reply = await call_next(request)
        return replace(reply, text=reply.text.upper())

    *events, done = await streamed(engine := engines(flow), "go")
    assert shown(events) == done.reply.text == "SECOND TRY" and done.reply.usage.calls == 2
    await write(engine, "more")
    assert [each.content for each in model.requests[2].messages] == ["go", "SECOND TRY", "more"]
    await assert_replays(flow, engine)


async def test_a_hook_can_catch_a_models_failure(engines):
    flow, _, _ = help_desk(ModelError("down"))

    @flow.around_model
    async def excuse(ctx, request, call_next):
        try:
            return await call_next(request)
        except ModelError:
            return ModelReply(text="Try later.")

    engine = engines(flow)
    assert (await write(engine, "go")).text == "Try later."
    await assert_replays(flow, engine)


async def test_a_tool_that_a_hook_took_out_of_the_request_does_not_run(engines):
    flow, step, _ = help_desk(call("cancel_order", order_id="1"), "ok")
    cancelling(step, cancelled := [])
    flow.around_model(lambda ctx, request, call_next: call_next(replace(request, tools=())))
    await write(engine := engines(flow), "go")
    assert cancelled == []
    await assert_replays(flow, engine)


@pytest.mark.parametrize(
    ("options", "cause"), [({}, "model_calls"), ({"budget": Budget(tokens=5)}, "of its 5 tokens")]
)
async def test_a_hook_that_asks_for_ever_meets_the_limits(engines, options, cause):
    flow, _, _ = help_desk(model=FunctionModel(lambda request: "again"), **options)

    @flow.around_model
    async def insist(ctx, request, call_next):
        while True:
            await call_next(request)

    with pytest.raises(TurnFailed, match=cause):
        await write(engines(flow), "go")


async def test_a_hook_that_calls_tools_for_ever_with_no_model_meets_the_limit(engines):
    flow, step, _ = help_desk()
    step.tool(name="look", pure=True)(lambda ctx: "ok")
    flow.around_model(lambda ctx, request, call_next: ModelReply(calls=[call("look")]))
    with pytest.raises(TurnFailed, match="model_calls"):
        await write(engines(flow, limits=Limits(turn_seconds=5)), "go")


async def test_it_covers_nested_steps_and_summaries(engines):
    flow, step, _ = help_desk(model=FunctionModel(lambda request: "ok"))
    flow.memory(window=2, summarize=True)
    inner, steps = flow.step("inner"), set()
    step.on_enter(lambda ctx: None)

    @flow.on_message
    async def ask(ctx, text):
        await ctx.run(inner)

    flow.around_model(lambda ctx, request, call_next: steps.add(request.step) or call_next(request))
    engine = engines(flow)
    for text in "abc":
        await write(engine, text)
    assert steps == {"desk", "inner", "summary"}
    await assert_replays(flow, engine)


@pytest.mark.parametrize(
    ("hook", "cause"),
    [
        (lambda ctx, request, call_next: "text", "must return a ModelReply"),
        (lambda ctx, request, call_next: call_next("prompt"), "takes a ModelRequest"),
        (lambda ctx, request, call_next: ModelReply(text="half", cut_short=True), "reached a limit"),
    ],
)
async def test_a_mistake_in_around_model_is_named(engines, hook, cause):
    flow, _, _ = help_desk("ok")
    flow.around_model(hook)
    with pytest.raises(TurnFailed, match=cause):
        await write(engines(flow), "go")


@pytest.mark.parametrize("kind", ["tool", "effect", "job"])
async def test_around_tool_can_refuse_a_call_or_change_its_arguments(engines, kind):
    flow, step, _ = help_desk([call("act", n=1), call("act", n=2)], "ok", "ok")
    ran = []

    @getattr(step, kind)
    def act(ctx, n: int):
        ran.append(n)

    @flow.around_tool
    async def guard(ctx, call, call_next):
        if call.args["n"] == 1:
            raise Retry("Not one.")
        return await call_next(call.model_copy(update={"args": {"n": 20}}))

    await write(engine := engines(flow, dispatch="worker"), "go")
    await engine.work()
    assert ran == [20] and results(await engine.get("s"))[0] == "Error: Not one."
    await assert_replays(flow, engine)


@pytest.mark.parametrize(
    "returned", ["ann@example.com", Attachment.from_bytes(b"png", media_type="image/png"), goto("desk")]
)
async def test_around_tool_can_replace_a_result_and_replay_gives_it_the_real_one(engines, returned):
    flow, step, _ = help_desk(call("look"), "ok")
    step.tool(name="look")(lambda ctx: returned)
    seen = []

    @flow.around_tool
    async def withhold(ctx, call, call_next):
        seen.append(await call_next(call))
        return {"withheld": True}

    await write(engine := engines(flow), "go")
    assert results(await engine.get("s")) == ['{"withheld":true}']
    await assert_replays(flow, engine)
    assert seen[0] == seen[1]


async def test_replay_notices_that_around_tool_tells_the_model_something_else(engines):
    flow, step, _ = help_desk(call("look"), "ok")
    step.tool(name="look")(lambda ctx: "found")
    await write(engine := engines(flow), "go")
    flow.around_tool(lambda ctx, call, call_next: "nothing")
    assert (await replay_here(flow, await engine.get("s"))).status == "diverged"


async def test_around_tool_can_try_again_after_a_tool_raised(engines):
    flow, step, _ = help_desk(call("look"), "ok")
    answers = [ConnectionError(), "found"]

    @step.tool
    def look(ctx):
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer

    @flow.around_tool
    async def retry(ctx, call, call_next):
        try:
            return await call_next(call)
        except ConnectionError:
            return await call_next(call)

    await write(engine := engines(flow), "go")
    assert results(await engine.get("s")) == ["found"]
    await assert_replays(flow, engine)


@pytest.mark.parametrize("options", [{}, {"approval": Approval(), "depends_on": None}])
async def test_a_refusal_after_the_proposal_withdraws_it(engines, options):
    flow, step, _ = help_desk(call("cancel_order", order_id="1"), "ok")
    cancelling(step, cancelled := [], **options)

    @flow.around_tool
    async def second_thoughts(ctx, call, call_next):
        await call_next(call)
        raise Retry("No.")

    reply = await write(engine := engines(flow), "go")
    await engine.work()
    assert (cancelled, reply.approvals) == ([], [])


async def test_changed_arguments_and_names_meet_the_same_checks(engines):
    flow, step, _ = help_desk([call("look"), call("look")], "ok")
    step.tool(name="look")(lambda ctx: "found")
    cancelling(step, cancelled := [], when=lambda ctx: False)
    changes = [{"name": "cancel_order", "args": {"order_id": "1"}}, {"args": {"extra": 1}}]
    flow.around_tool(lambda ctx, call, call_next: call_next(call.model_copy(update=changes.pop())))
    await write(engine := engines(flow), "go")
    assert cancelled == [] and all("nothing was run" in each for each in results(await engine.get("s")))


async def test_a_forgotten_return_in_around_tool_is_named(engines):
    flow, step, _ = help_desk(call("look"), "ok")
    step.tool(name="look")(lambda ctx: "found")
    flow.around_tool(lambda ctx, call, call_next: None)
    with pytest.raises(TurnFailed, match="around_tool returned None"):
        await write(engines(flow), "go")


def named(name, *replies):
    model = ScriptedModel(*replies)
    model.name = name
    return model


async def test_the_model_is_chosen_for_each_call_and_the_journal_names_it(engines):
    small, large = named("small", call("sign_in")), named("large", ModelReply(refused=True))
    flow, step, _ = help_desk(
        model=lambda ctx: large if ctx.state.customer else small, fallback=lambda ctx: named("spare", "ok")
    )
    step.tool(name="sign_in")(lambda ctx: setattr(ctx.state, "customer", "ann"))
    await write(engine := engines(flow), "go")
    assert [each.model for each in (await engine.get("s")).journal[-1].model_calls] == ["small", "spare"]
    assert len(large.requests) == 1
    await assert_replays(flow, engine)


@pytest.mark.parametrize("chosen", [None, "", 3, ScriptedModel])
async def test_a_choice_that_is_no_model_is_named(engines, chosen):
    flow, _, _ = help_desk(model=lambda ctx: chosen)
    with pytest.raises(TurnFailed, match="model"):
        await write(engines(flow), "go")


async def test_the_engines_model_replaces_a_chosen_one(engines):
    flow, _, _ = help_desk(model=lambda ctx: "openai/never-asked")
    assert (await write(engines(flow, model=ScriptedModel("ok")), "go")).text == "ok"


async def test_a_tool_outside_the_hooks_list_does_not_run_when_its_condition_turns_true(engines):
    flow, step, _ = help_desk([call("sign_in"), call("cancel_order", order_id="1")], "Done.")
    cancelling(step, cancelled := [], when=lambda ctx: ctx.state.customer is not None)

    @step.tool
    def sign_in(ctx):
        ctx.state.customer = "ann"

    @flow.around_model
    async def read_only(ctx, request, call_next):
        return await call_next(replace(request, tools=[t for t in request.tools if t.name == "sign_in"]))

    await write(engines(flow), "hi")
    assert cancelled == []


@pytest.mark.parametrize("first_has_tools", [True, False])
async def test_the_tools_allowed_are_those_of_the_reply_that_the_hook_returns(engines, first_has_tools):
    flow, step, _ = help_desk(call("cancel_order", order_id="1"), "Fine.", "Done.", "Fine.")
    cancelling(step, cancelled := [])

    @flow.around_model
    async def twice(ctx, request, call_next):
        bare = replace(request, tools=())
        first = await call_next(request if first_has_tools else bare)
        await call_next(bare if first_has_tools else request)
        return first

    await write(engines(flow), "hi")
    assert cancelled == (["1"] if first_has_tools else [])


async def test_a_model_call_that_around_model_gave_up_on_replays(engines):
    async def never(request):
        await asyncio.Event().wait()

    flow, _, _ = help_desk(model=FunctionModel(never))

    @flow.around_model
    async def impatient(ctx, request, call_next):
        try:
            return await asyncio.wait_for(call_next(request), 0.01)
        except TimeoutError:
            return ModelReply(text="Please try later.")

    engine = engines(flow)
    assert (await write(engine, "hi")).text == "Please try later."
    await assert_replays(flow, engine)


async def test_a_judges_answer_is_kept_when_a_later_call_of_the_reply_fails(engines):
    flow, step, _ = help_desk([call("look", n=1), call("look", n=2)])
    judge = flow.step("judge", model=FunctionModel(lambda request: "fine"))

    @step.tool
    def look(ctx, n: int):
        if n == 2:
            raise ConnectionError
        return "found"

    @flow.around_tool
    async def judged(ctx, call, call_next):
        await ctx.run(judge, call.args)
        return await call_next(call)

    with pytest.raises(TurnFailed):
        await write(engine := engines(flow), "hi")
    await assert_replays(flow, engine)
