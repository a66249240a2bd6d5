"""Redaction reaches every field of the document, and a field that is added later cannot be forgotten."""

import json
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import pytest
from pydantic import AwareDatetime, BaseModel

from picoflow import Attachment, Session
from picoflow.document import patch
from picoflow.document.change import Change
from picoflow.document.head import COMMIT_FIELDS, Head
from picoflow.document.journal import CommitRecords
from picoflow.document.records import PAYLOAD
from picoflow.replay import redact, replay
from tests.helpdesk import flow, helpdesk
from tests.kit import ROOT, replay_here

KEPT = {
    "Action": "id name idempotency_key approval_id scope",
    "Actor": "roles",
    "ApprovalRequest": "id action_id name role editable",
    "Call": "name id",
    "Failure": "type code where",
    "Handover": "role",
    "Head": "flow step sensitive requests memories",
    "JournalEntry": "commit_id trace_id",
    "LogRecord": "step",
    "Message": "memory branch call_id",
    "ModelCall": "step model branch",
    "Proposal": "name",
    "Reading": "value server branch",
    "RouteRecord": "step role scope",
    "Source": "server tool",
    "SubFlowEntry": "id caller",
    "Timer": "event scope",
    "TimerCall": "event",
    "ToolCall": "name step branch call_id",
    "Visit": "step",
}
"""The fields whose text or keys are the engine's ids, or names from the flow's code. Replay needs them."""

STORE_ONLY = ("outline", "archive", "prompt_edits")


class Planter:
    """Builds a session in which each field that can hold text has a marker, made from the field's name."""

    def __init__(self, as_text, as_json):
        self.as_text, self.as_json, self.planted = as_text, as_json, set()

    def record(self, kind, **given):
        if kind is Attachment:
            text = self.marker("Attachment.name")
            return Attachment(media_type="image/png", url=f"https://files.test/{text}", name=text)
        fields = {name: field for name, field in kind.model_fields.items() if name not in STORE_ONLY}
        return kind.model_validate(
            {
                name: self.value(field.annotation, f"{kind.__name__}.{name}", PAYLOAD in field.metadata)
                for name, field in fields.items()
                if name not in given
            }
            | given
        )

    def marker(self, place, form=None):
        self.planted.add(place)
        return (form or self.as_text)(f"QQ{place.replace('.', 'QQ')}QQ")

    def value(self, kind, place, is_payload):
        origin, args = get_origin(kind), [each for each in get_args(kind) if each is not NoneType]
        if place.endswith(".patch"):
            return [{"op": "add", "path": "/state/x", "value": self.marker(place, self.as_json)}]
        if place == "Source.parameters":
            return json.dumps({"enum": [self.marker(place)]})
        if origin in (Union, UnionType, Annotated):
            return self.value(args[0], place, is_payload)
        if origin in (list, tuple, Sequence):
            return [self.value(args[0], place, is_payload)]
        if origin is dict:
            key = "key" if is_payload or args[1] is str else self.marker(place)
            return {key: self.value(args[1], place, is_payload)}
        if origin is Literal:
            return args[0]
        if kind in (str, Any):
            return self.marker(place, self.as_text if kind is str else self.as_json)
        if issubclass(kind, BaseModel):
            return self.record(kind)
        return {int: 1, float: 1.0, bool: True, AwareDatetime: datetime(2030, 1, 2, tzinfo=UTC)}[kind]

    def session(self, *, knows_texts):
        head, commit = self.record(Head, schema_version=2), self.record(CommitRecords)
        self.planted -= {"Head.commit_id", "JournalEntry.patch"}  # These are set below.
        head.sensitive.append("secret")
        if knows_texts:
            head.context["secret"] = [self.marker(place) for place in sorted(self.planted)]
        changes = patch.diff({}, head.model_dump(mode="json", exclude=set(COMMIT_FIELDS)))
        entry = commit.journal[0].model_copy(update={"patch": changes})
        head.commit_id = entry.commit_id
        return Session.from_change(Change(head, [commit.model_copy(update={"journal": (entry,)})]))


def markers_in(session):
    return {".".join(found) for found in re.findall(r"QQ(\w+?)QQ(\w+?)QQ", session.to_json())}


@pytest.mark.parametrize(
    ("as_text", "as_json", "knows_texts"),
    [
        ("{}@mail.test".format, lambda marker: {f"{marker}@key.test": [f"To {marker}@mail.test."]}, False),
        ("{}@mail.test".format, lambda marker: {"deep": [{"secret": marker}]}, False),
        (str, lambda marker: {"other": f"It is {marker}."}, True),
    ],
    ids=["an address", "a sensitive field", "a sensitive value from elsewhere"],
)
def test_a_marker_in_each_field_is_replaced_unless_the_field_holds_a_name(as_text, as_json, knows_texts):
    planter = Planter(as_text, as_json)
    session = planter.session(knows_texts=knows_texts)
    assert markers_in(session) == planter.planted
    assert markers_in(redact(session)) == {
        f"{kind}.{name}" for kind, names in KEPT.items() for name in names.split()
    }


SECRETS = {
    "Zelda": "the profile, a timer's key, a post and two notes",
    "Quentin": "a timer that fired",
    "Yolanda": "a timer that waits",
    "Xavier": "a route that waited for the answer",
    "usrica": "the state and the result of a sub-flow that has finished",
    "jasmin": "the state of the present sub-flow",
    "ACIRSU": "a sub-flow's timer that was removed",
    "7946 0958": "the note of a hand-back",
}


def test_no_secret_of_a_session_that_used_every_feature_is_left(everything):
    raw, clean = everything.to_json(), redact(everything).to_json()
    assert [where for word, where in SECRETS.items() if word not in raw or word in clean] == []


async def test_a_timers_id_is_not_left_as_a_hash_of_its_secret_key(everything):
    timer = next(each for each in everything.at(8).timers if "Zelda" in each.key)
    assert timer.id not in redact(everything).to_json()


@pytest.mark.parametrize("secret", ["Al", "7", 'a"b\\c\nd', "Ünal Ö"])
async def test_a_short_or_awkward_secret_leaves_the_profile_the_timer_and_a_subflows_result(engines, secret):
    engine = engines(flow)
    for text in ("call_me", "language", "remind", "verify", "pin", "done"):
        await engine.run("helpdesk", f"{text} {secret[::-1]}", session_id="s", owner="ann")
    session = await engine.get("s")

    def values(copy):
        texts = [text for entry in copy.journal for text in (entry.prompts or {}).values() if "nick" in text]
        [notice] = [each.content for each in copy.messages if "has finished" in each.content]
        result = json.loads(notice[notice.index("{") :])
        return [json.loads(texts[-1])["nickname"], copy.timers[0].data["nickname"], result["pin"]]

    assert values(session) == [secret] * 3
    assert secret not in values(redact(session))


@pytest.mark.slow
@pytest.mark.parametrize("redacted", [False, True])
def test_it_replays_the_same_from_a_file_in_the_sandbox(everything, tmp_path, monkeypatch, redacted):
    (path := tmp_path / "s.json").write_text((redact(everything) if redacted else everything).to_json())
    monkeypatch.chdir(ROOT)
    report = replay(path, app="tests.helpdesk:flow")
    assert report.status == "same", str(report)
    assert report.compared == [entry.revision for entry in everything.journal if entry.result]


async def test_a_redacted_fork_replays_the_same(engines, everything):
    engine = engines(flow)
    assert await engine.store.save(everything.to_change(), expected=None)
    copy = await engine.fork("s", 47)
    await engine.run("helpdesk", "call_me adnaW", session_id=copy.id)
    await engine.run("helpdesk", "done", session_id=copy.id)
    await engine.run("helpdesk", "call_me adnaW", session_id=copy.id)
    copy = await engine.get(copy.id)
    assert (copy.profile_change.fields, "Wanda" in redact(copy).to_json()) == ({"nickname": "Wanda"}, False)
    assert [(await replay_here(flow, each)).status for each in (copy, redact(copy))] == ["same", "same"]


async def test_replay_notices_a_timer_hook_that_has_changed(everything):
    changed = helpdesk()
    with pytest.warns(UserWarning):
        changed.on_event("nudge")(lambda ctx, data: None)
    report = await replay_here(changed, redact(everything))
    assert (report.status, everything.journal[report.divergence.revision - 1].kind) == ("diverged", "timer")


async def test_a_secret_that_only_another_session_set_is_known_from_the_profile_that_was_read(engines):
    engine = engines(flow)
    await engine.run("helpdesk", "call_me adleZ", owner="ann")
    for text in ("language", "I am Zelda"):
        await engine.run("helpdesk", text, session_id="s", owner="ann")
    clean = redact(await engine.get("s"))
    assert "Zelda" not in clean.to_json()
    assert (await replay_here(flow, clean)).status == "same"
