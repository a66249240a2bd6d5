"""An exception in a user's code can always be found, and what finds it holds no user data."""

import json
import logging
from contextlib import suppress

import pytest

from picoflow import Flow, Retry, TurnFailed
from picoflow.testing import FunctionModel, ScriptedModel, call
from tests.kit import counting_flow


def buggy(*_, **__):
    try:
        {}["private"]
    except KeyError as error:
        raise ValueError("private") from error


def flow_with_a_bug_in(place):
    def at(name):
        return lambda *args: buggy() if name == place else None

    def model(request):
        at(request.step)()
        return [call("tool"), call("effect"), call("job")] if len(request.messages) == 1 else "ok"

    async def effect(ctx):
        at("effect")()
        if place == "reconcile":
            raise TimeoutError

    flow = Flow("f", model=FunctionModel(model), fallback=FunctionModel(lambda request: "rescued"))
    step = flow.step("model")
    step.tool(name="tool")(lambda ctx: at("tool")())
    step.job(name="job")(lambda ctx: at("job")())
    declared = step.effect(effect)
    declared.check(lambda ctx: at("check")())
    declared.reconcile(lambda ctx: at("reconcile")())
    declared.on_outcome(lambda ctx, outcome: at("on_outcome")())
    return flow


@pytest.mark.parametrize("place", ["model", "tool", "effect", "check", "reconcile", "job", "on_outcome"])
async def test_it_has_a_log_record_with_its_frames_and_the_session_has_errors(engines, caplog, place):
    engine = engines(flow_with_a_bug_in(place), dispatch="worker")
    with suppress(TurnFailed):
        await engine.run("f", "go", session_id="s")
    for _ in "12":
        await engine.work()
    assert [found.id for found in await engine.sessions(has_errors=True)] == ["s"]
    stored = json.dumps([log.model_dump() for log in (await engine.get("s")).logs])
    logged = "".join(record.getMessage() for record in caplog.records if record.levelno == logging.ERROR)
    for text in (stored, logged):
        assert f"test_exceptions.py:{buggy.__code__.co_firstlineno + 4} in buggy" in text
        assert "caused by KeyError" in text
        assert "private" not in text


async def test_retry_in_an_effect_is_unknown_and_the_log_says_what_to_raise(engines, caplog):
    flow = Flow("f", model=ScriptedModel(call("book"), "ok"))

    @flow.step("only").effect
    async def book(ctx):
        raise Retry("later")

    assert (await engines(flow).run("f", "go")).actions[0].status == "unknown"
    assert "raise EffectFailed" in caplog.text


class Unprintable(Exception):
    def __str__(self):
        return self.missing


@pytest.mark.parametrize("kind", ["tool", "effect"])
@pytest.mark.parametrize("sync", [False, True])
@pytest.mark.parametrize(
    "error",
    [BaseExceptionGroup("two", [SystemExit(), KeyError()]), SystemExit(1), StopIteration(), Unprintable()],
)
async def test_whatever_is_raised_the_stream_ends_and_the_error_is_counted(engines, error, sync, kind):
    def fail(ctx):
        raise error

    async def fail_later(ctx):
        raise error

    flow = Flow("f", model=ScriptedModel(call("fail"), "ok"))
    getattr(flow.step("only"), kind)(name="fail")(fail if sync else fail_later)
    engine = engines(flow)
    *_, last = [event async for event in engine.stream("f", "go", session_id="s")]
    assert (last.type, (await engine.get("s")).errors) == ("failed" if kind == "tool" else "done", 1)


async def test_another_context_than_the_sessions_is_reported(engines, caplog):
    engine = engines(counting_flow())
    for plan in ("free", "free", "paid"):
        await engine.run("count", "hi", session_id="s", context={"plan": plan})
    assert (caplog.text.count("context= given is not the session's own"), "paid" in caplog.text) == (1, False)


async def test_an_unknown_option_is_named_with_the_one_that_was_meant(engines):
    with pytest.raises(TypeError, match=r'^run\(\).* no option "session". Did you mean "session_id"'):
        await engines(counting_flow()).run("count", "hi", session="s")
