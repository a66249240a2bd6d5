"""Who may remove a part, and when. Each race is ordered by holding one command on the wire."""

import asyncio
import time
from datetime import timedelta
from functools import partial

import pytest

from picoflow import Session
from picoflow.document.change import Change, Selection
from picoflow.errors import InvalidInput, StoreUnavailable
from picoflow.store import Query
from picoflow.testing.excerpt_contract import _commits
from picoflow.testing.fixtures import first_draft, next_draft, save
from picoflow_stores._columns import COLUMNS, summary_of
from picoflow_stores._mongo_orphans import reservation_mark
from picoflow_stores.mongo import MongoStore
from tests.kit import counting_flow, said
from tests.stores.mongo.kit import Cut, unlisted_parts
from tests.stores.mongo.sealer import LARGE, append, create, sealed, small
from tests.stores.mongo.test_crashes import COMMIT, PART, texts

HOURS = 2 * 3600


async def cut_at_the_commit(wire, work):
    async def hook(moment, command):
        if str(command) == COMMIT:
            raise Cut

    wire.hook = hook
    with pytest.raises(StoreUnavailable):
        await work
    wire.hook = None


def age(database):
    database.sessions_parts.update_many({}, {"$inc": {"written_at": -HOURS}})


@pytest.mark.parametrize(
    "start", [small, sealed, partial(small, format_1=True)], ids=["first", "later", "upgrade"]
)
async def test_a_sweep_spares_the_parts_of_a_slow_writer_however_old(wire, wired, direct, database, start):
    async def sweep():
        age(database)
        removed.append(await direct.sweep(older_than=0))

    removed = []
    await start(direct)
    wire.once("before", COMMIT, sweep)
    assert await append(wired)
    assert (removed, (await texts(direct))[-1]) == ([0], LARGE)


async def test_a_writer_that_timed_out_leaves_its_parts_for_the_write_that_lands_late(wire, direct, database):
    base, released, landed = await small(direct), asyncio.Event(), asyncio.Event()

    async def hold(moment, command):
        if str(command) == COMMIT:
            await released.wait()
            # The proxy has lost its client by now, so the command is passed on from here.
            reader, writer = await asyncio.open_connection(*database.client.address)
            writer.write(command.sent)
            await reader.readexactly(4)
            writer.close()
            landed.set()
            raise Cut

    wire.hook, store = hold, MongoStore(wire.url, timeout=1)
    with pytest.raises(StoreUnavailable):
        await save(store, next_draft(base, LARGE))
    await store.close()
    assert await texts(direct) == ["old"]
    released.set()
    await landed.wait()
    assert await texts(direct) == ["old", LARGE]


async def test_the_second_send_of_a_change_spares_the_parts_that_the_first_committed(wire, wired, direct):
    base = await small(direct)
    change = next_draft(base, LARGE).build_commit()
    wire.once("before", COMMIT, partial(direct.save, change, expected=base.version))
    assert not await wired.save(change, expected=base.version)
    assert await texts(direct) == ["old", LARGE]


@pytest.mark.parametrize("format_1", [False, True])
async def test_of_many_writers_that_seal_the_same_text_one_wins_and_the_rest_leave_nothing(
    direct, database, format_1
):
    base = await small(direct, format_1=format_1)
    changes = [next_draft(base, LARGE).build_commit() for _ in range(6)]
    won = await asyncio.gather(*[direct.save(change, expected=base.version) for change in changes])
    assert won.count(True) == 1
    assert Session.from_change(await direct.load("s")) == base.extend(changes[won.index(True)]).session()
    assert not unlisted_parts(database)


async def test_of_many_large_imports_one_wins_and_the_rest_leave_nothing(direct, database):
    won = await asyncio.gather(*[create(direct) for _ in range(4)])
    (winner,) = filter(None, won)
    assert Session.from_change(await direct.load("s")) == winner.session()
    assert not unlisted_parts(database)


@pytest.mark.parametrize("held", [PART, COMMIT])
async def test_a_writer_whose_session_is_deleted_removes_its_parts(wire, wired, direct, database, held):
    await sealed(direct)
    wire.once("before", held, partial(direct.delete, "s"))
    assert await append(wired) is None
    assert database.sessions.count_documents({}) == database.sessions_parts.count_documents({}) == 0


async def test_a_writer_does_not_commit_to_a_copy_of_its_session_that_lacks_its_parts(wire, wired, direct):
    base = await sealed(direct)

    async def delete_and_copy_back():
        await direct.delete("s")
        assert await direct.save(Change(base.head, base.all_records()), expected=None)

    wire.once("before", COMMIT, delete_and_copy_back)
    assert await append(wired) is None
    assert Session.from_change(await direct.load("s")) == base.session()


@pytest.mark.parametrize("held", ["find sessions_parts", "delete sessions_parts"])
async def test_a_slow_delete_spares_a_copy_of_the_same_session(wire, wired, direct, database, held):
    whole = await create(direct)
    wire.once("before", held, partial(direct.save, Change(whole.head, whole.all_records()), expected=None))
    assert await wired.delete("s")
    assert (Session.from_change(await direct.load("s")), unlisted_parts(database)) == (whole.session(), set())


async def test_a_delete_that_loses_its_check_leaves_the_parts(direct):
    old = await sealed(direct)
    await append(direct)
    assert not await direct.delete("s", expected=old.version)
    assert len(await texts(direct)) == 3


@pytest.mark.parametrize("reused", [False, True])
async def test_a_reader_that_misses_a_part_reads_the_head_again(wire, wired, direct, reused):
    async def delete():
        await direct.delete("s")
        if reused:
            await create(direct)

    await sealed(direct)
    wire.once("before", "find sessions_parts", delete)
    assert await texts(wired) == (["old", LARGE] if reused else None)


@pytest.mark.parametrize("is_known", [False, True])
async def test_a_reader_of_the_tail_is_not_misled_by_a_seal_between_its_two_reads(
    wire, wired, direct, is_known
):
    known = await small(direct)
    later = await save(direct, next_draft(known, "later"))

    async def seal_and_go_on():
        nonlocal later
        later = await save(direct, next_draft(later, LARGE))
        for _ in range(4):
            later = await save(direct, next_draft(later))

    wire.once("after", "find sessions", seal_and_go_on)
    selection = Selection(known=known.version if is_known else None, revisions=range(3, 64))
    excerpt = await wired.load_excerpt("s", selection)
    assert _commits(excerpt) == dict(enumerate(later.records_after(2), 3))


async def test_the_parts_of_a_losing_writer_are_never_read(wire, wired, direct):
    base = await sealed(direct)
    (loser := next_draft(base, LARGE)).request_id = "lost"

    await cut_at_the_commit(wire, save(wired, loser))
    await append(direct)
    assert not (await direct.load_excerpt("s", Selection(keys=["request/lost"]))).rows


async def test_an_unfinished_import_is_absent_and_in_nobodys_way(wire, wired, direct, database):
    async def look_and_create():
        seen.extend([await direct.load("s"), await direct.load_excerpt("s", Selection())])
        seen.extend([*await direct.search(Query()), await direct.sweep()])
        # The first release lists every document, and fails on one that lacks these.
        reservation = database.sessions.find_one()
        assert reservation.keys() >= {"journal", "commit_id", "schema_version"}
        assert summary_of([reservation["_search"][name] for name in COLUMNS]).pending == 0
        await save(direct, first_draft())

    seen = []
    wire.once("before", COMMIT, look_and_create)
    assert await create(wired) is None
    assert (seen, await texts(direct), unlisted_parts(database)) == ([None, None, 0], [], set())


async def test_an_import_whose_reservation_is_swept_fails_whole(wire, wired, direct, database):
    wire.once("before", COMMIT, partial(direct.sweep, older_than=0))
    assert await create(wired) is None
    assert database.sessions.count_documents({}) == database.sessions_parts.count_documents({}) == 0


async def test_a_worker_removes_what_the_first_releases_delete_left_once_it_is_old(
    engines, direct, database, monkeypatch
):
    monkeypatch.setattr("picoflow_stores._mongo_orphans._PARTS_IN_A_STEP", 2)
    engine = engines(counting_flow(), store=direct)
    await engine.run("count", LARGE, session_id="kept")
    await sealed(direct)
    database.sessions.delete_one({"_id": "s"})
    assert await direct.sweep() == 0
    age(database)
    await engine.work()
    assert len(unlisted_parts(database)) == 3
    monkeypatch.setattr("picoflow_stores.mongo._SECONDS_BETWEEN_UPKEEP", 0)
    for _ in range(10):
        await engine.work()
    assert (unlisted_parts(database), said(await engine.get("kept"))) == (set(), [LARGE])


async def test_a_sweep_removes_at_once_the_parts_of_an_earlier_session_with_the_same_id(direct, database):
    await sealed(direct)
    database.sessions.delete_one({"_id": "s"})
    await save(direct, first_draft())
    assert (await direct.sweep(), unlisted_parts(database)) == (3, set())


async def test_the_parts_of_a_failed_upgrade_are_swept_once_the_first_release_has_moved_on(
    wire, wired, direct
):
    base = await small(direct, format_1=True)
    await cut_at_the_commit(wire, save(wired, next_draft(base, LARGE)))
    assert await direct.sweep() == 0
    await save(direct, next_draft(base), format_1=True)
    assert await direct.sweep() == 3


async def test_an_import_that_takes_over_an_old_reservation_is_not_swept(wire, wired, direct, database):
    await cut_at_the_commit(wire, create(wired))
    database.sessions.update_one({}, {"$set": reservation_mark(time.time() - HOURS)})
    wire.once("after", PART, direct.sweep)
    assert await create(wired)
    assert await texts(direct) == ["old", LARGE]


async def test_a_sweep_spares_what_it_cannot_judge(direct, database):
    await sealed(direct)
    database.sessions.update_one({}, {"$set": {"_parts": "damaged"}})
    database.sessions_parts.insert_one({"_id": "another program's", "session": "t"})
    assert await direct.sweep(older_than=0) == 0
    for unusable in (-1, timedelta(hours=1)):
        with pytest.raises(InvalidInput, match="older_than is a number of seconds"):
            await direct.sweep(older_than=unusable)
