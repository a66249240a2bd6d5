"""An export whose timers, handover, rewinds, sub-flows or merged messages were edited by hand."""

import copy
import json
from contextlib import suppress

import pytest

from picoflow.document.head import OPTIONAL_FIELDS
from picoflow.errors import InvalidDocument, PicoflowError
from picoflow.operations.explain import explain
from picoflow.operations.session_file import read_session
from picoflow.replay import redact
from tests.helpdesk import flow
from tests.kit import replay_here
from tests.over_time.kit import ALEX

NOON = "2030-01-02T12:00:00Z"


def edited(document, path, value, folder):
    """Read a copy of the document that has another value at a path such as "timers.0.key"."""
    document = place = copy.deepcopy(document)
    *way, last = [int(part) if part.isdigit() else part for part in path.split(".")]
    for part in way:
        place = place[part]
    place[last] = value
    (file := folder / "s.json").write_text(json.dumps(document))
    return read_session(file)


@pytest.mark.parametrize(
    ("path", "value", "named"),
    [
        ("timers.0.at", "tomorrow", "timers.0.at: Input should be a valid datetime"),
        ("timers.0.colour", "red", "timers.0.colour: Extra inputs"),
        ("timers.0.revision", 99, "timers.0.revision: it must be 1 to 63"),
        ("timers.0.scope", "verify@1-0", "timers.0.scope: it must be the id of one of `subflows`"),
        ("handover.taken_by", "alex", "handover.taken_by: Input should be"),
        ("undone.0.last", 99, "undone.0: the ranges must be in order and apart, within 1 to 63"),
        ("undone.0.first", 50, "undone.0: the ranges"),
        ("subflows.0.id", "outer@1-0/verify@60-0", "subflows.0.id: it must be unique, and come after"),
        ("subflows", [], "timers.1.scope"),
        *[
            ("unanswered", {"revisions": each, "due_at": NOON}, "unanswered.revisions: they must be")
            for each in ([], [99], [3], [5, 2], [2, 2], [-1])
        ],
        ("profile_change", {"revision": 0, "at": NOON, "fields": {}}, "profile_change.revision: it must"),
        ("journal.2.closed.revisions", [5], "journal.2.closed.revisions: they must be"),
        ("journal.2.readings.0.value", "0", "journal.2.readings.0.value: no entry"),
        ("journal.12.input", {}, "journal.12.input.event: it is missing"),
        ("journal.35.input.revision", 36, "journal.35.input.revision: it must be 1 to 35"),
        ("journal.55.input", "a note", "journal.55.input: it must be an object"),
    ],
    ids=lambda value: str(value)[:28],
)
def test_a_bad_edit_is_refused_by_the_name_of_its_field(everything, tmp_path, path, value, named):
    with pytest.raises(InvalidDocument) as raised:
        edited(json.loads(everything.to_json()), path, value, tmp_path)
    assert "s.json: " in str(raised.value)
    assert named in str(raised.value)


def test_two_timers_cannot_have_one_id(everything, tmp_path):
    with pytest.raises(InvalidDocument, match=r"timers\.1\.id: another"):
        edited(json.loads(everything.to_json()), "timers.1.id", everything.timers[0].id, tmp_path)


def test_a_good_edit_becomes_a_revision_that_explain_tells(everything, tmp_path):
    session = edited(json.loads(everything.to_json()), "handover", None, tmp_path)
    last = explain(session).timeline[-1]
    assert (last.kind, [fact.what for fact in last.facts]) == ("edit", ["the handover ended"])


def paths_in(value, path):
    yield path
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, item in items:
        yield from paths_in(item, f"{path}.{key}")


def new_places(document):
    for name in sorted(OPTIONAL_FIELDS & document.keys()):
        yield from paths_in(document[name], name)
    first_of_each_kind = {entry["kind"]: n for n, entry in reversed([*enumerate(document["journal"])])}
    for index in first_of_each_kind.values():
        entry = document["journal"][index]
        for name in ("input", "closed"):
            yield from paths_in(entry[name], f"journal.{index}.{name}") if entry.get(name) else ()
        for number, change in enumerate(entry["patch"]):
            if change["path"].split("/")[1] in OPTIONAL_FIELDS and "value" in change:
                yield f"journal.{index}.patch.{number}.value"


@pytest.mark.slow
@pytest.mark.parametrize("value", [None, "x", 999, []])
async def test_no_value_in_any_of_these_fields_ends_in_a_traceback(engines, tmp_path, value):
    engine = engines(flow)
    for text in ("call_me x", "later nudge", "verify", "pin x"):
        last = await engine.run("helpdesk", text, session_id="s", owner="ann")
        await engine.work()
    await engine.take_over("s", by=ALEX)
    await engine.hand_back("s", by=ALEX, note="Done.")
    await engine.rewind("s", last.revision, force=True)
    await engine.take_over("s", by=ALEX)
    document, refused = json.loads((await engine.get("s")).to_json()), 0
    for path in new_places(document):
        try:
            session = edited(document, path, value, tmp_path)
        except InvalidDocument:
            refused += 1
            continue
        assert len(explain(redact(session), text=True).timeline) == session.revision, path
        with suppress(PicoflowError):
            await replay_here(flow, session)
    assert refused > 20
