"""In one process, turns on a session run one at a time, and a cancellation reaches them wherever they are.

Safety does not rest on these locks: across processes only the revision check decides. They keep turns in
order, and spare them from running again.
"""

import asyncio
import math
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field

from picoflow.document.snapshot import Snapshot
from picoflow.errors import PicoflowError
from picoflow.sessions.repository import SessionRepository
from picoflow.store import StoreTimeout
from picoflow.turn.failure import cancelled_error

_POLL_SECONDS = 0.5
"""How often the store is asked whether another process has cancelled a session that is busy here."""


class CancelToken:
    """Tells a turn or a job whether its session has been cancelled since the work began."""

    def __init__(self, session_id: str, stop_count: int | None) -> None:
        self._session_id, self._stop_count = session_id, stop_count
        self.cancelled = False
        self.arrived_at: float = math.inf
        """The latest revision that is known to be older than the work, which is the first that it saw."""
        self._deadline: asyncio.Timeout | None = None

    def update_from(self, snapshot: Snapshot | None) -> None:
        """Notice a new cancellation. Those in the first snapshot that the token sees came before the work."""
        self.arrived_at = min(self.arrived_at, snapshot.revision if snapshot else 0)
        stop_count = snapshot.head.stop_count if snapshot else 0
        if self._stop_count is None:
            self._stop_count = stop_count
        elif stop_count > self._stop_count:
            self.cancel()

    def cancel(self) -> None:
        # Moving the deadline to the past cancels the block once. An anyio cancel scope would cancel every
        # later await too, and so cut short the `finally` blocks of the application's tools and jobs.
        self.cancelled = True
        if self._deadline and not self._deadline.expired():
            self._deadline.reschedule(0)

    def raise_if_cancelled(self) -> None:
        if self.cancelled:
            raise cancelled_error(self._session_id)

    @asynccontextmanager
    async def interruptible(self, seconds: float | None = None) -> AsyncIterator[asyncio.Timeout]:
        """Raise `TurnCancelled` from the block at a cancellation, or `TimeoutError` after `seconds`."""
        self.raise_if_cancelled()
        try:
            async with asyncio.timeout(seconds) as self._deadline:
                yield self._deadline
        except TimeoutError:
            self.raise_if_cancelled()
            raise
        finally:
            self._deadline = None


@dataclass
class _SessionLock:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    tokens: list[CancelToken] = field(default_factory=list)
    poll_timer: asyncio.TimerHandle | None = None
    poll: asyncio.Task[None] | None = None
    store_timeout: StoreTimeout | None = None
    """The last time that the store failed a turn by timing out. Those who waited behind it fail with it."""


class SessionLocks:
    """A first-in, first-out lock for each session that has work in this process."""

    def __init__(self, repository: SessionRepository) -> None:
        self._repository = repository
        self._locks: dict[str, _SessionLock] = {}

    @asynccontextmanager
    async def acquire(self, session_id: str) -> AsyncIterator[CancelToken]:
        """Hold the session's lock for a turn. A cancellation ends the wait with `TurnCancelled`."""
        with self.cancel_token(session_id) as token:
            entry, first_look = self._locks[session_id], None
            earlier_timeout = entry.store_timeout
            if len(entry.tokens) == 1:
                await entry.lock.acquire()
            else:
                # The token must see the session before the wait, to tell old cancellations from new ones.
                # That load is a task, so that the place in the queue is taken first.
                first_look = asyncio.ensure_future(self._poll_for_cancel(session_id, [token]))
                async with token.interruptible():
                    await entry.lock.acquire()
            try:
                if entry.store_timeout is not earlier_timeout:
                    raise StoreTimeout(str(entry.store_timeout))
                if first_look:
                    await first_look
                try:
                    yield token
                except StoreTimeout as error:
                    entry.store_timeout = error
                    raise
            finally:
                entry.lock.release()

    @asynccontextmanager
    async def acquire_uncancellable(self, session_id: str) -> AsyncIterator[None]:
        """Hold the lock for a job's commit, which is in no hurry and would make a running turn start
        again.
        """
        with self.cancel_token(session_id):
            async with self._locks[session_id].lock:
                yield

    @contextmanager
    def cancel_token(self, session_id: str, stop_count: int | None = None) -> Iterator[CancelToken]:
        """A token that notices any cancellation after the first `stop_count`, by this process or another."""
        entry = self._locks.get(session_id)
        if entry is None:
            entry = self._locks[session_id] = _SessionLock()
            self._schedule_poll(session_id, entry)
        token = CancelToken(session_id, stop_count)
        entry.tokens.append(token)
        try:
            yield token
        finally:
            entry.tokens.remove(token)
            if not entry.tokens:
                del self._locks[session_id]
                if entry.poll_timer:
                    entry.poll_timer.cancel()

    def note_turn(self, committed: Snapshot) -> None:
        """Tell those who wait that a turn was saved after they arrived. Their first look may be slower."""
        for token in self._locks[committed.head.id].tokens:
            token.arrived_at = min(token.arrived_at, committed.revision - 1)

    def cancel_work_on(self, session_id: str) -> None:
        """Cancel this process's turns and jobs now, without waiting for the next poll."""
        for token in self._locks[session_id].tokens if session_id in self._locks else ():
            token.cancel()

    def _schedule_poll(self, session_id: str, entry: _SessionLock) -> None:
        def poll() -> None:
            if entry.poll is None or entry.poll.done():
                entry.poll = asyncio.ensure_future(self._poll_for_cancel(session_id, list(entry.tokens)))
            self._schedule_poll(session_id, entry)

        entry.poll_timer = asyncio.get_running_loop().call_later(_POLL_SECONDS, poll)

    async def _poll_for_cancel(self, session_id: str, tokens: list[CancelToken]) -> None:
        try:
            snapshot = await self._repository.load_or_none(session_id)
        except (PicoflowError, OSError):  # The turn's commit will meet the same error, and report it.
            for token in tokens:
                if token.arrived_at == math.inf:  # A later look could show what came after the work did.
                    token.arrived_at = 0
        else:
            for token in tokens:
                token.update_from(snapshot)
