"""A store in PostgreSQL, for workers on many machines."""

import asyncio
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

from picoflow.errors import MissingExtra
from picoflow.store import Change, Query, Summary, Version
from picoflow_stores._shared import columns_of, search_sql, summary_of, unavailable

try:
    import asyncpg
except ImportError:
    raise MissingExtra("postgres") from None

__all__ = ["PostgresStore"]

_APPEND = """
    INSERT INTO picoflow_commits
    SELECT saved.id, $7::integer - cardinality($14::text[]) + n, commit_id, records
    FROM saved, unnest($14::text[], $15::text[]) WITH ORDINALITY AS new (commit_id, records, n) RETURNING 1
"""
_CREATE = f"""
    WITH saved AS (
        INSERT INTO picoflow_sessions VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)
        ON CONFLICT DO NOTHING RETURNING id
    ) {_APPEND}
"""
_UPDATE = f"""
    WITH saved AS (
        UPDATE picoflow_sessions SET
        (flow, owner, tenant, status, step, revision, commit_id, errors, pending, updated_at, due_at, head)
            = ($2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)
        WHERE id = $1 AND revision = $16 AND commit_id = $17 RETURNING id
    ) {_APPEND}
"""
_LOAD = """
    SELECT 0, head FROM picoflow_sessions WHERE id = $1
    UNION ALL
    SELECT revision, records FROM picoflow_commits WHERE session_id = $1 AND revision > coalesce(
        (SELECT revision FROM picoflow_commits WHERE session_id = $1 AND revision = $2 AND commit_id = $3), 0)
    ORDER BY 1
"""


class PostgresStore:
    """A head row and a row for each commit. `timeout` bounds each operation, in seconds."""

    def __init__(self, url: str, *, timeout: float = 10, connections: int = 10) -> None:
        self._url, self._timeout, self._size = url, timeout, connections
        self._opening: asyncio.Future[Any] | None = None

    async def load(self, session_id: str, *, after: Version | None = None) -> Change | None:
        rows = await self._fetch(
            _LOAD, session_id, *((after.revision, after.commit_id) if after else (0, ""))
        )
        return Change.from_json(rows[0][1], [text for _, text in rows[1:]]) if rows else None

    async def save(self, change: Change, *, expected: Version | None) -> bool:
        commit_ids = [commit.journal[0].commit_id for commit in change.commits]
        values = (*columns_of(change.head).values(), change.head_json, commit_ids, change.rows)
        if expected is None:
            return bool(await self._fetch(_CREATE, *values))
        return bool(await self._fetch(_UPDATE, *values, expected.revision, expected.commit_id))

    async def delete(self, session_id: str, *, expected: Version | None = None) -> bool:
        sql = (
            "DELETE FROM picoflow_sessions WHERE id = $1 AND commit_id = coalesce($2, commit_id) RETURNING 1"
        )
        return bool(await self._fetch(sql, session_id, expected.commit_id if expected else None))

    async def search(self, query: Query) -> Sequence[Summary]:
        sql, values = search_sql(query, "$")
        return [summary_of(row) for row in await self._fetch(sql, *values)]

    async def close(self) -> None:
        opening, self._opening = self._opening, None
        if opening and opening.get_loop() is asyncio.get_running_loop():
            (pool,) = await asyncio.gather(opening, return_exceptions=True)
            if not isinstance(pool, BaseException):
                await pool.close()

    async def _fetch(self, sql: str, *values: Any) -> list[Any]:
        opening = self._opening
        failed = opening is not None and opening.done() and (opening.cancelled() or opening.exception())
        if opening is None or failed or opening.get_loop() is not asyncio.get_running_loop():
            opening = self._opening = asyncio.ensure_future(self._open())
        try:
            async with asyncio.timeout(self._timeout):
                pool = opening.result() if opening.done() else await asyncio.shield(opening)
                return list(await pool.fetch(sql, *values))
        except (
            asyncpg.PostgresError,
            asyncpg.InterfaceError,
            asyncpg.InternalClientError,
            OSError,
            ValueError,
        ) as error:
            raise unavailable("PostgreSQL", self._url, error) from None

    async def _open(self) -> Any:
        async def keep_settings(connection: Any) -> None:
            """No statement here changes a connection, so the pool's reset would be a wasted round trip."""

        pool = await asyncpg.create_pool(
            self._url, min_size=1, max_size=self._size, timeout=self._timeout, reset=keep_settings
        )
        try:
            if await pool.fetchval("SELECT to_regclass('picoflow_documents')") is None:
                await pool.execute(files("picoflow_stores").joinpath("postgres.sql").read_text())
        except BaseException:
            pool.terminate()
            raise
        return pool
