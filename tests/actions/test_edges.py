"""Places where two rules meet: holds and endings, stops and repeats, JSON and types."""

import asyncio

import pytest
from pydantic import BaseModel, Field, field_validator

from picoflow import Approval, Flow, Limits, SessionEnded, TurnCancelled, TurnFailed, finish, say
from picoflow.errors import SessionFull
from picoflow.testing import FunctionModel, ScriptedModel, call
from tests.actions.test_effects import shop, statuses
from tests.kit import GUEST, Gate, Tally, holding


class Line(BaseModel):
    qty: int = Field(1, alias="quantity")


class Basket(BaseModel):
    budget: float = 0
    lines: list[Line] = []


async def test_an_effect_gets_exactly_the_values_that_were_approved(engines):
    flow, got = Flow("f", model=ScriptedModel(call("buy", line={"quantity": 5}), "Asked", "Done")), []

    @flow.step("only").effect(approval=Approval(), depends_on=None)
    def buy(ctx, line: Line, note: str = None):  # noqa: RUF013
        got.append((line.qty, note))

    (approval,) = (await (engine := engines(flow)).run("f", "go", session_id="s", owner="guest")).approvals
    await engine.decide("s", approval.id, "approve", by=GUEST)
    assert (approval.args["line"], got) == ({"qty": 5}, [(5, None)])


class Drifting(BaseModel):
    amount: int

    @field_validator("amount")
    @classmethod
    def add_tax(cls, amount):
        if amount < 0:
            raise ValueError(f"{amount} is private")
        return amount * 2


async def test_arguments_that_drift_are_refused_and_a_validators_words_go_only_to_the_model(engines):
    flow = Flow("f", model=(model := ScriptedModel(*(call("pay", what={"amount": n}) for n in (-1, 1)))))

    @flow.step("only").effect
    def pay(ctx, what: Drifting): ...

    flow.on_event("e")(lambda ctx, data: ctx.propose(pay, {"amount": -1}))
    with pytest.raises(TurnFailed, match="change when validated again"):
        await (engine := engines(flow)).run("f", "go", session_id="s")
    assert "-1 is private" in model.requests[1].messages[-1].content
    with pytest.raises(TurnFailed, match="a validator refused it") as caught:
        await engine.send("s", "e")
    assert "private" not in str(caught.value)


async def test_loosely_assigned_state_neither_supersedes_nor_breaks_the_session(engines):
    flow = Flow("f", state=Basket)
    buy = flow.effect(name="buy", approval=Approval(), depends_on=lambda basket: basket.budget)(
        lambda ctx: None
    )

    @flow.logic
    def only(ctx):
        if ctx.message == "set":
            ctx.state.budget, ctx.state.lines = 400, [{"qty": 2, "vendor_extra": 1}]
            ctx.propose(buy)

    await (engine := engines(flow)).run("f", "set", session_id="s", owner="guest")
    assert len((await engine.run("f", "unrelated", session_id="s")).approvals) == 1


async def test_repeating_a_stopped_request_does_not_carry_it_on(engines, store):
    flow, sent = shop()
    first = asyncio.ensure_future(
        engines(flow, store=holding(store, "claim", gate := Gate())).run(
            "shop", "a", session_id="s", request_id="r"
        )
    )
    await gate.reached()
    eager = engines(flow, store=store, model=FunctionModel(lambda request: call("send", item="a")))
    assert (await eager.cancel("s")).status == "confirmed"
    gate.open()
    for attempt in (first, eager.run("shop", "a", session_id="s", request_id="r")):
        with pytest.raises(TurnCancelled):
            await attempt
    assert sent == []


async def test_a_finished_job_is_not_delivered_once_the_request_has_changed(engines, store):
    flow, delivered = Flow("f", state=Tally), []
    research = flow.job(name="research", depends_on=lambda state: state.seen)(lambda ctx: "north")
    research.on_outcome(lambda ctx, outcome: delivered.append(outcome))
    flow.logic(name="only")(
        lambda ctx: ctx.propose(research) and None if ctx.message == "go" else ctx.state.seen.append("south")
    )
    await (engine := engines(flow, store=store, dispatch="worker")).run("f", "go", session_id="s")
    worker = asyncio.ensure_future(
        engines(flow, store=holding(store, "outcome", gate := Gate(), after=True)).work()
    )
    await gate.reached()
    await engine.run("f", "change", session_id="s")
    gate.open()
    await worker
    assert (delivered, (await engine.get("s")).due_at) == ([], None)


def confirmed_shop():
    flow, sent = shop(approval=Approval(), depends_on=None)
    flow.on_event("close")(lambda ctx, data: finish())
    return flow, sent


async def pending(engine):
    return (await engine.run("shop", "a", session_id="s", owner="guest")).approvals[0].id


async def test_a_caller_who_gives_up_on_a_message_holds_effects_and_the_next_message_runs_them(
    engines, store
):
    flow, sent = confirmed_shop()
    approval, gate = await pending(engine := engines(flow, store=store)), Gate()
    turn = asyncio.ensure_future(
        engines(flow, store=store, model=FunctionModel(lambda _: gate.passing())).run(
            "shop", "change it", session_id="s"
        )
    )
    await gate.reached()
    turn.cancel()
    await asyncio.wait([turn])
    await engine.decide("s", approval, "approve", by=GUEST)
    assert (await engine.work(), sent) == (0, [])
    assert "receipt a" in (await engine.run("shop", "", session_id="s")).text


async def test_what_is_held_when_a_session_finishes_is_blocked_and_not_left_waiting(engines):
    flow, sent = confirmed_shop()
    await pending(engine := engines(flow))
    with pytest.raises(TurnFailed):
        await engines(flow, store=engine.store, model=ScriptedModel()).run(
            "shop", "change it", session_id="s"
        )
    await engine.send("s", "close")
    assert (await statuses(engine), await engine.approvals(), sent) == (["blocked"], [], [])


async def test_a_message_that_loses_to_a_finish_holds_nothing(engines, store):
    flow, sent = confirmed_shop()
    approval = await pending(engine := engines(flow, store=store))
    late = asyncio.ensure_future(
        engines(flow, store=holding(store, "message", gate := Gate())).run("shop", "", session_id="s")
    )
    await gate.reached()
    await engine.send("s", "close")
    gate.open()
    with pytest.raises(SessionEnded):
        await late
    await engine.decide("s", approval, "approve", by=GUEST)
    assert len(sent) == 1


async def test_a_decision_on_a_full_session_reports_its_booking(engines):
    flow, _ = confirmed_shop()
    flow.find_action("send").on_outcome(lambda ctx, outcome: say("x" * 20_000))
    approval = await pending(engine := engines(flow, limits=Limits(document_bytes=100_000)))
    with pytest.raises(SessionFull):
        while True:
            await engine.run("shop", " " * 5_000, session_id="s")
    assert [
        action.status for action in (await engine.decide("s", approval, "approve", by=GUEST)).actions
    ] == ["succeeded"]


async def test_awaiting_something_cancelled_is_an_ordinary_failure(engines):
    async def doomed(ctx):
        (future := asyncio.get_running_loop().create_future()).cancel()
        await future

    flow = Flow("f")
    job, tool = flow.job(doomed), flow.tool(name="tool")(doomed)
    flow.logic(name="only")(lambda ctx: ctx.propose(job) and None if ctx.message == "job" else ctx.call(tool))
    await (engine := engines(flow, dispatch="worker")).run("f", "job", session_id="s")
    await engine.work()
    assert await statuses(engine) == ["failed"]
    assert [event.type async for event in engine.stream("f", "tool", session_id="s")] == [
        "tool",
        "tool_finished",
        "failed",
    ]
