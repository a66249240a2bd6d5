"""SQLite commits the saves that waited together, and none of them can harm another."""

import asyncio
import gc
import os
import sqlite3
import threading
from contextlib import closing
from queue import Empty, SimpleQueue

import pytest

from picoflow.document.change import Selection
from picoflow.document.draft import Draft
from picoflow.errors import StoreUnavailable
from picoflow.store import Query, StoreTimeout
from picoflow.testing.fixtures import at, first_draft, save
from picoflow_stores import _sqlite_thread
from picoflow_stores.sqlite import SQLiteStore
from tests.stores.sqlite_spy import SQLiteSpy, logged, run_script

pytestmark = pytest.mark.damages_the_store  # Its sessions are made by hand, and have no flow to replay.


@pytest.fixture
def spy(monkeypatch):
    return SQLiteSpy(monkeypatch)


@pytest.fixture
async def store(spy):
    store = SQLiteStore("s.db")
    await store.delete("to open the file")
    yield store
    await store.close()


def creating(store, session_id, **fields):
    return asyncio.ensure_future(store.save(first_draft(session_id, **fields).build_commit(), expected=None))


async def stored(store):
    """Return the ids of the sessions, and check that no table has a row of any other."""
    ids = {summary.id for summary in await store.search(Query(limit=500))}
    for table in ("commits", "runs", "keys", "windows", "listings"):
        rows = await store._execute("reader", f"SELECT session_id FROM picoflow_{table}", ())
        assert {session_id for (session_id,) in rows} <= ids
    return ids


@pytest.mark.parametrize(("saves", "syncs"), [(1, 1), (64, 1), (130, 3)])
async def test_saves_that_wait_together_share_one_sync(store, spy, saves, syncs):
    before, _ = logged(store)
    async with spy.stuck(store):
        tasks = [creating(store, str(number)) for number in range(saves)]
    assert await asyncio.gather(*tasks) == [True] * saves
    assert logged(store)[0] - before == syncs
    assert len(await stored(store)) == saves
    assert await store._execute("writer", "PRAGMA synchronous", ()) == [(2,)]


async def test_saves_from_one_pass_of_a_busy_event_loop_share_a_sync(store, monkeypatch):
    async def work_and_save(session_id):
        threading.Event().wait(0.01)  # The store's thread could commit the last save meanwhile.
        return await store.save(first_draft(session_id).build_commit(), expected=None)

    monkeypatch.setattr(_sqlite_thread, "_GATHER_WITHIN", 30)
    before, _ = logged(store)
    assert await asyncio.gather(*map(work_and_save, "abcdefgh")) == [True] * 8
    assert logged(store)[0] - before <= 2  # The first save does not know that others are coming.


async def test_an_event_loop_that_is_blocked_does_not_hold_back_the_saves_that_it_sent(store):
    def block_until_stored(session_id):
        with closing(sqlite3.connect(store.path)) as other:
            for _ in range(500):
                if other.execute("SELECT 1 FROM picoflow_sessions WHERE id = ?", [session_id]).fetchall():
                    return True
                threading.Event().wait(0.01)
        return False

    tasks, seen = [], []
    for session_id in "ab":
        tasks.append(creating(store, session_id))
        asyncio.get_running_loop().call_soon(lambda name=session_id: seen.append(block_until_stored(name)))
    assert await asyncio.gather(*tasks) == seen == [True, True]


async def test_a_save_that_loses_fails_or_is_cancelled_leaves_nothing_and_harms_no_other(store, spy):
    await save(store, first_draft("taken"))
    run_script(
        store.path,
        "CREATE TRIGGER fault AFTER INSERT ON picoflow_commits WHEN NEW.session_id = 'fails late' "
        "BEGIN SELECT json('not JSON'); END",
    )
    names = ["a", "taken", "b", "fails late", "c", "cancelled", "d"]
    async with spy.stuck(store):
        tasks = {name: creating(store, name) for name in names}
        await asyncio.sleep(0)
        tasks.pop("cancelled").cancel()
    results = dict(zip(tasks, await asyncio.gather(*tasks.values(), return_exceptions=True), strict=True))
    assert isinstance(results.pop("fails late"), StoreUnavailable)
    assert results == {"taken": False} | dict.fromkeys("abcd", True)
    assert await stored(store) == {"taken", *"abcd"}


async def test_of_rivals_that_wait_together_only_the_first_is_saved(store, spy):
    base = await save(store, first_draft("s"))
    changes = [Draft(base, "post", at(number)).build_commit() for number in range(5)]
    async with spy.stuck(store):
        tasks = [asyncio.ensure_future(store.save(change, expected=base.version)) for change in changes]
    assert await asyncio.gather(*tasks) == [True, False, False, False, False]
    assert (await store.load("s")).head == changes[0].head


async def test_a_delete_keeps_its_place_among_the_saves(store, spy):
    async with spy.stuck(store):
        tasks = [
            creating(store, "s"),
            asyncio.ensure_future(store.delete("s")),
            creating(store, "s", step="z"),
        ]
    assert await asyncio.gather(*tasks) == [True, True, True]
    assert (await store.load("s")).head.step == "z"


async def test_saves_that_find_the_file_locked_all_land_once_it_is_free(store, spy):
    with closing(sqlite3.connect(store.path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        async with spy.stuck(store):
            tasks = [creating(store, name) for name in "abcd"]
        assert not (await asyncio.wait(tasks, timeout=0.02))[0]
    assert await asyncio.gather(*tasks) == [True] * 4


async def test_a_write_behind_a_stuck_disk_times_out_and_never_lands(store, spy):
    await save(store, first_draft("kept"))
    async with spy.stuck(store):
        store._timeout = 0.01
        results = await asyncio.gather(creating(store, "late"), store.delete("kept"), return_exceptions=True)
        store._timeout = 10
        assert await stored(store) == {"kept"}  # A read does not wait behind the writer.
    assert [type(result) for result in results] == [StoreTimeout] * 2
    await store.delete("after the late writes")
    assert await stored(store) == {"kept"}


async def test_a_turn_reads_on_the_writers_connection_unless_that_is_busy(store, spy):
    await save(store, first_draft())
    assert await store.load_excerpt("s", Selection())
    assert list(store._threads) == ["writer"]
    async with spy.stuck(store):
        assert await store.load_excerpt("s", Selection())


async def test_a_read_does_not_wait_behind_a_stuck_write_whose_caller_has_left(store, spy):
    await save(store, first_draft())
    store._timeout = 0.01
    with pytest.raises(StoreTimeout):
        await store._execute("writer", "SELECT stall()", ())
    store._timeout = 1
    try:
        assert await store.load_excerpt("s", Selection())
    finally:
        spy._freed.set()


async def test_a_brief_read_that_ends_at_once_does_not_go_through_the_event_loop(store, monkeypatch):
    monkeypatch.setattr(_sqlite_thread, "_BRIEFLY", 30)
    asyncio.get_running_loop().call_soon((passes := []).append, 1)
    assert await store.load_excerpt("s", Selection()) is None
    assert passes == []


async def test_a_brief_read_on_a_stuck_disk_frees_the_event_loop_and_is_answered_later(store, spy):
    reading = asyncio.ensure_future(store._execute("writer", "SELECT stall(), 7", (), brief=True))
    await asyncio.to_thread(spy._stuck.wait, 30)
    assert not reading.done()
    spy._freed.set()
    assert await reading == [(None, 7)]


async def test_a_brief_read_is_answered_if_it_ends_just_as_its_caller_stops_blocking(store, monkeypatch):
    class Late(SimpleQueue):
        def get(self, timeout):
            super().get()
            raise Empty

    monkeypatch.setattr(_sqlite_thread, "SimpleQueue", Late)
    store._timeout = 1
    assert await store._execute("writer", "SELECT 7", (), brief=True) == [(7,)]


async def test_a_write_is_dropped_at_its_deadline_even_if_the_event_loop_is_too_busy_to_notice(store, spy):
    async with spy.stuck(store):
        store._timeout = 0.01
        late = creating(store, "late")
        await asyncio.sleep(0)
        store._timeout = 10
        threading.Event().wait(0.3)
        spy._freed.set()
        threading.Event().wait(0.05)
    with pytest.raises(StoreTimeout):
        await late
    assert await stored(store) == set()


async def test_connections_close_one_at_a_time_so_that_the_file_alone_holds_everything(store, spy):
    await store.load("s")
    await store.close()
    assert (spy.closings, os.listdir()) == (["began", "ended"] * 2, ["s.db"])


@pytest.mark.parametrize("closed", [True, False])
async def test_the_threads_end_when_their_store_is_closed_or_forgotten(closed):
    before, store = set(threading.enumerate()), SQLiteStore("s.db")
    await store.delete("s")
    await store.load("s")
    threads = set(threading.enumerate()) - before
    if closed:
        await store.close()
    else:
        del store
        gc.collect()
    for thread in threads:
        thread.join(10)
    assert [thread.is_alive() for thread in threads] == [False, False]


async def test_a_file_in_utf_16_is_refused_by_name():
    run_script("wide.db", "PRAGMA encoding = 'UTF-16'; CREATE TABLE mine (x)")
    with pytest.raises(StoreUnavailable, match="UTF-16"):
        await (store := SQLiteStore("wide.db")).load("s")
    await store.close()
