import asyncio
import logging
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from picoflow import Engine, Flow, PicoflowError, TurnFailed
from picoflow.testing import ScriptedModel, call
from tests.kit import Gate, counting_flow, environment, said


def python(code):
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, env=environment(), timeout=60
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


def test_importing_loads_no_extra_and_no_web_or_cli_library():
    heavy = [
        "litellm",
        "pymongo",
        "asyncpg",
        "ag_ui",
        "opentelemetry",
        "starlette",
        "uvicorn",
        "typer",
        "rich",
        "aiosqlite",
        "pytest",
    ]
    loaded = python("import sys, picoflow, picoflow.testing; print(*sys.modules)").split()
    assert "pydantic" in loaded
    assert not set(heavy) & set(loaded)


def test_a_missing_extra_gives_the_install_command():
    code = """
import sys, picoflow
sys.modules["pymongo"] = None
try: picoflow.Engine([], store="mongodb://127.0.0.1")
except picoflow.PicoflowError as error: print(error)"""
    assert 'pip install ".[mongo]"' in python(code)


@pytest.mark.parametrize(
    "use",
    [
        "for _ in 'ab': reply = asyncio.run(engine.run('count', 'a', session_id='s'))",
        "for _ in 'ab': reply = engine.sync.run('count', 'a', session_id='s')",
    ],
)
def test_an_engine_that_is_never_closed_lets_its_process_exit(url, use):
    setup = "import asyncio, picoflow, tests.kit\n"
    setup += f"engine = picoflow.Engine([tests.kit.counting_flow()], store={url!r})"
    assert python(f"{setup}\n{use}\nprint(reply.revision)") == "3"


async def test_a_second_live_loop_gets_a_clear_error(engines):
    engine = engines(counting_flow())
    await engine.run("count", "a")
    with pytest.raises(PicoflowError, match="another event loop"):
        await asyncio.to_thread(asyncio.run, engine.run("count", "b"))


def test_many_threads_share_the_sync_engine(sqlite_url):
    engine = Engine([counting_flow()], store=sqlite_url).sync
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda n: engine.run("count", str(n), session_id="s"), range(16)))
    assert sorted(reply.revision for reply in replies) == list(range(2, 18))
    assert [event.type for event in engine.stream("count", "x", session_id="s")] == [
        "tool",
        "text",
        "text",
        "done",
    ]
    assert len(said(engine.get("s"))) == 17
    engine.close()


async def test_closing_waits_for_a_stream_that_nobody_reads(engines, sqlite_url):
    gate = Gate()
    engine = engines(counting_flow(lambda _: gate.passing()), store=sqlite_url)
    events = engine.stream("count", "a", session_id="s")
    await anext(events)
    await events.aclose()
    closing = asyncio.ensure_future(engine.close())
    await gate.reached()
    gate.open()
    await closing
    assert said(await engines(store=sqlite_url).get("s")) == ["a"]


async def test_spans_and_logs_follow_the_turn_and_hold_no_content(engines, caplog, monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    flow = Flow(
        "f", model=ScriptedModel([call("read", q="private"), call("write")], "private", ValueError("private"))
    )
    step = flow.step("only", prompt="private")
    step.tool(name="read")(lambda ctx, q: ctx.log.error("private"))
    step.effect(name="write")(lambda ctx: "private")
    engine = engines(flow)
    with caplog.at_level(logging.DEBUG, "picoflow"):
        await engine.run("f", "private", session_id="s")
        with pytest.raises(TurnFailed):
            await engine.run("f", "private", session_id="s")
    spans = exporter.get_finished_spans()
    chat, tool, step_span, turn = spans[:4]
    assert [span.name for span in spans[:5]] == [
        "chat scripted",
        "execute_tool read",
        "step only",
        "invoke_agent f",
        "effect write",
    ]
    assert chat.parent == tool.parent == step_span.context
    assert step_span.parent == turn.context
    assert chat.attributes["gen_ai.usage.input_tokens"] == 2
    assert spans[-1].attributes["error.type"] == "ValueError"
    assert (await engine.get("s")).journal[1].trace_id == trace.format_trace_id(turn.context.trace_id)
    assert "The turn failed: ValueError" in caplog.text
    assert "private" not in caplog.text + "".join(span.to_json() for span in spans)
