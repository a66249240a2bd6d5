"""Finding the sessions that have work due, in one pass or for as long as a process lives."""

import asyncio
import time
from contextlib import suppress

from picoflow.errors import SessionNotFound, StoreUnavailable
from picoflow.exception_log import log_background_error, log_exception, logger
from picoflow.runtime.core import Core
from picoflow.runtime.dispatcher import Dispatcher
from picoflow.store import Query, StoreTimeout, search_all

_REST_SECONDS = 30
"""How long a long-running worker leaves a session alone after failing on it."""
_MOST_TIMEOUTS = 3
"""After this many sessions in a row have timed out, the fault is the store's, and the pass ends."""


class Worker:
    def __init__(self, core: Core, dispatcher: Dispatcher) -> None:
        self._core, self._dispatcher = core, dispatcher
        self._slots = asyncio.Semaphore(core.limits.concurrency)
        self.stops: set[asyncio.Event] = set()
        self._busy: set[str] = set()
        self._resting: dict[str, float] = {}
        self._timeouts = 0

    async def work(self) -> int:
        self._resting.clear()
        tasks: list[asyncio.Task[int]] = []
        await self._start_due(tasks, None)
        done = 0
        for task in tasks:  # it grows, as sessions start their jobs
            await asyncio.wait([task])
            done += 0 if task.cancelled() or task.exception() else task.result()
        return done

    async def serve(self, stop: asyncio.Event, interval: float) -> None:
        self.stops.add(stop)
        while not stop.is_set():
            now = time.monotonic()
            self._resting = {session_id: until for session_id, until in self._resting.items() if until > now}
            try:
                await self._start_due([], stop)
            except StoreUnavailable as error:
                logger.warning("looking for due work: %s", error)
            except Exception as error:  # An application's own store may raise anything.
                log_exception(f"looking for due work: {type(error).__name__}", error)
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), interval)

    async def _start_due(self, tasks: list[asyncio.Task[int]], stop: asyncio.Event | None) -> None:
        core, self._timeouts = self._core, 0
        async for found in search_all(core.repository.store, Query(due_by=core.repository.now())):
            if found.flow not in core.flows or found.id in self._busy or found.id in self._resting:
                continue
            await self._slots.acquire()
            if (stop and stop.is_set()) or self._timeouts >= _MOST_TIMEOUTS:
                self._slots.release()
                break
            self._busy.add(found.id)
            tasks.append(core.spawn(self._advance(found.id, tasks), found.id))

    async def _advance(self, session_id: str, tasks: list[asyncio.Task[int]]) -> int:
        try:
            done = await self._dispatcher.advance(session_id, tasks)
            self._timeouts = 0
            return done
        except SessionNotFound:
            return 0
        except Exception as error:  # one bad session must not stop the rest
            log_background_error(session_id, error)
            self._timeouts += isinstance(error, StoreTimeout)
            if not isinstance(error, StoreUnavailable):
                self._resting[session_id] = time.monotonic() + _REST_SECONDS
            return 0
        finally:
            self._busy.discard(session_id)
            self._slots.release()
