"""A store in PostgreSQL, for workers on many machines."""

import asyncio
import re
import socket
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.resources import files
from typing import Any

from picoflow.document.change import Excerpt, Selection
from picoflow.errors import MissingExtra
from picoflow.search import is_profile_id
from picoflow.store import ApprovalQuery, Change, DueQuery, PendingApproval, Query, Summary, Version
from picoflow_stores._columns import approval_of
from picoflow_stores._excerpts import excerpt_of, excerpt_sql
from picoflow_stores._outages import grace_seconds, unavailable
from picoflow_stores._pages import PageReader
from picoflow_stores._postgres_statements import COMMIT_IDS, DELETE, DIALECT, IN_TIME, LOAD, save_sql
from picoflow_stores._postgres_url import parse_url
from picoflow_stores._profiles import SQLProfiles, asks_for_profiles
from picoflow_stores._queries import approvals_sql, due_sql, search_sql
from picoflow_stores._side_rows import side_rows_of

try:
    import asyncpg
except ImportError:
    raise MissingExtra("postgres") from None

__all__ = ["PostgresStore"]

_ERRORS = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError, ValueError)

_HAS_TABLES = """
    SELECT true FROM pg_views JOIN pg_tables USING (schemaname)
    WHERE viewname = 'picoflow_format_2' AND tablename = 'picoflow_profiles'
        AND coalesce(schemaname = $1::text, schemaname = ANY (current_schemas(false)))
"""


class PostgresStore:
    """A `Store` in PostgreSQL, which processes on many machines may share.

    It keeps a row for each session's head and a row for each commit. Its tables are created at first use.

    Args:
        url: A URL such as "postgresql://user:password@host/database", as libpq, SQLAlchemy or Prisma writes
            it.
        timeout: How many seconds an operation may take before it raises `StoreUnavailable`.
        connections: The most connections to keep open. A `connection_limit` in the URL overrides it.

    Raises:
        InvalidInput: The URL is malformed, or has an option that the driver cannot honour.
    """

    def __init__(self, url: str, *, timeout: float = 10, connections: int = 10) -> None:
        self._url, self._settings, self._timeout = url, parse_url(url), timeout
        self._size = self._settings.connections or connections
        self._pooled = self._settings.pooled
        self._schema = self._settings.schema and '"{}"'.format(self._settings.schema.replace('"', '""'))
        self._address_in_use = 0
        self._pool: Any = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._clock_offset = 0.0
        """What to add to `time.monotonic()` to get the server's time."""
        self._lacks_tables = False
        """Whether the tables were last seen missing or out of date."""
        self._pages = PageReader()
        self._profiles = SQLProfiles("$", self._read, self._write)

    async def load(self, session_id: str, *, after: Version | None = None) -> Change | None:
        """Return the session's head and its commits since `after`, or None. See `Store.load`."""
        if is_profile_id(session_id):
            return await self._profiles.load(session_id)
        rows = await self._fetch(LOAD, session_id, *((after.revision, after.commit_id) if after else (0, "")))
        return Change.from_json(rows[0][1], [text for _, text in rows[1:]]) if rows else None

    async def load_excerpt(self, session_id: str, selection: Selection) -> Excerpt | None:
        """Return the selected parts of the session, or None. See `ExcerptStore.load_excerpt`."""
        return excerpt_of(session_id, await self._read(*excerpt_sql(session_id, selection, DIALECT)))

    async def save(self, change: Change, *, expected: Version | None) -> bool:
        """Write `change` if the session is at `expected`, and say whether it was. See `Store.save`."""
        if is_profile_id(change.head.id):
            return await self._profiles.save(change, expected)
        if (side := await side_rows_of(change, expected, self)) is None:
            return False
        sql, values = save_sql(change, expected, side)
        return bool(await self._fetch(sql, *values, writes=True))

    async def delete(self, session_id: str, *, expected: Version | None = None) -> bool:
        """Remove the session, and say whether it was removed. See `Store.delete`."""
        if is_profile_id(session_id):
            return await self._profiles.delete(session_id, expected)
        return bool(await self._fetch(DELETE, session_id, expected and expected.commit_id, writes=True))

    async def search(self, query: Query) -> Sequence[Summary]:
        """Return one page of the sessions that match `query`. See `Store.search`."""
        if asks_for_profiles(query):
            return await self._pages.read(query, self._profiles.rows)
        return await self._pages.read(query, lambda wider: self._read(*search_sql(wider, "$")))

    async def search_due(self, query: DueQuery) -> Sequence[Summary]:
        """Return one page of the sessions that have work due. See `IndexedStore.search_due`."""
        if not query.flows:
            return []
        return await self._pages.read(query, lambda wider: self._read(*due_sql(wider, "$")))

    async def search_approvals(self, query: ApprovalQuery) -> Sequence[PendingApproval]:
        """Return one page of pending approvals. See `IndexedStore.search_approvals`."""
        if query.deciders is not None and not query.deciders:
            return []
        return [approval_of(row) for row in await self._read(*approvals_sql(query, "$"))]

    async def commit_ids(self, session_ids: Sequence[str]) -> Mapping[str, str]:
        """Return the id of each session's latest commit. See `IndexedStore.commit_ids`."""
        return dict(await self._fetch(COMMIT_IDS, session_ids))

    async def close(self) -> None:
        """Close the connections. A later call opens them again."""
        pool, self._pool = self._pool, None
        if pool is not None and self._loop is asyncio.get_running_loop():
            with suppress(*_ERRORS):  # If the pool cannot close its connections in good order, it drops them.
                async with asyncio.timeout(self._timeout):
                    await pool.close()

    async def _read(self, sql: str, values: Sequence[Any]) -> list[Any]:
        return await self._fetch(sql, *values)

    async def _write(self, sql: str, values: Sequence[Any]) -> list[Any]:
        return await self._fetch(f"{sql} {IN_TIME.format(len(values) + 1)}", *values, writes=True)

    async def _fetch(self, sql: str, *values: Any, writes: bool = False) -> list[Any]:
        """Run one statement. One that `writes` is given its deadline as its last parameter."""
        if self._schema:  # A pooler would not keep a search_path from one statement to the next.
            sql = re.sub(r"picoflow_\w+", lambda table: f"{self._schema}.{table[0]}", sql)
        deadline, connection = time.monotonic() + self._timeout, None
        pool = await self._current_pool()
        try:
            async with asyncio.timeout(self._timeout):
                connection = await pool.acquire(timeout=self._settings.pool_timeout)
                if not writes:
                    return list(await connection.fetch(sql, *values))
                try:
                    return list(await connection.fetch(sql, *values, deadline + self._clock_offset))
                except asyncpg.DivisionByZeroError:
                    # The server says that the deadline has passed and we do not, so a clock has jumped.
                    await self._read_clock(connection)
                    return list(await connection.fetch(sql, *values, deadline + self._clock_offset))
        except _ERRORS as error:
            advice = self._advice(error) if connection is None else ""
            raise unavailable("PostgreSQL", self._url, error, advice) from None
        finally:
            if connection is not None:
                # The pool asks the server to cancel an unfinished statement, and drops a silent connection.
                with suppress(*_ERRORS):
                    await pool.release(connection, timeout=grace_seconds(self._timeout))

    async def _current_pool(self) -> Any:
        async def keep_settings(connection: Any) -> None:
            """No statement here changes a connection, so the pool's reset would be a wasted round trip."""

        if self._pool is None or self._loop is not asyncio.get_running_loop():
            # An empty pool is made without any waiting. Each caller then connects within its own timeout.
            self._pool = await asyncpg.create_pool(
                min_size=0, max_size=self._size, connect=self._connect, reset=keep_settings
            )
            self._loop = asyncio.get_running_loop()
        return self._pool

    async def _connect(self, *_: Any, **__: Any) -> Any:
        """Open a connection for the pool, and create or upgrade the tables."""
        pooled = self._pooled
        connection = await self._reach_a_host(statement_cache_size=0 if pooled else 100)
        try:
            # A pooler gives a process id of its own. Behind one, a prepared statement cannot be used again.
            same_process = f"SELECT 1 WHERE pg_backend_pid() = {connection.get_server_pid():d}"
            if pooled or await connection.execute(same_process) == "SELECT 1":
                self._set_socket_options(connection)
                await self._create_tables(connection)
                await self._read_clock(connection)
                return connection
        except BaseException:
            connection.terminate()
            raise
        connection.terminate()
        self._pooled = True
        return await self._connect()

    async def _reach_a_host(self, **options: Any) -> Any:
        """Connect to one of the URL's hosts. After a timeout, they are tried in another order.

        asyncpg has one timeout for all the hosts, so by itself it never gets past one that is silent.
        """
        addresses, tries = self._settings.addresses, 0
        while True:
            place, tries = self._address_in_use, tries + 1
            try:
                return await asyncpg.connect(**self._settings.connect_arguments(addresses[place]), **options)
            except (TimeoutError, asyncio.CancelledError) as error:  # The store's own timeout cancels.
                if self._address_in_use == place:  # Otherwise another caller has moved on already.
                    self._address_in_use = (place + 1) % len(addresses)
                if tries == len(addresses) or isinstance(error, asyncio.CancelledError):
                    raise

    def _set_socket_options(self, connection: Any) -> None:
        endpoint = connection._transport.get_extra_info("socket")  # asyncpg does not expose the socket.
        if endpoint.family in (socket.AF_INET, socket.AF_INET6):
            for option in self._settings.socket_options:
                endpoint.setsockopt(*option)

    async def _create_tables(self, connection: Any) -> None:
        prefix = f"{self._schema}." if self._schema else ""
        self._lacks_tables = not await connection.fetchval(
            "SELECT to_regclass($1::text)::text || to_regclass($2::text)::text",
            f"{prefix}picoflow_format_2",
            f"{prefix}picoflow_profiles",
        )
        if not self._lacks_tables:
            return
        script = files("picoflow_stores").joinpath("postgres.sql").read_text()
        if self._schema:
            script = f"SET LOCAL search_path = {self._schema}; {script}"
            if not await connection.fetchval("SELECT to_regnamespace($1::text)::text", self._schema):
                script = f"CREATE SCHEMA IF NOT EXISTS {self._schema}; {script}"
        # Two connections may start at once, and IF NOT EXISTS alone does not make that safe.
        await connection.execute("BEGIN; SELECT pg_advisory_xact_lock(hashtext('picoflow'))")
        # If the other made the tables, running the script again would hold up its writes.
        if not await connection.fetchval(_HAS_TABLES, self._settings.schema):
            await connection.execute(script)
        await connection.execute("COMMIT")
        self._lacks_tables = False

    async def _read_clock(self, connection: Any) -> None:
        now = await connection.fetchval("SELECT date_part('epoch', clock_timestamp())")
        self._clock_offset = now - time.monotonic()

    def _advice(self, error: BaseException) -> str:
        """Say what may have kept a connection from opening, without quoting any value."""
        # The server quotes the setting that it refuses, and PgBouncer puts it after a colon.
        for name in self._settings.options:
            if re.search(rf'parameter:? "?{re.escape(name)}\b', str(error), re.IGNORECASE):
                return f'It refused the option "{name}". Correct it, or take it out of the URL.'
        if isinstance(error, asyncpg.UndefinedObjectError) and "options" in self._settings.options:
            return 'It refused a setting in "options". Correct it, or take it out of the URL.'
        if re.search("SSL|certificate", str(error)):
            if self._settings.wants_channel_binding:
                return (
                    "channel_binding=require is enforced by verifying the server's TLS certificate. "
                    'Check that the server has one, and name its authority\'s file with "sslrootcert".'
                )
            return 'TLS could not be set up. Check "sslmode" and "sslrootcert" against the server.'
        if self._lacks_tables:
            return (
                "Its tables could not be made or upgraded. That takes their owner's rights, and longer with "
                "many sessions. Run picoflow_stores/postgres.sql once, with psql --single-transaction."
            )
        return ""
