"""Finding the sessions that have work due, in one pass or for as long as a process lives."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress

from picoflow.errors import SessionNotFound, StoreUnavailable
from picoflow.exception_log import log_background_error, log_exception, logger
from picoflow.runtime.dispatcher import Dispatcher
from picoflow.runtime.services import Services
from picoflow.sessions.due import Place, due_sessions, place_of
from picoflow.store import StoreTimeout, Summary

_SKIP_SECONDS = 30
"""How long a long-running worker leaves a session alone after failing on it."""
_MOST_TIMEOUTS = 3
"""After this many sessions in a row have timed out, the fault is the store's, and the pass ends."""


class Worker:
    """Searches the store for its flows' due sessions, and hands them to the dispatcher, the oldest first."""

    def __init__(self, services: Services, dispatcher: Dispatcher) -> None:
        self._services, self._dispatcher = services, dispatcher
        self._slots = asyncio.Semaphore(services.config.limits.concurrency)
        self._stop_events: set[asyncio.Event] = set()
        self._busy: set[str] = set()
        self._skip_until: dict[str, float] = {}
        self._timeouts_in_a_row = 0
        self._has_rivals = False
        """Whether this pass has found that someone else had done a session's work."""
        self._resume_after: Place | None = None
        """The last session that was started, if timeouts then ended the pass."""

    async def work_once(self) -> int:
        """Make one pass, wait for all that it started, and count what was done."""
        self._skip_until.clear()
        tasks: list[asyncio.Task[int]] = []
        await self._start_due_sessions(tasks, None)
        done = 0
        for task in tasks:  # The list grows as it is read, when sessions start their jobs.
            await asyncio.wait([task])
            done += 0 if task.cancelled() or task.exception() else task.result()
        return done

    async def serve(self, stop: asyncio.Event, interval: float) -> None:
        """Make a pass every `interval` seconds, until the event is set or the engine closes."""
        await self._services.tasks.spawn(self._serve(stop, interval))

    def stop(self) -> None:
        for event in self._stop_events:
            event.set()

    async def _serve(self, stop: asyncio.Event, interval: float) -> None:
        self._stop_events.add(stop)
        while not stop.is_set():
            now = time.monotonic()
            self._skip_until = {name: until for name, until in self._skip_until.items() if until > now}
            try:
                await self._start_due_sessions([], stop)
            except StoreUnavailable as error:
                logger.warning("looking for due work: %s", error)
            except Exception as error:  # An application's own store may raise anything.
                log_exception(f"looking for due work: {type(error).__name__}", error)
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), interval)

    async def _start_due_sessions(self, tasks: list[asyncio.Task[int]], stop: asyncio.Event | None) -> None:
        last_started, self._resume_after, self._timeouts_in_a_row = self._resume_after, None, 0
        self._has_rivals = False
        async for found in self._due_sessions(last_started):
            if found.id in self._busy or found.id in self._skip_until:
                continue
            if self._dispatcher.only_waits_for_job_slots(found):
                continue
            await self._slots.acquire()
            if (stop and stop.is_set()) or self._timeouts_in_a_row >= _MOST_TIMEOUTS:
                self._slots.release()
                self._resume_after = last_started
                break
            self._busy.add(found.id)
            last_started = place_of(found)
            tasks.append(self._services.tasks.spawn(self._work_on(found.id, tasks), found.id))

    async def _due_sessions(self, resume_after: Place | None) -> AsyncIterator[Summary]:
        """Yield the sessions of one pass, each only once, even if working on it makes it due again.

        A pass that follows one which was cut short starts where that ended, and takes the oldest afterwards.
        Otherwise a few old sessions that always time out would keep all the others waiting for ever.
        """
        config, store = self._services.config, self._services.repository.store
        flows, now, seen = list(config.flows), config.now(), set[str]()
        for after in [resume_after, None] if resume_after else [None]:
            async for found in due_sessions(store, flows, now, after, lambda: self._has_rivals):
                if found.id not in seen:
                    seen.add(found.id)
                    yield found

    async def _work_on(self, session_id: str, tasks: list[asyncio.Task[int]]) -> int:
        try:
            done = await self._dispatcher.run_due_work(session_id, tasks)
            self._timeouts_in_a_row = 0
            self._has_rivals |= not done and not self._dispatcher.has_jobs_in_line(session_id)
            return done
        except SessionNotFound:
            return 0
        except Exception as error:  # One bad session must not stop the rest.
            log_background_error(session_id, error)
            self._timeouts_in_a_row += isinstance(error, StoreTimeout)
            if not isinstance(error, StoreUnavailable):
                self._skip_until[session_id] = time.monotonic() + _SKIP_SECONDS
            return 0
        finally:
            self._busy.discard(session_id)
            self._slots.release()
