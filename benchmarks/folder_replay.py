"""Times `picoflow replay` of 1,000 sessions against that of one: python -m benchmarks.folder_replay"""

import asyncio
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from picoflow import Engine
from picoflow_flows.hotel import hotel

SESSIONS = 1000
CONVERSATION = ("Lisbon, please", "3 to 6 June, with a pool", "compare 1 and 2", "book the second one", "yes")


async def write_sessions(folder: Path) -> None:
    async with Engine([hotel], store="memory://") as engine:
        for session_id in map(str, range(SESSIONS)):
            for message in CONVERSATION:
                await engine.run("hotel", message, session_id=session_id, owner="guest")
            session = await engine.get(session_id)
            assert session.actions[-1].status == "succeeded"
            (folder / f"{session_id}.json").write_text(session.to_json(indent=2), encoding="utf-8")


def seconds_to_replay(path: Path) -> float:
    began = time.perf_counter()
    command = [sys.executable, "-m", "picoflow.cli", "replay", str(path), "--app", "hotel"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["PICOFLOW_VENDORS"] = f"{scratch}/vendors.db"
        (folder := Path(scratch, "sessions")).mkdir()
        asyncio.run(write_sessions(folder))
        rounds = [(seconds_to_replay(folder / "0.json"), seconds_to_replay(folder)) for _ in range(3)]
    one, every = map(statistics.median, zip(*rounds, strict=True))
    print(
        f"One session takes {one:.2f} s, and {SESSIONS:,} take {every:.1f} s: {every / one:.0f} times that."
    )


if __name__ == "__main__":
    main()
