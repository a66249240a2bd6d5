"""The store keeps to the documented rules of Azure Cosmos DB, on a real mongod. The service is not tested."""

from datetime import timedelta
from itertools import combinations

import bson
import pymongo
import pytest

from picoflow import Attachment
from picoflow.store import ApprovalQuery, DueQuery, PendingApproval, Query
from picoflow.testing.fixtures import START, at, first_draft, save
from picoflow_stores.mongo import MongoStore
from tests import servers
from tests.conftest import HAS_MONGO
from tests.kit import KIM, said
from tests.sessions.kit import COLD, shop

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("cosmos")]

THROTTLED, NOT_SUPPORTED = 16500, 115
COMMANDS = ["find", "insert", "update", "delete", "createIndexes"]
FILTERS = {
    "flow": "shop",
    "status": "running",
    "owner": "ann",
    "tenant": "",
    "schema_version": 1,
    **dict.fromkeys(("pending_approval", "has_errors", "last_turn_failed", "needs_operator"), True),
    **dict.fromkeys(("updated_before", "updated_after", "due_by"), START),
    "after": (START, "s"),
}


class Listener(pymongo.monitoring.CommandListener):
    def __init__(self):
        self.commands, self.failures, self.on_start = [], [], lambda name: None

    def started(self, event):
        self.commands.append((event.command_name, event.command))
        self.on_start(event.command_name)

    def succeeded(self, event):
        pass

    def failed(self, event):
        self.failures.append((event.command_name, event.failure.get("code")))


@pytest.fixture(scope="module")
def _server():
    if not HAS_MONGO:
        pytest.skip("no real MongoDB")
    with servers.mongod("--setParameter", "enableTestCommands=1") as url, pymongo.MongoClient(url) as admin:
        yield url, admin


@pytest.fixture
async def watched(_server, sessions_in_use):
    """A store, the listener on its client, a function that makes commands fail, and its database."""
    url, admin = _server
    admin.drop_database("picoflow")

    def fail(commands, code, mode):
        data = {"failCommands": commands, "errorCode": code, "appName": "store"}
        admin.admin.command("configureFailPoint", "failCommand", mode=mode, data=data)

    listener = Listener()
    async with pymongo.AsyncMongoClient(url, event_listeners=[listener], appname="store") as client:
        yield MongoStore(client.picoflow.sessions), listener, fail, admin.picoflow
        listener.on_start = lambda name: None
        fail(COMMANDS, THROTTLED, "off")
        await sessions_in_use.check()


async def use_everything(engines, store):
    """Talk, seal, look up, search, import, sweep and delete."""
    engine, photo = engines(shop(), store=store, limits=COLD), bytes(3_000_000)
    reply = await engine.run("shop", "refund tea", session_id="s", owner="ann", request_id="first")
    await engine.run(
        "shop", "look", session_id="s", attachments=[Attachment.from_bytes(photo, media_type="a/b")]
    )
    assert await engine.run("shop", "refund tea", session_id="s", request_id="first") == reply
    (approval,) = await engine.approvals(by=KIM)
    await engine.decide("s", approval.id, "approve", by=KIM)
    await engine.work()
    session = await engine.get("s")
    assert (said(session), session.actions[0].status) == (["refund tea", "look"], "succeeded")
    await engine.delete("s")
    assert await store.save(session.to_change(), expected=None)
    assert (await store.sweep(), await engine.get("s")) == (0, session)
    assert [summary.id for summary in await engine.sessions()] == ["s"]
    await engine.delete("s")


async def search_in_every_way(store):
    for names in [(), *combinations(FILTERS, 1), *combinations(FILTERS, 2)]:
        await store.search(Query(**{name: FILTERS[name] for name in names}))
    for after in (None, PendingApproval(START, "s", "p")):
        await store.search_due(DueQuery(flows=["f", "g"], due_by=START, after=after and after[:2]))
        for scope in ({}, {"tenant": "t"}, {"tenant": "t", "deciders": ["role/a", "role/b"]}):
            for newest_first in (False, True):
                await store.search_approvals(ApprovalQuery(newest_first=newest_first, after=after, **scope))


def assert_sorts_have_their_indexes(listener, database):
    sorts = {(each["find"], tuple(each["sort"].items())) for _, each in listener.commands if "sort" in each}
    assert sorts
    for collection, order in sorts:
        indexes = [tuple(each["key"]) for each in database[collection].index_information().values()]
        assert order in indexes or tuple((name, -direction) for name, direction in order) in indexes


async def test_every_command_keeps_to_the_rules(watched, engines):
    store, listener, _, database = watched
    await use_everything(engines, store)
    await search_in_every_way(store)
    assert {name for name, _ in listener.commands} == set(COMMANDS)
    assert_sorts_have_their_indexes(listener, database)
    for name, command in listener.commands:
        assert not command.keys() & {"hint", "collation", "startTransaction", "let"}
        assert len(bson.encode(command)) < 2_000_000
        for index in command.get("indexes", ()):
            assert index.keys() == {"key", "name"}, "a partial, sparse or unique index"
            assert not any("." in field for field in index["key"])
        for update in command.get("updates", ()):
            assert isinstance(update["u"], dict), "an aggregation pipeline"
        for field in command.get("projection", {}).values() if name == "find" else ():
            assert field in (0, 1) or field.keys() == {"$slice"}


async def test_format_1_is_searched_where_its_indexes_cannot_be_made(watched):
    store, listener, fail, database = watched
    for number, name in enumerate("abcde"):
        await save(store, first_draft(name, number, expires_at=at(-number)), format_1=name != "c")
    fail(["createIndexes"], NOT_SUPPORTED, "alwaysOn")
    await search_in_every_way(store)
    assert [each.id for each in await store.search(Query(limit=3, after=(at(4), "e")))] == ["d", "c", "b"]
    due = DueQuery(flows=["f"], due_by=START + timedelta(days=1), limit=3)
    assert [each.id for each in await store.search_due(due)] == ["e", "d", "c"]
    assert_sorts_have_their_indexes(listener, database)


async def test_everything_works_when_every_command_is_throttled_once(watched, engines):
    store, listener, fail, database = watched

    def throttle_every_other(name):
        if len(listener.commands) % 2:
            fail([name], THROTTLED, {"times": 1})

    listener.on_start = throttle_every_other
    await use_everything(engines, store)
    assert set(listener.failures) == {(name, THROTTLED) for name in COMMANDS}
    assert len(listener.commands) == 2 * len(listener.failures)
    assert database.sessions.count_documents({}) == database.sessions_parts.count_documents({}) == 0
