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
from picoflow.runtime.cancel_token import CancelToken
from picoflow.sessions.repository import SessionRepository
from picoflow.store import StoreTimeout

_POLL_SECONDS = 0.5
"""How often the store is asked whether another process has cancelled a session that is busy here."""


@dataclass
class _SessionLock:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    arrivals: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Keeps in order the messages that are stored for merging, which do not wait for a running turn."""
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
    async def acquire(self, session_id: str, *, to_store: bool = False) -> AsyncIterator[CancelToken]:
        """Hold the session's lock for a turn. A cancellation ends the wait with `TurnCancelled`.

        A turn that is only to store a message for merging waits just for others of its kind.
        """
        with self.cancel_token(session_id) as token:
            entry, first_look = self._locks[session_id], None
            earlier_timeout, lock = entry.store_timeout, entry.arrivals if to_store else entry.lock
            if len(entry.tokens) == 1:
                await lock.acquire()
            else:
                # The token must see the session before the wait, to tell old cancellations from new ones.
                # That load is a task, so that the place in the queue is taken first.
                first_look = asyncio.ensure_future(self._poll_for_cancel(session_id, [token]))
                async with token.interruptible():
                    await lock.acquire()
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
                lock.release()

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
        """Tell those who wait that a turn was saved after they arrived. Their first look may be slower.

        A message that was stored for merging also overtakes the turn that is running.
        """
        for token in self._locks[committed.head.id].tokens:
            token.arrived_at = min(token.arrived_at, committed.revision - 1)
        self.notice(committed)

    def notice(self, committed: Snapshot) -> None:
        """Interrupt this process's turn now if the commit has overtaken it, and not at the next poll."""
        for token in self._tokens(committed.head.id):
            token.notice(committed.head)

    def _tokens(self, session_id: str) -> list[CancelToken]:
        return self._locks[session_id].tokens if session_id in self._locks else []

    def work_on(self, session_id: str) -> list[CancelToken]:
        """Return the tokens of this process's turns and jobs, for a stop that is about to be saved."""
        return list(self._tokens(session_id))

    def cancel(self, earlier_work: list[CancelToken], stopped: Snapshot) -> None:
        """Cancel this process's turns and jobs now, without waiting for the next poll.

        Work that began during the save goes on if it has seen the stop. Its message may be stored already,
        and would be answered by a worker after its caller was told that it was cancelled.
        """
        for token in self._tokens(stopped.head.id):
            if token in earlier_work:
                token.cancel()
            else:
                token.update_from(stopped)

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
