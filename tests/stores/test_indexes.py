"""The searches that workers and inboxes repeat use their own index, and never walk every session."""

import asyncio
import re

import pytest

from picoflow.store import Query, open_store
from picoflow_stores._queries import search_sql
from tests.conftest import sql
from tests.kit import Clock

pytestmark = pytest.mark.parametrize(
    ("query", "index"),
    [
        (Query(due_by=Clock()()), "_due"),
        (Query(pending_approval=True, tenant=""), "picoflow_by_pending"),
        (Query(has_errors=True, tenant=""), "picoflow_by_errors"),
    ],
)


@pytest.fixture
async def opened():
    stores = []
    yield lambda url: stores.append(open_store(url)) or stores[-1]
    for store in stores:
        await store.close()


async def test_sqlite(opened, sqlite_url, query, index):
    statement, values = search_sql(query, "?")
    plan = await opened(sqlite_url)._execute("reader", f"EXPLAIN QUERY PLAN {statement}", values)
    assert re.search(f"USING INDEX \\w*{index}", str(plan))


async def test_postgres_before_it_has_statistics(opened, postgres_url, query, index):
    await asyncio.to_thread(
        sql, postgres_url, "DROP TABLE IF EXISTS picoflow_sessions, picoflow_commits CASCADE"
    )
    store = opened(postgres_url)
    await store._fetch(
        "INSERT INTO picoflow_sessions SELECT n, 'f', NULL, '', 'running', 'x', 1, 'c', 0, 0, n, NULL, "
        "repeat('x', 700) FROM generate_series(1, 5000) n"
    )
    statement, values = search_sql(query, "$")
    plan = str([line for (line,) in await store._fetch(f"EXPLAIN {statement}", *values)])
    assert index in plan
    assert "picoflow_by_updated" not in plan
