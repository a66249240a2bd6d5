"""A store that lasts as long as its process."""

import asyncio
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from picoflow.document.change import Excerpt, Selection
from picoflow.document.head import window_starts
from picoflow.document.keys import keys_of
from picoflow.search import ApprovalQuery, DueQuery, PendingApproval, Query, Summary, is_profile_id
from picoflow.store import Change, Version
from picoflow_stores._memory_indexes import MemoryIndexes
from picoflow_stores._messages import Run, runs_of
from picoflow_stores._pages import PageReader
from picoflow_stores._profiles import MemoryProfiles, asks_for_profiles

__all__ = ["MemoryStore"]


@dataclass
class _StoredSession:
    head: str
    rows: list[str]
    commit_ids: list[str]
    by_key: dict[str, list[int]] = field(default_factory=dict)
    runs: dict[str, list[Run]] = field(default_factory=dict)
    """The messages, by the name of their memory."""
    window_starts: dict[str, int] = field(default_factory=dict)

    def append(self, change: Change) -> None:
        self.rows += change.rows
        self.window_starts = window_starts(change.head)
        for commit in change.commits:
            self.commit_ids.append(commit.journal[0].commit_id)
            for key in keys_of(commit):
                self.by_key.setdefault(key, []).append(len(self.commit_ids))
            for run in runs_of(commit):
                self.runs.setdefault(run.memory, []).append(run)

    def messages_in_windows(self) -> list[str]:
        found: list[Run] = []
        for name, start in self.window_starts.items():
            runs = self.runs.get(name, [])
            found += runs[bisect_left(runs, start, key=lambda run: run.last_number) :]
        return [run.text for run in found]

    def includes(self, version: Version) -> bool:
        return self.commit_ids[version.revision - 1 : version.revision] == [version.commit_id]

    def is_at(self, version: Version) -> bool:
        return len(self.rows) == version.revision and self.includes(version)


class MemoryStore:
    """A `Store` in this process's memory, for tests and demos. Its URL is "memory://".

    It holds JSON text as the other stores do, so a flow that works with it works with them.
    """

    def __init__(self) -> None:
        self._sessions: dict[str, _StoredSession] = {}
        self._indexes = MemoryIndexes()
        self._profiles = MemoryProfiles()

    @classmethod
    def from_url(cls, url: str) -> Self:
        """Return a new, empty store. Nothing in `url` is read."""
        return cls()

    async def load(self, session_id: str, *, after: Version | None = None) -> Change | None:
        """Return the session's head and its commits since `after`, or None. See `Store.load`."""
        await asyncio.sleep(0)  # Yield as real I/O would, so that tasks interleave with this store too.
        if is_profile_id(session_id):
            return await self._profiles.load(session_id)
        stored = self._sessions.get(session_id)
        if stored is None:
            return None
        return Change.from_json(
            stored.head, stored.rows[after.revision if after and stored.includes(after) else 0 :]
        )

    async def load_excerpt(self, session_id: str, selection: Selection) -> Excerpt | None:
        """Return the selected parts of the session, or None. See `ExcerptStore.load_excerpt`."""
        await asyncio.sleep(0)
        stored, known = self._sessions.get(session_id), selection.known
        if stored is None:
            return None
        existing = range(
            max(selection.revisions.start, 1), min(selection.revisions.stop, len(stored.rows) + 1)
        )
        keyed = [at for key in selection.keys for at in stored.by_key.get(key, ())]
        return Excerpt(
            None if known and stored.is_at(known) else stored.head,
            known is not None and stored.includes(known),
            {revision: stored.rows[revision - 1] for revision in (*existing, *keyed)},
            stored.messages_in_windows()
            if selection.messages and not (keyed and selection.unless_found)
            else (),
        )

    async def save(self, change: Change, *, expected: Version | None) -> bool:
        """Write `change` if the session is at `expected`, and say whether it was. See `Store.save`."""
        if is_profile_id(change.head.id):
            return await self._profiles.save(change, expected)
        session_id = change.head.id
        stored = self._sessions.get(session_id)
        if not (stored.is_at(expected) if stored and expected else stored is None and expected is None):
            return False
        head = change.head_json
        self._indexes.put(change.head)
        stored = self._sessions.setdefault(session_id, _StoredSession(head, [], []))
        stored.head = head
        stored.append(change)
        return True

    async def delete(self, session_id: str, *, expected: Version | None = None) -> bool:
        """Remove the session, and say whether it was removed. See `Store.delete`."""
        if is_profile_id(session_id):
            return await self._profiles.delete(session_id, expected)
        stored = self._sessions.get(session_id)
        if stored is None or (expected and not stored.is_at(expected)):
            return False
        del self._sessions[session_id]
        self._indexes.remove(session_id)
        return True

    async def search(self, query: Query) -> Sequence[Summary]:
        """Return one page of the sessions that match `query`. See `Store.search`."""
        if asks_for_profiles(query):
            return await PageReader().read(query, self._profiles.rows)
        return self._indexes.sessions(query)

    async def search_due(self, query: DueQuery) -> Sequence[Summary]:
        """Return one page of the sessions that have work due. See `IndexedStore.search_due`."""
        return self._indexes.due(query)

    async def search_approvals(self, query: ApprovalQuery) -> Sequence[PendingApproval]:
        """Return one page of pending approvals. See `IndexedStore.search_approvals`."""
        return self._indexes.approvals(query)

    async def commit_ids(self, session_ids: Sequence[str]) -> Mapping[str, str]:
        """Return the id of each session's latest commit. See `IndexedStore.commit_ids`."""
        found = self._sessions
        return {each: found[each].commit_ids[-1] for each in session_ids if each in found}

    async def close(self) -> None:
        """Do nothing. There is no connection to close, and the sessions are kept."""
