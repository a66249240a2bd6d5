"""Run the drill, or some parts of it: python -m benchmarks.drill [--rounds N] [PART ...]"""

import argparse
import asyncio
import shutil
import sys
import tempfile
import time
import traceback
from contextlib import ExitStack
from pathlib import Path

from benchmarks.drill.audit import Report
from benchmarks.drill.crashes import crash
from benchmarks.drill.deployment import Deployment
from benchmarks.drill.mongo_cluster import ReplicaSet, sharded
from benchmarks.drill.postgres_pair import PostgresPair
from benchmarks.drill.sharding import run_contract
from benchmarks.drill.upgrade import install_first_release, upgrade
from tests.servers import postgres

STORES = ("sqlite", "postgres", "mongo")
PARTS = [*[f"{scenario}-{store}" for scenario in ("crash", "upgrade") for store in STORES], "shards-mongo"]


def run_part(part: str, rounds: int, folder: Path, old_python: Path | None) -> Report:
    scenario, store = part.split("-")
    with ExitStack() as stack:
        cluster: PostgresPair | ReplicaSet | None = None
        if scenario == "shards":
            return run_contract(sharded(stack))
        if store == "sqlite":
            url = f"sqlite:///{folder}/drill.db"
        elif part == "upgrade-postgres":  # The first release cannot read the pair's `connect_timeout`.
            url = stack.enter_context(postgres())
        else:
            cluster = PostgresPair(stack) if store == "postgres" else ReplicaSet(stack, "drill", 3)
            url = cluster.url
        today = Deployment(stack, url, folder)
        if scenario == "crash":
            return asyncio.run(crash(today, rounds, cluster.fail_over if cluster else None))
        return asyncio.run(upgrade(Deployment(stack, url, folder, old_python), today, folder / "backup"))


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.drill")
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; the default is all"
    )
    parser.add_argument("--rounds", type=int, default=2, help="how often a crash part kills each process")
    options = parser.parse_args()
    parts = options.parts or PARTS
    if unknown := set(parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}. The parts are {', '.join(PARTS)}.")
    if missing := [name for name in programs_for(parts) if not shutil.which(name)]:
        parser.error(f"these programs must be on PATH: {', '.join(missing)}.")

    root, failed = Path(tempfile.mkdtemp(prefix="drill-")), []
    print(f"The processes' logs are in {root}, which is removed if the drill passes.", flush=True)
    old_python = install_first_release(root) if any(part.startswith("upgrade") for part in parts) else None
    for part in parts:
        began, folder = time.monotonic(), Path(tempfile.mkdtemp(prefix=f"{part}-", dir=root))
        try:
            report = run_part(part, options.rounds, folder, old_python)
        except Exception as error:  # The other parts can still run.
            traceback.print_exc()
            report = Report(faults={"errors that ended the part": [repr(error)]})
        print(f"\n{part}, in {time.monotonic() - began:.0f} s")
        for name, value in {**report.events, **report.figures}.items():
            print(f"  {name}: {value}")
        print(*[f"  FAILED: {each}" for each in report.problems] or ["  passed"], sep="\n", flush=True)
        if report.problems:
            failed.append(part)
    if failed:
        print(f"\nThese parts failed: {', '.join(failed)}.")
        return 1
    shutil.rmtree(root)
    return 0


def programs_for(parts: list[str]) -> list[str]:
    needs = {"postgres": ["initdb", "pgrep"], "mongo": ["mongod"], "shards-mongo": ["mongos"]}
    return [
        name for end, names in needs.items() if any(part.endswith(end) for part in parts) for name in names
    ]


if __name__ == "__main__":
    sys.exit(main())
