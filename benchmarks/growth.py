"""picoflow against itself, as a session or a store grows: python -m benchmarks.growth --help

Each row times a small case and a large one in alternation, and gives the large one's median over the small
one's. Every case checks its own answer, so that doing less cannot pass for being quick.
"""

import argparse
import asyncio
import gc
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from statistics import median
from typing import NamedTuple, TypeVar

from benchmarks import large_sessions
from benchmarks.command import figures, parse_arguments, print_table, progress
from benchmarks.databases import TITLES, Meter, Server, running
from benchmarks.large_sessions import REVIEWER, Shop, desk, shop
from benchmarks.workload import (
    ANSWER,
    MESSAGE,
    WINDOW,
    Picoflow,
    forget_the_seeding,
    history,
    new_engine,
    save_copy,
    windowed,
)
from picoflow import Engine
from picoflow.store import Query, Store, open_store

Work = Callable[[], Awaitable[object]]


@dataclass(frozen=True)
class Sizes:
    actions: int = 1_000
    turns: int = 10_000
    sessions: int = 100_000
    rounds: int = 8


QUICK = Sizes(actions=300, turns=2_000, sessions=10_000, rounds=4)
SAMPLES = 5
"""How many times a round times each case."""


class Result(NamedTuple):
    title: str
    target: str
    cell: str


S = TypeVar("S")
Part = Callable[[Server, S, AsyncExitStack], AsyncIterator[Result]]


def ratio(title: str, most: float, small: list[float], large: list[float], unit: str = "ms") -> Result:
    before, after = median(small), median(large)
    cell = f"{figures([after / before], '×')} ({figures([before])} → {figures([after])} {unit})"
    return Result(title, f"at most {most:g}×", cell if after / before <= most else f"{cell} MISSED")


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise RuntimeError(otherwise)


async def milliseconds(work: Work) -> float:
    began = time.perf_counter()
    await work()
    return (time.perf_counter() - began) * 1000


async def alternating(small: Work, large: Work, sizes: Sizes) -> tuple[list[float], list[float]]:
    """The times of each, after one of each that opens connections and fills caches."""
    forget_the_seeding()
    pairs = [
        (await milliseconds(small), await milliseconds(large)) for _ in range(1 + sizes.rounds * SAMPLES)
    ]
    return [pair[0] for pair in pairs[1:]], [pair[1] for pair in pairs[1:]]


async def new_store(server: Server, stack: AsyncExitStack) -> Store:
    store = open_store(await server.new_database())
    stack.push_async_callback(store.close)
    return store


async def windowed_turn(engine: Engine, flow: str, session_id: str) -> None:
    reply = await engine.run(flow, MESSAGE, session_id=session_id)
    require(reply.text == ANSWER and Picoflow.seen <= WINDOW, "The turn did not go as it should.")


async def turn_and_decision(engine: Engine, session_id: str, meter: Meter | None) -> dict[str, list[float]]:
    """The milliseconds and the kilobytes of a plain turn, and of a decision that runs an effect."""

    async def cost(work: Work) -> list[float]:
        before = await meter() if meter else 0
        taken = await milliseconds(work)
        return [taken, ((await meter() if meter else 0) - before) / 1000]

    turn = await cost(partial(windowed_turn, engine, desk.name, session_id))
    approval_id = await large_sessions.propose(engine, session_id)
    return {
        "a turn": turn,
        "a decision": await cost(partial(large_sessions.approve, engine, session_id, approval_id)),
    }


async def actions(server: Server, sizes: Sizes, stack: AsyncExitStack) -> AsyncIterator[Result]:
    """Each decision closes one more action, so every round has a fresh copy of the small session."""
    store, meter = await new_store(server, stack), await stack.enter_async_context(server.bytes_written())
    few, many = (
        await large_sessions.with_closed_actions(10),
        await large_sessions.with_closed_actions(sizes.actions),
    )
    for cache in ("warm", "cold"):
        engine = await stack.enter_async_context(new_engine(desk, store, cold=cache == "cold"))
        costs: dict[tuple[str, str], list[list[float]]] = defaultdict(list)
        await save_copy(store, many, cache)
        forget_the_seeding()
        for number in range(sizes.rounds):
            await save_copy(store, few, f"{cache}{number}")
            for sample in range(1 + SAMPLES):
                for size, session_id in (("small", f"{cache}{number}"), ("large", cache)):
                    for what, cost in (await turn_and_decision(engine, session_id, meter)).items():
                        costs[what, size] += [cost] if sample else []
        for what in ("a turn", "a decision"):
            title = f"{what} after {sizes.actions:,} closed actions over 10, {cache}"
            small, large = costs[what, "small"], costs[what, "large"]
            yield ratio(f"{title}: time", 1.2, [cost[0] for cost in small], [cost[0] for cost in large])
            if meter:
                yield ratio(
                    f"{title}: bytes written",
                    1.2,
                    [cost[1] for cost in small],
                    [cost[1] for cost in large],
                    "KB",
                )


async def longest_stall(work: Work) -> float:
    """The most milliseconds between two ticks of a task that asks to run every millisecond."""
    task, longest = asyncio.ensure_future(work()), 0.0
    while not task.done():
        longest = max(longest, await milliseconds(partial(asyncio.sleep, 0.001)))
    task.result()
    return longest


async def turns(server: Server, sizes: Sizes, stack: AsyncExitStack) -> AsyncIterator[Result]:
    store = await new_store(server, stack)
    engine = await stack.enter_async_context(new_engine(windowed, store, cold=True))
    for session_id, length in (("small", 100), ("large", sizes.turns)):
        await save_copy(store, await history(windowed, length, request_ids=True), session_id)

    async def old_request(session_id: str) -> None:
        Picoflow.seen = 0
        reply = await engine.run(windowed.name, MESSAGE, session_id=session_id, request_id="5")
        require(
            reply.text == ANSWER and not Picoflow.seen, "The old request was not answered from the store."
        )

    cases: dict[str, Callable[[str], Awaitable[None]]] = {
        "an old request id, cold": old_request,
        "a cold turn with a window": partial(windowed_turn, engine, windowed.name),
    }
    for title, case in cases.items():
        small, large = await alternating(partial(case, "small"), partial(case, "large"), sizes)
        yield ratio(f"{title}, at {sizes.turns:,} turns over 100", 1.5, small, large)
        stalls = [await longest_stall(partial(case, "large")) for _ in range(sizes.rounds * SAMPLES)]
        cell = f"{max(stalls):.1f} ms (median {median(stalls):.1f})" + " MISSED" * (max(stalls) >= 10)
        yield Result(f"{title}: the event loop's longest stall in {len(stalls)}", "under 10 ms", cell)


async def state(server: Server, sizes: Sizes, stack: AsyncExitStack) -> AsyncIterator[Result]:
    store, whole = await new_store(server, stack), await large_sessions.with_large_state()
    text = Shop.model_validate(whole.head.state).model_dump_json()
    require(1_000_000 <= len(text) < 1_050_000, f"The state has {len(text)} bytes.")

    async def pydantic_alone() -> None:
        Shop.model_validate_json(text).model_dump_json()

    for cache in ("warm", "cold"):
        engine = await stack.enter_async_context(new_engine(shop, store, cold=cache == "cold"))
        await save_copy(store, whole, cache)
        for what, message in (("leaves it alone", MESSAGE), ("changes one field", "restock")):
            turn = partial(engine.run, shop.name, message, session_id=cache)
            title = f"a {cache} turn with 1 MB of state that {what}, over pydantic's load and dump"
            yield ratio(title, 3, *await alternating(pydantic_alone, turn, sizes))
        changed = Shop.model_validate((await engine.get(cache)).state).orders[0].quantity
        require(changed == 1 + sizes.rounds * SAMPLES, "The changes to the state were not all stored.")


async def searches(server: Server, sizes: Sizes, stack: AsyncExitStack) -> AsyncIterator[Result]:
    """Every session waits for an approval, and one is the reviewer's. To a worker next week, all are due."""
    next_week = datetime.now(UTC) + timedelta(days=7)
    inboxes, passes = [], []

    async def inbox(engine: Engine) -> None:
        found = [approval.session_id for approval in await engine.approvals(by=REVIEWER)]
        require(found == ["theirs"], f"The inbox has {len(found)} approvals.")

    async def work(engine: Engine) -> None:
        require(await engine.work() == 0, "The worker did another flow's work.")

    for count in (1_000, sizes.sessions):
        url = await server.new_database()
        store = open_store(url)
        stack.push_async_callback(store.close)
        await large_sessions.fill_with_pending_approvals(store, url, count)
        await server.settle(url)
        require(await large_sessions.count_pending_approvals(store) == count + 1, "Too few are pending.")
        require(len(await store.search(Query(due_by=next_week, limit=1_000))) == 1_000, "Too few are due.")
        engines = Engine([desk], store=store), Engine([windowed], store=store, clock=lambda: next_week)
        inboxes.append(partial(inbox, await stack.enter_async_context(engines[0])))
        passes.append(partial(work, await stack.enter_async_context(engines[1])))
    for title, (small, large) in (("a reviewer's inbox", inboxes), ("a worker's pass", passes)):
        yield ratio(
            f"{title}, among {sizes.sessions:,} sessions over 1,000",
            2,
            *await alternating(small, large, sizes),
        )


PARTS = {part.__name__: part for part in (actions, turns, state, searches)}


async def measure(heading: str, parts: Mapping[str, Part[S]], stores: list[str], sizes: S) -> None:
    """Run each part on each store, and print the results as one table."""
    cells: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for name, part in parts.items():
        # The memory store lacks some rows, and the rows are in the order of the first store.
        for store in sorted(stores, key=lambda store: store == "memory"):
            progress(f"{name} on {TITLES[store]}")
            with running(store) as server:
                async with AsyncExitStack() as stack:
                    async for title, target, cell in part(server, sizes, stack):
                        cells[title, target][store] = cell
            gc.unfreeze()
    progress("done")
    rows = [[*row, *[found.get(store, "") for store in stores]] for row, found in cells.items()]
    print_table([heading, "target", *[TITLES[store] for store in stores]], rows)


async def main(parts: list[str], stores: list[str], sizes: Sizes) -> None:
    await measure("Against ourselves", {name: PARTS[name] for name in parts}, stores, sizes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description="picoflow against itself. --quick has smaller large cases, and each row says how large."
    )
    given = parse_arguments(parser, PARTS, TITLES)
    asyncio.run(main(given.parts, given.stores, QUICK if given.quick else Sizes()))
