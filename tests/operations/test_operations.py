import json
import re
from datetime import datetime, timedelta, timezone

import pytest

from picoflow import Session, TurnFailed
from picoflow.actions.proposals import digest_of
from picoflow.operations.explain import explain
from picoflow.operations.migrate import MigrationReport, migrate
from picoflow.operations.placeholders import Placeholders
from picoflow.operations.purge import purge
from picoflow.replay import redact
from picoflow.sessions import copies
from picoflow.store import Query
from picoflow.testing import ScriptedModel
from picoflow_stores.memory import MemoryStore
from tests.actions.conftest import Desk, desk  # noqa: F401
from tests.kit import counting_flow, said
from tests.replay.conftest import session  # noqa: F401

# ruff: noqa: F811


def test_redaction_reaches_every_revision_and_keeps_types_and_digests(session):
    clean = Session.from_json(redact(session).to_json())
    for secret in ("zelda", "7946 0958", "4111 1111", '"pin":42', 'pin\\":42'):
        assert secret in session.to_json().lower()
        assert secret not in clean.to_json().lower()
    guest = clean.state["guest"]
    assert (clean.actions[0].args["guest"], clean.at(2).state["guest"]) == (guest, guest)
    assert guest in said(clean)[0]
    assert isinstance(clean.state["pin"], int)
    assert clean.actions[0].digest == digest_of("ship", clean.actions[0].args)
    assert clean.at(clean.revision) == clean


@pytest.mark.parametrize(
    "personal",
    [
        "Ann.Lee+x@mail.co.uk",
        "+351 912 345 678",
        "(415) 555-0134",
        "415.555.0134",
        "07946095812",
        "4111-1111-1111-1111",
        "378282246310005",
    ],
)
@pytest.mark.parametrize(
    "sentence", ["It is {}.", "tel:{}, thanks", '{{"to":"{}"}}', "2030-01-04 {} 2030-01-05", "{} 12/31"]
)
def test_what_looks_personal_is_replaced_the_same_way_wherever_it_stands(personal, sentence):
    stand_ins = Placeholders([])
    stand_in = stand_ins.text(personal)
    assert stand_in != personal
    assert personal not in stand_ins.text(sentence.format(personal))
    assert stand_in in stand_ins.text(sentence.format(personal)) or sentence.endswith("12/31")


@pytest.mark.parametrize(
    "harmless",
    [
        "2030-01-04 2030-01-07",
        "2030-01-04T09:00:00.123456Z",
        "€1122.00",
        "3.14159265358",
        "M-1001",
        "f230da4712345678901a",
    ],
)
def test_dates_prices_and_ids_are_left_alone(harmless):
    assert Placeholders([]).text(harmless) == harmless


@pytest.mark.parametrize("stage", ["pending", "queued", "unknown"])
async def test_a_copy_beside_a_worker_books_nothing(desk, clock, stage):
    await (desk.request() if stage == "pending" else desk.approved(bounds={"cost": {"max": 900}}))
    if stage == "unknown":
        desk.vendor.lose_responses = 1
        await desk.engine.work()
    original, before = await desk.engine.get("s"), await desk.booked()
    await desk.engine.delete("s", force=True)
    await copies.save_copy(desk.store, original, "import", "s", clock())
    assert (await desk.engine.work(), await desk.engine.approvals()) == (0, [])
    await desk.say("North on Friday")
    await desk.engine.work()
    copy = await desk.engine.get("s")
    assert (await desk.booked(), copy.origin.revision) == (before, original.revision)
    assert copy.at(original.revision) == original


async def test_migrating_can_be_interrupted_and_run_again(engines, store, clock):
    desk = Desk(engines, source := MemoryStore(), clock)
    await desk.approved()
    counting = engines(counting_flow(), store=source)
    for name in "abc":
        await counting.run("count", "one", session_id=name)

    def interrupt(stage, done, total):
        if done == 2:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        await migrate(source, store, interrupt)
    await counting.run("count", "two", session_id="c")
    assert await migrate(source, store, lambda *_: None) == MigrationReport(
        copied=3, already_there=1, verified=4
    )
    assert await engines(store=store).get("c") == await counting.get("c")
    await desk.restart(store=store).work()
    assert len(await desk.booked()) == 1
    assert list((await migrate(source, store, lambda *_: None)).problems) == ["s"]


async def test_purging_spares_what_became_active_or_is_unsettled(desk, engines, clock):
    await desk.approved()
    desk.vendor.lose_responses = 1
    await desk.engine.work()
    counting = engines(counting_flow(), store=desk.store, clock=clock)
    for name in ("waking", "zombie"):
        await counting.run("count", "one", session_id=name)
    assert len([each async for each in purge(desk.store, Query(), dry_run=True)]) == 3
    results = {}
    async for name, why in purge(desk.store, Query(), dry_run=False):
        results[name] = why
        await counting.run("count", "two", session_id="waking")
    assert results == {"zombie": None, "waking": "it became active", "s": "it has an unsettled effect"}
    assert {found.id for found in await counting.sessions()} == {"waking", "s"}


def test_a_file_with_other_offsets_and_key_order_is_explained_alike(session):
    def shifted(match):
        return datetime.fromisoformat(match[0]).astimezone(timezone(timedelta(hours=5.5))).isoformat()

    text = re.sub(r'(?<="at": ")[^"]+', shifted, json.dumps(json.loads(session.to_json()), sort_keys=True))
    assert "+05:30" in text
    assert (
        explain(Session.from_json(text), text=True).model_dump_json()
        == explain(session, text=True).model_dump_json()
    )


async def test_explain_tells_pauses_from_errors_and_says_what_it_cannot_tell(engines, clock):
    desk = Desk(engines, MemoryStore(), clock)
    await desk.request("North on Friday, please")
    story = explain(await desk.engine.get("s"), text=True)
    assert story.standing[0].endswith("paused for approval; never started")
    assert [fact.type for fact in story.timeline[1].facts[:4]] == ["message", "step", "model", "tool"]
    assert not any(fact.type in ("error", "stop") for moment in story.timeline for fact in moment.facts)
    assert (story.chains[-1].causes[0].what, story.chains[-1].causes[0].text) == (
        "the user wrote",
        "North on Friday, please",
    )

    await desk.approved("South on Monday", args={"cost": 1}, note="said the reviewer")
    desk.vendor.lose_responses = 1
    await desk.engine.work()
    with pytest.raises(TurnFailed):
        await desk.restart(model=ScriptedModel()).run("maintenance", "well, said the user", session_id="s")
    session = await desk.engine.get("s")
    first, _, corrected, error = [
        chain for chain in explain(session, text=True).chains if "job" not in chain.subject
    ]
    assert (first.verdict, first.causes[-2].text) == ("superseded; never started", "South on Monday")
    assert (corrected.verdict, corrected.causes[0].text) == (
        "started; the record cannot tell whether it happened",
        "South on Monday",
    )
    assert [cause.what for cause in error.causes] == [
        "the user wrote",
        "desk asked scripted, and failed with ModelError",
        "ModelError",
    ]
    bare = explain(session).model_dump_json()
    assert json.loads(bare)["version"] == 1
    assert not any(word in bare for word in ("said the", "North", "South", "kim"))
