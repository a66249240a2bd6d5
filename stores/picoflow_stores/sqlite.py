"""A store in one SQLite file, which any number of processes on one machine may share."""

import asyncio
import os
import sqlite3
import time
from collections.abc import Sequence
from importlib.resources import files
from typing import Any, Self

import aiosqlite

from picoflow.errors import InvalidInput, StoreUnavailable
from picoflow.store import Change, Query, Summary, Version
from picoflow.threads import in_thread
from picoflow_stores._shared import COLUMNS, columns_of, search_sql, summary_of

__all__ = ["SQLiteStore"]

_SAVE = f"INSERT INTO picoflow_save VALUES ({', '.join('?' * (len(COLUMNS) + 4))})"
_LOAD = """
    SELECT 0, head FROM picoflow_sessions WHERE id = ?1
    UNION ALL
    SELECT revision, records FROM picoflow_commits WHERE session_id = ?1 AND revision > CASE
        WHEN (SELECT commit_id FROM picoflow_sessions WHERE id = ?1) = ?3 THEN ?2
        WHEN (SELECT json_extract(records, '$.journal[0].commit_id') FROM picoflow_commits
              WHERE session_id = ?1 AND revision = ?2) = ?3 THEN ?2
        ELSE 0 END
"""


class SQLiteStore:
    """A head row and a row for each commit, in WAL mode with `synchronous=FULL`.

    `timeout` is how many seconds a write waits for another process's.
    """

    def __init__(self, path: str | os.PathLike[str], *, timeout: float = 10) -> None:
        if os.fspath(path) in ("", ":memory:"):
            raise InvalidInput(
                'A SQLite store needs a file, as in "sqlite:///chat.db". For none, use "memory://".'
            )
        self.path, self._timeout = os.path.abspath(os.path.expanduser(path)), timeout
        # Reads have a connection of their own, or they would queue behind a writer that is waiting.
        self._connections: dict[str, aiosqlite.Connection] = {}
        self._opening: asyncio.Future[None] | None = None

    @classmethod
    def from_url(cls, url: str) -> Self:
        """`sqlite:///relative.db`, or `sqlite:////absolute.db`."""
        return cls(url.removeprefix("sqlite:///") if url.startswith("sqlite:///") else "")

    async def load(self, session_id: str, *, after: Version | None = None) -> Change | None:
        known = (after.revision, after.commit_id) if after else (0, "")
        rows = sorted(await self._execute("reader", _LOAD, (session_id, *known)))
        return Change.from_json(rows[0][1], [text for _, text in rows[1:]]) if rows else None

    async def save(self, change: Change, *, expected: Version | None) -> bool:
        base = (expected.revision, expected.commit_id) if expected else (0, "")
        values = (*columns_of(change.head).values(), change.head_json, *base, f"[{','.join(change.rows)}]")
        try:
            await self._execute("writer", _SAVE, values)
        except sqlite3.IntegrityError:
            return False
        return True

    async def delete(self, session_id: str, *, expected: Version | None = None) -> bool:
        sql = "DELETE FROM picoflow_sessions WHERE id = ? AND commit_id = coalesce(?, commit_id) RETURNING 1"
        return bool(
            await self._execute("writer", sql, (session_id, expected.commit_id if expected else None))
        )

    async def search(self, query: Query) -> Sequence[Summary]:
        return [summary_of(row) for row in await self._execute("reader", *search_sql(query, "?"))]

    async def close(self) -> None:
        if self._opening and not self._opening.done():
            await asyncio.wait([self._opening])
        connections, self._connections = self._connections, {}
        for connection in connections.values():
            await connection.close()

    async def _execute(self, role: str, sql: str, values: Sequence[Any]) -> list[Any]:
        try:
            while role not in self._connections:
                if self._opening is None or self._opening.done():
                    self._opening = asyncio.ensure_future(self._open())
                await asyncio.shield(self._opening)
            return list(await self._connections[role].execute_fetchall(sql, values))
        except sqlite3.IntegrityError:
            raise
        except sqlite3.Error as error:
            raise StoreUnavailable(f"SQLite at {self.path} is unavailable: {error}.") from None

    async def _open(self) -> None:
        await in_thread(self._create)
        for role in ("writer", "reader"):
            if role not in self._connections:
                # A thread is a daemon if its maker is. So an unclosed store cannot keep the process alive.
                connection = await in_thread(lambda: aiosqlite.Connection(self._connect, 64))
                self._connections[role] = await connection

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self.path, timeout=self._timeout, isolation_level=None)
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA secure_delete = ON")
        return connection

    def _create(self) -> None:
        deadline = time.monotonic() + self._timeout
        while True:
            connection = sqlite3.connect(self.path, timeout=self._timeout, isolation_level=None)
            try:
                # A commit of 2 KB would waste half of a larger page.
                connection.execute("PRAGMA page_size = 2048")
                connection.execute("PRAGMA journal_mode = WAL")
                if not connection.execute(
                    "SELECT 1 FROM sqlite_master WHERE name = 'picoflow_documents'"
                ).fetchall():
                    connection.executescript(files("picoflow_stores").joinpath("sqlite.sql").read_text())
                return
            except sqlite3.OperationalError as error:
                # Switching a new file to WAL does not wait for another process that is doing the same.
                if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)
            finally:
                connection.close()
