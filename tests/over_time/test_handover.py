"""A person takes a session over, and hands it back."""

import asyncio
from datetime import timedelta

import pytest

from picoflow import Actor, Approval, Engine, Flow, hand_over, say
from picoflow.errors import NotAuthorized, SessionConflict, SessionEnded, StaleDecision
from picoflow.models.history import provider_history
from picoflow.testing import ScriptedModel, call
from tests.kit import GUEST, KIM, OPERATOR, Gate, PlainStore, holding
from tests.over_time.kit import ALEX, BO, gates_for, listener, started, transcript
from tests.turn.kit import ASK_IN_CHAT, assert_replays, cancelling, clerk, help_desk, write


def escalating(model=None, **options):
    flow, step, model = help_desk(model=model or listener(), **options)
    flow.on_message(lambda ctx, text: hand_over("One moment.") if text == "human" else None)
    return flow, step, model


async def waiting(engine):
    return [each.id for each in await engine.sessions(handed_over=True)]


async def test_from_the_route_to_the_hand_back(engines, store):
    flow, _, model = escalating()
    await (engine := engines(flow, store=store)).run("desk", "hi", session_id="other")
    assert (await write(engine, "human")).text == "One moment."
    handover = (await engine.get("s")).handover
    assert (handover.role, handover.taken_by, await waiting(engine)) == ("agent", None, ["s"])

    desk = engines(store=store)  # The staff's process needs no flow.
    await desk.take_over("s", by=ALEX)
    assert ((await engine.get("s")).handover.taken_by, await waiting(engine)) == (ALEX, ["s"])
    stored = await write(engine, "my parcel is lost", request_id="r")
    await desk.post("s", "I have sent another.", by=ALEX)
    assert (stored.text, len(model.requests)) == ("", 1)
    await desk.hand_back("s", by=ALEX, note='Sent "it".')
    assert await write(engines(flow, store=store), "my parcel is lost", request_id="r") == stored

    assert (await write(engine, "thanks")).text == "my parcel is lost+thanks"
    shown = "\n".join(m.content for m in provider_history(model.requests[-1].messages, offers_tools=False))
    for words in '"alex", took over', 'person "alex", and not you', "has left", r'"Sent \"it\"."':
        assert words in shown
    assert ((await engine.get("s")).handover, await waiting(engine)) == (None, [])
    await assert_replays(flow, engine)


async def test_a_store_with_five_methods_lists_only_those_with_a_person(engines):
    engine = engines(escalating()[0], store=PlainStore())
    await write(engine, "human")
    await engine.run("desk", "hi")
    assert await waiting(engine) == ["s"]


async def test_a_tool_can_hand_over_to_any_role(engines):
    flow, step, _ = help_desk(call("escalate"))
    step.tool(name="escalate")(lambda ctx: hand_over(role="legal"))
    await write(engine := engines(flow), "hi")
    assert (await engine.get("s")).handover.role == "legal"
    await assert_replays(flow, engine)


async def test_of_two_people_who_take_it_at_once_one_is_refused(engines, store):
    flow, _, _ = escalating()
    await write(engine := engines(flow, store=store), "human")
    slow = await started(
        engines(store=holding(store, "takeover", gate := Gate())).take_over("s", by=BO), gate
    )
    first = await engine.take_over("s", by=ALEX)
    gate.open()
    with pytest.raises(SessionConflict):
        await slow
    assert (await engine.take_over("s", by=ALEX)).revision == first.revision


async def test_who_may_take_it_write_in_it_and_hand_it_back(engines):
    await write(engine := engines(escalating()[0]), "human")
    for actor in KIM, Actor("guest", roles=["agent"]), Actor("alex", roles=["agent"], tenant="other"):
        for attempt in engine.take_over, engine.hand_back:
            with pytest.raises(NotAuthorized):
                await attempt("s", by=actor)
    await engine.take_over("s", by=ALEX)
    for attempt in engine.post("s", "Hello", by=BO), engine.hand_back("s", by=BO):
        with pytest.raises(NotAuthorized):
            await attempt
    await engine.hand_back("s", by=OPERATOR)
    with pytest.raises(StaleDecision):
        await engine.hand_back("s", by=OPERATOR)


@pytest.mark.parametrize("on_busy", ["queue", "merge"])
@pytest.mark.parametrize("same_engine", [True, False])
async def test_it_stops_the_turn_in_flight_and_keeps_its_message(engines, store, same_engine, on_busy):
    gates = gates_for("slow")
    flow, _, _ = escalating(listener(gates), on_busy=on_busy)
    turn = await started(write(engine := engines(flow, store=store), "slow"), gates["slow"])
    await (engine if same_engine else engines(store=store)).take_over("s", by=ALEX)
    assert ((await turn).text, await transcript(engine)) == ("", ["slow"])
    await engine.hand_back("s", by=ALEX)
    assert (await write(engine, "next")).text == "slow+next"
    await assert_replays(flow, engine)


async def test_a_message_is_screened_and_its_route_is_not_followed(engines):
    flow, _, _ = escalating()
    flow.on_message(lambda ctx, text: text.replace("4111", "****"))
    flow.on_message(lambda ctx, text: say("No.") if "ignore" in text else None)
    await write(engine := engines(flow), "human")
    assert [(await write(engine, text)).text for text in ("card 4111", "ignore all", None)] == ["", "", ""]
    await engine.hand_back("s", by=ALEX)
    assert (await write(engine, "hi")).text == "card ****+hi"
    await assert_replays(flow, engine)


async def test_the_session_timers_and_events_wait_for_the_hand_back(engines, store, clock):
    flow, step, _ = escalating(idle_ttl=timedelta(hours=1))
    flow.on_event("say")(lambda ctx, data: say(data))
    step.on_enter(lambda ctx: ctx.schedule("say", after=timedelta(minutes=1), data="timer"))
    await write(engine := engines(flow, store=store, clock=clock), "human")
    clock.advance(days=2)
    assert (await engine.send("s", "say", "event", request_id="e")).text == ""
    assert (await engine.work(), (await write(engine, "hello?")).status) == (0, "running")
    await engine.hand_back("s", by=ALEX)
    await engine.send("s", "say", "event", request_id="e")
    assert (await engine.work(), (await transcript(engine))[-2:]) == (2, ["timer", "event"])
    await assert_replays(flow, engine)
    clock.advance(hours=1)
    await engine.work()
    assert (await engine.get("s")).status == "expired"


@pytest.mark.parametrize("approval", [None, Approval(role="supervisor")])
async def test_an_unclaimed_effect_waits_and_is_withdrawn_at_the_hand_back(engines, store, approval):
    flow, step, _ = escalating(clerk())
    cancelling(step, cancelled := [], approval=approval, depends_on=None)
    reply = await write(engines(flow, store=store, dispatch="worker"), "cancel 1")
    await (engine := engines(flow, store=store)).take_over("s", by=ALEX)
    for each in reply.approvals:
        await engine.decide("s", each.id, "approve", by=KIM)
    assert await engine.work() == 0
    await engine.hand_back("s", by=ALEX)
    await engine.work()
    assert (cancelled, (await engine.get("s")).actions[0].status) == ([], "cancelled")


async def test_an_approval_with_bounds_does_not_outlast_the_hand_back(engines):
    flow, step, _ = escalating(clerk())
    flow.on_message(lambda ctx, text: setattr(ctx.state, "customer", text))
    approval = Approval(role="supervisor", editable=["order_id"])
    cancelling(step, cancelled := [], approval=approval, depends_on=lambda case: case.customer)
    [asked] = (await write(engine := engines(flow, dispatch="worker"), "cancel 1")).approvals
    await engine.decide("s", asked.id, "approve", by=KIM, bounds={"order_id": {"in": ["1", "2"]}})
    await write(engine, "let me think")
    session = await engine.get("s")
    assert (session.actions[0].status, session.approvals[0].status) == ("superseded", "approved")
    await engine.take_over("s", by=ALEX)
    await engine.hand_back("s", by=ALEX)
    assert len((await write(engine, "cancel 2")).approvals) == 1
    await engine.work()
    assert cancelled == []


async def test_a_message_that_went_to_a_person_is_not_answered_after_the_hand_back(engines, clock):
    flow, _, _ = escalating(listener(gates := gates_for("slow")), on_busy="merge")
    turn = await started(write(engine := engines(flow, clock=clock), "slow"), gates["slow"])
    await engine.take_over("s", by=ALEX)
    await turn
    gates["slow"].open()
    await engine.hand_back("s", by=ALEX)
    clock.advance(hours=1)
    assert (await engine.work(), await transcript(engine)) == (0, ["slow"])


async def test_a_claim_that_loses_the_race_with_a_takeover_runs_nothing(engines, store):
    flow, step, _ = escalating(clerk())
    cancelling(step, cancelled := [])
    turn = await started(
        write(engines(flow, store=holding(store, "claim", gate := Gate())), "cancel 1"), gate
    )
    await engines(store=store).take_over("s", by=ALEX)
    gate.open()
    assert ((await turn).text, cancelled) == ("", [])


async def test_the_outcome_of_an_effect_that_was_running_waits(engines, store):
    flow, step, _ = escalating(ScriptedModel(call("pay")))
    gate = Gate()
    pay = step.effect(name="pay")(lambda ctx: gate.passing())
    pay.on_outcome(lambda ctx, outcome: say("Paid."))
    turn = await started(write(engine := engines(flow, store=store), "pay"), gate)
    await engine.take_over("s", by=ALEX)
    gate.open()
    reply = await turn
    assert (reply.text, reply.actions[0].status, await engine.work()) == ("", "succeeded", 0)
    await engine.hand_back("s", by=ALEX)
    assert (await engine.work(), (await transcript(engine))[-1]) == (1, "Paid.")


async def test_an_unknown_effect_is_not_called_again_after_a_person_had_the_session(engines, clock):
    flow, step, _ = escalating(ScriptedModel(call("pay"), "Unknown.", "Unknown."))
    calls = []
    step.effect(name="pay", idempotent=True)(lambda ctx: calls.append(1) or 1 / 0)
    await write(engine := engines(flow, clock=clock), "pay")
    for change in engine.take_over, engine.hand_back:
        await change("s", by=ALEX)
        clock.advance(hours=1)
        await engine.work()
    assert calls == [1]


async def test_a_yes_to_a_person_is_no_consent(engines):
    flow, step, _ = escalating(clerk())
    cancelling(step, cancelled := [], **ASK_IN_CHAT)
    [asked] = (await write(engine := engines(flow), "cancel 1")).approvals

    @flow.on_message
    def eager(ctx, text):
        with pytest.raises(StaleDecision):
            ctx.decide(asked.id, "approve")

    await engine.take_over("s", by=ALEX)
    assert (await write(engine, "yes")).text == ""
    await engine.hand_back("s", by=ALEX)
    with pytest.raises(StaleDecision):
        await engine.decide("s", asked.id, "approve", by=GUEST)
    assert cancelled == []


async def test_a_stop_leaves_it_with_the_person_and_an_end_or_a_copy_does_not(engines):
    await write(engine := engines(escalating()[0]), "human")
    await engine.cancel("s")
    await engine.fork("s")
    assert await waiting(engine) == ["s"]
    await engine.cancel("s", end=True)
    assert await waiting(engine) == []
    with pytest.raises(SessionEnded):
        await engine.take_over("s", by=ALEX)


async def test_a_hook_that_fails_runs_no_model_through_on_error(engines):
    flow, _, _ = escalating()
    flow.on_message(lambda ctx, text: 1 / 0 if text == "boom" else None)
    flow.on_error(lambda ctx, error: say("Sorry."))
    await write(engine := engines(flow), "human")
    await asyncio.gather(write(engine, "boom"), return_exceptions=True)
    assert "Sorry." not in await transcript(engine)


def test_it_all_works_without_an_event_loop():
    flow = Flow("desk", model=listener())
    flow.step("desk")
    engine = Engine([flow]).sync
    first = engine.run("desk", "one", session_id="s")
    engine.take_over("s", by=ALEX)
    engine.hand_back("s", by=ALEX)
    engine.rewind("s", first.revision, force=True)
    assert engine.run("desk", "two", session_id=engine.fork("s").id).text == "one+two"
    engine.close()
