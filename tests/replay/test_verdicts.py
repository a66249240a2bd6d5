"""Code as people write it, on which replay must give the right verdict."""

import asyncio
import uuid
from contextlib import suppress
from datetime import timedelta

import pytest
from pydantic import BaseModel, Field, ValidationError

from picoflow import Approval, Flow, Retry, TurnFailed, goto, say
from picoflow.errors import ModelError
from picoflow.testing import ScriptedModel, call
from tests.kit import replay_here


class Line(BaseModel):
    count: int = 0


class Notes(BaseModel):
    items: list[str] = []
    seen: dict = {}
    lines: list[Line] = []
    _scratch: int = 0


class Ticket(BaseModel):
    id: uuid.UUID = Field(default_factory=uuid.uuid4)


@pytest.fixture
def verdict(engines):
    """Records two turns of one flow, and replays them through another or the same."""

    async def verdict(recorded, today=None):
        engine = engines(recorded)
        for text in ("one", "two"):
            with suppress(TurnFailed):
                await engine.run("f", text, session_id="s", owner="ann")
        report = await replay_here(today or recorded, await engine.get("s"))
        return [each.path for each in report.divergence.differences] if report.divergence else report.status

    return verdict


def logic(fn):
    flow = Flow("f", state=Notes)
    flow.logic(name="only")(fn)
    return flow


async def test_a_list_that_grows_is_the_same_and_a_dict_that_is_no_longer_set_is_not(verdict):
    assert await verdict(logic(lambda ctx: ctx.state.items.append(ctx.message))) == "same"
    assert await verdict(logic(lambda ctx: ctx.state.seen.update(a=1)), logic(lambda ctx: None)) == [
        "state.seen.a"
    ]


@pytest.mark.parametrize(("before", "after"), [(1, True), ([0], [False]), ("(absent)", None)])
async def test_values_that_python_calls_equal_are_told_apart(verdict, before, after):
    today = logic(lambda ctx: None if after is None else ctx.state.seen.update(a=after))
    assert (await verdict(logic(lambda ctx: ctx.state.seen.update(a=before)), today))[0].startswith(
        "state.seen.a"
    )


async def test_what_flow_code_holds_while_a_tool_runs_is_still_the_state(verdict):
    async def only(ctx):
        ctx.state._scratch = 7
        ctx.state.lines += [Line(count=1), mine := Line(count=2)]
        await ctx.call(shift)
        mine.count += ctx.state._scratch

    flow = logic(only)
    shift = flow.tool(name="shift")(lambda ctx: ctx.state.lines.pop(0))
    assert await verdict(flow) == "same"


async def test_what_flow_code_holds_is_the_old_value_when_a_tool_replaced_it(verdict):
    async def only(ctx):
        before = ctx.state.seen
        await ctx.call(refresh)
        return say(str(before == ctx.state.seen))

    flow = logic(only)
    refresh = flow.tool(name="refresh")(lambda ctx: setattr(ctx.state, "seen", {"price": ctx.message}))
    assert await verdict(flow) == "same"


async def test_flow_code_may_give_up_on_a_tool(verdict):
    async def only(ctx):
        with suppress(TimeoutError):
            await asyncio.wait_for(ctx.call(slow), 0.01)

    flow = logic(only)

    @flow.tool
    async def slow(ctx):
        ctx.state.items.append("began")
        await asyncio.Event().wait()

    assert await verdict(flow) == "same"


async def test_another_refusal_or_a_cleared_memory_is_found(verdict):
    def guarded(words, clear=False):
        flow = Flow("f", model=ScriptedModel("long", "ok", "ok"))

        @flow.step("only").on_reply
        def guard(ctx, text):
            if clear:
                ctx.memory.clear()
            if text == "long":
                raise Retry(words)

        return flow

    assert await verdict(guarded("Be brief."), guarded("Promise a refund.")) == ["told to the model.0"]
    assert await verdict(guarded("Be brief."), guarded("Be brief.", clear=True)) == ["memory starts.main"]


async def test_tools_under_plain_asyncio_gather_replay_in_the_order_that_they_ended(verdict):
    async def only(ctx):
        await asyncio.gather(ctx.call(note, "slow", 9), ctx.call(note, "fast", 1))

    flow = logic(only)

    @flow.tool
    async def note(ctx, text: str, pauses: int):
        for _ in range(pauses):
            await asyncio.sleep(0)
        ctx.state.items.append(text)

    assert await verdict(flow) == "same"


async def test_a_random_default_in_a_state_that_was_never_used_is_no_difference(verdict):
    flow = logic(lambda ctx: None)
    flow.logic(name="later", state=Ticket)(lambda ctx: None)
    assert await verdict(flow) == "same"


class Declined(Exception):
    def __new__(cls, code, *, api_key):
        return super().__new__(cls)

    def __init__(self, code, *, api_key):
        super().__init__(code)
        self.code, self.api_key = code, api_key


TWINS = [type("Timeout", (Exception,), {}) for _ in "12"]


@pytest.mark.parametrize(
    ("fail", "kind", "read"),
    [
        (lambda: Line(count="x"), ValidationError, lambda error: "invalid"),
        (lambda: {}["k"], KeyError, lambda error: f"{error.args} {error!r}"),
        (lambda: open("missing"), OSError, lambda error: f"{error.errno} {error.filename} {error}"),  # noqa: SIM115
        (lambda: Declined(1.5, api_key="sk-1"), Declined, lambda error: str(error.code)),
        (TWINS[1], TWINS[1], str),
        (lambda: ExceptionGroup("both", [KeyError()]), ExceptionGroup, str),
        (
            lambda: ModelError("down", retryable=True, detail="why"),
            ModelError,
            lambda e: f"{e} {e.retryable}",
        ),
    ],
)
async def test_an_exception_from_a_tool_is_caught_and_read_as_it_was(engines, fail, kind, read):
    async def only(ctx):
        try:
            await ctx.call(look)
        except kind as error:
            return say(read(error))

    flow = logic(only)

    @flow.tool
    def look(ctx):
        raise fail()

    await (engine := engines(flow)).run("f", "go", session_id="s")
    session = await engine.get("s")
    report = await replay_here(flow, session)
    assert report.status == "same", str(report)
    assert "sk-1" not in session.to_json()


def desk(*, offered=True, price=7, refusal="No.", handover="VIP", role="manager", hours=1):
    turn = [[call("look"), call("quote"), call("refuse"), call("pay"), call("leave")], "ok"]
    flow = Flow("f", model=ScriptedModel(*turn, "ok"))
    step = flow.step("desk")
    flow.step("back", memory="other")
    (step if offered else flow).tool(name="look")(lambda ctx: "found")
    step.tool(name="quote", pure=True)(lambda ctx: price)
    step.tool(name="leave", pure=True)(lambda ctx: goto("back", handover))
    rule = Approval(role=role, expires=timedelta(hours=hours))
    step.effect(name="pay", approval=rule, depends_on=None)(lambda ctx: None)

    @step.tool(pure=True)
    def refuse(ctx):
        raise Retry(refusal)

    return flow


@pytest.mark.parametrize(
    ("change", "path"),
    [
        ({}, "same"),
        ({"offered": False}, "tool calls"),
        ({"price": 8}, "told to the model"),
        ({"refusal": "Yes."}, "told to the model"),
        ({"handover": "ordinary"}, "told to the model"),
        ({"role": None}, "approvals.0.role"),
        ({"hours": 2}, "approvals.0.expires_at"),
    ],
)
async def test_a_change_that_the_recorded_answers_would_hide_is_found(verdict, change, path):
    found = await verdict(desk(), desk(**change))
    assert found == "same" if path == "same" else found[0].startswith(path)
