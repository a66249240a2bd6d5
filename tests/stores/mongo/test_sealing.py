"""A long session on MongoDB is sealed into parts, and reads as it does from any other store."""

import json
import random

import pytest
from bson import json_util
from mongomock_motor import AsyncMongoMockClient

from picoflow import Attachment, Flow, Limits, Session
from picoflow.document import keys
from picoflow.document.change import Selection
from picoflow.document.head import Window, window_starts
from picoflow.errors import InvalidDocument, SessionFull
from picoflow.store import Change, Version
from picoflow.testing import StoreContract
from picoflow.testing.excerpt_contract import _commits, _shown
from picoflow.testing.fixtures import first_draft, next_draft, save
from picoflow_stores.memory import MemoryStore
from picoflow_stores.mongo import MongoStore
from tests.kit import counting_flow, replay_here, said
from tests.sessions.kit import COLD, shop
from tests.stores.mongo.kit import largest_document, shrink, unlisted_parts

TWO_MB = 2_000_000


@pytest.mark.parametrize("seal", [1, 1500], ids=["at every commit", "now and then"])
class TestTheContractWhileSealing(StoreContract):
    @pytest.fixture(params=["mongod", "mongomock"])
    def store(self, request, monkeypatch, seal):
        shrink(monkeypatch, seal, part=500, shown=200)
        if request.param == "mongomock":
            return MongoStore(AsyncMongoMockClient().test.sessions)
        return MongoStore(request.getfixturevalue("mongo_url"))


def random_draft(rng, base):
    draft = next_draft(base, "😀\n" * rng.choice([1, 1, 1, 30, 600]), rng.choice(["main", "main", "a.%2E$"]))
    for _ in range(rng.randrange(3)):
        draft.add_message("assistant", f'{draft.revision} " }}', "a", rng.choice(["main", "nested:x"]))
        draft.messages[-1] = draft.messages[-1].model_copy(update={"hidden": rng.random() < 0.2})
    draft.request_id = rng.choice([None, f"r{rng.randrange(12)}"])
    draft.head.state = rng.choice([base.head.state, {"n": draft.revision}])
    if base.head.memories and rng.random() < 0.5:
        name, end = rng.choice(list(base.head.memories)), base.next_message_number
        start = rng.choice([rng.randint(0, end), *[max(end - 5, base.head.memories[name].start)] * 4])
        summary = rng.choice([None, None, "short", "long" * 9000 if rng.random() < 0.3 else None])
        draft.head.memories = base.head.memories | {name: Window(start=start, summary=summary)}
    return draft


@pytest.mark.parametrize("seed", range(6))
async def test_any_read_of_any_history_gives_what_the_memory_store_gives(direct, database, monkeypatch, seed):
    shrink(monkeypatch, seal=[2500, 9000, 60_000][seed % 3], shown=[400, 4000][seed % 2])
    rng, model, old = random.Random(seed), MemoryStore(), 6 * (seed % 2)
    draft = first_draft()
    history = [await save(direct, draft, format_1=bool(old))]
    await model.save(Change(history[0].head, history[0].all_records()), expected=None)
    for step in range(60):
        base = history[-1]
        history.append(now := await save(direct, random_draft(rng, base), format_1=step < old))
        await model.save(Change(now.head, list(now.records_after(base.revision))), expected=base.version)
        earlier = rng.choice([history, history[-4:]])
        versions = [None, now.version, *[rng.choice(earlier).version] * 3]
        known = rng.choice([*versions, Version(max(now.revision - 2, 1), "another", now.version.lengths)])
        loaded, wanted = [await store.load("s", after=known) for store in (direct, model)]
        assert (loaded.head, list(loaded.commits)) == (wanted.head, list(wanted.commits))
        if step < old:
            continue
        start = rng.choice([known.revision + 1 if known else 1, rng.randint(1, now.revision)])
        selection = Selection(
            known=known,
            revisions=range(start, start + rng.choice([0, 1, 5, 64])),
            keys=[keys.for_request(f"r{rng.randrange(12)}") for _ in range(rng.randrange(3))],
            messages=rng.random() < 0.7,
        )
        got, wanted = [await store.load_excerpt("s", selection) for store in (direct, model)]
        assert (got.continues, _commits(got)) == (wanted.continues, _commits(wanted))
        assert json.loads(got.head_json or "0") == json.loads(wanted.head_json or "0")
        for name, start in window_starts(now.head).items():
            assert _shown(got, name, start) == _shown(wanted, name, start)
    assert database.sessions_parts.count_documents({}) > 0
    assert not unlisted_parts(database)


async def test_an_ordinary_conversation_is_one_document_that_replays(engines, direct, database):
    engine = engines(flow := shop(), store=direct)
    for number in range(40):
        text = f"{'buy' if number % 4 == 0 else 'hello'} {number}"
        await engine.run("shop", text, session_id="s", request_id=text)
    assert database.sessions_parts.count_documents({}) == 0
    exported = Session.from_json(json_util.dumps(database.sessions.find_one()))
    assert exported == await engine.get("s")
    assert (await replay_here(flow, exported)).status == "same"


async def test_the_export_of_a_sealed_head_is_refused_by_name(engines, direct, database):
    await engines(counting_flow(), store=direct).run("count", "x" * 300_000, session_id="s")
    with pytest.raises(InvalidDocument, match=r'head of session "s".* sealed .*sessions export'):
        Session.from_json(json_util.dumps(database.sessions.find_one()))


async def test_a_photo_of_5_mb_spans_parts_and_a_cold_turn_is_shown_it(engines, direct, database):
    photo = Attachment.from_bytes(random.Random(0).randbytes(5_000_000), media_type="image/jpeg")
    engine = engines(flow := shop(), store=direct, limits=COLD)
    for text in ("look", "again"):
        await engine.run("shop", text, session_id="s", attachments=[photo])
    await engine.run("shop", "and now?", session_id="s")
    assert [each for message in flow.requests[-1].messages for each in message.attachments] == [photo] * 2
    assert largest_document(database) < TWO_MB
    assert sum(len(part["messages"]) for part in database.sessions_parts.find()) < 1.01 * len(photo.data)
    await engine.delete("s")
    assert database.sessions_parts.count_documents({}) == database.sessions.count_documents({}) == 0


async def test_no_document_passes_2_mb_while_the_head_is_under_1_mb(direct, database):
    saved = await save(direct, first_draft(context={"text": "😀" * 245_000}))
    assert 980_000 < saved.head_bytes < 1_000_000
    for length in [15_000] * 12 + [400_000]:
        draft = next_draft(saved, "")
        draft.add_message("user", "😀" * length, "ann", "main")
        saved = await save(direct, draft)
        assert largest_document(database) < TWO_MB
    assert Session.from_change(await direct.load("s")) == saved.session()


@pytest.mark.slow
async def test_a_hundred_log_lines_a_turn_take_a_session_past_16_mb(engines, direct, database):
    flow = Flow("chatty")

    @flow.logic(name="only")
    def log(ctx):
        for number in range(100):
            ctx.log.info(f"{number}".ljust(1500))

    engine = engines(flow, store=direct, limits=Limits(document_bytes=200_000_000))
    for _ in range(120):
        await engine.run("chatty", "hi", session_id="s")
    await engine.cancel("s", end=True)
    session = await engine.get("s")
    assert (session.status, len(session.logs) >= 12_000) == ("cancelled", True)
    assert len(session.to_json()) > 17_000_000
    assert largest_document(database) < 500_000


async def test_a_large_session_is_imported_in_parts(engines, direct, database):
    source = engines(shop())
    for number in range(6):
        await source.run("shop", f"hello {number}".ljust(900_000), session_id="s", request_id=str(number))
    whole = await source.get("s")
    assert await direct.save(whole.to_change(), expected=None)
    assert not await direct.save(whole.to_change(), expected=None)
    engine = engines(flow := shop(), store=direct, limits=COLD)
    assert await engine.get("s") == whole
    reply = await engine.run("shop", "hello 1".ljust(900_000), session_id="s", request_id="1")
    assert (reply.text, flow.requests) == ("answer 2", [])
    assert (largest_document(database) < TWO_MB, unlisted_parts(database)) == (True, set())


async def test_a_large_document_in_format_1_is_sealed_by_its_upgrade(direct, database):
    saved = await save(direct, first_draft(), format_1=True)
    for number in range(4):
        saved = await save(direct, next_draft(saved, str(number) * 500_000), format_1=True)
    assert [name for name in database.sessions.find_one() if name.startswith("_")] == ["_id", "_search"]
    assert largest_document(database) > 2 * TWO_MB
    saved = await save(direct, next_draft(saved))
    assert largest_document(database) < TWO_MB
    assert Session.from_change(await direct.load("s")) == saved.session()


async def test_a_head_that_mongodb_cannot_hold_is_refused_by_name(direct):
    saved = await save(direct, first_draft())
    draft = next_draft(saved)
    draft.head.state = {"text": "x" * 17_000_000}
    with pytest.raises(SessionFull, match="does not fit in a MongoDB document"):
        await save(direct, draft)
    assert Session.from_change(await direct.load("s")) == saved.session()


@pytest.mark.slow
async def test_a_head_that_only_just_fits_can_still_be_committed_to(direct):
    saved = await save(direct, first_draft(context={"text": "x" * (2**24 - 50_000)}))
    for _ in range(4):
        draft = next_draft(saved)
        draft.log("info", "y" * 30_000)
        saved = await save(direct, draft)
    assert Session.from_change(await direct.load("s")) == saved.session()


@pytest.mark.damages_the_store
async def test_a_lost_part_is_reported_and_never_read_as_a_shorter_session(engines, direct, database):
    engine = engines(counting_flow(), store=direct, limits=COLD)
    await engine.run("count", "x" * 300_000, session_id="s")
    assert said(await engine.get("s")) == ["x" * 300_000]
    database.sessions_parts.delete_one({"messages": {"$regex": "xxx"}})
    for attempt in (engine.get("s"), engine.run("count", "two", session_id="s")):
        with pytest.raises(InvalidDocument, match='"s" is damaged: one of its sealed parts is missing'):
            await attempt


async def test_a_tail_that_lacks_a_commit_is_not_sealed(direct, database):
    saved = await save(direct, next_draft(await save(direct, first_draft())))
    database.sessions.update_one({}, {"$pop": {"journal": -1}})
    with pytest.raises(InvalidDocument, match="lacks some of its commits"):
        await save(direct, next_draft(saved, "x" * 300_000))
    assert database.sessions_parts.count_documents({}) == 0
