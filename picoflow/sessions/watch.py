"""One watch on the store, which all of an engine's listeners share.

A commit that this engine makes wakes its session's listeners at once. Those of other processes are found by
one task, which asks the store about every watched session together, and runs only while someone listens.
"""

import asyncio
import contextvars
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from picoflow.store import Query, Store, offers

_POLL_SECONDS = 0.25
_IDS_IN_A_QUERY = 1000
_RECENT = Query(limit=200)


class Listener:
    """Someone who waits for one session to change."""

    def __init__(self, commit_id: str) -> None:
        self.commit_id = commit_id
        """The latest commit that they have seen. They keep it up to date."""
        self.woken = asyncio.Event()

    async def wait(self, seconds: float) -> None:
        """Return when the session may have changed or gone, or after `seconds`. Load it to find out."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.woken.wait()
        self.woken.clear()


class StoreWatch:
    """Wakes each listener when its session changes."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._listeners: dict[str, set[Listener]] = {}
        self._polling: asyncio.Task[None] | None = None

    @contextmanager
    def listen(self, session_id: str, commit_id: str) -> Iterator[Listener]:
        """Listen for what follows the commit `commit_id`, until the block ends."""
        listener = Listener(commit_id)
        self._listeners.setdefault(session_id, set()).add(listener)
        # The task outlives the request that starts it, so it must not inherit that request's trace.
        self._polling = self._polling or asyncio.create_task(self._poll(), context=contextvars.Context())
        try:
            yield listener
        finally:
            self._listeners[session_id].remove(listener)
            if not self._listeners[session_id]:
                del self._listeners[session_id]
            if not self._listeners:
                self._polling.cancel()
                self._polling = None

    def wake(self, session_id: str) -> None:
        """Have the session's listeners look at it again."""
        for listener in self._listeners.get(session_id, ()):
            listener.woken.set()

    async def _poll(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            try:
                latest = await self._latest_commits()
            except Exception:  # Each listener then loads its session, and reports the error to its client.
                latest = dict.fromkeys(self._listeners)
            for session_id, commit_id in latest.items():
                for listener in self._listeners.get(session_id, ()):
                    if listener.commit_id != commit_id:
                        listener.woken.set()

    async def _latest_commits(self) -> Mapping[str, str | None]:
        """Return the latest commit ids of some sessions. None means that the listeners must look."""
        watched = list(self._listeners)
        if offers(store := self._store, "commit_ids"):
            latest: dict[str, str | None] = dict.fromkeys(watched)
            for start in range(0, len(watched), _IDS_IN_A_QUERY):
                latest |= await store.commit_ids(watched[start : start + _IDS_IN_A_QUERY])
            return latest
        if len(watched) <= 2:
            return dict.fromkeys(watched)
        # Any store can list what changed last. That misses a deletion, and on a busy store a slow turn, whose
        # commit is dated by its start. So the sessions also take turns at being looked at.
        self._listeners[watched[0]] = self._listeners.pop(watched[0])
        return {each.id: each.commit_id for each in await store.search(_RECENT)} | {watched[0]: None}
