"""Many timers, before they are due and when they all are: python -m benchmarks.timers --help"""

import argparse
import asyncio
import json
import sys
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

from benchmarks import copying, growth, timer_app
from benchmarks.command import figures, parse_arguments
from benchmarks.databases import TITLES, Server
from benchmarks.growth import Result, alternating, ratio, require
from benchmarks.timer_app import NUDGE, flow, next_week
from benchmarks.workload import history, save_copy, stored
from picoflow import Engine, Session
from picoflow.sessions.due import place_of
from picoflow.store import DueQuery, IndexedStore, Store, open_store

WORKERS = 4


@dataclass(frozen=True)
class Sizes:
    waiting: int = 100_000
    due: int = 10_000


QUICK = Sizes(waiting=10_000, due=2_000)


async def filled(server: Server, count: int, stack: AsyncExitStack) -> tuple[str, Store, list[str]]:
    """Fill a store with sessions that each have a timer for tomorrow. Return its URL, it, and their ids."""
    url = await server.new_database()
    store, whole = open_store(url), await history(flow, 1)
    stack.push_async_callback(store.close)
    saved = count if url == "memory://" else min(count, 1_000)

    async def save(numbers: Iterator[int]) -> None:
        for number in numbers:
            await save_copy(store, whole, f"{copying.PREFIX}{number}")

    shared = iter(range(saved))
    await asyncio.gather(*[save(shared) for _ in range(64)])
    if saved < count:
        await copying.multiply(url, count // saved)
    await server.settle(url)
    ids = await due_next_week(store)
    require(len(ids) == count, f"{len(ids):,} sessions have a timer, and not {count:,}.")
    return url, store, ids


async def due_next_week(store: Store) -> list[str]:
    ids, query = list[str](), DueQuery(flows=[flow.name], due_by=next_week(), limit=10_000)
    while page := await cast(IndexedStore, store).search_due(query):
        ids += [each.id for each in page]
        query = replace(query, after=place_of(page[-1]))
    return ids


async def idle(server: Server, sizes: Sizes, stack: AsyncExitStack) -> AsyncIterator[Result]:
    """The timers are all of the worker's own flow, and none is due yet."""

    async def work(engine: Engine) -> None:
        require(await engine.work() == 0, "The worker fired a timer early.")

    passes = []
    for count in (1_000, sizes.waiting):
        _, store, _ = await filled(server, count, stack)
        passes.append(partial(work, await stack.enter_async_context(Engine([flow], store=store))))
    small, large = await alternating(passes[0], passes[1], growth.Sizes(rounds=40))
    yield ratio(f"a worker's idle pass, among {sizes.waiting:,} timers over 1,000", 1.2, small, large)


async def burst(server: Server, sizes: Sizes, stack: AsyncExitStack) -> AsyncIterator[Result]:
    """A turn that loses its revision check to another worker's has run the hook, and commits nothing."""
    if server.store == "memory":  # No other process can reach it.
        return
    url, store, ids = await filled(server, sizes.due, stack)
    seconds, by_worker = await run_workers(url, stack)
    commits = await count_timer_commits(store, ids)
    runs = Counter(session_id for each in by_worker for session_id in each)
    require(commits == {1: len(ids)}, f"The sessions, by how often their timer committed, are {commits}.")
    require(runs.keys() == set(ids), "A timer committed, and no worker ran its hook.")
    require(not await due_next_week(store), "A timer is still set.")
    title, lost = f"{len(ids):,} timers due together, {WORKERS} worker processes", runs.total() - len(ids)
    yield Result(f"{title}: committed exactly once", "all", f"{commits[1]:,}")
    yield Result("time", "", f"{seconds:.1f} s ({figures([len(ids) / seconds])} timers a second)")
    yield Result(
        "turns run, and of those lost", "", f"{runs.total():,}, {lost:,} ({lost / runs.total():.0%})"
    )
    yield Result("turns run by each worker", "", " / ".join(f"{len(each):,}" for each in by_worker))
    spread = Counter(runs.values())
    cell = " / ".join(f"{spread[times]:,}" for times in range(1, max(WORKERS, *spread) + 1))
    yield Result("sessions whose hook ran once / twice / and so on", "", cell)


async def run_workers(url: str, stack: AsyncExitStack) -> tuple[float, list[list[str]]]:
    """Start the workers together. Return the seconds until the last is done, and each one's hook runs."""
    command, pipe = [sys.executable, "-m", timer_app.__name__, url], asyncio.subprocess.PIPE
    workers = []
    for _ in range(WORKERS):
        workers.append(await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe))
        stack.push_async_callback(end, workers[-1])
    for worker in workers:
        require(worker.stdout and await worker.stdout.readline() == b"ready\n", "A worker did not start.")
    began = time.perf_counter()
    outputs = await asyncio.gather(*[worker.communicate(b"go\n") for worker in workers])
    seconds = time.perf_counter() - began
    require(not any(worker.returncode for worker in workers), "A worker failed.")
    return seconds, [json.loads(output) for output, _ in outputs]


async def end(worker: asyncio.subprocess.Process) -> None:
    with suppress(ProcessLookupError):
        worker.kill()
    await worker.wait()


async def count_timer_commits(store: Store, ids: list[str]) -> Counter[int]:
    """Read every session whole. Return how many have no commit from a timer, how many one, and so on."""
    counts, shared = Counter[int](), iter(ids)

    async def read() -> None:
        for session_id in shared:
            session = Session.from_change(await stored(store, session_id))
            commits = sum(entry.kind == "timer" for entry in session.journal)
            nudges = sum(message.content == NUDGE for message in session.transcript)
            require(nudges == commits, f"Session {session_id} has {nudges} nudges from {commits} commits.")
            counts[commits] += 1

    await asyncio.gather(*[read() for _ in range(16)])
    return counts


PARTS = {part.__name__: part for part in (idle, burst)}


async def main(parts: list[str], stores: list[str], sizes: Sizes) -> None:
    await growth.measure("Timers", {name: PARTS[name] for name in parts}, stores, sizes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description="Many timers. --quick has fewer, and each row says how many."
    )
    given = parse_arguments(parser, PARTS, TITLES)
    asyncio.run(main(given.parts, given.stores, QUICK if given.quick else Sizes()))
