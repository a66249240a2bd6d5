"""Another process on the same store: python -m tests.child COMMAND URL ..."""

import asyncio
import os
import signal
import sys
from contextlib import suppress

from picoflow import Engine, SessionConflict, StaleDecision
from picoflow.store import open_store
from picoflow_flows.maintenance import maintenance
from picoflow_flows.report import report
from picoflow_flows.vendor import Vendor
from tests.kit import KIM, Clock, Tampered, counting_flow


async def start_together(engine):
    await engine.sessions()
    print("ready", flush=True)
    await asyncio.to_thread(sys.stdin.readline)


async def turns(store, *messages):
    async def one(text):
        with suppress(SessionConflict):
            print((await engine.run("count", text, session_id="s", request_id=text)).text)

    async with Engine([counting_flow(lambda _: asyncio.sleep(0.005))], store=store) as engine:
        await start_together(engine)
        await asyncio.gather(*map(one, messages))


async def approve(store, approval_id):
    async with Engine([maintenance], store=store, deps=Vendor("maintenance"), clock=Clock()) as engine:
        await start_together(engine)
        try:
            await engine.decide("s", approval_id, "approve", by=KIM)
            print("decided")
        except StaleDecision:
            print("stale")


async def crash(store, approval_id, fatal_kind, moment):
    async def around(kind, save):
        if (kind, moment) != (fatal_kind, "before"):
            saved = await save()
        if kind == fatal_kind:
            os.kill(os.getpid(), signal.SIGKILL)
        return saved

    engine = Engine([maintenance], store=Tampered(store, around), deps=Vendor("maintenance"), clock=Clock())
    await engine.decide("s", approval_id, "approve", by=KIM)


async def work(store, delay):
    async with Engine(
        [report], store=store, deps=Vendor("report", delay=float(delay)), clock=Clock()
    ) as engine:
        await engine.work()


async def main(command, url, *args):
    store = open_store(url)
    await globals()[command](store, *args)
    await store.close()


async def race(*commands):
    """In the test's process: run these at once, and return the lines that each printed."""
    from tests.kit import spawn

    children = [await spawn("tests.child", *command, stdin=-1, stdout=-1) for command in commands]
    for child in children:
        assert await child.stdout.readline() == b"ready\n"
    outputs = await asyncio.gather(*[child.communicate(b"go\n") for child in children])
    assert [child.returncode for child in children] == [0] * len(children)
    return [output.decode().splitlines() for output, _ in outputs]


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
