"""The order of a dict's keys is part of its value."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from picoflow import Flow, Session, say
from picoflow.document import patch
from picoflow.operations.redaction import redact
from picoflow.operations.session_file import record_manual_edit
from tests.kit import replay_here

DICTS = st.recursive(
    st.integers(0, 1), lambda inner: st.dictionaries(st.sampled_from(["a", "b", "-", "0", "a/b"]), inner)
)


@given(DICTS, DICTS)
def test_a_patch_keeps_the_order_of_keys_and_changes_neither_side(old, new):
    before = json.dumps(old)
    assert json.dumps(patch.apply([old], patch.diff([old], [new]))) == json.dumps([new])
    assert json.dumps(old) == before


def test_sending_one_key_to_the_end_costs_one_operation_and_no_value():
    changes = patch.diff({"a": "long", "b": 1, "c": 2}, {"b": 1, "c": 2, "a": "long"})
    assert changes == [{"op": "move", "from": "/a", "path": "/a"}]


class Board(BaseModel):
    scores: dict[str, int] = {}
    note: str = ""


def ranking(by, *, sorts=True):
    flow = Flow("f", state=Board)

    def rank(ctx):
        if sorts:
            ctx.state.scores = dict(sorted(ctx.state.scores.items(), key=lambda pair: pair[1]))

    tool = flow.tool(rank)

    @flow.logic
    async def only(ctx):
        if ctx.message == "fill":
            ctx.state.scores = {"z@example.com": 3, "a": 2, "m": 1}
        elif ctx.message == "rank":
            await ctx.call(tool) if by == "tool" else rank(ctx)
        return say(" ".join(ctx.state.scores) if ctx.message == "list" else "ok")

    return flow


async def recorded(engine, *messages):
    for message in messages:
        await engine.run("f", message, session_id="s")
    return await engine.get("s")


@pytest.mark.parametrize("by", ["logic", "tool"])
async def test_a_sorted_dict_stays_sorted(engines, store, by):
    await recorded(engines(ranking(by), store=store), "fill", "rank")
    session = await recorded(engines(ranking(by), store=store), "list")
    assert session.messages[-1].content == "m a z@example.com"
    assert list(session.at(2).state["scores"]) == ["z@example.com", "a", "m"]
    assert list(session.at(3).state["scores"]) == ["m", "a", "z@example.com"]
    assert (await replay_here(ranking(by), session)).status == "same"


@pytest.mark.parametrize("by", ["logic", "tool"])
async def test_a_file_with_sorted_keys_is_the_same_session(engines, by):
    session = await recorded(engines(ranking(by)), "fill", "rank", "list")
    opened = record_manual_edit(Session.from_json(json.dumps(json.loads(session.to_json()), sort_keys=True)))
    assert opened == session
    assert (await replay_here(ranking(by), opened)).status == "same"


async def test_code_that_no_longer_sorts_has_diverged(engines):
    session = await recorded(engines(ranking("logic")), "fill", "rank")
    report = await replay_here(ranking("logic", sorts=False), session)
    assert [each.path for each in report.divergence.differences] == ["the order of state.scores"]


async def test_a_key_that_a_tool_moved_is_redacted(engines):
    session = await recorded(engines(ranking("tool")), "fill", "rank")
    assert "z@example.com" not in redact(session).to_json()
