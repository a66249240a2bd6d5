"""Turns on one session wait in line, and a cancellation reaches them wherever they are."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field

from picoflow.document.actions import Action
from picoflow.document.snapshot import Snapshot
from picoflow.errors import PicoflowError, TurnCancelled
from picoflow.sessions.repository import SessionRepository
from picoflow.store import StoreTimeout

_POLL_SECONDS = 0.5


def cancelled(session_id: str, actions: Sequence[Action] = ()) -> TurnCancelled:
    error = TurnCancelled(f'Session "{session_id}" was cancelled, so this turn changed nothing more.')
    error.session_id, error.actions = session_id, actions
    return error


class CancelToken:
    """Knows whether a session has been stopped since some work on it began."""

    def __init__(self, session_id: str, stops: int | None) -> None:
        self.session_id, self._stops = session_id, stops
        self.stopped = False
        self._guard: asyncio.Timeout | None = None

    def see(self, snapshot: Snapshot | None) -> None:
        stops = snapshot.head.stop_count if snapshot else 0
        if self._stops is None:
            self._stops = stops
        elif stops > self._stops:
            self.stop()

    def stop(self) -> None:
        self.stopped = True
        if self._guard and not self._guard.expired():
            self._guard.reschedule(0)

    def check(self) -> None:
        if self.stopped:
            raise cancelled(self.session_id)

    @asynccontextmanager
    async def interruptible(self, seconds: float | None = None) -> AsyncIterator[asyncio.Timeout]:
        """Raise `TurnCancelled` from the block at a stop, or `TimeoutError` after `seconds`."""
        self.check()
        try:
            async with asyncio.timeout(seconds) as self._guard:
                yield self._guard
        except TimeoutError:
            self.check()
            raise
        finally:
            self._guard = None


@dataclass
class _SessionLock:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    watches: list[CancelToken] = field(default_factory=list)
    timer: asyncio.TimerHandle | None = None
    poll: asyncio.Task[None] | None = None
    timed_out: StoreTimeout | None = None
    """The last time that the store failed a turn by timing out. Those who waited behind it fail with it."""


class SessionLocks:
    """One first-in, first-out line for each session that has work in this process."""

    def __init__(self, repository: SessionRepository) -> None:
        self._repository = repository
        self._lines: dict[str, _SessionLock] = {}

    def stop(self, session_id: str) -> None:
        for watch in self._lines[session_id].watches if session_id in self._lines else ():
            watch.stop()

    @contextmanager
    def watch(self, session_id: str, stops: int | None = None) -> Iterator[CancelToken]:
        """Watch for stops beyond `stops`, from this process or another."""
        line = self._lines.get(session_id)
        if line is None:
            line = self._lines[session_id] = _SessionLock()
            self._schedule(session_id, line)
        watch = CancelToken(session_id, stops)
        line.watches.append(watch)
        try:
            yield watch
        finally:
            line.watches.remove(watch)
            if not line.watches:
                del self._lines[session_id]
                if line.timer:
                    line.timer.cancel()

    @asynccontextmanager
    async def turn(self, session_id: str) -> AsyncIterator[CancelToken]:
        """Wait for this session's line. A stop ends the wait."""
        with self.watch(session_id) as watch:
            line = self._lines[session_id]
            earlier = line.timed_out
            # The stops are noted before the wait, and the place in line is taken before that load.
            noting = asyncio.ensure_future(self._look(session_id, [watch])) if len(line.watches) > 1 else None
            if noting is None:
                await line.lock.acquire()
            else:
                async with watch.interruptible():
                    await line.lock.acquire()
            try:
                if line.timed_out is not earlier:
                    raise StoreTimeout(str(line.timed_out))
                if noting:
                    await noting
                try:
                    yield watch
                except StoreTimeout as error:
                    line.timed_out = error
                    raise
            finally:
                line.lock.release()

    @asynccontextmanager
    async def aside(self, session_id: str) -> AsyncIterator[None]:
        """Wait for the line with a commit that is in no hurry, so that it costs no turn its revision."""
        with self.watch(session_id):
            async with self._lines[session_id].lock:
                yield

    def _schedule(self, session_id: str, line: _SessionLock) -> None:
        def poll() -> None:
            if line.poll is None or line.poll.done():
                line.poll = asyncio.ensure_future(self._look(session_id, list(line.watches)))
            self._schedule(session_id, line)

        line.timer = asyncio.get_running_loop().call_later(_POLL_SECONDS, poll)

    async def _look(self, session_id: str, watches: list[CancelToken]) -> None:
        with suppress(PicoflowError, OSError):  # the commit looks again, and reports what is wrong
            snapshot = await self._repository.load_or_none(session_id)
            for watch in watches:
                watch.see(snapshot)
