"""A store in one SQLite file, which any number of processes on one machine may share."""

import asyncio
import os
import random
import sqlite3
import time
from collections.abc import Mapping, Sequence
from functools import partial
from importlib.resources import files
from typing import Any, Self

from pydantic_core import to_json

from picoflow.document.change import Excerpt, Selection
from picoflow.errors import InvalidDocument, InvalidInput, StoreUnavailable
from picoflow.search import is_profile_id
from picoflow.store import (
    ApprovalQuery,
    Change,
    DueQuery,
    PendingApproval,
    Query,
    StoreTimeout,
    Summary,
    Version,
)
from picoflow_stores._columns import approval_of, columns_of
from picoflow_stores._excerpts import Dialect, excerpt_of, excerpt_sql
from picoflow_stores._outages import grace_seconds
from picoflow_stores._pages import PageReader
from picoflow_stores._profiles import SQLProfiles, asks_for_profiles
from picoflow_stores._queries import approvals_sql, due_sql, search_sql
from picoflow_stores._side_rows import side_rows_of
from picoflow_stores._sqlite_thread import ConnectionThread, is_busy
from picoflow_stores._sqlite_url import parse_url

__all__ = ["SQLiteStore"]

_SAVE = "INSERT INTO picoflow_save_2 VALUES "
_DELETE = "DELETE FROM picoflow_sessions WHERE id = ? AND commit_id = coalesce(?, commit_id) RETURNING 1"
_COMMIT_IDS = "SELECT id, commit_id FROM picoflow_sessions WHERE id IN (SELECT value FROM json_each(?))"
_MARKERS = "SELECT count(*) FROM sqlite_master WHERE name IN ('picoflow_format_2', 'picoflow_profiles')"
_LOAD = """
    SELECT 0, head FROM picoflow_sessions WHERE id = ?1
    UNION ALL
    SELECT revision, records FROM picoflow_commits WHERE session_id = ?1 AND revision > CASE
        WHEN (SELECT commit_id FROM picoflow_sessions WHERE id = ?1) = ?3 THEN ?2
        WHEN (SELECT json_extract(records, '$.journal[0].commit_id') FROM picoflow_commits
              WHERE session_id = ?1 AND revision = ?2 AND json_valid(records)) = ?3 THEN ?2
        ELSE 0 END
"""
_DIALECT = Dialect(
    mark="?",
    commit_id="CASE WHEN json_valid(records) THEN json_extract(records, '$.journal[0].commit_id') END",
    revisions="""
        SELECT DISTINCT revision FROM json_each({1}) wanted CROSS JOIN picoflow_keys k
        WHERE session_id = {0} AND k.key = wanted.value
    """,
    # CROSS JOIN fixes the order of the loops, so the runs arrive in the order of their primary key.
    messages="""
        SELECT sum(size + 2) AS size, CAST(group_concat(
            coalesce(copy, substr(CAST(records AS BLOB), r.start, size)), ',' || char(10)) AS BLOB) AS runs
        FROM picoflow_windows w CROSS JOIN picoflow_runs r
            LEFT JOIN picoflow_commits c ON c.session_id = {0} AND c.revision = r.revision
        WHERE w.session_id = {0} AND r.session_id = {0} AND r.memory = w.memory AND last_number >= w.start
    """,
)


class SQLiteStore:
    """A `Store` in one SQLite file, which any number of processes on one machine may share.

    It keeps a row for each session's head and a row for each commit, in WAL mode with `synchronous=FULL`. The
    file and its tables are created at first use.

    Args:
        path: The database file.
        timeout: How many seconds an operation may wait in all, for other processes and for other callers,
            before it raises `StoreUnavailable`.

    Raises:
        InvalidInput: `path` is empty or is ":memory:".
    """

    def __init__(self, path: str | os.PathLike[str], *, timeout: float = 10) -> None:
        if os.fspath(path) in ("", ":memory:"):
            raise InvalidInput(
                'A SQLite store needs a file, as in "sqlite:///chat.db". For none, use "memory://".'
            )
        self.path, self._timeout = os.path.abspath(os.path.expanduser(path)), timeout
        # Reads have a connection of their own, or they would queue behind a writer that is busy.
        self._threads: dict[str, ConnectionThread] = {}
        self._pages = PageReader()
        self._profiles = SQLProfiles(
            "?",
            partial(self._execute, "reader"),
            lambda sql, values: self._execute("writer", f"{sql} RETURNING 1", values),
        )

    @classmethod
    def from_url(cls, url: str) -> Self:
        """Return the store for `sqlite:///relative.db` or `sqlite:////absolute.db`.

        Either may end in `?timeout=30`.

        Raises:
            InvalidInput: The URL names no file, or has an option that the store cannot honour.
        """
        path, timeout = parse_url(url)
        return cls(path) if timeout is None else cls(path, timeout=timeout)

    async def load(self, session_id: str, *, after: Version | None = None) -> Change | None:
        """Return the session's head and its commits since `after`, or None. See `Store.load`."""
        if is_profile_id(session_id):
            return await self._profiles.load(session_id)
        known = (after.revision, after.commit_id) if after else (0, "")
        rows = await self._execute("reader", _LOAD, (session_id, *known))
        if not all(isinstance(revision, int) and isinstance(text, str) for revision, text in rows):
            raise InvalidDocument(f'Stored session "{session_id}" is damaged: a row has the wrong type.')
        rows.sort()
        return Change.from_json(rows[0][1], [text for _, text in rows[1:]]) if rows else None

    async def load_excerpt(self, session_id: str, selection: Selection) -> Excerpt | None:
        """Return the selected parts of the session, or None. See `ExcerptStore.load_excerpt`."""
        sql, values = excerpt_sql(session_id, selection, _DIALECT)
        # Each save empties the reader's cache of pages, but not the writer's own.
        is_idle = "writer" in self._threads and self._threads["writer"].is_idle
        rows = await self._execute("writer" if is_idle else "reader", sql, values, brief=is_idle)
        return excerpt_of(session_id, rows)

    async def save(self, change: Change, *, expected: Version | None) -> bool:
        """Write `change` if the session is at `expected`, and say whether it was. See `Store.save`."""
        if is_profile_id(change.head.id):
            return await self._profiles.save(change, expected)
        if (side := await side_rows_of(change, expected, self)) is None:
            return False
        base = (expected.revision, expected.commit_id) if expected else (None, None)
        lists = (change.rows[:-1] or None, side.runs or None, side.keys or None, side.windows, side.listings)
        arrays = [None if each is None else to_json(each).decode() for each in lists]
        values = (*columns_of(change.head).values(), change.head_json, *base, change.rows[-1], *arrays)
        try:
            await self._execute("writer", _SAVE, values, joinable=True)
        except sqlite3.IntegrityError:
            return False
        return True

    async def delete(self, session_id: str, *, expected: Version | None = None) -> bool:
        """Remove the session, and say whether it was removed. See `Store.delete`."""
        if is_profile_id(session_id):
            return await self._profiles.delete(session_id, expected)
        values = (session_id, expected.commit_id if expected else None)
        return bool(await self._execute("writer", _DELETE, values))

    async def search(self, query: Query) -> Sequence[Summary]:
        """Return one page of the sessions that match `query`. See `Store.search`."""
        if asks_for_profiles(query):
            return await self._pages.read(query, self._profiles.rows)
        return await self._pages.read(query, lambda wider: self._execute("reader", *search_sql(wider, "?")))

    async def search_due(self, query: DueQuery) -> Sequence[Summary]:
        """Return one page of the sessions that have work due. See `IndexedStore.search_due`."""
        if not query.flows:
            return []
        return await self._pages.read(query, lambda wider: self._execute("reader", *due_sql(wider, "?")))

    async def search_approvals(self, query: ApprovalQuery) -> Sequence[PendingApproval]:
        """Return one page of pending approvals. See `IndexedStore.search_approvals`."""
        if query.deciders is not None and not query.deciders:
            return []
        return [approval_of(row) for row in await self._execute("reader", *approvals_sql(query, "?"))]

    async def commit_ids(self, session_ids: Sequence[str]) -> Mapping[str, str]:
        """Return the id of each session's latest commit. See `IndexedStore.commit_ids`."""
        return dict(await self._execute("reader", _COMMIT_IDS, [to_json(session_ids).decode()]))

    async def close(self) -> None:
        """Close the connections. A later call opens them again."""
        cutoff = self._cutoff()
        # The last connection to close moves the write-ahead log into the file, and two that closed at once
        # would each leave that to the other. If the disk is stuck, their threads close them when it is back.
        for role in ("reader", "writer"):
            if thread := self._threads.pop(role, None):
                await thread.close(cutoff)

    def _cutoff(self) -> float:
        """Return the time at which an operation that starts now is given up, even if the disk is stuck."""
        return time.monotonic() + self._timeout + grace_seconds(self._timeout)

    async def _execute(
        self, role: str, sql: str, values: Sequence[Any], *, joinable: bool = False, brief: bool = False
    ) -> list[Any]:
        """Run one statement, and try it again for as long as the file is locked and there is time.

        SQLite's own wait for a lock is off. It would hold the connection's thread, so that each caller's wait
        began only after the last one's, and a write whose caller had left would still land.
        """
        deadline, cutoff, pause = time.monotonic() + self._timeout, self._cutoff(), 0.001
        try:
            while True:
                if role not in self._threads:
                    self._threads[role] = ConnectionThread(partial(_connect, self.path))
                try:
                    return await self._threads[role].execute(
                        sql, values, cutoff, joinable=joinable, brief=brief
                    )
                except sqlite3.OperationalError as error:
                    if not is_busy(error):
                        raise
                if time.monotonic() >= deadline:
                    raise StoreTimeout(f"SQLite at {self.path} is unavailable: database is locked.")
                pause = min(pause * 2, 0.05)
                await asyncio.sleep(random.uniform(pause / 2, pause))
        except sqlite3.IntegrityError:
            raise
        except sqlite3.Error as error:
            raise StoreUnavailable(f"SQLite at {self.path} is unavailable: {error}.") from None
        except TimeoutError:
            raise StoreTimeout(f"SQLite at {self.path} gave no answer in {self._timeout:g} s.") from None


def _connect(path: str) -> sqlite3.Connection:
    """Open the file, and make or upgrade its tables."""
    # Each number of saves that are committed together is a statement of its own.
    connection = sqlite3.connect(path, timeout=0, isolation_level=None, cached_statements=256)
    try:
        connection.text_factory = _decode
        connection.execute("PRAGMA synchronous = FULL")
        if connection.execute("PRAGMA encoding").fetchall() != [("UTF-8",)]:
            raise sqlite3.NotSupportedError(
                "its text is in UTF-16. Copy it to a file in UTF-8, with the sqlite3 shell's .dump"
            )
        connection.execute("PRAGMA secure_delete = ON")
        # A commit of 2 KB would waste half of a larger page.
        connection.execute("PRAGMA page_size = 2048")
        connection.execute("PRAGMA journal_mode = WAL")
        if connection.execute(_MARKERS).fetchall() != [(2,)]:
            connection.executescript(files("picoflow_stores").joinpath("sqlite.sql").read_text())
    except BaseException:
        connection.close()
        raise
    return connection


def _decode(text: bytes) -> str | bytes:
    """Decode a column, but leave invalid UTF-8 as bytes, so that one bad row cannot fail a whole search."""
    try:
        return text.decode()
    except UnicodeDecodeError:
        return text
