import copy
import enum
import json
from datetime import datetime
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field, SecretStr

from picoflow import Flow, Session, TurnFailed, say
from picoflow.document import patch
from picoflow.document.json_values import canonical, depth_of, to_json_value
from picoflow.errors import IncompatibleSession, InvalidDocument, InvalidInput
from tests.kit import counting_flow

KEYS = st.sampled_from(["a", "-", "0", "~1", "a/b", ""])
JSON = st.recursive(
    st.sampled_from([None, True, False, 0, 1, 1.0, "", "x"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
)


@given(JSON, JSON)
def test_a_patch_leads_exactly_from_one_value_to_the_other(old, new):
    changes = patch.diff({"v": old}, {"v": new})
    kept = copy.deepcopy(old)
    assert canonical(patch.apply({"v": old}, changes)) == canonical({"v": new})
    assert canonical(old) == canonical(kept)


class Size(enum.Enum):
    LARGE = "L"


class Everything(BaseModel):
    text: str = Field("", alias="Text")
    price: Decimal = Decimal(0)
    when: datetime | None = None
    size: Size | None = None
    tags: set[str] = set()
    big: int = 0
    by_number: dict[int, str] = {}
    loose: dict[str, Any] = {}
    ratio: float = 0


def setting(values):
    flow, seen = Flow("f", state=Everything), []

    @flow.logic
    def only(ctx):
        seen.append(ctx.state)
        for name, value in values.items() if ctx.message == "set" else ():
            setattr(ctx.state, name, value)
        return say(ctx.message)

    return flow, seen


async def test_typed_state_comes_back_as_it_went_in(engines, store):
    values = {
        "text": "NUL \0 and 😀",
        "price": Decimal("0.10"),
        "when": datetime(2030, 6, 1, 8, 0, 0, 123456, ZoneInfo("Asia/Kolkata")),
        "size": Size.LARGE,
        "tags": {"b", "c", "a"},
        "big": 2**100,
        "by_number": {7: "seven"},
        "loose": {"a.b": {"$ref": "x", "$id": 1}, "\0": [1.0]},
    }
    flow, seen = setting(values)
    await engines(flow, store=store).run("f", "set", session_id="s")
    engine = engines(flow, store=store)
    assert (await engine.run("f", "lone \ud800 surrogate", session_id="s")).text == "lone \ufffd surrogate"
    assert {name: getattr(seen[-1], name) for name in values} == values
    assert str(seen[-1].price) == "0.10"
    assert seen[-1].when.utcoffset() == values["when"].utcoffset()
    assert (await engine.get("s")).state["tags"] == ["a", "b", "c"]


def nested(depth):
    return {"k": nested(depth - 1)} if depth else 1


@pytest.mark.parametrize(
    ("values", "path"),
    [
        ({"ratio": float("nan")}, "state.ratio"),
        ({"loose": {"x": [1, float("inf")]}}, r"state.loose.x\[1\]"),
        ({"loose": {"x": object()}}, "state.loose.x is of type object"),
        ({"loose": {"x": SecretStr("kept as asterisks")}}, "state.loose.x"),
        ({"loose": nested(70)}, "json_depth"),
        ({"big": "not a number"}, "big: "),
    ],
)
async def test_state_that_cannot_be_kept_fails_the_turn_by_path(engines, store, values, path):
    engine = engines(setting(values)[0], store=store)
    with pytest.raises(TurnFailed, match=path):
        await engine.run("f", "set", session_id="s")
    assert (await engine.run("f", "still works", session_id="s")).text == "still works"


@pytest.mark.parametrize("bad", [{"$ne": None}, 7, b"s", "", "a\0b", "\ud800", "x" * 300])
async def test_an_id_that_is_not_a_plain_string_never_reaches_the_store(engines, bad):
    class Untouchable:
        async def close(self): ...

    engine = engines(counting_flow(), store=Untouchable())
    for attempt in (
        engine.run("count", "hi", session_id=bad),
        engine.run("count", "hi", owner=bad),
        engine.get(bad),
        engine.cancel(bad),
        engine.delete(bad, force=True),
        engine.sessions(owner=bad),
    ):
        with pytest.raises(InvalidInput, match="printable"):
            await attempt


@pytest.fixture
async def history(engines):
    engine, sessions = engines(counting_flow()), []
    for text in ("première", "second", "third"):
        await engine.run("count", text, session_id="s")
        sessions.append(await engine.get("s"))
    return sessions


def test_any_earlier_revision_can_be_rebuilt(history):
    assert [history[-1].at(earlier.revision) for earlier in history] == history
    assert history[-1].at(1).messages == []
    with pytest.raises(InvalidInput, match="1 to 4"):
        history[-1].at(5)


def test_a_document_fits_its_schema(history):
    jsonschema.validate(json.loads(history[-1].to_json()), Session.model_json_schema())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(
            json.loads(history[-1].to_json()) | {"status": "paused"}, Session.model_json_schema()
        )


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: json.dumps(json.loads(text), sort_keys=True),
        lambda text: json.dumps([{"id": "s", "document": text}]),
    ],
)
def test_a_file_as_people_save_it_is_the_same_session(history, saved):
    assert Session.from_json(saved(history[-1].to_json(indent=2))) == history[-1]


@pytest.mark.parametrize(
    ("damage", "place"),
    [
        (lambda text: text[:900], r"line \d+ column \d+"),
        (lambda text: text.replace('"role": "tool"', '"role": "robot"'), "memories.main.messages.2.role"),
        (lambda text: text.replace('"step_states"', '"stepstates"', 1), "stepstates"),
        (lambda text: text.replace('"revision": 4', '"revision": 5', 1), "journal"),
        (lambda text: text.replace('"cost": 0.0', '"cost": NaN', 1), "usage.cost"),
        (lambda text: "[" * 100_000, "JSON"),
    ],
)
def test_a_broken_file_names_the_place(history, damage, place):
    with pytest.raises(InvalidDocument, match=place):
        Session.from_json(damage(history[-1].to_json(indent=2)))


def test_a_file_in_a_newer_format_is_refused_by_name():
    with pytest.raises(IncompatibleSession, match="schema_version 3"):
        Session.from_json('{"schema_version": 3, "id": "s", "something_new": 1}')


AWKWARD = st.text('[]{}"\\,é\n', max_size=5)


@given(
    st.recursive(
        AWKWARD | st.none(),
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(AWKWARD, inner, max_size=3),
        max_leaves=12,
    )
)
def test_the_depth_of_json_text_is_the_least_that_its_value_needs_whatever_is_in_its_strings(value):
    depth = depth_of(json.dumps(value).encode())
    assert to_json_value(value, "it", depth) == value
    if depth:
        with pytest.raises(InvalidInput, match="nested deeper"):
            to_json_value(value, "it", depth - 1)
