"""`engine.rewind` and `engine.fork`."""

import asyncio
from datetime import timedelta

import pytest
from pydantic import BaseModel

from picoflow import Actor, Approval, Budget, Flow, Limits, finish, goto, say
from picoflow.errors import (
    BudgetExceeded,
    InvalidInput,
    NotAuthorized,
    RewindRefused,
    SessionEnded,
    SessionFull,
    StaleDecision,
    TurnCancelled,
)
from picoflow.testing import FunctionModel
from tests.kit import KIM, Gate, PlainStore, holding
from tests.over_time.kit import ALEX, gates_for, listener, recording, started, transcript
from tests.turn.kit import ASK_IN_CHAT, assert_replays, cancelling, clerk, help_desk, write

HOUR = timedelta(hours=1)


def noting(model=None, **options):
    """A flow that keeps each message in its state."""
    flow, step, model = help_desk(model=model or listener(), **options)
    flow.on_message(lambda ctx, text: ctx.state.notes.append(text))
    return flow, step, model


def notices(request):
    return " ".join(each.content for each in request.messages if each.role == "notice")


@pytest.mark.parametrize("on_busy", ["queue", "merge"])
async def test_it_brings_back_the_step_the_state_and_the_history_and_erases_nothing(engines, store, on_busy):
    flow, _, _ = noting(on_busy=on_busy)
    flow.step("other")
    flow.on_message(lambda ctx, text: goto("other") if text == "b" else None)
    first = await write(engine := engines(flow, store=store), "a")
    second = await write(engine, "b", request_id="r")
    before = await engine.get("s")
    reply = await engines(store=store).rewind("s", first.revision, by=KIM)
    session = await engine.get("s")
    assert (reply.step, reply.revision, session.state["notes"]) == ("desk", before.revision + 1, ["a"])
    assert (session.messages, session.usage, session.journal[-1].actor) == (
        before.messages,
        before.usage,
        KIM,
    )
    assert await write(engine, "b", request_id="r") == second
    assert (await write(engine, "c")).text == "a+c"
    assert (await write(engines(flow, store=store), "d")).text == "a+c+d"
    assert await transcript(engine) == ["a", "a", "c", "a+c", "d", "a+c+d"]
    await assert_replays(flow, engine)


async def test_it_can_be_undone_and_repeated_without_growing_the_head(engines):
    flow, _, _ = noting()
    first = await write(engine := engines(flow, store=PlainStore()), "a")
    second = await write(engine, "b")
    for text in "cde":
        await engine.rewind("s", first.revision)
        await write(engine, text)
    assert len((await engine.get("s")).undone) == 1
    await engine.rewind("s", second.revision)
    assert (await write(engine, "f")).text == "a+b+f"
    await assert_replays(flow, engine)


async def test_going_back_to_the_start_enters_the_first_step_again(engines, store):
    flow, step, _ = noting()
    step.on_enter(lambda ctx: ctx.state.notes.append("entered"))
    await write(engine := engines(flow, store=store), "a")
    await engine.rewind("s", 1)
    for text in "bc":
        await write(engines(flow, store=store), text)
    assert (await engine.get("s")).state["notes"] == ["b", "entered", "c"]
    await assert_replays(flow, engine)


@pytest.mark.parametrize("warm", [True, False])
async def test_a_window_and_its_summary_go_back_too(engines, store, warm):
    flow, _, model = noting()
    flow.memory(
        window=4, summarize=True, model=FunctionModel(lambda request: request.messages[0].content[-20:])
    )
    engine, long = engines(flow, store=store), "x" * 30_000  # MongoDB seals a history of this size.
    first = await write(engine, "a")
    for number in range(6):
        await write(engine, f"{long} secret {number}")
    await engine.rewind("s", first.revision)
    assert (await write(engine if warm else engines(flow, store=store), "b")).text == "a+b"
    assert "secret" not in notices(model.requests[-1])


@pytest.mark.parametrize("same_engine", [True, False])
async def test_it_ends_the_turn_in_flight(engines, store, same_engine):
    flow, _, _ = noting(listener(gates := gates_for("slow")))
    first = await write(engine := engines(flow, store=store), "a")
    turn = await started(write(engine, "slow"), gates["slow"])
    await (engine if same_engine else engines(store=store)).rewind("s", first.revision)
    with pytest.raises(TurnCancelled):
        await turn
    assert (await write(engine, "b")).text == "a+b"
    assert await transcript(engine) == ["a", "a", "b", "a+b"]
    await assert_replays(flow, engine)


@pytest.mark.parametrize("caller_leaves", [False, True])
async def test_a_message_in_flight_that_is_edited_neither_shows_nor_holds_the_edits_effect(
    engines, store, caller_leaves
):
    flow, step, _ = noting(clerk())
    cancelling(step, cancelled := [])
    first = await write(engine := engines(flow, store=store, dispatch="worker"), "hi")
    slow = engines(flow, store=holding(store, "message", gate := Gate()), limits=Limits(cache_bytes=0))
    turn = await started(write(slow, "cancel 1"), gate)
    await engine.rewind("s", first.revision)
    await write(engine, "cancel 3")
    edited = await transcript(engine)
    if caller_leaves:
        turn.cancel()
    gate.open()
    await asyncio.gather(turn, return_exceptions=True)
    assert (await transcript(engine), (await engine.get("s")).messages[-1].content) == (edited, "cancel 1")
    await engine.work()
    assert cancelled == ["3"]
    await assert_replays(flow, engine)


async def test_it_withdraws_what_is_open_and_tells_the_model_only_of_what_it_knew(engines, store):
    flow, step, model = noting(recording(clerk()))
    cancelling(step, cancelled := [], **ASK_IN_CHAT)
    first = await write(engine := engines(flow, store=store), "cancel 1")
    await write(engine, "cancel 2")
    await engine.rewind("s", first.revision)
    await write(engines(flow, store=store), "yes")
    assert (cancelled, [each.status for each in (await engine.get("s")).approvals]) == ([], ["revoked"] * 2)
    assert notices(model.requests[-1]).startswith('cancel_order {"order_id":"1"} was cancelled')
    assert '"2"' not in notices(model.requests[-1])
    await assert_replays(flow, engine)


async def test_a_notice_that_was_taken_back_is_given_again(engines, store):
    flow, step, model = noting(recording(clerk()))
    cancelling(step, [], approval=Approval(role="supervisor"), depends_on=lambda case: len(case.notes))
    first = await write(engine := engines(flow, store=store), "cancel 1")
    for text in "a", "b":
        await write(engine, text)
    await engines(store=store).rewind("s", first.revision)
    await write(engine, "c")
    assert notices(model.requests[-1]).count("was superseded") == 1
    await assert_replays(flow, engine)


@pytest.mark.parametrize(
    ("happening", "named"),
    [
        ("effect", 'effect "cancel_order" was started'),
        ("rejection", 'effect "cancel_order" was delivered'),
        ("event", 'event "ping"'),
        ("timer", 'timer "ping"'),
        ("handover", "handover"),
    ],
)
async def test_what_cannot_be_undone_refuses_it_unless_it_is_forced(engines, store, clock, happening, named):
    flow, step, model = noting(recording(clerk()))
    cancelling(step, cancelled := [], approval=Approval(role="supervisor"), depends_on=None)
    flow.on_event("ping")(lambda ctx, data: say("pong"))
    step.on_enter(lambda ctx: ctx.schedule("ping", after=HOUR))
    first = await write(engine := engines(flow, store=store, clock=clock), "hi")
    if happening in ("effect", "rejection"):
        [asked] = (await write(engine, "cancel 1")).approvals
        await engine.decide("s", asked.id, "approve" if happening == "effect" else "reject", by=KIM)
    elif happening == "event":
        await engine.send("s", "ping")
    elif happening == "timer":
        clock.advance(hours=1)
        await engine.work()
    else:
        await engine.take_over("s", by=ALEX)
        await engine.hand_back("s", by=ALEX)
    cold, before = engines(flow, store=store, clock=clock), await engine.get("s")
    with pytest.raises(RewindRefused, match=named):
        await cold.rewind("s", first.revision)
    assert await engine.get("s") == before
    await cold.rewind("s", first.revision, force=True)
    assert (await engine.work(), bool((await engine.get("s")).timers)) == (0, happening != "timer")
    await write(engine, "well?")
    assert named in notices(model.requests[-1])
    assert ("cancelled 1" in notices(model.requests[-1]), len(cancelled)) == (happening == "effect",) * 2
    await assert_replays(flow, engine)


@pytest.mark.parametrize("slow", ["claim", "rewind"])
async def test_a_rewind_and_a_claim_cannot_both_win(engines, store, slow):
    flow, step, _ = noting(clerk())
    cancelling(step, cancelled := [])
    await write(engines(flow, store=store, dispatch="worker"), "cancel 1")
    engine, held = engines(flow, store=store), engines(flow, store=holding(store, slow, gate := Gate()))
    loser = await started(held.work() if slow == "claim" else held.rewind("s", 1), gate)
    await (engine.rewind("s", 1) if slow == "claim" else engine.work())
    gate.open()
    [result] = await asyncio.gather(loser, return_exceptions=True)
    assert (isinstance(result, RewindRefused), cancelled) == (
        (False, []) if slow == "claim" else (True, ["1"])
    )


async def test_timers_are_as_they_were_unless_a_stop_cleared_them(engines, clock):
    flow, _, _ = noting()
    flow.on_event("say")(lambda ctx, data: say(data))
    flow.on_message(
        lambda ctx, text: ctx.schedule("say", after=HOUR, data=text, key=text, unless_user_writes=True)
    )
    first = await write(engine := engines(flow, clock=clock), "a")
    await write(engine, "b")
    await engine.rewind("s", first.revision)
    assert [each.key for each in (await engine.get("s")).timers] == ["a"]
    await engine.cancel("s")
    await engine.rewind("s", first.revision)
    assert (await engine.get("s")).timers == []


async def test_a_budget_does_not_go_back(engines):
    flow, _, _ = noting(budget=Budget(tokens=1))
    await write(engine := engines(flow), "a")
    await engine.rewind("s", 1)
    with pytest.raises(BudgetExceeded):
        await write(engine, "b")


@pytest.mark.parametrize("status", ["completed", "cancelled", "expired"])
async def test_only_a_session_that_its_flow_ended_runs_again(engines, clock, status):
    flow, _, _ = noting(idle_ttl=HOUR)
    flow.on_message(lambda ctx, text: finish() if text == "bye" else None)
    first = await write(engine := engines(flow, clock=clock), "a")
    if status != "expired":
        await (write(engine, "bye") if status == "completed" else engine.cancel("s", end=True))
    clock.advance(days=1)
    reply = await engine.rewind("s", first.revision)
    assert reply.status == ("running" if status == "completed" else status)
    [after] = await asyncio.gather(write(engine, "b"), return_exceptions=True)
    assert after.text == "a+b" if status == "completed" else isinstance(after, SessionEnded)


async def test_going_back_past_a_migration_migrates_again(engines, store):
    class Renamed(BaseModel):
        lines: list[str] = []

    first = await write(engines(noting()[0], store=store), "a")
    newer = Flow("desk", state=Renamed, model=listener(), version=2)
    newer.step("desk")

    @newer.migrate(1)
    def rename(old):
        old.state = {"lines": old.state["notes"]}

    await write(engine := engines(newer, store=store), "b")
    await engine.rewind("s", first.revision)
    assert (await write(engine, "c")).text == "a+c"
    assert (await engine.get("s")).state == {"lines": ["a"]}


async def test_a_message_that_was_unanswered_then_is_not_answered_later(engines, clock):
    flow, _, _ = noting(on_busy="merge")
    await write(engine := engines(flow, clock=clock), "a")
    await engine.rewind("s", 2)
    clock.advance(days=1)
    assert (await engine.work(), (await write(engine, "b")).text) == (0, "b")


@pytest.mark.parametrize("revision", [0, -1, 3, True, "1", 1.0, None])
async def test_a_revision_that_is_not_there_is_refused(engines, revision):
    await write(engine := engines(noting()[0]), "a")
    with pytest.raises(InvalidInput, match="revision"):
        await engine.rewind("s", revision)


async def test_another_tenant_cannot_rewind_and_a_full_session_cannot_grow(engines, store):
    await write(engine := engines(noting()[0], store=store), "a")
    with pytest.raises(NotAuthorized):
        await engine.rewind("s", 1, by=Actor("kim", tenant="other"))
    with pytest.raises(SessionFull):
        await engines(store=store, limits=Limits(document_bytes=1_000)).rewind("s", 1)


async def test_a_fork_goes_its_own_way_and_runs_nothing_that_it_inherited(engines, store):
    flow, step, _ = noting(clerk())
    cancelling(step, cancelled := [], approval=Approval(role="supervisor"), depends_on=None)
    first = await write(engine := engines(flow, store=store), "cancel 1")
    await write(engine, "later")
    before, copy = await engine.get("s"), await engine.fork("s", first.revision)
    assert (copy.origin.kind, copy.state["notes"], copy) == ("fork", ["cancel 1"], await engine.get(copy.id))
    with pytest.raises(StaleDecision):
        await engine.decide(copy.id, first.approvals[0].id, "approve", by=KIM)
    await engine.run("desk", "other", session_id=copy.id)
    assert (await engine.get("s"), cancelled) == (before, [])
