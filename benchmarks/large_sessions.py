"""Sessions with many closed actions or a large state, and stores with many sessions."""

import asyncio
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from typing import cast

from pydantic import BaseModel

from benchmarks import copying
from benchmarks.workload import ANSWER, WINDOW, new_flow, save_copy, stored
from picoflow import ActionContext, Actor, Approval, Context, Engine
from picoflow.store import ApprovalQuery, Change, IndexedStore, Store

CLERK, REVIEWER = Actor("kim", roles=["clerk"]), Actor("lee", roles=["reviewer"])

desk = new_flow("desk", window=WINDOW)


@desk.steps[0].effect(approval=Approval(role="clerk"), depends_on=None)
async def book(ctx: ActionContext, query: str) -> str:
    """Book something."""
    return "booked"


@desk.steps[0].effect(approval=Approval(role="reviewer"), depends_on=None)
async def refund(ctx: ActionContext, query: str) -> str:
    """Refund something."""
    return "refunded"


class Order(BaseModel):
    id: str
    product: str
    quantity: int
    price: float
    tags: list[str]
    note: str


class Shop(BaseModel):
    orders: list[Order] = []


shop = new_flow("shop", window=WINDOW, state=Shop)


@shop.steps[0].tool
async def fill(ctx: Context[Shop], query: str) -> str:
    """Load 5,000 orders, of 200 bytes each."""
    ctx.state.orders = [
        Order(id=f"{n:08}", product=f"product {n:04}", quantity=0, price=9.5, tags=["a", "b"], note="n" * 106)
        for n in range(5_000)
    ]
    return "filled"


@shop.steps[0].tool
async def restock(ctx: Context[Shop], query: str) -> str:
    """Add one to the first order."""
    ctx.state.orders[0].quantity += 1
    return "restocked"


async def propose(engine: Engine, session_id: str, effect: str = "book") -> str:
    """Take a turn that asks for an approval, and return the approval's id."""
    (approval,) = (await engine.run(desk.name, effect, session_id=session_id)).approvals
    return approval.id


async def approve(engine: Engine, session_id: str, approval_id: str) -> None:
    reply = await engine.decide(session_id, approval_id, "approve", by=CLERK)
    if reply.text != ANSWER or [action.status for action in reply.actions] != ["succeeded"]:
        raise RuntimeError("The decision did not run its effect and tell the user.")


_with_closed_actions: dict[int, Change] = {}


async def with_closed_actions(count: int) -> Change:
    """A session in which this many effects were really proposed, approved, run and told."""
    if count not in _with_closed_actions:
        async with Engine([desk]) as engine:
            for _ in range(count):
                await approve(engine, "s", await propose(engine, "s"))
            _with_closed_actions[count] = await stored(engine.store, "s")
    return _with_closed_actions[count]


async def with_large_state() -> Change:
    async with Engine([shop]) as engine:
        await engine.run(shop.name, "fill", session_id="s")
        return await stored(engine.store, "s")


async def fill_with_pending_approvals(store: Store, url: str, count: int) -> None:
    """Store "theirs", which waits for `REVIEWER`, amid `count` sessions that each wait for `CLERK`."""
    async with Engine([desk]) as engine:
        await propose(engine, "theirs", "refund")
        await propose(engine, "other")
        theirs, other = await stored(engine.store, "theirs"), await stored(engine.store, "other")
    saved = count if url == "memory://" else min(count, 1_000)

    async def save_others(numbers: Iterator[int]) -> None:
        for number in numbers:
            name = f"{copying.PREFIX}{number}"
            updated_at = theirs.head.updated_at + timedelta(microseconds=number - saved // 2)
            await save_copy(store, other, name, owner=f"owner of {name}", updated_at=updated_at)

    await save_copy(store, theirs, "theirs")
    shared = iter(range(saved))
    await asyncio.gather(*[save_others(shared) for _ in range(64)])
    if saved < count:
        await copying.multiply(url, count // saved)


async def count_pending_approvals(store: Store) -> int:
    """Count them through the index that an inbox uses."""
    count, query = 0, ApprovalQuery(tenant="", deciders=["role/clerk", "role/reviewer"], limit=5_000)
    while page := await cast(IndexedStore, store).search_approvals(query):
        count, query = count + len(page), replace(query, after=page[-1])
    return count
