"""`ctx.schedule`: an event that the flow sends to itself, later."""

import asyncio
from datetime import date, datetime, timedelta, timezone

import pytest
from pydantic import BaseModel

from picoflow import Limits, Retry, finish, goto, say
from picoflow.errors import InvalidInput, StaleDecision, TurnFailed
from picoflow.testing import call
from tests.kit import OPERATOR, Gate, PlainStore, holding, replay_here
from tests.over_time.kit import listener, started, transcript
from tests.turn.kit import assert_replays, cancelling, help_desk, write

HOUR = timedelta(hours=1)


def nudging(hook=lambda ctx, data: say("Still there?"), flow_options=None, **options):
    """A flow whose message "remind" sets the timer."""
    flow, step, _ = help_desk(model=listener(), **flow_options or {})
    flow.on_event("nudge")(hook)
    options = {"after": HOUR} | options
    flow.on_message(lambda ctx, text: ctx.schedule("nudge", **options) if text.startswith("remind") else None)
    return flow, step


async def test_it_fires_once_when_it_is_due_and_not_before(engines, store, clock):
    flow, _ = nudging()
    await write(engines(flow, store=store, clock=clock), "remind")
    worker = engines(flow, store=store, clock=clock)
    clock.advance(minutes=59)
    assert await worker.work() == 0
    clock.advance(minutes=1)
    assert [await worker.work(), await worker.work()] == [1, 0]
    session = await worker.get("s")
    assert (await transcript(worker), session.timers, session.due_at) == (
        ["remind", "remind", "Still there?"],
        [],
        None,
    )
    await assert_replays(flow, worker)


async def test_it_works_on_a_store_with_five_methods(engines, clock):
    flow, _ = nudging()
    await write(engine := engines(flow, store=PlainStore(), clock=clock), "remind")
    clock.advance(hours=1)
    assert await engine.work() == 1


async def test_of_two_workers_that_fire_it_at_once_one_commits(engines, store, clock):
    flow, _ = nudging()
    await write(engine := engines(flow, store=store, clock=clock), "remind")
    clock.advance(hours=1)
    slow = engines(flow, store=holding(store, "timer", gate := Gate()), clock=clock)
    loser = await started(slow.work(), gate)
    assert await engine.work() == 1
    gate.open()
    assert (await loser, (await transcript(engine)).count("Still there?")) == (0, 1)


async def test_typed_data_and_a_time_in_any_zone_come_back(engines, store, clock):
    class Parcel(BaseModel):
        due: date
        tags: dict[str, int]

    def hook(ctx, parcel: Parcel):
        return say(f"{parcel.due:%d %B} {parcel.tags}")

    at = datetime(2030, 1, 2, 15, 30, tzinfo=timezone(timedelta(hours=5, minutes=30)))
    parcel = Parcel(due=date(2030, 5, 1), tags={"$a.b": 2**70})
    flow, _ = nudging(hook, after=None, at=at, data=parcel, key="a.b/$c")
    await write(engine := engines(flow, store=store, clock=clock), "remind")
    clock.advance(hours=1)
    await engines(flow, store=store, clock=clock).work()
    assert (await transcript(engine))[-1] == f"01 May {parcel.tags}"


async def test_a_key_replaces_its_timer_and_timers_fire_in_the_order_of_their_times(engines, clock):
    flow, step, _ = help_desk("ok")
    flow.on_event("say")(lambda ctx, data: say(data))

    @step.on_enter
    def plan(ctx):
        for key, hours, text in ("a", 1, "replaced"), ("a", 3, "late"), ("b", 2, "early"), ("c", 1, "gone"):
            ctx.schedule("say", after=hours * HOUR, data=text, key=key)
        ctx.unschedule("c")
        ctx.unschedule("never set")

    await write(engine := engines(flow, clock=clock), "hi")
    clock.advance(days=1)
    await engine.work()
    assert (await transcript(engine))[2:] == ["early", "late"]


@pytest.mark.parametrize("text", ["hello", "fail"])
@pytest.mark.parametrize("unless", [True, False])
async def test_the_users_next_message_removes_only_a_timer_that_says_so(engines, clock, text, unless):
    flow, _ = nudging(unless_user_writes=unless)
    await write(engine := engines(flow, clock=clock), "remind")
    await asyncio.gather(write(engine, text), return_exceptions=True)
    clock.advance(hours=1)
    assert await engine.work() == (not unless)
    await assert_replays(flow, engine)


async def test_a_message_that_wins_the_race_with_a_nudge_removes_it(engines, store, clock):
    flow, _ = nudging(unless_user_writes=True)
    await write(engine := engines(flow, store=store, clock=clock), "remind")
    clock.advance(hours=1)
    worker = await started(
        engines(flow, store=holding(store, "timer", gate := Gate()), clock=clock).work(), gate
    )
    await write(engine, "back")
    gate.open()
    await worker
    assert "Still there?" not in await transcript(engine)


async def test_a_turn_that_fails_sets_no_timer(engines):
    flow, _, _ = help_desk(model=listener())
    flow.on_event("nudge")(lambda ctx, data: None)
    flow.on_message(lambda ctx, text: ctx.schedule("nudge", after=HOUR))
    with pytest.raises(TurnFailed):
        await write(engine := engines(flow), "fail")
    assert (await engine.get("s")).timers == []


@pytest.mark.parametrize("refuses", [False, True])
async def test_an_ordinary_tool_sets_one_unless_it_then_refuses(engines, clock, refuses):
    flow, step, _ = help_desk(call("remind"), "ok")
    flow.on_event("nudge")(lambda ctx, data: say(data))

    @step.tool
    def remind(ctx):
        ctx.schedule("nudge", at=ctx.now() + HOUR, data=ctx.new_id())
        if refuses:
            raise Retry("No.")

    await write(engine := engines(flow, clock=clock), "hi")
    clock.advance(hours=1)
    assert await engine.work() == (not refuses)
    await assert_replays(flow, engine)


async def test_nothing_that_it_leads_to_keeps_the_session_alive(engines, clock):
    def hook(ctx, data):
        ctx.schedule("nudge", after=HOUR)
        ctx.propose("cancel_order", order_id=ctx.new_id())
        return goto("desk")

    flow, step = nudging(hook, {"idle_ttl": timedelta(hours=2, minutes=30)})
    cancelling(step, ran := [])
    await write(engine := engines(flow, clock=clock), "remind")
    for _ in range(4):
        clock.advance(hours=1)
        await engine.work()
    session = await engine.get("s")
    assert (session.status, session.timers, len(ran)) == ("expired", [], 2)
    await assert_replays(flow, engine)


@pytest.mark.parametrize("ending", ["stop", "end", "finish"])
async def test_cancelling_or_ending_the_session_clears_it(engines, store, clock, ending):
    flow, _ = nudging()
    flow.on_message(lambda ctx, text: finish() if text == "remind and bye" else None)
    await write(engine := engines(flow, store=store, clock=clock), "remind")
    await (write(engine, "remind and bye") if ending == "finish" else engine.cancel("s", end=ending == "end"))
    clock.advance(hours=1)
    assert (await engine.work(), (await engine.get("s")).timers) == (0, [])


async def test_an_outcome_that_comes_after_the_end_sets_none(engines):
    flow, _ = nudging()
    pay, heard = flow.effect(name="pay")(lambda ctx: "paid"), []
    flow.on_message(lambda ctx, text: ctx.propose(pay) and finish())
    pay.on_outcome(lambda ctx, outcome: heard.append(outcome.status) or ctx.schedule("nudge", after=HOUR))
    await write(engine := engines(flow), "bye")
    session = await engine.get("s")
    assert (heard, session.status, session.timers) == (["succeeded"], "completed", [])


async def test_a_copys_never_fires_even_after_a_rewind(engines, clock):
    flow, _ = nudging()
    reply = await write(engine := engines(flow, clock=clock), "remind")
    copy = await engine.fork("s")
    await engine.rewind(copy.id, reply.revision)
    clock.advance(hours=1)
    assert (await engine.work(), (await engine.get(copy.id)).timers) == (1, [])


async def test_a_hook_that_keeps_failing_parks_it_for_an_operator(engines, store, clock):
    broken, tries = True, []

    def hook(ctx, data):
        tries.append(1)
        return 1 / 0 if broken else say("Mended.")

    flow, _ = nudging(hook)
    flow.on_error(lambda ctx, error: say("Sorry."))
    await write(engine := engines(flow, store=store, clock=clock), "remind")
    for _ in range(6):
        clock.advance(hours=1)
        await engine.work()
    [timer] = (await engine.get("s")).timers
    assert (timer.parked, len(tries), [s.id for s in await engine.sessions(needs_operator=True)]) == (
        True,
        3,
        ["s"],
    )
    await assert_replays(flow, engine)
    with pytest.raises(InvalidInput, match="redeliver"):
        await engine.resolve("s", timer.id, "succeeded", by=OPERATOR)
    broken = False
    await engine.resolve("s", timer.id, "redeliver", by=OPERATOR)
    with pytest.raises(StaleDecision):
        await engine.resolve("s", timer.id, "redeliver", by=OPERATOR)
    await engine.work()
    assert ((await transcript(engine))[2:], await engine.sessions(needs_operator=True)) == (["Mended."], [])


@pytest.mark.parametrize("way", ["no delay", "the clock", "two keys", "an outcome"])
async def test_one_that_keeps_setting_itself_for_the_past_is_parked(engines, way):
    def again(ctx, _):
        key = ctx.new_id() if way == "two keys" else None
        ctx.schedule("nudge", key=key, **{"at": ctx.now()} if way == "the clock" else {"after": timedelta(0)})

    def propose(ctx, data):
        ctx.propose("cancel_order", order_id=ctx.new_id())

    flow, step = nudging(propose if way == "an outcome" else again, after=-HOUR)
    cancelling(step, []).on_outcome(lambda ctx, outcome: again(ctx, None) or say(""))
    await write(engine := engines(flow), "remind")
    for _ in range(5):
        await engine.work()
    session = await engine.get("s")
    assert ([each.parked for each in session.timers], await engine.work()) == ([True], 0)
    assert sum(entry.kind == "timer" for entry in session.journal) == 11
    await assert_replays(flow, engine)
    await engine.resolve("s", session.timers[0].id, "failed", by=OPERATOR)
    assert (await engine.get("s")).timers == []


async def test_one_that_sets_itself_for_the_future_goes_on(engines, clock):
    flow, _ = nudging(lambda ctx, data: ctx.schedule("nudge", after=HOUR))
    await write(engine := engines(flow, clock=clock), "remind")
    for _ in range(15):
        clock.advance(hours=1)
        assert await engine.work() == 1


async def test_one_whose_turn_goes_past_a_limit_is_parked_at_once(engines, clock):
    flow, step = nudging(lambda ctx, data: [ctx.propose("cancel_order", str(n)) for n in range(3)] and None)
    cancelling(step, ran := [])
    await write(engine := engines(flow, clock=clock, limits=Limits(actions=2)), "remind")
    clock.advance(hours=1)
    await engine.work()
    assert ((await engine.get("s")).timers[0].parked, ran) == (True, [])


@pytest.mark.parametrize(
    ("event", "options", "cause"),
    [
        ("nudg", {"after": HOUR}, 'Did you mean "nudge"'),
        ("nudge", {}, "either after="),
        ("nudge", {"after": 60}, "a timedelta"),
        ("nudge", {"at": datetime.fromisoformat("2031-01-01")}, "time zone"),
        ("nudge", {"after": HOUR, "at": datetime.fromisoformat("2031-01-01T00:00Z")}, "either after="),
        ("nudge", {"after": timedelta.max}, "9999"),
        ("nudge", {"after": HOUR, "data": "seven"}, 'timer for "nudge" does not fit'),
        ("nudge", {"after": HOUR, "key": ""}, "key"),
    ],
)
async def test_a_mistake_fails_the_turn_that_made_it(engines, event, options, cause):
    def hook(ctx, count: int | None): ...

    flow, step, _ = help_desk("ok")
    flow.on_event("nudge")(hook)
    step.on_enter(lambda ctx: ctx.schedule(event, **options))
    with pytest.raises(TurnFailed, match=cause):
        await write(engines(flow), "hi")


async def test_there_is_a_limit_on_their_number(engines):
    flow, step = nudging()
    step.on_enter(lambda ctx: [ctx.schedule("nudge", after=HOUR, key=str(n)) for n in range(101)] and None)
    with pytest.raises(TurnFailed, match="100 timers"):
        await write(engines(flow), "hi")


async def test_replay_notices_another_delay(engines):
    await write(engine := engines(nudging()[0]), "remind")
    report = await replay_here(nudging(after=2 * HOUR)[0], await engine.get("s"))
    assert [each.path for each in report.divergence.differences] == ["timers.nudge.at"]
