import asyncio
import gc
import sqlite3
from contextlib import closing

import pymongo
import pytest
from bson import json_util

from picoflow import Engine, Session
from picoflow.errors import IncompatibleSession, InvalidInput, StoreUnavailable
from picoflow_stores.mongo import MongoStore
from picoflow_stores.postgres import PostgresStore
from picoflow_stores.sqlite import SQLiteStore
from tests.conftest import sql
from tests.kit import counting_flow, said
from tests.servers import free_port

AWKWARD = 'NUL \0, an escape \\u0000, a "quote" and 😀'


async def fill(engine):
    for text in ("one", AWKWARD, "three"):
        await engine.run("count", text, session_id="s", context={"a.b": {"$numberInt": "1"}, "\0": 2**70})
    return await engine.get("s")


async def test_the_sqlite_view_shows_the_whole_document(engines, sqlite_url):
    session = await fill(engine := engines(counting_flow(), store=sqlite_url))
    with closing(sqlite3.connect(engine.store.path)) as database:
        ((document,),) = database.execute("SELECT document FROM picoflow_documents WHERE id = 's'")
        assert database.execute("PRAGMA journal_mode").fetchone() == ("wal",)
    assert Session.from_json(document) == session
    assert await engine.store._execute("writer", "PRAGMA synchronous", ()) == [(2,)]


async def test_the_postgres_view_shows_the_whole_document(engines, postgres_url):
    session = await fill(engines(counting_flow(), store=postgres_url))
    ((document,),) = await asyncio.to_thread(sql, postgres_url, "SELECT document FROM picoflow_documents")
    assert Session.from_json(document) == session


@pytest.mark.parametrize("mode", [json_util.RELAXED_JSON_OPTIONS, json_util.CANONICAL_JSON_OPTIONS])
async def test_mongo_fields_are_native_and_its_extended_json_loads(engines, mongo_url, mode):
    session = await fill(engines(counting_flow(), store=mongo_url))
    with pymongo.MongoClient(mongo_url) as client:
        query = {"step": "only", "usage.calls": 6, "memories.main.messages.content": "three"}
        document = client.get_default_database().sessions.find_one(query)
    assert isinstance(document["state"], str)
    assert Session.from_json(json_util.dumps(document, json_options=mode)) == session


async def test_a_pymongo_collection_is_written_with_a_journalled_majority(
    engines, mongo_url, sessions_in_use
):
    async with pymongo.AsyncMongoClient(mongo_url, w=0) as client:
        store = MongoStore(client.get_default_database().sessions)
        assert said(await fill(engines(counting_flow(), store=store)))[0] == "one"
        assert store._connection.collections["parts"].write_concern.document == {"w": "majority", "j": True}
        await sessions_in_use.check()  # while the client is open


@pytest.mark.parametrize(("kind", "scheme"), [(MongoStore, "mongodb"), (PostgresStore, "postgresql")])
async def test_an_unreachable_store_is_named_without_its_password(engines, kind, scheme):
    address = f"127.0.0.1:{free_port()}"
    engine = engines(counting_flow(), store=kind(f"{scheme}://ann:hunter2@{address}/db", timeout=0.5))
    with pytest.raises(StoreUnavailable, match=address) as caught:
        await engine.run("count", "hi")
    assert "hunter2" not in str(caught.value)
    assert caught.value.__cause__ is None


async def test_a_sqlite_file_that_cannot_be_opened_is_named(engines, tmp_path):
    (tmp_path / "notes.db").write_text("not a database, but somebody's notes" * 20)
    for name in ("notes.db", "missing/chat.db"):
        with pytest.raises(StoreUnavailable, match=name):
            await engines(counting_flow(), store=f"sqlite:///{name}").run("count", "hi")
    assert (tmp_path / "notes.db").read_text().startswith("not a database")


@pytest.mark.parametrize(
    ("url", "hint"), [("chat.db", "sqlite:///"), ("mongo://x", "mongodb"), ("sqlite://", "needs a file")]
)
def test_a_wrong_url_says_what_would_work(url, hint):
    with pytest.raises(InvalidInput, match=hint):
        Engine([], store=url)


async def test_a_cancelled_or_failed_sqlite_write_leaves_no_lock(engines, tmp_path):
    engine = engines(counting_flow(), store=SQLiteStore(tmp_path / "s.db", timeout=0.3))
    await engine.run("count", "one", session_id="s")
    with closing(sqlite3.connect(tmp_path / "s.db", timeout=0, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(StoreUnavailable, match="locked"):
            await engine.run("count", "failed", session_id="s")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(engine.run("count", "cancelled", session_id="s"), 0.1)
        assert said(await engine.get("s")) == ["one"]  # a reader is not behind the waiting writer
        other.execute("COMMIT")
        await engine.run("count", "two", session_id="s")
        other.execute("BEGIN IMMEDIATE")  # with no wait allowed, this raises if a lock was left
        other.execute("COMMIT")
    assert said(await engine.get("s"))[-1] == "two"


async def test_a_turn_cancelled_at_any_moment_leaves_a_session_that_others_can_write(engines, url):
    first, second = engines(counting_flow(), store=url), engines(counting_flow(), store=url)
    await first.run("count", "warm", session_id="s")
    for step in range(20):
        turn = asyncio.ensure_future(first.run("count", "maybe", session_id="s"))
        await asyncio.sleep(step / 5000)
        turn.cancel()
        await asyncio.wait([turn])
        await second.run("count", str(step), session_id="s")
    session = await second.get("s")
    gc.collect()
    assert said(session) == session.state["seen"]
    assert [text for text in said(session) if text.isdigit()] == [str(step) for step in range(20)]


async def test_a_newer_format_is_refused_by_name_and_left_alone(engines, store):
    await engines(counting_flow(), store=store).run("count", "one", session_id="old")
    change = await store.load("old")
    newer = type(change)(change.head.model_copy(update={"id": "new", "schema_version": 3}), change.commits)
    await store.save(newer, expected=None)
    engine = engines(counting_flow(), store=store)
    for attempt in (engine.run("count", "two", session_id="new"), engine.cancel("new"), engine.get("new")):
        with pytest.raises(IncompatibleSession, match="schema_version 3"):
            await attempt
    assert {summary.id: summary.revision for summary in await engine.sessions()} == {"old": 2, "new": 2}
