"""The parts of an engine that belong to one event loop, and their shutdown."""

import asyncio
from collections.abc import AsyncGenerator

from picoflow.runtime.core import Core
from picoflow.runtime.dispatcher import Dispatcher
from picoflow.runtime.worker import Worker
from picoflow.store import Store


class Runtime:
    def __init__(self, core: Core, *, owns_store: bool) -> None:
        self.loop = asyncio.get_running_loop()
        self.core = core
        self.dispatcher = Dispatcher(core)
        self.worker = Worker(core, self.dispatcher)
        # A loop closes its suspended async generators as it shuts down, so the store is closed in good
        # order even by a program that never closes its engine.
        self._keeper = _close_at_shutdown(core.repository.store if owns_store else None)

    async def open(self) -> None:
        await anext(self._keeper)

    async def close(self) -> None:
        """Hand the jobs back, let turns and effects finish, and close the store."""
        core, jobs = self.core, self.dispatcher.jobs
        core.closing.set()
        for stop in self.worker.stops:
            stop.set()
        while pending := core.tasks | core.late:
            for task in [*jobs.values(), *core.late]:
                task.cancel()
            jobs.clear()
            await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
        await self._keeper.aclose()


async def _close_at_shutdown(store: Store | None) -> AsyncGenerator[None, None]:
    try:
        yield
    finally:
        if store:
            await store.close()
