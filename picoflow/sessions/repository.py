"""The engine's one way to load a session, and its one way to commit to it."""

import asyncio
from collections.abc import Callable
from datetime import datetime
from typing import TypeVar

from picoflow.backoff import AFTER_LOST_RACE, AFTER_STORE_ERROR
from picoflow.document.change import Change, Version
from picoflow.document.draft import Draft
from picoflow.document.journal import Kind
from picoflow.document.snapshot import Snapshot
from picoflow.errors import InvalidDocument, SessionConflict, SessionNotFound, StoreUnavailable
from picoflow.sessions.cache import SnapshotCache
from picoflow.store import Store, StoreTimeout

T = TypeVar("T")

_MOST_SENDS = 3
"""How often one save is sent to a store that fails."""
_MOST_RACES = 50
"""How often `commit_with_retry` may lose the revision check."""
_ROWS_AT_ONCE = 50


class SessionRepository:
    """A store behind a cache. Every load asks the store for what is new, so the cache is never stale."""

    def __init__(self, store: Store, now: Callable[[], datetime], cache_bytes: int) -> None:
        self.store, self.now = store, now
        self._cache = SnapshotCache(cache_bytes)

    async def load_or_none(self, session_id: str, known: Snapshot | None = None) -> Snapshot | None:
        """The session's latest revision. An earlier snapshot, if `known`, spares reading its commits
        again.
        """
        known = self._cache.get(session_id) or known
        change = await self.store.load(session_id, after=known.version if known else None)
        if change is None:
            self._cache.evict(session_id)
            return None
        if known and not change.rows:
            return self._cache.put(known)
        head, rows = change.head, change.rows
        if head.id != session_id:  # Its commits would be saved to the session that it is a copy of.
            raise InvalidDocument(f'Stored session "{session_id}" is damaged: it holds another id.')
        snapshot = known if known and len(rows) != head.revision else Snapshot.empty(head)
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            if start:
                await asyncio.sleep(0)  # A large session must not stall the other sessions' streams.
            snapshot = snapshot.extend_from_rows(change, rows[start : start + _ROWS_AT_ONCE])
        if snapshot.revision != head.revision:
            raise InvalidDocument(f'Stored session "{session_id}" lacks some of its {head.revision} commits.')
        return self._cache.put(snapshot)

    async def load(self, session_id: str) -> Snapshot:
        """The session's latest revision. Raises `SessionNotFound` if there is none."""
        if snapshot := await self.load_or_none(session_id):
            return snapshot
        raise SessionNotFound(session_id)

    async def reload(self, earlier: Snapshot) -> Snapshot:
        """The same session now. One that was deleted is not found, even if its id is in use again."""
        snapshot = await self.load_or_none(earlier.head.id, earlier)
        if snapshot is None or not snapshot.includes(1, earlier.entry_at(1).commit_id):
            raise SessionNotFound(earlier.head.id)
        return snapshot

    async def try_commit(self, base: Snapshot, change: Change) -> Snapshot | None:
        """Save a change if the session is still at `base`, and return the session just after it.

        The answer is None if the save lost its revision check, which means that another commit came first.
        """
        head = change.head
        for failures in range(_MOST_SENDS):
            try:
                if await self.store.save(change, expected=base.version if base.revision else None):
                    return self._cache.put(base.extend(change))
                break
            except (StoreUnavailable, OSError) as error:
                # It may have landed, or may yet. The same change can land only once, so it is sent again.
                if failures + 1 == _MOST_SENDS or isinstance(error, StoreTimeout):
                    raise
                await AFTER_STORE_ERROR.wait(failures)
        # An earlier send of this very change may be what came first. Only the commit id can tell.
        stored = await self.load_or_none(head.id, base if base.revision else None)
        if stored and stored.includes(head.revision, head.commit_id):
            return stored if stored.revision == head.revision else base.extend(change)
        return None

    async def commit_with_retry(
        self, snapshot: Snapshot, kind: Kind, edit: Callable[[Draft], T]
    ) -> tuple[Snapshot, T]:
        """Commit what `edit` does to a draft, and return the session and what `edit` returned.

        When another commit comes first, `edit` runs again on top of it, so it must do no I/O. Nothing is
        saved if it changes nothing.
        """
        for losses in range(_MOST_RACES):
            draft = Draft(snapshot, kind, self.now())
            result = edit(draft)
            if draft.empty:
                return snapshot, result
            if committed := await self.try_commit(snapshot, draft.build_commit()):
                return committed, result
            await AFTER_LOST_RACE.wait(losses)
            snapshot = await self.reload(snapshot)
        raise SessionConflict(f'Session "{snapshot.head.id}" is changing too fast to record a {kind}.')

    async def delete(self, session_id: str, *, expected: Version | None = None) -> bool:
        """Remove a session, if it is at `expected` when that is given. False means that nothing was
        removed.
        """
        if deleted := await self.store.delete(session_id, expected=expected):
            self._cache.evict(session_id)
        return deleted
