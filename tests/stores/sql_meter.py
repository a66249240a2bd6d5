"""Counts the work that a SQL store's database does, which unlike time is the same at every run."""

import asyncio
import json

from picoflow_stores.postgres import PostgresStore
from picoflow_stores.sqlite import SQLiteStore
from tests.conftest import sql
from tests.stores.sqlite_spy import SQLiteSpy, run_script


class SQLiteMeter:
    def __init__(self, url, monkeypatch):
        self._spy = SQLiteSpy(monkeypatch)
        self.store = SQLiteStore.from_url(url)

    async def execute(self, statement):
        run_script(self.store.path, statement)

    async def fetch(self, statement):
        return await self.store._execute("reader", statement, ())

    async def statements(self, call):
        self._spy.statements.clear()
        await call
        return len(self._spy.statements)

    async def work(self, read, *, small_tables=False):
        """Return how many instructions SQLite runs for `read()`."""
        await read()  # The first run also reads the schema.
        self._spy.steps = 0
        await read()
        return self._spy.steps


class PostgresMeter:
    def __init__(self, url):
        self.store = store = PostgresStore(url)
        self._url, self._sent, self._fetch = url, [], store._fetch

        async def noting(statement, *values, **options):
            self._sent.append((statement, values))
            return await self._fetch(statement, *values, **options)

        store._fetch = noting

    async def execute(self, statement):
        await self.fetch(statement)

    async def fetch(self, statement):
        return [tuple(row) for row in await asyncio.to_thread(sql, self._url, statement)]

    async def statements(self, call):
        self._sent.clear()
        await call
        return len(self._sent)

    async def work(self, read, *, small_tables=False):
        """Return how many rows the server visits for `read()`, by the worse of its two plans.

        The server rightly reads a table of a few pages whole. `small_tables` makes it plan as for large ones.
        """
        assert await self.statements(read()) == 1
        ((statement, values),), visited = self._sent, []
        literals = ", ".join("'{}'".format(str(value).replace("'", "''")) for value in values)
        run = f"EXPLAIN (ANALYZE, FORMAT JSON) EXECUTE metered {literals and f'({literals})'}"
        async with self.store._pool.acquire() as connection:
            await connection.execute(
                f"SET enable_seqscan = {not small_tables}; PREPARE metered AS {statement}"
            )
            for mode in ("force_custom_plan", "force_generic_plan"):
                await connection.execute(f"SET plan_cache_mode = {mode}")
                plan = await connection.fetchval(run)
                visited.append(_rows_visited(json.loads(plan)[0]["Plan"]))
            await connection.execute("DEALLOCATE metered; RESET plan_cache_mode; RESET enable_seqscan")
        return max(visited)


def _rows_visited(node):
    own = node["Actual Rows"] + node.get("Rows Removed by Filter", 0) if "Relation Name" in node else 0
    return own * node["Actual Loops"] + sum(map(_rows_visited, node.get("Plans", ())))
