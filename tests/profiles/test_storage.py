"""A profile is in the same store as the sessions, and is never taken for one."""

import sqlite3
from contextlib import closing
from dataclasses import replace
from datetime import timedelta

import asyncpg
import pymongo
import pytest

from picoflow import Engine
from picoflow.errors import FlowError, InvalidDocument, InvalidInput
from picoflow.operations.migrate import migrate
from picoflow.operations.purge import purge
from picoflow.search import PROFILE_FLOW, profile_id
from picoflow.sessions.copies import save_copy
from picoflow.store import Query, open_store
from picoflow_stores.sqlite import SQLiteStore
from tests.kit import KIM, cli
from tests.profiles.databases import contents
from tests.profiles.kit import leave_waiting, remembering, tell
from tests.stores.dict_store import DictStore

ANNS = profile_id("ann", None)


async def alter(url, statement, in_mongo):
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as database:
            database.executescript(statement)
    elif url.startswith("mongodb"):
        with pymongo.MongoClient(url) as client:
            in_mongo(client.get_default_database())
    else:
        connection = await asyncpg.connect(url)
        await connection.execute(statement)
        await connection.close()


async def test_it_has_a_table_or_collection_of_its_own_and_keeps_no_old_value(engines, url):
    engine = engines(remembering(), store=url)
    await tell(engine, "a", language="first-value")
    await tell(engine, "a", language="second-value")
    await engine.delete("a")
    [(name, [row])] = (await contents(url)).items()
    assert name == ("sessions_profiles" if url.startswith("mongo") else "picoflow_profiles")
    assert ("second-value" in row, "first-value" in row, "ann" in row) == (True, False, False)


async def test_it_shows_in_no_list_and_leaves_no_page_short(engines, store, clock):
    engine = engines(remembering(), store=store, clock=clock)
    for name in "abcde":
        clock.advance(seconds=1)
        await tell(engine, name, owner=name, size="S")
    pages = [await engine.sessions(limit=2)]
    while pages[-1]:
        pages.append(await engine.sessions(limit=2, after=pages[-1][-1]))
    assert ["".join(each.id for each in page) for page in pages] == ["ed", "cb", "a", ""]
    assert len(await engine.sessions(status="running")) == 5
    assert await engine.sessions(flow=PROFILE_FLOW) == []
    everything = Query(updated_before=clock() + timedelta(days=1))
    assert [name async for name, _ in purge(store, everything, dry_run=False)] == [*"edcba"]
    assert (await engine.sessions(), await engine.profile("a")) == ([], {"size": "S"})


@pytest.mark.parametrize("name", [ANNS, ANNS.upper(), f"{ANNS} ", profile_id("nobody", None)])
async def test_its_id_is_refused_wherever_a_sessions_is_wanted(engines, name):
    await tell(engine := engines(remembering(), store=DictStore()), "a", size="S")
    stored, session = dict(engine.store.heads), await engine.get("a")
    for attempt in [
        lambda: tell(engine, name),
        lambda: engine.get(name),
        lambda: engine.send(name, "nudge", "x"),
        lambda: engine.post(name, "hi", by=KIM),
        lambda: engine.take_over(name, by=KIM),
        lambda: engine.cancel(name),
        lambda: engine.rewind(name, 1),
        lambda: engine.fork(name),
        lambda: engine.delete(name),
        lambda: engine.delete(name, force=True),
        lambda: save_copy(engine.store, session, "import", name, session.updated_at),
    ]:
        with pytest.raises(InvalidInput, match="reserved for a profile"):
            await attempt()
    assert engine.store.heads == stored


async def test_a_bundled_store_refuses_a_session_under_its_id(engines, url):
    await tell(engine := engines(remembering(), store=url), "a")
    session = (await engine.get("a")).model_copy(update={"id": ANNS})
    with pytest.raises(InvalidInput, match="reserved for a profile"):
        await engine.store.save(session.to_change(), expected=None)


async def test_only_that_form_of_id_and_that_name_of_flow_are_reserved(engines, store):
    engine = engines(remembering(), store=store)
    for name in (PROFILE_FLOW, f"{PROFILE_FLOW}.ann", f"{ANNS}0"):
        await tell(engine, name)
    assert len(await engine.sessions()) == 3
    with pytest.raises(FlowError):
        Engine([remembering(name=PROFILE_FLOW)])


async def test_a_damaged_one_is_named_harms_no_other_owner_and_can_be_forgotten(engines, url):
    await tell(engine := engines(remembering(), store=url), "a", size="S")
    await alter(
        url,
        "UPDATE picoflow_profiles SET head = '{}'",
        lambda database: database.sessions_profiles.update_many({}, {"$set": {"head": 7}}),
    )
    for attempt in (tell(engine, "a"), engine.profile("ann")):
        with pytest.raises(InvalidDocument, match=ANNS):
            await attempt
    await tell(engine, "b", owner="bob", size="L")
    assert (await engine.forget("ann"), await engine.forget("bob"), await contents(url)) == (1, 1, {})


async def damage(url, heads, listings):
    """Spoil the heads of some sessions, and of others the fields that a search returns."""

    def in_mongo(database):
        database.sessions.update_many({"_id": {"$in": [*heads]}}, {"$set": {"state": 7}})
        database.sessions.update_many({"_id": {"$in": [*listings]}}, {"$set": {"_search.status": "lost"}})

    update = "UPDATE picoflow_sessions SET {} WHERE id IN {};"
    statements = update.format("head = '{'", tuple(heads)) + update.format("status = 'lost'", tuple(listings))
    await alter(url, statements, in_mongo)


@pytest.mark.damages_the_store
async def test_a_damaged_session_is_forgotten_if_it_is_the_owners(engines, url):
    engine = engines(remembering(), store=url)
    await tell(engine, "x", owner="bob")
    await damage(url, "xy", "xy")
    before = await contents(url)
    for name in "abcd":
        await tell(engine, name, size=name)
    await damage(url, "ac", "bc")
    assert (await engine.forget("ann"), await contents(url)) == (4, before)


@pytest.mark.damages_the_store
async def test_a_damaged_session_that_may_be_someone_elses_is_kept_and_named(engines, sqlite_url):
    class Careless(SQLiteStore):
        async def search(self, query):
            return await super().search(replace(query, owner=None))

    engine = engines(remembering(), store=Careless.from_url(sqlite_url))
    for name, owner in zip("abxy", ["ann", "ann", "bob", "bob"], strict=True):
        await tell(engine, name, owner=owner, size=name)
    await damage(sqlite_url, "ax", "bxy")
    with pytest.raises(InvalidDocument, match=r"were kept: x\."):
        await engine.forget("ann")
    assert (len((await contents(sqlite_url))["picoflow_sessions"]), await engine.profile("ann")) == (2, None)


async def test_a_database_without_the_table_gains_it(engines, url):
    await tell(engines(remembering(), store=url), "a")
    await alter(url, "DROP TABLE picoflow_profiles", lambda database: database.sessions_profiles.drop())
    await tell(engine := engines(remembering(), store=url), "a", size="S")
    assert await engine.profile("ann") == {"size": "S"}


@pytest.mark.parametrize("direction", ["from", "to"])
async def test_changing_stores_takes_it_along_with_what_it_has_applied(engines, store, clock, direction):
    source, target = (store, DictStore()) if direction == "from" else (open_store("memory://"), store)
    old, new = (engines(remembering(), store=each, clock=clock) for each in (source, target))
    await leave_waiting(old, "a", ("before", "profile"), language="fr")
    await tell(old, "b", owner="bob", tenant="acme", size="L")
    for language in ("it", "de"):
        await tell(old, "c", language=language)
        report = await migrate(source, target, lambda *_: None)
        assert (report.verified, report.profiles, report.problems) == (3, 2, {})
    assert await new.work() == 1
    assert (await new.profile("ann"), await new.profile("bob", "acme")) == ({"language": "de"}, {"size": "L"})


async def test_the_command_that_changes_stores_counts_them(engines, tmp_path):
    source, target = (f"sqlite:///{tmp_path}/{name}.db" for name in ("old", "new"))
    await tell(engines(remembering(), store=source), "a", size="S")
    assert "Profiles copied or already there: 1." in cli("sessions", "migrate", source, target).stdout


async def test_changing_stores_does_not_overwrite_one_that_has_moved_on(engines):
    old, new = engines(remembering()), engines(remembering())
    await tell(old, "a", size="S")
    await migrate(old.store, new.store, lambda *_: None)
    await tell(new, "b", size="L")
    for language in ("it", "de"):  # The second makes the source's revision the higher.
        await tell(old, "a", language=language)
        report = await migrate(old.store, new.store, lambda *_: None)
        assert (list(report.problems), await new.profile("ann")) == ([ANNS], {"size": "L"})
