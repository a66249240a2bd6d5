import json
from functools import partial

import pytest

from picoflow import Attachment, Limits, Session, SessionEnded
from picoflow.replay import replay_folder
from picoflow_stores.memory import MemoryStore
from tests.kit import replay_here
from tests.release import dumps
from tests.release.corpus import REVIEWER, SESSIONS, flow
from tests.release.surface import FILE, surface

CORPUS = dumps.folder_of(1)


def test_nothing_that_was_promised_is_gone_and_nothing_is_public_by_accident():
    promised, present = set(FILE.read_text().splitlines()), surface()
    assert promised - present == set()
    assert present - promised == set(), "If these are meant to be public: python -m tests.release.surface"


async def from_exports(_):
    store = MemoryStore()
    for name in SESSIONS:
        await store.save(Session.from_json((CORPUS / f"{name}.json").read_bytes()).to_change(), expected=None)
    return store


@pytest.fixture(
    params=[
        (from_exports, "sqlite"),
        (partial(dumps.restore_sqlite, 1), "sqlite"),
        (partial(dumps.restore_mongo, 1), "mongo"),
        (partial(dumps.restore_postgres, 1), "postgres"),
    ]
)
def stored(request):
    restore, kind = request.param
    return restore, request.getfixturevalue(f"{kind}_url")


def holds(value, earlier):
    """A later release may add keys, and must lose none."""
    if isinstance(earlier, dict):
        return all(key in value and holds(value[key], item) for key, item in earlier.items())
    if isinstance(earlier, list):
        return len(value) == len(earlier) and all(map(holds, value, earlier))
    return value == earlier


async def test_format_1_opens_whole_and_resumes(engines, clock, stored):
    engine = engines(flow, store=await stored[0](stored[1]), clock=clock, deps=(bought := []))
    for name in SESSIONS:
        assert holds(
            json.loads((await engine.get(name)).to_json()), json.loads((CORPUS / f"{name}.json").read_bytes())
        )
    assert (await engine.run("corpus", "consider more", session_id="running")).text == "browse ok"
    (approval,) = await engine.approvals(by=REVIEWER)
    assert (await engine.decide("paused", approval.id, "approve", by=REVIEWER)).text == "bought tea"
    await engine.work()
    assert ((await engine.get("unknown")).actions[-1].result, bought) == ("found", ["tea"])
    assert (await engine.cancel("cancelled")).status == "confirmed"
    with pytest.raises(SessionEnded):
        await engine.run("corpus", "pick x", session_id="cancelled")


async def test_the_first_commit_makes_a_session_format_2_and_changes_nothing_in_its_past(
    engines, clock, stored
):
    store, cold = await stored[0](stored[1]), Limits(cache_bytes=0)
    engine = engines(flow, store=store, clock=clock, deps=[], limits=cold, dispatch="worker")
    photo = Attachment.from_bytes(b"x", media_type="image/png")

    def repeat_the_first_request(name):
        return engine.run("corpus", "pick tea 😀", session_id=name, request_id="first", attachments=[photo])

    for name in ("running", "paused", "unknown"):
        before, reply = await engine.get(name), await repeat_the_first_request(name)
        assert (await engine.get(name)).schema_version == 1  # Neither reading nor a repeat commits.
        await engine.run("corpus", "pick jam", session_id=name)
        after = await engine.get(name)
        assert (after.schema_version, after.at(before.revision)) == (2, before)
        assert await repeat_the_first_request(name) == reply
        keys = [(action.id, action.idempotency_key) for action in after.actions]
        assert keys[:-1] == [(action.id, action.idempotency_key) for action in before.actions]
        assert len({part for key in keys for part in key}) == 2 * len(keys)
        assert len((await engine.store.load(name)).head.actions) < len(after.actions) or name == "running"
        assert (await replay_here(flow, after)).status == "same"


def test_format_1_replays():
    reports = replay_folder(CORPUS, app="tests.release.corpus:flow")
    assert [(report.status, len(report.compared) > 4) for report in reports] == [("same", True)] * 4
