"""Importing this does once, before any fork, what would slow down the first call of every forked process."""

import asyncio
import gc
from importlib import import_module

from picoflow import Engine
from tests.over_time.orders import FLOWS, message


async def talk():
    async with Engine(FLOWS.values(), dispatch="worker") as engine:
        for text in "remind me", "a refund", "pay me":
            await message(text)(engine)
        await engine.get("s")


for store in "sqlite", "mongo", "postgres":
    import_module(f"picoflow_stores.{store}")
asyncio.run(talk())
gc.freeze()
