"""One bad row harms only its own session, and is reported."""

import asyncio
import sqlite3
from contextlib import closing
from datetime import timedelta

import httpx
import pymongo
import pytest
from bson import DatetimeMS

from picoflow import Flow
from picoflow.errors import IncompatibleSession, InvalidDocument
from picoflow.http import create_app
from picoflow.operations.migrate import migrate
from picoflow.operations.purge import purge
from picoflow.store import Query, search_all
from picoflow_stores.memory import MemoryStore
from tests.conftest import sql

pytestmark = pytest.mark.damages_the_store

GOOD = ["a", "c", "d"]
ROW = "UPDATE picoflow_sessions SET pending = 1, {} WHERE id = 'bad'"
IN_SQL = {
    "unknown status": ROW.format("status = 'archived'"),
    "time out of range": ROW.format("updated_at = 9000000000000000000"),
    "damaged head": ROW.format("head = '{\"id\": '"),
    "newer format": ROW.format("head = replace(head, '\"schema_version\":2', '\"schema_version\":99')"),
    "copied head": ROW.format("head = (SELECT head FROM picoflow_sessions WHERE id = 'a')"),
    "damaged commit": "UPDATE picoflow_commits SET records = 'oops' WHERE session_id = 'bad'",
    "no commits": "DELETE FROM picoflow_commits WHERE session_id = 'bad'",
}
IN_SQLITE = {
    "text for a time": ROW.format("updated_at = 'yesterday'"),
    "fraction for a time": ROW.format("updated_at = 1.5"),
    "text for a count": ROW.format("revision = 'many'"),
    "not UTF-8": ROW.format("step = CAST(x'ff' AS TEXT), head = CAST(x'ff' AS TEXT)"),
    "text revisions": "UPDATE picoflow_commits SET revision = revision || 'x' WHERE session_id = 'bad'",
}
IN_MONGO = {
    "unknown status": {"$set": {"_search.status": "archived", "_search.pending": 1}},
    "text for a time": {"$set": {"_search.updated_at": "yesterday", "_search.pending": 1}},
    "date out of range": {"$set": {"_search.updated_at": DatetimeMS(2**62)}},
    "missing column": {"$unset": {"_search.flow": 1}},
    "text for the columns": {"$set": {"_search": "x"}},
    "damaged state": {"$set": {"state": "{", "_search.pending": 1}},
    "newer format": {"$set": {"schema_version": 99, "_search.pending": 1}},
    "no journal": {"$unset": {"journal": 1}},
    "text for the journal": {"$set": {"journal": "x", "_search.pending": 1}},
    "foreign": [{"$replaceWith": {"_id": "bad", "expires": 1, "session": "{}"}}],
}
CASES = [
    pytest.param(kind, damage, id=f"{kind}, {name}")
    for kind, damages in {"sqlite": IN_SQL | IN_SQLITE, "postgres": IN_SQL, "mongo": IN_MONGO}.items()
    for name, damage in damages.items()
]


def brief_flow():
    flow = Flow("brief", idle_ttl=timedelta(minutes=1))
    flow.logic(name="only")(lambda ctx: None)
    return flow


def apply(url, damage):
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None)) as database:
            database.execute(damage)
    elif url.startswith("postgres"):
        sql(url, damage)
    else:
        with pymongo.MongoClient(url) as client:
            client.get_default_database().sessions.update_one({"_id": "bad"}, damage)


@pytest.fixture
def kind_url(request, kind):
    return request.getfixturevalue(f"{kind}_url")


@pytest.mark.parametrize(("kind", "damage"), CASES)
async def test_all_else_carries_on_around_a_bad_row(engines, clock, caplog, kind_url, damage):
    writer = engines(brief_flow(), store=kind_url, clock=clock)
    for session_id in sorted([*GOOD, "bad"]):
        await writer.run("brief", session_id=session_id)
    await asyncio.to_thread(apply, kind_url, damage)
    engine = engines(brief_flow(), store=kind_url, clock=clock)

    listed = []
    while page := await engine.sessions(limit=1, after=listed[-1] if listed else None):
        listed += page
    assert [summary.id for summary in listed if summary.id != "bad"] == GOOD[::-1]
    assert await engine.approvals() == []
    app = create_app(engine, authenticate=lambda request: None)
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://test") as client:
        assert (await client.get("/healthz")).status_code == 200

    moved = await migrate(engine.store, MemoryStore(), lambda *_: None)
    assert (moved.verified, list(moved.problems)) == (3, ["bad"])

    clock.advance(minutes=2)
    await engine.work()
    assert {summary.id for summary in await engine.sessions(status="expired")} >= set(GOOD)
    # Expiring a session reads none of its commits, so only a bad head is noticed.
    assert (
        "session bad: " in caplog.text
        or "picoflow_commits" in str(damage)
        or damage == IN_MONGO["no journal"]
    )

    purged = dict([result async for result in purge(engine.store, Query(), dry_run=False)])
    assert purged.keys() == {*GOOD, "bad"}
    assert [purged[session_id] for session_id in GOOD] == [None] * 3


async def test_a_copied_row_cannot_write_to_its_original(engines, sqlite_url):
    await engines(brief_flow(), store=sqlite_url).run("brief", session_id="a")
    apply(sqlite_url, "INSERT INTO picoflow_commits SELECT 'bad', revision, records FROM picoflow_commits")
    columns = (
        "flow, owner, tenant, status, step, revision, commit_id, errors, pending, updated_at, due_at, head"
    )
    apply(sqlite_url, f"INSERT INTO picoflow_sessions SELECT 'bad', {columns} FROM picoflow_sessions")
    engine = engines(brief_flow(), store=sqlite_url)
    with pytest.raises(InvalidDocument, match="another id"):
        await engine.cancel("bad", end=True)
    assert (await engine.get("a")).status == "running"


async def test_whole_pages_of_bad_rows_are_passed_and_each_is_logged_once(engines, sqlite_url, caplog):
    engine = engines(brief_flow(), store=sqlite_url)
    await engine.run("brief", session_id="a")
    apply(
        sqlite_url,
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 450) "
        "INSERT INTO picoflow_sessions SELECT i, 'f', NULL, '', '?', 's', 1, 'c', 0, 0, 'late', 1, '' FROM n",
    )
    for _ in range(2):
        assert [summary.id async for summary in search_all(engine.store, Query())] == ["a"]
    assert len(caplog.records) == 450


@pytest.mark.parametrize("error", [KeyError("private"), InvalidDocument("bad"), IncompatibleSession("new")])
async def test_a_worker_outlives_whatever_another_stores_search_raises(engines, caplog, error):
    stop, searches = asyncio.Event(), []

    class Fragile(MemoryStore):
        async def search(self, query):
            searches.append(query)
            if len(searches) == 1:
                raise error
            stop.set()
            return ()

    await engines(brief_flow(), store=Fragile()).serve(stop, interval=0)
    assert len(searches) == 2
    assert type(error).__name__ in caplog.text
    assert "private" not in caplog.text
