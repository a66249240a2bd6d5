"""The one way to load a session, and the one way to commit to it."""

import asyncio
import random
from collections import OrderedDict
from collections.abc import Callable
from datetime import UTC, datetime
from typing import TypeVar

from picoflow.document.change import Change
from picoflow.document.draft import Draft
from picoflow.document.records import Kind
from picoflow.document.snapshot import Snapshot
from picoflow.errors import InvalidDocument, InvalidInput, SessionConflict, SessionNotFound, StoreUnavailable
from picoflow.store import Store, StoreTimeout

T = TypeVar("T")

_SAVES = 3
_UPDATES = 50
_ROWS_AT_ONCE = 50


class SessionRepository:
    """A store behind a cache. The cache is checked against the store on every load, so it is never stale."""

    def __init__(self, store: Store, clock: Callable[[], datetime], cache_bytes: int) -> None:
        self.store, self._clock = store, clock
        self._cache: OrderedDict[str, Snapshot] = OrderedDict()
        self._room = self._capacity = cache_bytes

    def now(self) -> datetime:
        now = self._clock()
        if now.tzinfo is None:
            raise InvalidInput("The engine's clock must return a datetime with a time zone.")
        return now.astimezone(UTC)

    async def load_or_none(self, session_id: str, known: Snapshot | None = None) -> Snapshot | None:
        known = self._cache.get(session_id) or known
        change = await self.store.load(session_id, after=known.version if known else None)
        if change is None:
            self.evict(session_id)
            return None
        if known and not change.rows:
            return self._keep(known)
        head, rows = change.head, change.rows
        if head.id != session_id:  # Its commits would be saved to the session that it is a copy of.
            raise InvalidDocument(f'Stored session "{session_id}" is damaged: it holds another id.')
        snapshot = known if known and len(rows) != head.revision else Snapshot.empty(head)
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            if start:
                await asyncio.sleep(0)  # so that a large session does not stall the others' streams
            snapshot = snapshot.extend_from_rows(change, rows[start : start + _ROWS_AT_ONCE])
        if snapshot.revision != head.revision:
            raise InvalidDocument(f'Stored session "{session_id}" lacks some of its {head.revision} commits.')
        return self._keep(snapshot)

    async def load(self, session_id: str) -> Snapshot:
        if snapshot := await self.load_or_none(session_id):
            return snapshot
        raise SessionNotFound(session_id)

    async def reload(self, earlier: Snapshot) -> Snapshot:
        """The same session now. One that was deleted, even if its id is in use again, is not found."""
        snapshot = await self.load_or_none(earlier.head.id, earlier)
        if snapshot is None or not snapshot.includes(1, earlier.entry(1).commit_id):
            raise SessionNotFound(earlier.head.id)
        return snapshot

    async def try_commit(self, base: Snapshot, change: Change) -> Snapshot | None:
        """Save, and return the session just after; or None if another commit took that revision."""
        head = change.head
        for attempt in range(1, _SAVES + 1):
            try:
                if await self.store.save(change, expected=base.version if base.revision else None):
                    return self._keep(base.extend(change))
            except (StoreUnavailable, OSError) as error:
                # It may have landed, or may yet. The same change can land only once, so send it again.
                if attempt == _SAVES or isinstance(error, StoreTimeout):
                    raise
                await asyncio.sleep(0.05 * attempt)
                continue
            break
        # Only the commit id can tell a lost acknowledgement from a lost race.
        stored = await self.load_or_none(head.id, base if base.revision else None)
        if stored and stored.includes(head.revision, head.commit_id):
            return stored if stored.revision == head.revision else base.extend(change)
        return None

    async def commit_with_retry(
        self, snapshot: Snapshot, kind: Kind, change: Callable[[Draft], T]
    ) -> tuple[Snapshot, T]:
        """Commit what `change` does to a draft, doing it again on top of whoever wins the race."""
        for attempt in range(_UPDATES):
            draft = Draft(snapshot, kind, self.now())
            result = change(draft)
            if draft.empty:
                return snapshot, result
            if committed := await self.try_commit(snapshot, draft.build_commit()):
                return committed, result
            await jitter(attempt)
            snapshot = await self.reload(snapshot)
        raise SessionConflict(f'Session "{snapshot.head.id}" is changing too fast to record a {kind}.')

    def evict(self, session_id: str) -> None:
        if snapshot := self._cache.pop(session_id, None):
            self._room += _weight(snapshot)

    def _keep(self, snapshot: Snapshot) -> Snapshot:
        self.evict(snapshot.head.id)
        if (weight := _weight(snapshot)) <= self._capacity:
            self._cache[snapshot.head.id] = snapshot
            self._room -= weight
            while self._room < 0:
                self.evict(next(iter(self._cache)))
        return snapshot


def _weight(snapshot: Snapshot) -> int:
    """About how much memory a snapshot takes: its text, and Python's cost for each record."""
    records = sum(snapshot.lengths.values())
    return (
        8_000
        + 10 * snapshot.head_bytes
        + 3 * snapshot.history_bytes
        + 3_000 * snapshot.revision
        + 2_500 * records
    )


async def jitter(attempt: int) -> None:
    await asyncio.sleep(random.uniform(0, min(0.004 * 2**attempt, 0.25)))
