"""A store that lasts as long as its process."""

import asyncio
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from picoflow.store import Change, Query, Summary, Version
from picoflow_stores._columns import columns_of, micros, summary_of
from picoflow_stores._queries import conditions

__all__ = ["MemoryStore"]

_OPERATORS = {"=": operator.eq, "<": operator.lt, ">": operator.gt, "<=": operator.le}


@dataclass
class _StoredSession:
    head: str
    columns: dict[str, Any]
    rows: list[str]
    commit_ids: list[str]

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
        self._indexes: dict[str, set[str]] = {"due_at": set(), "pending": set()}

    @classmethod
    def from_url(cls, url: str) -> Self:
        """Return a new, empty store. Nothing in `url` is read."""
        return cls()

    async def load(self, session_id: str, *, after: Version | None = None) -> Change | None:
        """Return the session's head and its commits since `after`, or None. See `Store.load`."""
        await asyncio.sleep(0)  # Yield as real I/O would, so that tasks interleave with this store too.
        stored = self._sessions.get(session_id)
        if stored is None:
            return None
        return Change.from_json(
            stored.head, stored.rows[after.revision if after and stored.includes(after) else 0 :]
        )

    async def save(self, change: Change, *, expected: Version | None) -> bool:
        """Write `change` if the session is at `expected`, and say whether it was. See `Store.save`."""
        session_id = change.head.id
        stored = self._sessions.get(session_id)
        if not (stored.is_at(expected) if stored and expected else stored is None and expected is None):
            return False
        head, columns, rows = change.head_json, columns_of(change.head), change.rows
        stored = self._sessions.setdefault(session_id, _StoredSession(head, columns, [], []))
        stored.head, stored.columns = head, columns
        stored.rows += rows
        stored.commit_ids += [commit.journal[0].commit_id for commit in change.commits]
        for name, index in self._indexes.items():
            (index.add if columns[name] else index.discard)(session_id)
        return True

    async def delete(self, session_id: str, *, expected: Version | None = None) -> bool:
        """Remove the session, and say whether it was removed. See `Store.delete`."""
        stored = self._sessions.get(session_id)
        if stored is None or (expected and not stored.is_at(expected)):
            return False
        del self._sessions[session_id]
        for index in self._indexes.values():
            index.discard(session_id)
        return True

    async def search(self, query: Query) -> Sequence[Summary]:
        """Return one page of the sessions that match `query`. See `Store.search`."""
        filters = conditions(query)
        ids = next((self._indexes[name] for name, _, _ in filters if name in self._indexes), self._sessions)
        found = [self._sessions[session_id].columns for session_id in ids]
        for name, symbol, value in filters:
            found = [row for row in found if row[name] is not None and _OPERATORS[symbol](row[name], value)]
        key = operator.itemgetter("updated_at", "id")
        if query.after:
            found = [row for row in found if key(row) < (micros(query.after[0]), query.after[1])]
        return [summary_of(list(row.values())) for row in sorted(found, key=key, reverse=True)[: query.limit]]

    async def close(self) -> None:
        """Do nothing. There is no connection to close, and the sessions are kept."""
