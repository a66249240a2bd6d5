"""Other processes on the same store, which stand still before and after each save until they are let on."""

import asyncio
import signal

from picoflow import Engine, PicoflowError
from picoflow.store import open_store
from picoflow.testing import FunctionModel
from tests.forks import Fork
from tests.kit import Tampered
from tests.over_time.orders import FLOWS

THINKING, DONE = "thinking", "done"


def around(saves):
    """The points at which a call stands still, if it makes saves of these kinds."""
    return [f"{moment} {kind}" for kind in saves.split() for moment in ("before", "after")]


class Process(Fork):
    """Makes one call on an engine of its own. With `thinks`, its model never answers."""

    def __init__(self, url, now, call, *, thinks=False):
        super().__init__(_main, url, now, call, thinks)
        self.passed = []

    async def reach(self, point):
        while self.passed[-1:] != [point]:
            assert self.passed[-1:] != [DONE], f"it never came to {point!r}: {self.passed}"
            if self.passed and self.passed[-1] != THINKING:
                self.pipe.send("go on")
            assert await asyncio.to_thread(self.pipe.poll, 60), f"it is stuck: {self.passed}"
            reached, self._result = self.pipe.recv()
            self.passed.append(reached)
        return self

    async def result(self):
        """Let it finish. Return what the call returned, or the class of the error that it raised."""
        return (await self.reach(DONE))._result

    def kill(self):
        self.process.kill()
        self.process.join()
        assert self.process.exitcode == -signal.SIGKILL


def _main(pipe, url, now, call, thinks):
    def stand_still(point, result=None):
        """This blocks the event loop too, so only the revision check can tell it what has happened since."""
        pipe.send((point, result))
        pipe.recv()

    async def step_by_step(kind, save):
        stand_still(f"before {kind}")
        saved = await save()
        stand_still(f"after {kind}" if saved else f"lost {kind}")
        return saved

    async def think(request):
        pipe.send((THINKING, None))
        await asyncio.Event().wait()

    async def make_the_call():
        store, model = Tampered(open_store(url), step_by_step), FunctionModel(think) if thinks else None
        try:
            result = await call(Engine(FLOWS.values(), store=store, model=model, clock=lambda: now))
        except PicoflowError as error:
            result = type(error)
        stand_still(DONE, result)

    asyncio.run(make_the_call())
