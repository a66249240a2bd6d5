"""Another process on the same store: python -m tests.profiles.child COMMAND URL ..."""

import asyncio
import os
import signal
import sys

from picoflow import Engine
from picoflow.store import open_store
from tests.child import start_together
from tests.kit import Clock
from tests.profiles.kit import Anything, once, remembering, tell


async def change(store, name, count):
    """Set new fields, from several sessions at once, while also acting as a worker."""
    async with Engine([remembering(Anything)], store=store) as engine:
        await start_together(engine)
        working = asyncio.create_task(engine.serve(stop := asyncio.Event(), interval=0.01))

        async def talk(session_id):
            for number in range(int(count)):
                await tell(engine, session_id, **{f"{session_id}.{number}": number})

        await asyncio.gather(*[talk(f"{name}{each}") for each in range(3)])
        stop.set()
        await working


async def die(store, owner, moment, save):
    async def kill():
        os.kill(os.getpid(), signal.SIGKILL)

    engine = Engine([remembering()], store=once(store, moment, save, kill), clock=Clock())
    await tell(engine, owner, owner=owner, request_id="r", language="fr")


async def main(command, url, *args):
    await globals()[command](store := open_store(url), *args)
    await store.close()


def die_at_each(url, *moments):
    """Fork a process for each, since starting an interpreter takes far longer than the turn."""
    for moment in moments:
        if (child := os.fork()) == 0:
            asyncio.run(main("die", url, moment, *moment.split()))
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


if __name__ == "__main__":
    if sys.argv[1] == "die_at_each":
        die_at_each(*sys.argv[2:])
    else:
        asyncio.run(main(*sys.argv[1:]))
