"""What a turn does with a large state, in counts."""

import json
from collections import Counter
from datetime import UTC, datetime

import pytest
from pydantic import (
    BaseModel,
)

from picoflow import Approval, Flow
from picoflow.document.codec import Codec
from picoflow.document.tracked_state import TrackedState
from picoflow.models.protocol import Identity
from picoflow.sessions.compatibility import migrate
from picoflow.sessions.creation import new_session_draft
from picoflow.testing import FunctionModel, call
from picoflow.turn.typed_state import TypedState
from tests.kit import replay_here

NOON = datetime(2030, 1, 2, 12, tzinfo=UTC)


@pytest.fixture
def conversions(monkeypatch):
    """The name of each conversion of a state with over half of its 400 rows."""
    found = []

    def counting(name, is_large):
        real = getattr(Codec, name)

        def counted(codec, value, *args):
            found.extend([name] if is_large(value) else [])
            return real(codec, value, *args)

        monkeypatch.setattr(Codec, name, counted)

    counting("decode_text", lambda text: text.count(b"amount") > 200)
    for name in ("writes_as", "encode", "encode_unchecked", "encode_twice"):
        counting(name, lambda value: len(getattr(value, "rows", ())) > 200)
    return found


class Row(BaseModel):
    amount: int
    at: datetime = NOON


class Ledger(BaseModel):
    rows: list[Row] = []
    customer: str = "kim"


def ledger_flow():
    def reply(request):
        last = request.messages[-1]
        return call("work", what=last.content) if last.role == "user" else "ok"

    flow = Flow("f", state=Ledger, model=FunctionModel(reply))

    @flow.effect(depends_on=lambda ledger: ledger.customer, approval=Approval(role="clerk"))
    def bill(ctx): ...

    @flow.step("only").tool
    def work(ctx, what: str):
        if what == "fill":
            ctx.state.rows = [Row(amount=n) for n in range(400)]
        elif what == "propose":
            ctx.propose(bill)
        elif what == "slide":
            ctx.state.rows.pop(0)
            ctx.state.rows.append(Row(amount=-1))
            ctx.state.rows[100].amount += 1

    return flow


@pytest.mark.parametrize("cold", [False, True])
@pytest.mark.parametrize(
    ("before", "message", "loads"),
    [("idle", "idle", 1), ("idle", "slide", 1), ("propose", "idle", 1), ("propose", "slide", 3)],
)
async def test_a_turn_converts_a_large_state_a_fixed_number_of_times(
    engines, conversions, before, message, loads, cold
):
    engine = engines(ledger_flow())
    for earlier in ("fill", before):
        await engine.run("f", earlier, session_id="s")
    engine = engines(ledger_flow(), store=engine.store) if cold else engine
    conversions.clear()
    await engine.run("f", message, session_id="s")
    assert Counter(conversions) == {"decode_text": loads, "writes_as": 1}
    session = await engine.get("s")
    assert len(json.dumps([session.journal[-1].patch, session.journal[-1].tool_calls[0].patch])) < 800
    assert (await replay_here(ledger_flow(), session)).status == "same"


def test_a_state_that_was_read_from_another_revision_is_not_used():
    earlier = {"state": TrackedState(Ledger, {"rows": [], "customer": "kim"}, "state")}
    assert (
        TypedState(ledger_flow(), {"rows": [], "customer": "lee"}, {}, 64, earlier, None).state.customer
        == "lee"
    )


def test_a_migration_changes_each_of_two_items_that_were_one_object():
    first, second = (Flow("f", state=Ledger, version=number) for number in (1, 2))
    first.step("only"), second.step("only")

    @second.migrate(1)
    def to_cents(old):
        for row in old.state["rows"]:
            row["amount"] *= 100

    draft = new_session_draft(first, Identity(session_id="s"), NOON)
    draft.head.state = {"rows": [{"amount": 1}] * 2}
    migrate(draft, second)
    assert draft.head.state == {"rows": [{"amount": 100}] * 2}
