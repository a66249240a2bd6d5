import asyncio

import pytest

from picoflow import Flow, Limits, TurnFailed, finish, say
from picoflow.testing import FunctionModel
from tests.kit import Tally, said


def parent_of(code, reply=lambda request: request.messages[-1].content.upper()):
    flow = Flow("f", state=Tally, model=FunctionModel(reply))

    @flow.logic
    async def parent(ctx):
        return say("done", data=await code(ctx, child))

    child = flow.step("child", state=Tally)
    return flow, child


async def test_gathered_steps_run_at_once_within_a_bound_and_return_in_order(engines):
    running, most = set(), []

    async def slow_first(request):
        text = request.messages[-1].content
        running.add(text)
        most.append(len(running))
        for _ in range(3 * (10 - int(text))):
            await asyncio.sleep(0)
        running.remove(text)
        return f"#{text} of {len(request.messages)}"

    flow, _ = parent_of(lambda ctx, child: ctx.gather(*[ctx.run(child, n) for n in range(7)]), slow_first)
    engine = engines(flow, limits=Limits(parallel=3))
    reply = await engine.run("f", "go", session_id="s")
    session = await engine.get("s")
    assert (reply.data, max(most), reply.usage.calls) == ([f"#{n} of 1" for n in range(7)], 3, 7)
    assert [(visit.step, visit.level) for visit in session.sequence] == [("parent", 0), *[("child", 1)] * 7]
    assert [message.content for message in session.memories["nested:child"].messages[::2]] == list("0123456")
    assert (said(session), said(session, "assistant")) == (["go"], ["done"])


@pytest.mark.parametrize("keep", [True, False])
async def test_every_child_ends_and_then_the_first_failure_in_order_is_raised(engines, keep):
    async def reply(request):
        text = request.messages[-1].content
        await asyncio.sleep(0.01 if text != "b" else 0)
        return {"a": KeyError(), "b": OSError(), "c": "fine"}[text]

    async def code(ctx, child):
        results = await ctx.gather(*[ctx.run(child, text) for text in "abc"], return_exceptions=keep)
        return [type(result).__name__ for result in results]

    engine = engines(parent_of(code, reply)[0])
    *_, last = [event async for event in engine.stream("f", "go", session_id="s")]
    assert (
        last.reply.data == ["KeyError", "OSError", "str"]
        if keep
        else isinstance(last.error.__cause__, KeyError)
    )
    assert (await engine.get("s")).usage.calls == 1


async def test_a_child_keeps_its_own_state(engines):
    flow, child = parent_of(lambda ctx, child: ctx.run(child))
    child.on_enter(lambda ctx: ctx.state_of(child).seen.append(ctx.message))
    engine = engines(flow)
    assert [(await engine.run("f", text, session_id="s")).data for text in "ab"] == ["A", "B"]
    assert (await engine.get("s")).step_states == {"child": {"seen": ["a", "b"]}}


@pytest.mark.parametrize(
    ("deed", "refusal"),
    [
        (lambda ctx: ctx.state.seen.append("x"), "parent's state"),
        (lambda ctx: finish(), "cannot route"),
        (lambda ctx: ctx.cancel("x"), "cannot cancel"),
        (lambda ctx: ctx.memory.clear(), "outside a nested step"),
    ],
)
async def test_a_child_cannot_move_the_session_or_write_its_parent(engines, deed, refusal):
    flow, child = parent_of(lambda ctx, child: ctx.run(child))
    child.on_enter(deed)
    with pytest.raises(TurnFailed, match=refusal):
        await engines(flow).run("f", "go")


async def test_nesting_is_bounded(engines):
    flow, depths = Flow("f"), []

    @flow.logic
    def deeper(ctx):
        depths.append(ctx.message)
        return ctx.run(deeper)

    with pytest.raises(TurnFailed, match="nested more than 8"):
        await engines(flow).run("f", "go")
    assert len(depths) == 9
