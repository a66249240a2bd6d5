"""Other processes on the same store, which race each other or die. Run as a program, it is a worker."""

import asyncio
import os
import signal
import sys
from contextlib import ExitStack, closing, suppress

from picoflow import Engine, SessionConflict, StaleDecision
from picoflow.store import open_store
from picoflow_flows.maintenance import maintenance
from picoflow_flows.report import report
from picoflow_flows.vendor import Vendor
from tests.forks import Fork
from tests.kit import KIM, Clock, Tampered, counting_flow


async def turns(store, start_together, *messages):
    replies = []

    async def one(text):
        with suppress(SessionConflict):
            replies.append((await engine.run("count", text, session_id="s", request_id=text)).text)

    async with Engine([counting_flow(lambda _: asyncio.sleep(0.005))], store=store) as engine:
        await start_together(engine)
        await asyncio.gather(*map(one, messages))
    return replies


async def approve(store, start_together, approval_id):
    async with Engine([maintenance], store=store, deps=Vendor("maintenance"), clock=Clock()) as engine:
        await start_together(engine)
        try:
            await engine.decide("s", approval_id, "approve", by=KIM)
        except StaleDecision:
            return "stale"
        return "decided"


async def crash(store, approval_id, fatal_kind, moment):
    async def around(kind, save):
        if (kind, moment) != (fatal_kind, "before"):
            saved = await save()
        if kind == fatal_kind:
            os.kill(os.getpid(), signal.SIGKILL)
        return saved

    engine = Engine([maintenance], store=Tampered(store, around), deps=Vendor("maintenance"), clock=Clock())
    await engine.decide("s", approval_id, "approve", by=KIM)


def started(function, url, *args):
    """Run `function(store, *args)` in another process, until a `with` block ends."""
    return closing(Fork(_alone, function, url, args))


async def exit_code(function, url, *args):
    with started(function, url, *args) as child:
        return await child.exit_code()


def _alone(pipe, function, url, args):
    asyncio.run(_with_a_store(function, url, *args))


async def race(*calls):
    """Run each `(function, url, *args)` in a process of its own, and return their results.

    It is called as `function(store, start_together, *args)`, and `start_together(engine)` waits for the rest.
    """
    with ExitStack() as stack:
        children = [stack.enter_context(closing(Fork(_racing, *call))) for call in calls]
        for child in children:
            assert await _received(child) == "ready"
        for child in children:
            child.pipe.send("go")
        results = [await _received(child) for child in children]
        assert [await child.exit_code() for child in children] == [0] * len(children)
        return results


async def _received(child):
    assert await asyncio.to_thread(child.pipe.poll, 60), "the other process is stuck"
    return child.pipe.recv()


def _racing(pipe, function, url, *args):
    async def start_together(engine):
        await engine.sessions()
        pipe.send("ready")
        await asyncio.to_thread(pipe.recv)

    pipe.send(asyncio.run(_with_a_store(function, url, start_together, *args)))


async def _with_a_store(function, url, *args):
    result = await function(store := open_store(url), *args)
    await store.close()
    return result


async def _work(store, delay):
    async with Engine(
        [report], store=store, deps=Vendor("report", delay=float(delay)), clock=Clock()
    ) as engine:
        await engine.work()


if __name__ == "__main__":
    asyncio.run(_with_a_store(_work, *sys.argv[1:]))
