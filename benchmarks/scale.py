"""Memory, searches, stalls and replay at scale: python -m benchmarks.scale [memory|search|stall|replay]"""

import asyncio
import random
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.workload import MESSAGE, flow, history, renamed
from picoflow import ApprovalRequest, Engine, Limits, Session
from picoflow.store import Query, open_store
from tests.servers import mongod, postgres


def stores(folder: str, stack: ExitStack) -> Iterator[str]:
    yield "memory://"
    yield f"sqlite:///{folder}/scale.db"
    if shutil.which("mongod"):
        yield stack.enter_context(mongod())
    if shutil.which("initdb"):
        yield stack.enter_context(postgres())


async def milliseconds(work: Callable[[], Awaitable[Any]], times: int = 9) -> float:
    taken = []
    for _ in range(times):
        began = time.perf_counter()
        await work()
        taken.append((time.perf_counter() - began) * 1000)
    return median(taken)


async def memory(folder: str, stack: ExitStack) -> None:
    """100,000 turns across 10,000 sessions, in random order."""

    def peak() -> float:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6

    ids = [str(number) for number in range(10_000)] * 10
    random.Random(1).shuffle(ids)
    async with Engine([flow], store=f"sqlite:///{folder}/memory.db") as engine:
        await engine.run("bench", MESSAGE)
        before, growth = peak(), []
        for start in range(0, len(ids), 20):
            await asyncio.gather(
                *[engine.run("bench", MESSAGE, session_id=each) for each in ids[start : start + 20]]
            )
            if (start + 20) % 20_000 == 0:
                growth.append(f"{peak() - before:.0f}")
    print(f"memory: peak growth each 20,000 turns {', '.join(growth)} MB")
    print(f"memory: the cache's bound is {Limits().cache_bytes / 1e6:.0f} MB")


async def search(folder: str, stack: ExitStack) -> None:
    """The ten oldest sessions wait for an approval, so a search that walks in order would find them last."""
    whole = await history(1)
    start = whole.head.updated_at
    names: dict[str, Any] = dict.fromkeys(("id", "session_id", "action_id", "name", "digest"), "x")
    waiting = ApprovalRequest(
        **names, args={}, request_version=1, status="pending", requested_at=start, expires_at=start
    )
    queries = {
        "due": Query(due_by=start),
        "pending": Query(pending_approval=True, tenant=""),
        "no index": Query(flow="none"),
    }
    for url in stores(folder, stack):
        store, times, count = open_store(url), {name: list[float]() for name in queries}, 0
        for size in (1_000, 100_000):
            while count < size:
                batch = [
                    renamed(
                        whole,
                        f"s{n}",
                        updated_at=start + timedelta(seconds=n),
                        approvals=[waiting] * (n < 10),
                    )
                    for n in range(count, count + 10)
                ]
                count += 10
                await asyncio.gather(*[store.save(change, expected=None) for change in batch])
            for name, query in queries.items():
                if len(await store.search(query)) != 10 * (name != "no index"):
                    raise RuntimeError(f"{url} found the wrong sessions")
                times[name].append(await milliseconds(lambda: store.search(query)))  # noqa: B023
        found = "; ".join(f"{name} {few:.2f} → {many:.2f} ms" for name, (few, many) in times.items())
        print(f"search, 1,000 → 100,000 sessions, {url.partition(':')[0]}: {found}", flush=True)
        await store.close()


async def longest_stall(work: Awaitable[Any]) -> str:
    task, longest, began = asyncio.ensure_future(work), 0.0, time.perf_counter()
    while not task.done():
        before = time.perf_counter()
        await asyncio.sleep(0.001)
        longest = max(longest, time.perf_counter() - before - 0.001)
    task.result()
    return f"{longest * 1000:.0f} of {(time.perf_counter() - began) * 1000:.0f} ms"


async def stall(folder: str, stack: ExitStack) -> None:
    """The longest that the event loop is kept from a stream, out of the whole operation's time."""
    import gc

    large = await history(5_000)
    gc.freeze()  # this copy is the benchmark's own, and not the engine's
    print(f"stall: a session of 5,000 turns, {sum(map(len, large.rows)) / 1e6:.1f} MB")
    for url in stores(folder, stack):
        async with Engine([flow], store=url) as engine:
            await engine.store.save(renamed(large, "large"), expected=None)
            cold = await longest_stall(engine.run("bench", MESSAGE, session_id="large"))
            warm = await longest_stall(engine.run("bench", MESSAGE, session_id="large"))
            print(f"stall, {url.partition(':')[0]}: cold turn {cold}; next turn {warm}", flush=True)


async def replay(folder: str, stack: ExitStack) -> None:
    """The whole command, start-up and sandbox included."""
    times = []
    for turns in (100, 1_000):
        path = Path(folder, f"{turns}.json")
        path.write_text(Session.from_change(await history(turns)).to_json(indent=2))
        command = [
            sys.executable,
            "-m",
            "picoflow.cli",
            "replay",
            str(path),
            "--app",
            "benchmarks.workload:flow",
        ]
        times.append(await milliseconds(lambda: asyncio.to_thread(subprocess.check_output, command), 5))  # noqa: B023
    short, long = (each / 1000 for each in times)
    print(f"replay: 100 turns {short:.2f} s; 1,000 turns {long:.2f} s, {long / short:.1f}× that")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (memory, search, stall, replay)}
    if len(sys.argv) == 2:
        with tempfile.TemporaryDirectory() as scratch, ExitStack() as servers:
            asyncio.run(parts[sys.argv[1]](scratch, servers))
    else:
        for part in parts:  # each in a process of its own, whose memory the others have not touched
            subprocess.run([sys.executable, "-m", "benchmarks.scale", part], check=True)
