"""What idle listeners cost, and how soon they hear of a commit: python -m benchmarks.listeners --help

The server has its background worker on, as by default, and that worker's searches are counted too.
"""

import argparse
import asyncio
import json
import random
import socket
import statistics
import time
from collections import Counter
from collections.abc import AsyncIterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import AsyncExitStack
from multiprocessing import get_context
from typing import Any

import httpx
import uvicorn

from benchmarks import growth
from benchmarks.command import parse_arguments
from benchmarks.databases import TITLES, Server
from benchmarks.growth import Result
from benchmarks.timer_app import flow
from picoflow import Actor, Engine
from picoflow.http import create_app

LISTENERS, POSTS, IDLE_SECONDS = 200, 30, 6
OPERATOR = Actor("op", roles=["operator"])
READS = ("load", "load_excerpt", "search", "search_due", "search_approvals", "commit_ids")


def count_reads(store: Any) -> Counter[str]:
    calls = Counter[str]()

    def counting(name: str, read: Any) -> Any:
        def counted(*args: Any, **options: Any) -> Any:
            calls[name] += 1
            return read(*args, **options)

        return counted

    vars(store).update({name: counting(name, getattr(store, name)) for name in READS})
    return calls


async def post_the_time(engine: Engine, session_ids: list[str]) -> None:
    for session_id in session_ids:
        await asyncio.sleep(random.uniform(0.1, 0.4))
        await engine.post(session_id, str(time.time()), by=OPERATOR)


def post_from_another_process(url: str, session_ids: list[str]) -> None:
    async def post() -> None:
        async with Engine([flow], store=url) as engine:
            await engine.sessions(limit=1)
            await post_the_time(engine, session_ids)

    asyncio.run(post())


async def serving(engine: Engine, stack: AsyncExitStack) -> str:
    listener = socket.create_server(("127.0.0.1", 0))
    app = create_app(engine, authenticate=lambda request: OPERATOR)
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
    stack.push_async_callback(asyncio.wait, [asyncio.ensure_future(server.serve([listener]))])
    stack.callback(setattr, server, "should_exit", True)
    return f"http://127.0.0.1:{listener.getsockname()[1]}"


async def listeners(server: Server, sizes: None, stack: AsyncExitStack) -> AsyncIterator[Result]:
    url = await server.new_database()
    engine = Engine([flow], store=url)
    ids = [(await engine.run(flow.name, "Hello")).session_id for _ in range(LISTENERS)]
    address, calls, delays = await serving(engine, stack), count_reads(engine.store), asyncio.Queue[float]()
    client = httpx.AsyncClient(base_url=address, limits=httpx.Limits(), timeout=60, trust_env=False)
    await stack.enter_async_context(client)

    async def read(response: httpx.Response) -> None:
        async for line in response.aiter_lines():
            if line.startswith("data: "):
                for message in json.loads(line.removeprefix("data: "))["messages"]:
                    delays.put_nowait(time.time() - float(message["text"]))

    async def heard(title: str, target: str) -> Result:
        async with asyncio.timeout(60):
            found = [await delays.get() * 1000 for _ in range(POSTS)]
        return Result(title, target, f"{statistics.median(found):.0f} / {max(found):.0f} ms")

    for session_id in ids:
        response = await stack.enter_async_context(client.stream("GET", f"/sessions/{session_id}/events"))
        stack.callback(asyncio.ensure_future(read(response)).cancel)
    calls.clear()
    await asyncio.sleep(IDLE_SECONDS)
    yield Result(f"{LISTENERS} idle listeners: reads a second", "10", f"{calls.total() / IDLE_SECONDS:.1f}")
    await post_the_time(engine, ids[:POSTS])
    yield await heard("from a post's start to its listener, median / worst: the same process", "")
    if server.store != "memory":
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            await asyncio.wrap_future(pool.submit(post_from_another_process, url, ids[-POSTS:]))
        yield await heard("another process", "500 ms")


if __name__ == "__main__":
    parts = {"listeners": listeners}
    given = parse_arguments(argparse.ArgumentParser(description="Idle listeners."), parts, TITLES)
    asyncio.run(growth.measure("Listeners", parts, given.stores, None))
