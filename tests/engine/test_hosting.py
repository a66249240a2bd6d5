import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from picoflow import Engine, PicoflowError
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
        "sqlite3",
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
        "tool_finished",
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
