"""What other processes do to a profile. `tests/child.py` runs them."""

import asyncio
import os
import signal

from picoflow import Engine
from tests.kit import Clock
from tests.profiles.kit import Anything, once, remembering, tell


async def change(store, start_together, name, count):
    """Set new fields, from several sessions at once, while also acting as a worker."""
    async with Engine([remembering(Anything)], store=store) as engine:
        await start_together(engine)
        working = asyncio.create_task(engine.serve(stop := asyncio.Event(), interval=0.01))

        async def talk(session_id):
            for number in range(count):
                await tell(engine, session_id, **{f"{session_id}.{number}": number})

        await asyncio.gather(*[talk(f"{name}{each}") for each in range(3)])
        stop.set()
        await working


async def die(store, owner, moment, save):
    async def kill():
        os.kill(os.getpid(), signal.SIGKILL)

    engine = Engine([remembering()], store=once(store, moment, save, kill), clock=Clock())
    await tell(engine, owner, owner=owner, request_id="r", language="fr")
