"""The part of an engine that belongs to one event loop: how it is put together, and how it shuts down."""

import asyncio
from collections.abc import AsyncGenerator

from picoflow.concurrency import ThreadLimiter
from picoflow.runtime.commands import Commands
from picoflow.runtime.config import EngineConfig
from picoflow.runtime.conversations import Conversations
from picoflow.runtime.dispatcher import Dispatcher
from picoflow.runtime.locks import SessionLocks
from picoflow.runtime.services import Services
from picoflow.runtime.tasks import BackgroundTasks
from picoflow.runtime.worker import Worker
from picoflow.sessions.repository import SessionRepository
from picoflow.store import Store


class Runtime:
    """An engine makes one at its first call, and another if it is used again after closing."""

    def __init__(self, config: EngineConfig, repository: SessionRepository, *, owns_store: bool) -> None:
        self.loop = asyncio.get_running_loop()
        self._tasks = BackgroundTasks()
        services = Services(
            config=config,
            repository=repository,
            locks=SessionLocks(repository),
            tasks=self._tasks,
            tool_threads=ThreadLimiter(config.limits.threads),
            action_threads=ThreadLimiter(config.limits.threads),
        )
        dispatcher = Dispatcher(services)
        self.conversations = Conversations(services, dispatcher)
        self.commands = Commands(services, dispatcher)
        self.worker = Worker(services, dispatcher)
        # An event loop closes its suspended async generators as it shuts down. So the store and the MCP
        # connections are closed in good order even by a program that never closes its engine.
        self._store_closer = _close_at_shutdown(config, repository.store if owns_store else None)

    async def open(self) -> None:
        await anext(self._store_closer)

    async def close(self) -> None:
        """Stop looking for work, hand the jobs back, let turns and effects finish, and close the store."""
        self.worker.stop()
        await self._tasks.close()
        await self._store_closer.aclose()


async def _close_at_shutdown(config: EngineConfig, store: Store | None) -> AsyncGenerator[None, None]:
    try:
        yield
    finally:
        flows = [each for flow in config.flows.values() for each in flow.with_inner_flows()]
        for server in {server for flow in flows for server in flow.servers()}:
            await server._disconnect()
        if store:
            await store.close()
