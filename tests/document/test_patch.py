"""A patch gives the new value exactly, and is no larger than it has to be."""

import copy
import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from picoflow import Flow, Session, say
from picoflow.document import patch
from tests.kit import replay_here

SCALARS = st.sampled_from([0, 1, 1.0, True, False, None, "", "1", "é", "a long piece of text " * 9])
KEYS = st.sampled_from(["a", "b", "-", "0", "a/b~"])
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=6) | st.dictionaries(KEYS, inner), max_leaves=12
)


def size(value):
    return len(json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode())


def checked_diff(old, new):
    """The patch of a field of the state, once it is shown to be exact and within the bound."""
    before, after = {"state": {"it": old}}, {"state": {"it": new}}
    text = json.dumps(before)
    changes = patch.diff(before, after)
    assert json.dumps(patch.apply(before, changes)) == json.dumps(after)
    assert json.dumps(before) == text
    assert size(changes) <= size([{"op": "add", "path": "/state/it", "value": new}])
    return changes


@settings(max_examples=60)
@given(VALUES, VALUES)
def test_a_patch_between_any_two_values_is_exact_and_no_larger_than_the_new_one(old, new):
    checked_diff(old, new)


def edited(value, rng):
    if isinstance(value, list):
        items = [edited(item, rng) if rng.random() < 0.1 else item for item in value if rng.random() < 0.95]
        items.insert(rng.randint(0, len(items)), rng.choice([1, True, "new", []]))
        return items
    if isinstance(value, dict):
        keys = rng.sample(list(value), len(value)) if rng.random() < 0.3 else value
        return {key: edited(value[key], rng) for key in keys}
    return rng.choice([value, value, 1, 1.0, True])


@pytest.mark.parametrize("shared", [True, False])
def test_a_patch_of_scattered_edits_is_exact_and_no_larger_than_the_new_value(shared):
    rng, granular = random.Random(1), 0
    for _ in range(100):
        old = [{"n": rng.randint(0, 2), "text": "x" * 200, "in": [1] * rng.randint(0, 3)} for _ in range(30)]
        new = edited(old if shared else copy.deepcopy(old), rng)
        granular += len(checked_diff(old, new)) > 1
    assert granular > 80


LISTS = {
    "distinct": [{"id": n, "tags": [n]} for n in range(400)],
    "equal": [{"id": 0} for _ in range(400)],
    "equal numbers": [0] * 2000,
    "periodic": [n % 3 for n in range(2000)],
    "long runs": [n // 50 % 2 for n in range(2000)],
    "coin tosses": random.Random(1).choices([0, 1], k=2000),
    "lists": [[n % 7, [n]] for n in range(400)],
}


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("name", LISTS)
def test_removing_and_inserting_at_the_ends_of_a_list_costs_only_those_items(name, shared):
    old, rng = LISTS[name], random.Random(2)
    for _ in range(12):
        cut_front, cut_back, add_front, add_back = counts = rng.choices([0, 0, 1, 4], k=4)
        kept = (old if shared else json.loads(json.dumps(old)))[cut_front : len(old) - cut_back]
        new = rng.choices([*old[:2], "new"], k=add_front) + kept + rng.choices([*old[:2], "new"], k=add_back)
        assert len(checked_diff({"deep": [0, old]}, {"deep": [0, new]})) <= 2 * sum(counts)


def test_a_sliding_window_costs_one_removal_and_one_addition():
    assert checked_diff(list(range(500)), list(range(1, 501))) == [
        {"op": "remove", "path": "/state/it/0"},
        {"op": "add", "path": "/state/it/499", "value": 500},
    ]


def test_the_states_and_the_members_of_the_head_are_never_written_whole():
    old, new = {"a": 1, "b": 1}, {"a": 2, "b": 2}
    changes = patch.diff(*({"state": it, "step_states": {"s": it}, "usage": it} for it in (old, new)))
    parents = ["/state", "/step_states/s", "/usage"]
    assert [each["path"] for each in changes] == [f"{parent}/{key}" for parent in parents for key in "ab"]


def test_a_patch_of_one_part_has_the_paths_of_the_whole():
    assert patch.diff({"a": 1}, {"a": 2}, "/actions/57") == [
        {"op": "add", "path": "/actions/57/a", "value": 2}
    ]


def test_a_long_patch_copies_each_container_once(monkeypatch):
    copied, real = [], copy.copy
    monkeypatch.setattr(copy, "copy", lambda value: copied.append(1) or real(value))
    changes = [{"op": "add", "path": f"/items/{n}", "value": n} for n in range(200)]
    assert patch.apply({"items": []}, changes) == {"items": list(range(200))}
    assert len(copied) == 2


class Shelf(BaseModel):
    items: list[int] = []
    groups: list[dict[str, int]] = []


async def recorded(engines, flow, *messages):
    engine = engines(flow)
    for message in messages:
        await engine.run("f", message, session_id="s")
    return await engine.get("s")


@pytest.mark.parametrize("in_place", [True, False])
async def test_replay_knows_whether_a_list_written_whole_was_changed_or_replaced(engines, in_place):
    flow = Flow("f", state=Shelf)

    @flow.tool
    def fill(ctx):
        ctx.state.items = ctx.state.items if in_place else []
        ctx.state.items.extend(range(200))

    @flow.logic
    async def only(ctx):
        held = ctx.state.items
        await ctx.call(fill)
        return say(str(len(held)))

    session = await recorded(engines, flow, "go")
    assert session.journal[-1].tool_calls[0].patch[0]["path"] == "/state/items"
    assert session.messages[-1].content == ("200" if in_place else "0")
    assert (await replay_here(flow, session)).status == "same"


async def test_a_tools_few_changes_do_not_hide_what_flow_code_now_does_to_the_same_list(engines):
    def starting_with(first):
        flow = Flow("f", state=Shelf)

        @flow.tool
        def extend(ctx):
            ctx.state.items += [7, 8, 9]

        @flow.logic
        async def only(ctx):
            ctx.state.items.append(first)
            await ctx.call(extend)
            return say("ok")

        return flow

    report = await replay_here(starting_with(2), await recorded(engines, starting_with(1), "go"))
    assert [each.path for each in report.divergence.differences] == ["state.items.0"]


@pytest.mark.parametrize("key", [str, lambda name: name[::-1]], ids=["alphabetical", "another order"])
async def test_replay_sees_the_order_of_keys_in_a_value_written_whole(engines, key):
    def sorting(sorts):
        flow = Flow("f", state=Shelf)

        @flow.logic
        def only(ctx):
            if ctx.message == "fill":
                ctx.state.groups = [dict.fromkeys(["cb", "bc", "da", "ad"], 1) for _ in range(2)]
            elif sorts:
                ctx.state.groups = [dict.fromkeys(sorted(each, key=key), 1) for each in ctx.state.groups]
            return say("ok")

        return flow

    session = await recorded(engines, sorting(True), "fill", "sort")
    assert [each["path"] for each in session.journal[-1].patch] == ["/state/groups"]
    report = await replay_here(sorting(False), session)
    assert report.divergence.differences[0].path.startswith("the order of state.groups.")
    keys_sorted = Session.from_json(json.dumps(json.loads(session.to_json()), sort_keys=True))
    for each in (session, keys_sorted):
        assert (await replay_here(sorting(True), each)).status == "same"
