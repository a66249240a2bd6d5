"""What format 2 stored opens, replays and carries on. A failure here is a broken promise: mend the code."""

import asyncio
import json
import sqlite3
from contextlib import closing

import jsonschema
import pytest

from picoflow import Limits, Session
from picoflow.errors import InvalidDocument
from picoflow.replay import evaluate, replay_folder
from picoflow.search import profile_id
from picoflow.store import Change
from picoflow.testing import FunctionModel
from picoflow_stores.memory import MemoryStore
from tests.conftest import sql
from tests.kit import ROOT, PlainStore, replay_here
from tests.release import dumps, stored_fields
from tests.release.corpus_2.app import FLOWS, PHOTO, reply
from tests.release.corpus_2.stories import SOLD_IN_CARRYING_ON, STORIES

IDS = sorted(story(None).id for story in STORIES)


def export_of(session_id):
    return dumps.read(2, f"{session_id}.json").decode()


@pytest.fixture(scope="module")
def exports():
    return {each: Session.from_json(export_of(each)) for each in IDS}


async def filled_from_exports(store, exports):
    for session in exports.values():
        assert await store.save(session.to_change(), expected=None)
    # No export has a profile, so its head is taken from a dump, and saved with commits that hold nothing.
    (head,) = [json.loads(line)["head"] for line in dumps.read(2, "mongodb-profiles.jsonl").splitlines()]
    assert await store.save(Change.from_json(head, ["{}"] * json.loads(head)["revision"]), expected=None)
    return store


@pytest.fixture(params=["memory", "five methods", "sqlite", "mongo", "postgres"])
def restore(request, exports):
    """A function that gives a store, or its URL, with the whole corpus in it."""
    if request.param in dumps.RESTORE:
        url = request.getfixturevalue(f"{request.param}_url")
        return lambda: dumps.RESTORE[request.param](2, url)
    return lambda: filled_from_exports(MemoryStore() if request.param == "memory" else PlainStore(), exports)


def test_no_stored_field_has_changed_its_name_its_default_or_its_choices():
    frozen, present = set(dumps.read(2, "fields.txt").decode().splitlines()), stored_fields.lines()
    assert frozen - present == set()
    assert present - frozen == set(), "A worker of format 2 would refuse these, so they need a new format."


async def test_every_session_opens_whole_and_equals_its_export(engines, restore):
    engine = engines(store=await restore())
    assert sorted(each.id for each in await engine.sessions()) == IDS
    for session_id in IDS:
        assert f"{(await engine.get(session_id)).to_json()}\n" == export_of(session_id)
    assert (await engine.store.load(profile_id("ann", "acme"))).head.state == {"plant": "oak", "visits": 1}


async def test_every_session_carries_on_from_a_cold_start(engines, clock, restore, exports):
    """With no cache, the engine finds all that it needs through the stored indexes."""
    cold = Limits(cache_bytes=0)
    engine = engines(*FLOWS, store=await restore(), clock=clock, deps=(sold := []), limits=cold)
    stories = [story(engine) for story in STORIES]
    clock.advance(hours=4)
    for story in stories:
        await story.carry_on()
    while await engine.work():
        clock.advance(minutes=10)
    for story in stories:
        await story.after_work()
    assert sold == SOLD_IN_CARRYING_ON
    for story in stories:
        before, after = exports[story.id], await story.session()
        assert after.revision > before.revision and after.at(before.revision) == before
        if isinstance(engine.store, MemoryStore):
            assert (await replay_here(engine.flows[story.flow], after)).status == "same", story.id


def test_every_export_replays(tmp_path, monkeypatch):
    for session_id in IDS:
        (tmp_path / f"{session_id}.json").write_text(export_of(session_id), encoding="utf-8")
    monkeypatch.chdir(ROOT)
    reports = replay_folder(tmp_path, app="tests.release.corpus_2.app:engine")
    assert [str(report) for report in reports if report.status != "same" or not report.compared] == []
    assert len(reports) == len(IDS)


def test_an_evals_model_is_shown_an_attachment_that_the_export_has_only_once(tmp_path, monkeypatch):
    def watching(request):
        shown.extend(file for message in request.messages for file in message.attachments)
        return reply(request)

    (file := tmp_path / "sealed.json").write_text(export_of("sealed"), encoding="utf-8")
    monkeypatch.chdir(ROOT)
    shown, app = [], "tests.release.corpus_2.app:engine"
    report = evaluate(file, app=app, model=FunctionModel(watching), concurrency=1)
    assert (report.agreement, shown[-1]) == (1, PHOTO), str(report)


def test_a_document_from_mongoexport_is_its_session_unless_it_is_sealed(exports):
    documents = {json.loads(line)["_id"]: line for line in dumps.read(2, "mongodb.jsonl").splitlines()}
    with pytest.raises(InvalidDocument, match="sealed"):
        Session.from_json(documents.pop("sealed"))
    assert {name: Session.from_json(line) for name, line in documents.items()} == {
        name: session for name, session in exports.items() if name != "sealed"
    }


async def test_a_row_of_sqlites_view_is_its_session(exports, sqlite_url):
    path = (await dumps.restore_sqlite(2, sqlite_url)).removeprefix("sqlite:///")
    with closing(sqlite3.connect(path)) as database:
        rows = database.execute("SELECT id, document FROM picoflow_documents").fetchall()
    assert {name: Session.from_json(document) for name, document in rows} == exports


def test_a_row_of_postgresqls_view_is_its_session(exports, postgres_url):
    asyncio.run(dumps.restore_postgres(2, postgres_url))
    rows = sql(postgres_url, "SELECT id, document FROM picoflow_documents")
    assert {name: Session.from_json(document) for name, document in rows} == exports


def test_the_published_schema_is_todays_and_accepts_every_export_of_both_formats():
    published = json.loads((ROOT / "docs/session.schema.json").read_text())
    assert published == Session.model_json_schema(), "Write the schema to that file again."
    validator = jsonschema.Draft202012Validator(published)
    for text in [*map(export_of, IDS), *(path.read_bytes() for path in dumps.folder_of(1).glob("*.json"))]:
        validator.validate(json.loads(text))
