"""A store's timeout bounds each call, whether the server is locked, silent or throttling."""

import asyncio
import gc
import sqlite3
import sys
from contextlib import closing
from datetime import timedelta

import asyncpg
import pymongo
import pytest

from picoflow import Flow, Limits
from picoflow.errors import StoreUnavailable
from picoflow.store import Query, StoreTimeout
from picoflow_stores.memory import MemoryStore
from picoflow_stores.mongo import MongoStore
from picoflow_stores.postgres import PostgresStore
from picoflow_stores.sqlite import SQLiteStore
from tests import servers
from tests.conftest import HAS_MONGO
from tests.kit import Tampered, counting_flow, said

pytestmark = pytest.mark.slow

TIMEOUT = 0.5
HUNG = 5
"""Longer than any call needs, and shorter than twenty timeouts one after another."""


def store_for(url, timeout=TIMEOUT):
    return (MongoStore if url.startswith("mongo") else PostgresStore)(url, timeout=timeout)


@pytest.fixture(params=["mongo", "postgres"])
def proxy(request, sessions_in_use):
    """Ask for it before any fixture that builds engines, so that it outlives them."""
    with closing(servers.Proxy(request.getfixturevalue(f"{request.param}_url"))) as proxy:
        yield proxy
        proxy.open.set()
        sessions_in_use.check_on_a_new_loop()
    # asyncpg, cancelled while connecting, leaves a failed future that is logged when it is collected. That
    # belongs in this test's log, and not in a later one's.
    gc.collect()


@pytest.fixture
async def patient(engines, proxy):
    """An engine that has made the tables and a session "s", and does not hurry."""
    engine = engines(counting_flow(), store=proxy.url)
    await engine.run("count", "one", session_id="s")
    return engine


@pytest.fixture
def hurried(engines):
    """Builds an engine whose store has a short timeout until the test is over."""
    stores = []
    yield lambda store: stores.append(store) or engines(counting_flow(), store=store)
    for store in stores:
        store._timeout = 10


async def all_fail(calls):
    results = await asyncio.wait_for(asyncio.gather(*calls, return_exceptions=True), HUNG)
    assert [result for result in results if not isinstance(result, StoreUnavailable)] == []


def crowd(engine):
    """Twenty callers of one session, and thirty of others, which is more than a pool has connections."""
    return [engine.run("count", "lost", session_id="s" if n < 20 else f"s{n}") for n in range(50)]


@pytest.mark.parametrize("opened", [False, True])
async def test_a_silent_server_fails_every_caller_and_the_store_closes_and_recovers(
    proxy, hurried, patient, opened
):
    engine = hurried(store_for(proxy.url))
    if opened:
        await engine.sessions()
    proxy.open.clear()
    await all_fail([*crowd(engine), engine.sessions(), engine.work(), engine.get("s"), engine.delete("s")])
    await asyncio.wait_for(engine.close(), HUNG)
    await asyncio.wait_for(engine.store.close(), HUNG)
    proxy.open.set()
    await engine.run("count", "two", session_id="s")
    assert said(await patient.get("s")) == ["one", "two"]


async def test_idle_connections_to_a_silent_server_close(proxy, patient):
    store = store_for(proxy.url)
    await asyncio.gather(*[store.load("s") for _ in range(3)])
    proxy.open.clear()
    await asyncio.wait_for(store.close(), HUNG)
    proxy.open.set()
    assert (await store.load("s")).head.id == "s"
    await store.close()


EXITING = """
import asyncio, sys
from picoflow import Engine
from picoflow.store import open_store

async def main():
    engine = Engine([], store=sys.argv[1] if sys.argv[2] == "owned" else open_store(sys.argv[1]))
    await asyncio.gather(engine.sessions(), engine.sessions())
    engine.store._timeout = 0.5
    print("open", flush=True)
    sys.stdin.readline()
    unfinished = asyncio.ensure_future(engine.sessions())
    await asyncio.sleep(0.05)

asyncio.run(main())
"""


@pytest.mark.parametrize("store", ["owned", "never closed"])
async def test_a_process_exits_although_its_server_is_silent(proxy, store):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", EXITING, proxy.url, store, **pipes)
    try:
        assert await process.stdout.readline() == b"open\n"
        proxy.open.clear()
        _, errors = await asyncio.wait_for(process.communicate(b"\n"), 2 * HUNG)
        assert (process.returncode, errors) == (0, b"")
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()


async def test_a_write_that_arrives_late_is_refused_or_else_recognised(proxy, hurried, patient):
    engine = hurried(store_for(proxy.url))
    await engine.run("count", "two", session_id="s")
    proxy.silent_from = b"belated"
    await all_fail([engine.run("count", "belated", session_id="s", request_id="r")])
    proxy.open.set()
    assert await asyncio.to_thread(proxy.delivered.wait, HUNG)
    if proxy.url.startswith("postgres"):
        assert said(await patient.get("s")) == ["one", "two"]
    await engine.run("count", "belated", session_id="s", request_id="r")
    assert said(await patient.get("s")) == ["one", "two", "belated"]


async def test_a_postgres_write_still_lands_after_a_clock_has_jumped(engines, postgres_url):
    engine = engines(counting_flow(), store=postgres_url)
    await engine.run("count", "one", session_id="s")
    engine.store._clock_offset -= 3600
    await engine.run("count", "two", session_id="s")
    assert said(await engine.get("s")) == ["one", "two"]


async def test_a_locked_postgres_row_holds_up_only_its_session_and_leaves_no_waiter(hurried, postgres_url):
    engine = hurried(PostgresStore(postgres_url, timeout=1))
    await engine.run("count", "one", session_id="s")
    other = await asyncpg.connect(postgres_url)
    try:
        await other.execute("BEGIN; SELECT FROM picoflow_sessions FOR UPDATE")
        await all_fail([engine.run("count", "lost", session_id="s")])
        await engine.run("count", "hi", session_id="free")
        assert await other.fetchval("SELECT count(*) FROM pg_locks WHERE NOT granted") == 0
    finally:
        await other.close()
    assert said(await engine.get("s")) == ["one"]


@pytest.mark.parametrize("opened", [False, True])
async def test_callers_of_a_locked_sqlite_file_wait_together_and_none_lands_later(hurried, opened):
    engine = hurried(SQLiteStore("s.db", timeout=TIMEOUT))
    if opened:
        await engine.run("count", "one", session_id="s")
    with closing(sqlite3.connect("s.db", isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        await all_fail(crowd(engine))
        await asyncio.wait_for(engine.store.close(), HUNG)
    await engine.run("count", "two", session_id="s")
    assert [summary.id for summary in await engine.sessions()] == ["s"]
    assert "lost" not in said(await engine.get("s"))


async def test_a_save_that_timed_out_is_not_sent_again_and_a_pass_ends_early(engines, clock):
    flow, store, saves = Flow("brief", idle_ttl=timedelta(minutes=1)), MemoryStore(), []
    flow.logic(name="only")(lambda ctx: None)

    async def time_out(kind, save):
        saves.append(kind)
        raise StoreTimeout("no answer")

    for number in range(20):
        await engines(flow, store=store, clock=clock).run("brief", session_id=str(number))
    clock.advance(minutes=2)
    engine = engines(flow, store=Tampered(store, time_out), clock=clock, limits=Limits(concurrency=1))
    assert await engine.work() == 0
    assert saves == ["expiry"] * 3


@pytest.fixture(scope="module")
def _failing_mongo():
    if not HAS_MONGO:
        pytest.skip("no real MongoDB")
    with servers.mongod("--setParameter", "enableTestCommands=1") as url, pymongo.MongoClient(url) as client:
        yield url, client


@pytest.fixture
def failing(_failing_mongo):
    """A URL, and a function that makes its server answer some commands with an error."""
    url, client = _failing_mongo
    client.drop_database("picoflow")

    def fail(commands, code, mode="alwaysOn"):
        data = {"failCommands": commands, "errorCode": code}
        client.admin.command("configureFailPoint", "failCommand", mode=mode, data=data)

    yield url, fail, client.picoflow.sessions
    client.admin.command("configureFailPoint", "failCommand", mode="off")


@pytest.mark.xdist_group("failing_mongo")
class TestMongoRefusing:
    @pytest.mark.parametrize("command", ["find", "insert", "update", "delete", "createIndexes"])
    async def test_a_throttled_command_is_tried_again(self, engines, failing, command):
        url, fail, collection = failing
        fail([command], 16500, {"times": 4})
        engine = engines(counting_flow(), store=url)
        await engine.run("count", "one", session_id="s")
        assert said(await engine.get("s")) == ["one"]
        await engine.delete("s")
        assert await engine.sessions() == []
        assert len(collection.index_information()) == 11

    async def test_throttling_that_goes_on_is_named(self, hurried, failing):
        url, fail, _ = failing
        fail(["find"], 16500)
        with pytest.raises(StoreUnavailable, match="throttling"):
            await asyncio.wait_for(hurried(store_for(url)).get("s"), HUNG)

    async def test_everything_works_without_the_right_to_make_indexes(self, engines, failing, clock, caplog):
        url, fail, _ = failing
        fail(["createIndexes"], 13)
        engine = engines(counting_flow(), store=url)
        await engine.run("count", "one", session_id="s")
        assert said(await engine.get("s")) == ["one"]
        assert [summary.id for summary in await engine.sessions()] == ["s"]
        assert await engine.store.search(Query(due_by=clock())) == []
        assert caplog.text.count("picoflow_flow_due") == 1

    async def test_an_index_that_was_dropped_is_made_again(self, engines, failing, monkeypatch):
        url, _, collection = failing
        engine = engines(counting_flow(), store=url)
        await engine.work()
        collection.drop_indexes()
        monkeypatch.setattr("picoflow_stores.mongo._SECONDS_BETWEEN_UPKEEP", 0)
        assert [await engine.work(), await engine.work()] == [0, 0]
        assert "picoflow_flow_due" in collection.index_information()
