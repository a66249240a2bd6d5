"""All that one message or event leads to is bounded, in any process, and then stops for good."""

import itertools
from contextlib import nullcontext, suppress

import pytest

from picoflow import Approval, Flow, Limits, TurnFailed, goto, say
from picoflow.testing import FunctionModel, ScriptedModel, call
from tests.kit import GUEST, OPERATOR, replay_here


def mailer(*, at_once=1):
    """A model that never stops calling a write, unless the user says "stop"."""
    numbers, sent, asked = itertools.count(), [], []

    def model(request):
        asked.append(request)
        last = request.messages[-1]
        if last.content == "stop" or last.role == "tool":  # With a worker, the result says "queued".
            return "Stopped" if last.role == "user" else "Sending"
        return [call("send", number=next(numbers)) for _ in range(at_once)]

    flow = Flow("f", model=FunctionModel(model))

    @flow.step("only").effect
    async def send(ctx, number: int):
        sent.append(number)

    return flow, sent, asked


def looping(kind, *, fan_out=1, **options):
    """Code that answers every outcome by proposing more."""
    flow, ran = Flow("f"), []

    @getattr(flow, kind)(**options)
    async def again(ctx, id: str):
        ran.append(id)

    def propose(ctx, *_):
        for _ in range(fan_out):
            ctx.propose(again, ctx.new_id())
        return say("")

    flow.logic(name="only")(lambda ctx: propose(ctx))
    flow.on_event("go")(lambda ctx, data: propose(ctx))
    again.on_outcome(propose)
    return flow, ran


async def drain(engines, flow, store, clock, **options):
    """Work with new engines, days apart, until nothing is due."""
    for _ in range(20):
        clock.advance(days=1)
        if not await engines(flow, store=store, clock=clock, **options).work():
            return await engines(store=store).get("s")
    pytest.fail("the work never ends")


@pytest.mark.parametrize("dispatch", ["inline", "worker"])
async def test_a_model_that_always_writes_is_stopped_by_its_limit(engines, store, clock, dispatch):
    flow, sent, asked = mailer()
    options = {"dispatch": dispatch, "limits": Limits(model_calls=7)}
    engine = engines(flow, store=store, clock=clock, **options)
    for _ in range(2):  # Repeating the request gains nothing either.
        with pytest.raises(TurnFailed, match="model_calls") if dispatch == "inline" else nullcontext():
            await engine.run("f", "go", session_id="s", request_id="r")
    session = await drain(engines, flow, store, clock, **options)
    assert (len(asked), len(sent)) == (7, 7 if dispatch == "inline" else 3)
    assert session.due_at is None
    assert [found.id for found in await engine.sessions(has_errors=True)] == ["s"]
    assert (await engine.run("f", "stop", session_id="s")).text == "Stopped"


async def test_several_writes_in_each_reply_stop_at_a_hundred_by_default(engines, clock):
    flow, sent, _ = mailer(at_once=7)
    engine = engines(flow, clock=clock)
    with pytest.raises(TurnFailed, match=r"Limits\.actions") as caught:
        await engine.run("f", "go", session_id="s")
    session = await drain(engines, flow, engine.store, clock)
    assert len(sent) == len(caught.value.actions) == 98
    assert (await replay_here(flow, session)).status == "same"


@pytest.mark.parametrize("dispatch", ["inline", "worker"])
@pytest.mark.parametrize("fan_out", [1, 3])
@pytest.mark.parametrize("kind", ["effect", "job"])
async def test_hooks_that_keep_proposing_stop_for_good(engines, clock, kind, fan_out, dispatch):
    flow, ran = looping(kind, fan_out=fan_out)
    options = {"dispatch": dispatch, "limits": Limits(actions=20)}
    engine = engines(flow, clock=clock, **options)
    with suppress(TurnFailed):
        await engine.run("f", "go", session_id="s")
    await engine.close()
    session = await drain(engines, flow, engine.store, clock, **options)
    assert 6 <= len(ran) <= len(session.actions) <= 20
    assert not any(action.open for action in session.actions)
    assert "Limits.actions" in next(entry.error.message for entry in session.journal if entry.failed)


async def test_each_message_event_and_operators_word_has_an_allowance_of_its_own(engines):
    flow, ran = looping("effect")
    engine = engines(flow, limits=Limits(actions=3))
    with pytest.raises(TurnFailed):
        await engine.run("f", "go", session_id="s")
    with pytest.raises(TurnFailed):
        await engine.send("s", "go")
    parked = [action.id for action in (await engine.get("s")).actions if action.parked]
    with pytest.raises(TurnFailed):
        await engine.resolve("s", parked[0], "redeliver", by=OPERATOR)
    assert (len(ran), len(parked)) == (9, 2)


async def test_a_person_may_approve_without_end_but_approvals_that_only_expire_are_bounded(engines, clock):
    flow, ran = looping("effect", approval=Approval(), depends_on=None)
    engine = engines(flow, clock=clock, limits=(limits := Limits(actions=3)))
    reply = await engine.run("f", "go", session_id="s", owner="guest")
    for _ in range(5):
        reply = await engine.decide("s", reply.approvals[0].id, "approve", by=GUEST)
    session = await drain(engines, flow, engine.store, clock, limits=limits)
    assert (len(ran), len(session.actions), session.errors) == (5, 8, 1)


async def test_on_error_gets_no_second_allowance(engines):
    flow = Flow("f", model=(model := ScriptedModel(*[call("nothing")] * 9)))
    flow.step("only")
    flow.on_error(lambda ctx, error: goto("only"))
    with pytest.raises(TurnFailed):
        await engines(flow, limits=Limits(model_calls=4)).run("f", "go")
    assert len(model.requests) == 4


async def test_a_chain_that_was_stopped_withdraws_what_waits_and_takes_nothing_that_would_still_fit(engines):
    flow, ran = Flow("f"), []
    waits = flow.effect(name="waits", approval=Approval(), depends_on=None)(lambda ctx: None)
    write = flow.effect(name="write")(lambda ctx, number: ran.append(number))

    @write.on_outcome
    def more(ctx, outcome):
        for number in {"many": range(9), "one": [9]}.get(outcome.action.args["number"], ()):
            ctx.propose(write, number)

    @flow.logic
    def only(ctx):
        ctx.propose(waits)
        ctx.propose(write, "many")
        ctx.propose(write, "one")

    engine = engines(flow, dispatch="worker", limits=Limits(actions=5))
    await engine.run("f", "go", session_id="s", owner="guest")
    await engine.work()
    assert (ran, await engine.approvals()) == (["many", "one"], [])
