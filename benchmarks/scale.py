"""Memory and replay at scale: python -m benchmarks.scale [memory|replay]"""

import asyncio
import random
import resource
import subprocess
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.workload import MESSAGE, flow, history
from picoflow import Engine, Limits, Session


async def memory(folder: str) -> None:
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


async def replay(folder: str) -> None:
    """The whole command, start-up and sandbox included."""
    times = []
    for turns in (100, 1_000):
        path = Path(folder, f"{turns}.json")
        path.write_text(Session.from_change(await history(flow, turns)).to_json(indent=2))
        command = [
            sys.executable,
            "-m",
            "picoflow.cli",
            "replay",
            str(path),
            "--app",
            "benchmarks.workload:flow",
        ]
        times.append(median(timeit.repeat(partial(subprocess.check_output, command), number=1, repeat=3)))
    short, long = times
    print(f"replay: 100 turns {short:.2f} s; 1,000 turns {long:.2f} s, {long / short:.1f}× that")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (memory, replay)}
    if len(sys.argv) == 2:
        with tempfile.TemporaryDirectory() as scratch:
            asyncio.run(parts[sys.argv[1]](scratch))
    else:
        for part in parts:  # each in a process of its own, whose memory the others have not touched
            subprocess.run([sys.executable, "-m", "benchmarks.scale", part], check=True)
