"""`deps=` on one call."""

import asyncio
from contextlib import asynccontextmanager

from picoflow import say
from picoflow.testing import FunctionModel, call
from tests.turn.kit import help_desk, streamed, write


def reporting():
    """A tool, an effect and the tool of its outcome each note the deps that they got."""
    flow, step, _ = help_desk(model=FunctionModel(lambda request: [call("look"), call("act")]))
    got = []
    look = step.tool(name="look")(lambda ctx: got.append((ctx.session_id, "tool", ctx.deps)))
    act = step.effect(name="act")(lambda ctx: got.append((ctx.session_id, "effect", ctx.deps)))

    async def look_again(ctx, _):
        await ctx.call(look)
        return say("Done.")

    act.on_outcome(look_again)
    flow.on_event("ping")(look_again)
    return flow, got


async def test_tools_get_the_calls_deps_and_effects_the_engines_and_none_is_stored(engines):
    flow, got = reporting()
    engine = engines(flow, deps="shared")
    await write(engine, "go", deps="token-1")
    await streamed(engine, "go", deps="token-2")
    await engine.send("s", "ping", deps="token-3")
    await write(engine, "go")
    assert [deps for _, _, deps in got] == [
        *["token-1", "shared", "token-1"],
        *["token-2", "shared", "token-2"],
        "token-3",
        *["shared"] * 3,
    ]
    assert "token-" not in (await engine.get("s")).to_json()


async def test_calls_at_once_keep_their_own_deps_even_if_empty(engines):
    flow, got = reporting()
    engine = engines(flow, deps="shared")
    deps = {"a": "a", "b": {}, "c": 0}
    await asyncio.gather(*[engine.run("desk", "go", session_id=id, deps=own) for id, own in deps.items()])
    assert {id: own for id, kind, own in got if kind == "tool"} == deps


async def test_the_factory_is_entered_only_for_the_effect(engines):
    flow, _ = reporting()
    entered = []

    @asynccontextmanager
    async def factory(identity):
        entered.append(identity.session_id)
        yield "made"

    await write(engines(flow, deps_factory=factory), "go", deps="own")
    assert entered == ["s"]
