"""A store in MongoDB: one document for each session, and for a long one, immutable parts beside it."""

import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from picoflow.document.change import Excerpt, Selection
from picoflow.errors import InvalidInput
from picoflow.search import is_profile_id
from picoflow.store import MARKS, ApprovalQuery, Change, DueQuery, PendingApproval, Query, Summary, Version
from picoflow_stores import _mongo_format_1 as format_1
from picoflow_stores import _mongo_search as format_2
from picoflow_stores._columns import COLUMNS
from picoflow_stores._mongo_connection import Connection, Document
from picoflow_stores._mongo_orphans import ABANDONED_SECONDS, Sweeper, remove_orphans_of
from picoflow_stores._mongo_profiles import MongoProfiles
from picoflow_stores._mongo_reading import read_change, read_excerpt
from picoflow_stores._mongo_writing import at_version, save
from picoflow_stores._pages import PageReader
from picoflow_stores._profiles import asks_for_profiles
from picoflow_stores._queries import conditions

__all__ = ["MongoStore"]

_SECONDS_BETWEEN_UPKEEP = 60


class MongoStore:
    """A `Store` in MongoDB, with one document for each session.

    Once a session's history passes 256 KB, the older part of it is sealed into a second collection, whose
    name ends in "_parts". Profiles are in a third, whose name ends in "_profiles". Writes are journalled by a
    majority, and reads go to the primary. Indexes are created at first use.

    Args:
        source: A URL, or a collection from PyMongo's async client, Motor or mongomock-motor. With a URL, the
            collection is "sessions", and the database defaults to "picoflow".
        timeout: How many seconds a command may take before it raises `StoreUnavailable`.

    Raises:
        InvalidInput: The URL has a TLS or an authentication option that the driver cannot read.
    """

    def __init__(self, source: Any, *, timeout: float = 10) -> None:
        self._timeout = timeout
        self._connection = Connection(source, lambda: self._timeout)
        self._sweeper, self._pages = Sweeper(self._connection), PageReader()
        self._profiles = MongoProfiles(self._connection)
        self._last_upkeep = time.monotonic()

    async def load(self, session_id: str, *, after: Version | None = None) -> Change | None:
        """Return the session's head and its commits since `after`, or None. See `Store.load`."""
        if is_profile_id(session_id):
            return await self._profiles.load(session_id)
        return await read_change(self._connection, session_id, after)

    async def load_excerpt(self, session_id: str, selection: Selection) -> Excerpt | None:
        """Return the selected parts of the session, or None. See `ExcerptStore.load_excerpt`."""
        return await read_excerpt(self._connection, session_id, selection)

    async def save(self, change: Change, *, expected: Version | None) -> bool:
        """Write `change` if the session is at `expected`, and say whether it was. See `Store.save`."""
        if is_profile_id(change.head.id):
            return await self._profiles.save(change, expected)
        if expected is None:
            await self._create_indexes()
        return await save(self._connection, change, expected)

    async def delete(self, session_id: str, *, expected: Version | None = None) -> bool:
        """Remove the session and then its parts, and say whether it was removed. See `Store.delete`."""
        if is_profile_id(session_id):
            return await self._profiles.delete(session_id, expected)
        where = at_version(session_id, expected) if expected else {"_id": session_id}
        removed = await self._connection.delete_one(where)
        # Even if there was no session, an earlier delete may have been interrupted at this point.
        await remove_orphans_of(self._connection, session_id)
        return removed

    async def search(self, query: Query) -> Sequence[Summary]:
        """Return one page of the sessions that match `query`. See `Store.search`."""
        if asks_for_profiles(query):
            return await self._pages.read(query, self._profiles.rows)
        await self._create_indexes()
        has_old = await format_1.are_present(self._connection)
        page = await self._pages.read(query, partial(self._session_rows, has_old))
        if has_old and not (conditions(query) or query.after or any(getattr(query, mark) for mark in MARKS)):
            for found in await format_1.find_foreign(self._connection):
                self._pages.leave_out(page, found["_id"], "it is damaged, or is another program's document")
        return page

    async def search_due(self, query: DueQuery) -> Sequence[Summary]:
        """Return one page of the sessions that have work due. See `IndexedStore.search_due`.

        Every worker calls this regularly. So once a minute it also takes a small step of `sweep`, and makes
        again any index that was dropped.
        """
        if not query.flows:
            return []
        if (now := time.monotonic()) - self._last_upkeep >= _SECONDS_BETWEEN_UPKEEP:
            self._last_upkeep = now
            self._connection.doubt_indexes()
            await self._sweeper.step()
        await self._create_indexes()
        has_old = await format_1.are_present(self._connection)
        return await self._pages.read(query, partial(self._due_rows, has_old))

    async def search_approvals(self, query: ApprovalQuery) -> Sequence[PendingApproval]:
        """Return one page of pending approvals. See `IndexedStore.search_approvals`."""
        if query.deciders is not None and not query.deciders:
            return []
        await self._create_indexes()
        return await format_2.find_approvals(self._connection, query)

    async def commit_ids(self, session_ids: Sequence[str]) -> Mapping[str, str]:
        """Return the id of each session's latest commit. See `IndexedStore.commit_ids`."""
        found = await self._connection.find("sessions", {"_id": {"$in": list(session_ids)}}, {"commit_id": 1})
        return {each["_id"]: each["commit_id"] for each in found if "commit_id" in each}

    async def sweep(self, *, older_than: float = ABANDONED_SECONDS) -> int:
        """Remove the parts that a crash or the first release's delete left behind, and return how many.

        Workers do this by themselves, a little at a time. It is safe while other processes write.

        Args:
            older_than: A part whose session is gone, and a large import that never finished, are removed
                only when they are this many seconds old.

        Raises:
            InvalidInput: `older_than` is not a number, or is negative.
        """
        if not (isinstance(older_than, int | float) and older_than >= 0):
            raise InvalidInput("older_than is a number of seconds, and must be 0 or more.")
        return await self._sweeper.sweep(older_than)

    async def close(self) -> None:
        """Close the client if this store made it. A later call connects again."""
        await self._connection.close()

    async def _create_indexes(self) -> None:
        await self._connection.create_indexes("sessions", format_2.INDEXES)

    # Format 1 is searched first, so that a session which is upgraded between the two searches is not missed.

    async def _session_rows(self, has_old: bool, query: Query) -> list[list[Any]]:
        found = await format_1.find_sessions(self._connection, query) if has_old else []
        if query.schema_version is None:
            found += await format_2.find_sessions(self._connection, query)
        return _rows(found, "updated_at", query.limit, backwards=True)

    async def _due_rows(self, has_old: bool, query: DueQuery) -> list[list[Any]]:
        found = await format_1.find_due(self._connection, query) if has_old else []
        found += await format_2.find_due(self._connection, query)
        return _rows(found, "due_at", query.limit, backwards=False)


def _rows(documents: Sequence[Document], column: str, limit: int, *, backwards: bool) -> list[list[Any]]:
    """Return the first search results by one of their times, each once, and in the order of `COLUMNS`."""
    rows = {}
    for document in documents:
        columns = document["_search"] if isinstance(document.get("_search"), dict) else {}
        rows[str(document["_id"])] = [document["_id"], *(columns.get(name) for name in COLUMNS[1:])]

    def order(row: list[Any]) -> tuple[float, str]:
        # A row with no valid time comes first. It is then reported, and cannot push a good one off the page.
        value = row[COLUMNS.index(column)]
        return value if isinstance(value, int) else float("inf" if backwards else "-inf"), str(row[0])

    return sorted(rows.values(), key=order, reverse=backwards)[:limit]
