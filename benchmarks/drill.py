"""Kill workers and the primary under load, then count: python -m benchmarks.drill [PART ...]"""

import asyncio
import os
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any

import httpx
import pymongo

from benchmarks.cluster import Process, ReplicaSet, sharded
from picoflow import Engine
from picoflow.store import Query, open_store
from picoflow.testing import StoreContract
from picoflow_flows.vendor import Vendor
from tests.servers import free_port, postgres

TEXTS = ["1", "2", "3", "4", "book", "6", "7", "8", "9", "10"]
CLIENTS, KILL_SECONDS, KILLS_TO_A_FAILOVER = 16, 3, 10


@dataclass
class Drill:
    client: httpx.AsyncClient
    servers: list[Process]
    counts: Counter[str] = field(default_factory=Counter)
    sessions: list[str] = field(default_factory=list)

    async def post(self, path: str, body: Any, key: str, who: str = "guest") -> Any:
        """Send to any server, and repeat with the same key until there is an answer."""
        for _ in range(600):
            with suppress(httpx.TransportError):
                url = f"http://127.0.0.1:{random.choice(self.servers).port}{path}"
                answer = (
                    await self.client.post(url, json=body, headers={"who": who, "idempotency-key": key})
                ).json()
                if answer.get("code") in (None, "stale_decision"):  # stale: an earlier try had landed
                    return answer
                if answer["code"] not in ("store_unavailable", "session_conflict"):
                    raise RuntimeError(answer)
            self.counts["retries"] += 1
            await asyncio.sleep(0.1)
        raise RuntimeError("no server answered")

    async def converse(self, number: int) -> None:
        reply = await self.post("/sessions", {"flow": "drill", "message": TEXTS[0]}, str(number))
        path = f"/sessions/{reply['session_id']}"
        for text in TEXTS[1:]:
            reply = await self.post(f"{path}/messages", {"message": text}, f"turn {text}")
            if text == "book":
                await self.post(
                    f"{path}/approvals/{reply['approvals'][0]['id']}",
                    {"decision": "approve"},
                    "-",
                    "supervisor",
                )
        self.sessions.append(reply["session_id"])

    async def kill_things(self, victims: list[Process], replicas: ReplicaSet | None) -> None:
        while True:
            await asyncio.sleep(KILL_SECONDS)
            victim = random.choice(victims)
            victim.kill()
            victim.start()
            self.counts["workers killed"] += 1
            if replicas and self.counts["workers killed"] % KILLS_TO_A_FAILOVER == 0:
                primary = await asyncio.to_thread(replicas.primary)
                primary.kill()
                self.counts["primaries killed"] += 1
                try:
                    await asyncio.sleep(5)
                finally:
                    primary.start()

    async def audit(self, url: str, vendor: Vendor) -> int:
        """Compare the documents with what was acknowledged and with the vendor. Returns the faults."""
        async with Engine([], store=url) as engine:
            async with asyncio.timeout(180):
                while any(
                    found.due_at
                    for found in await engine.store.search(Query(due_by=engine.clock().replace(year=9000)))
                ):
                    await asyncio.sleep(1)
            orders = Counter(order["session"] for order in await vendor.orders())
            faults = Counter(
                {"turns lost or doubled": 0, "effects run twice": 0, "effects unaccounted for": 0}
            )
            for session_id in self.sessions:
                session = await engine.get(session_id)
                heard = [
                    message.content
                    for message in session.messages
                    if message.role == "user" and not message.hidden
                ]
                (action,) = session.actions
                faults["turns lost or doubled"] += not heard == session.state["texts"] == TEXTS
                faults["effects run twice"] += orders[session_id] > 1
                faults["effects unaccounted for"] += action.status != (
                    "succeeded" if orders.pop(session_id, 0) else "failed"
                )
                self.counts[f"effects {action.status}"] += 1
                self.counts["effects that were unknown"] += any(
                    line.status == "unknown" for line in action.trail
                )
            faults["effects unaccounted for"] += len(orders)
        self.counts.update(faults)
        return faults.total()


async def drill(url: str, sessions: int, stack: ExitStack, replicas: ReplicaSet | None = None) -> int:
    vendor = Vendor("drill", os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), "vendor.db"))
    env, python = (
        {**os.environ, "PICOFLOW_STORE": url, "PICOFLOW_VENDORS": str(vendor.path)},
        [sys.executable, "-m"],
    )
    uvicorn = [*python, "uvicorn", "benchmarks.drill_app:app", "--log-level", "error", "--port"]
    servers = [Process(stack, [*uvicorn, str(port := free_port())], port, env) for _ in range(4)]
    worker = [*python, "picoflow.cli", "worker", "benchmarks.drill_app:engine", "--interval", "0.2"]
    workers = [Process(stack, worker, env=env) for _ in range(2)]
    numbers, began = iter(range(sessions)), time.monotonic()
    async with httpx.AsyncClient(timeout=60, trust_env=False) as client:
        run = Drill(client, servers)

        async def one_client() -> None:
            for number in numbers:
                await run.converse(number)

        async with asyncio.timeout(1800), asyncio.TaskGroup() as tasks:
            killing = tasks.create_task(run.kill_things([*servers, *workers, *workers], replicas))
            await asyncio.wait([tasks.create_task(one_client()) for _ in range(CLIENTS)])
            killing.cancel()
    faults = await run.audit(url, vendor)
    turns, seconds = len(run.sessions) * len(TEXTS), time.monotonic() - began
    print(f"{url.partition(':')[0]}: {turns} turns in {seconds:.0f} s;", dict(run.counts), flush=True)
    return faults


def contract_through_mongos(stack: ExitStack) -> None:
    url, tests = sharded(stack), [name for name in dir(StoreContract) if name.startswith("test_")]
    client: pymongo.MongoClient[Any] = stack.enter_context(pymongo.MongoClient(url))
    shards = set()
    for name in tests:
        client.picoflow.sessions.delete_many({})
        getattr(StoreContract(), name)(open_store(url))
        stats = client.picoflow.sessions.aggregate([{"$collStats": {"count": {}}}])
        shards |= {each["shard"] for each in stats if each["count"]}
    print(f"mongos: the {len(tests)} contract tests passed, with sessions on {len(shards)} shards")


def main(part: str) -> int:
    with ExitStack() as stack:
        if part == "mongos":
            contract_through_mongos(stack)
            return 0
        if part == "replicas":
            replicas = ReplicaSet(stack, "drill", 3)
            return asyncio.run(drill(replicas.url, 1_000, stack, replicas))
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        url = {
            "sqlite": lambda: f"sqlite:///{folder}/drill.db",
            "postgres": lambda: stack.enter_context(postgres()),
        }[part]()
        return asyncio.run(drill(url, 300, stack))


if __name__ == "__main__":
    sys.exit(any([main(part) for part in sys.argv[1:] or ("replicas", "sqlite", "postgres", "mongos")]))  # noqa: C419
