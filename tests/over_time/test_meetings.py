"""Where two features meet."""

import asyncio
from datetime import timedelta

import pytest
from pydantic import BaseModel

from picoflow import Approval, Flow, finish, goto, hand_over, say
from picoflow.errors import TurnFailed
from picoflow.testing import FunctionModel
from tests.kit import Gate, holding
from tests.over_time.kit import ALEX, gates_for, listener, started, transcript
from tests.turn.kit import assert_replays, cancelling, help_desk, write

HOUR = timedelta(hours=1)


async def stored_only(engines, flow, store, text, **options):
    """Leave a message stored, with nobody waiting for its answer."""
    held = holding(store, "message", gate := Gate(), after=True)
    task = await started(write(engines(flow, store=held, **options), text), gate)
    task.cancel()
    await asyncio.wait([task])


def inside_a_sub_flow(**options):
    """The message "enter" leads into the inner flow, and its event "close" finishes it."""
    inner = Flow("inner")
    inner.step("ask")
    inner.on_event("close")(lambda ctx, data: finish())
    flow, _, model = help_desk(model=listener(), **options)
    verify = flow.subflow("verify", inner)
    verify.on_finish(lambda ctx, data: say("Back."))
    flow.on_message(lambda ctx, text: goto(verify) if text == "enter" else None)
    return flow, inner, model


@pytest.mark.parametrize(
    ("texts", "reply"),
    [
        (["law", "rude"], "No."),
        (["law", "help"], "Wait."),
        (["rude", "help"], "Wait."),
        (["rude", "bye"], "Bye."),
        (["help", "bye", "rude", "law"], "Wait."),
        (["law", "desk"], "law: desk"),
    ],
)
async def test_a_guards_route_for_one_merged_message_is_not_lost_to_a_weaker_one(
    engines, store, texts, reply
):
    flow, desk, _ = help_desk(model=listener(), on_busy="merge")

    @flow.logic
    def law(ctx):
        return say(f"law: {ctx.message}")

    routes = {"law": goto(law), "desk": goto(desk), "rude": say("No."), "bye": finish("Bye.")}
    flow.on_message(lambda ctx, text: routes.get(text) or hand_over("Wait."))
    for text in texts[:-1]:
        await stored_only(engines, flow, store, text)
    engine = engines(flow, store=store)
    assert (await write(engine, texts[-1])).text == reply
    await assert_replays(flow, engine)


@pytest.mark.parametrize("route", [say("No."), finish("No."), hand_over("No.")], ids=lambda route: route.kind)
async def test_a_message_that_a_sub_flow_refused_stays_refused_once_that_is_left(
    engines, store, clock, route
):
    flow, inner, model = inside_a_sub_flow(on_busy="merge")
    inner.on_message(lambda ctx, text: route)
    await write(engine := engines(flow, store=store, clock=clock), "enter")
    await stored_only(engines, flow, store, "rude", clock=clock)
    await engine.send("s", "close")
    clock.advance(hours=1)
    await engine.work()
    session = await engine.get("s")
    assert (session.transcript[-1].content, len(model.requests)) == ("No.", 1)
    assert (session.status, bool(session.handover)) == ("running", route.kind == "hand_over")
    await assert_replays(flow, engine)


async def test_a_correction_stays_in_the_memory_that_the_first_message_led_to(engines, store):
    flow, _, _ = help_desk(model=listener(), on_busy="merge")
    legal = flow.step("legal", memory="legal")
    flow.on_message(lambda ctx, text: goto(legal) if text == "sue Al" else None)
    await stored_only(engines, flow, store, "sue Al")
    await write(engine := engines(flow, store=store), "sorry, Bo")
    assert (await write(engine, "well?")).text == "sue Al+sorry, Bo+well?"
    await assert_replays(flow, engine)


@pytest.mark.parametrize("outer_has_a_hook", [True, False])
async def test_an_event_that_waited_for_a_person_is_not_lost_with_a_sub_flow(
    engines, store, clock, outer_has_a_hook
):
    flow, inner, _ = inside_a_sub_flow()
    inner.on_event("paid")(lambda ctx, data: say(f"inner {data}"))
    if outer_has_a_hook:
        flow.on_event("paid")(lambda ctx, data: say(f"outer {data}"))
    await write(engine := engines(flow, store=store, clock=clock), "enter")
    await engine.take_over("s", by=ALEX)
    for event, data in ("paid", 1), ("close", None), ("paid", 2):
        await engine.send("s", event, data)
    await engine.hand_back("s", by=ALEX)
    for _ in range(3):
        await engine.work()
        clock.advance(hours=1)
    assert (await transcript(engine))[2:] == ["inner 1", "Back.", *["outer 2"] * outer_has_a_hook]
    assert len(await engine.sessions(needs_operator=True)) == (not outer_has_a_hook)
    await assert_replays(flow, engine)


async def test_a_merged_request_that_failed_and_was_then_answered_in_one_commit_is_not_run_again(
    engines, store
):
    flow, _, _ = help_desk(model=listener(), on_busy="merge")
    with pytest.raises(TurnFailed):
        await write(engines(flow, store=store), "fail", request_id="r")
    queueing, _, _ = help_desk("Once.", "Twice.")
    for _ in range(2):
        assert (await write(engines(queueing, store=store), "fail", request_id="r")).text == "Once."


@pytest.mark.parametrize("kind", ["cancel", "rewind"])
async def test_a_stop_that_is_slow_to_return_leaves_a_later_message_alone(engines, store, kind):
    flow, _, _ = help_desk(model=listener(gates := gates_for("b")), on_busy="merge")
    first = await write(engine := engines(flow, store=holding(store, kind, gate := Gate(), after=True)), "a")
    stop = await started(engine.cancel("s") if kind == "cancel" else engine.rewind("s", first.revision), gate)
    later = await started(write(engine, "b"), gates["b"])
    gate.open()
    await stop
    gates["b"].open()
    assert (await later).text == "a+b"


@pytest.mark.parametrize("with_a_person", [True, False])
async def test_a_fork_has_the_idle_time_that_was_left_at_its_revision(engines, store, clock, with_a_person):
    flow, _, _ = help_desk(model=listener(), idle_ttl=HOUR)
    await write(engine := engines(flow, store=store, clock=clock), "a")
    clock.advance(minutes=10)
    if with_a_person:
        await engine.take_over("s", by=ALEX)
        clock.advance(hours=5)
    then = await engine.post("s", "Hello", by=ALEX)
    clock.advance(days=3)
    copy = await engine.fork("s", then.revision)
    assert copy.expires_at == clock.now + timedelta(minutes=50)
    assert (await engine.run("desk", "b", session_id=copy.id)).text == "a+b"


async def test_a_forced_rewind_past_many_events_names_a_few_and_every_effect_first(engines):
    flow, step, _ = help_desk(model=listener())
    effect = cancelling(step, [])
    flow.on_event("tick")(lambda ctx, data: None)
    flow.on_event("go")(lambda ctx, data: ctx.propose(effect, order_id="1") and None)
    first = await write(engine := engines(flow), "a")
    for event in [*["tick"] * 40, "go"]:
        await engine.send("s", event)
    await engine.rewind("s", first.revision, force=True)
    notice = (await engine.get("s")).messages[-1].content
    assert 'the effect "cancel_order" was started' in notice
    assert (notice.count("tick"), notice.endswith("and 33 more.")) == (8, True)


class Tastes(BaseModel):
    seat: str = ""
    meal: str = ""


async def test_a_turn_that_first_expires_something_does_not_apply_anothers_profile_change_again(
    engines, store, clock
):
    flow, step, _ = help_desk(model=FunctionModel(lambda request: "ok"), profile=Tastes)
    effect = cancelling(step, [], approval=Approval(role="supervisor", expires=HOUR), depends_on=None)

    @flow.on_message
    def note(ctx, text):
        if text == "ask":
            ctx.propose(effect, order_id="1")
        else:
            setattr(ctx.profile, *text.split())

    def process(store):
        return engines(flow, store=store, clock=clock)

    await write(engine := process(store), "ask")
    clock.advance(hours=2)
    meal = await started(write(process(holding(store, "expiry", expiring := Gate())), "meal fish"), expiring)
    applied = Gate()
    seat = await started(write(process(holding_session(store, "profile", applied)), "seat aisle"), applied)
    await engine.run("desk", "seat window", session_id="other", owner="guest")
    expiring.open()
    await meal
    applied.open()
    await seat
    assert await engine.profile("guest") == {"seat": "window", "meal": "fish"}


def holding_session(store, kind, gate):
    """Like `holding`, but the profile's own saves pass."""
    held = holding(store, kind, gate)
    hold = held.save
    held.save = lambda change, expected: (hold if change.head.id == "s" else store.save)(
        change, expected=expected
    )
    return held
