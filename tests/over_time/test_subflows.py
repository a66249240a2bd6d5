"""A flow as a step of another."""

import asyncio
from dataclasses import replace
from datetime import timedelta

import pytest
from pydantic import BaseModel

from picoflow import Approval, Engine, Flow, finish, goto, hand_over, say
from picoflow.errors import FlowError, IncompatibleSession, InvalidInput, StaleDecision, TurnFailed
from picoflow.testing import FunctionModel, call
from tests.kit import KIM, Gate, replay_here
from tests.over_time.kit import ALEX, recording, started, transcript
from tests.turn.kit import ASK_IN_CHAT, asked_ids, assert_replays, cancelling, help_desk, write

HOUR = timedelta(hours=1)
SUPERVISED = {"approval": Approval(role="supervisor", editable=["order_id"]), "depends_on": lambda s: s.tries}


class Checks(BaseModel):
    tries: int = 0


class Empty(BaseModel):
    pass


class Customer(BaseModel):
    id: str


def obey(request):
    """Calls the tool that the user names, and otherwise says which step it is."""
    last = request.messages[-1]
    if last.role == "user":
        name, *values = last.content.split()
        if name == "yes":
            return call("record_confirmation", approval_id=asked_ids(request)[0], agreed=True)
        if spec := next((each for each in request.tools if each.name == name), None):
            return call(name, **dict(zip(spec.parameters["properties"], values, strict=False)))
    return f"at {request.step}"


def identifying(state=Checks, **options):
    inner = Flow("identify", state=state, **options)
    ask = inner.step("ask")

    @ask.tool
    def code(ctx, value: str):
        ctx.state.tries += 1
        return finish("Verified.", Customer(id=f"c{ctx.state.tries}")) if value == "42" else "Wrong."

    return inner, ask


def shop(inner=None, **options):
    """The outer flow, whose tool `sign_in` enters the inner one."""
    inner = inner or identifying()[0]
    flow, desk, model = help_desk(model=recording(FunctionModel(obey)), **options)
    verify = flow.subflow("verify", inner)
    desk.tool(name="sign_in", pure=True)(lambda ctx: goto(verify))

    @verify.on_finish
    def verified(ctx, customer: Customer):
        ctx.state.customer = customer.id

    return flow, desk, model


async def talk(engine, *texts):
    return [await write(engine, text) for text in texts][-1]


@pytest.mark.parametrize("on_busy", ["queue", "merge"])
async def test_it_runs_over_several_turns_and_returns_to_its_caller(engines, store, on_busy):
    flow, desk, model = shop(on_busy=on_busy)
    desk.on_enter(lambda ctx: ctx.state.notes.append("entered"))
    desk.on_exit(lambda ctx: ctx.state.notes.append("left"))
    reply = await write(engine := engines(flow, store=store), "sign_in")
    assert (reply.step, reply.text) == ("verify.ask", "at verify.ask")
    await write(engines(flow, store=store), "code 1")
    [entry] = (await engine.get("s")).subflows
    assert (entry.name, entry.caller, entry.state) == ("verify", "desk", {"tries": 1})
    reply = await write(engines(flow, store=store), "code 42")
    assert (reply.step, reply.text, reply.data, reply.status) == (
        "desk",
        "Verified.\n\nat desk",
        None,
        "running",
    )
    assert model.requests[-1].messages[-1].content.endswith('{"id":"c2"}')
    session = await engine.get("s")
    assert (session.state, session.subflows) == ({"customer": "c2", "notes": ["entered"]}, [])
    await talk(engine, "sign_in", "code 42")  # It starts afresh.
    assert (await engine.get("s")).state["customer"] == "c1"
    await assert_replays(flow, engine)


async def test_one_flow_can_be_used_twice_and_inside_a_sub_flow_and_alone(engines, store):
    inner, _ = identifying(model=FunctionModel(obey))
    middle = Flow("middle")
    middle.subflow("first", inner).on_finish(lambda ctx, data: goto("second"))
    middle.subflow("second", inner)
    flow, _, _ = shop(middle)
    engine = engines(flow, inner, store=store)
    assert (await write(engine, "sign_in")).step == "verify.first.ask"
    assert (await talk(engine, "code 1", "code 42")).step == "verify.second.ask"
    assert (await write(engine, "code 42")).step == "desk"
    assert (await engine.get("s")).state["customer"] == "c1"
    alone = await engine.run("identify", "code 42")
    assert (alone.status, alone.data) == ("completed", {"id": "c1"})
    await assert_replays(flow, engine)


async def test_a_flow_that_begins_with_one_starts_it_again_or_ends_with_it(engines, store):
    flow = Flow("desk", model=FunctionModel(obey))
    flow.subflow("verify", identifying()[0])
    flow.on_message(lambda ctx, text: say("Start again.") if text == "reset" else None)
    engine = engines(flow, store=store)
    assert (await talk(engine, "code 1", "reset")).step == "verify"
    reply = await write(engine, "code 42")
    assert (reply.status, reply.data) == ("completed", {"id": "c1"})
    await assert_replays(flow, engine)


async def test_both_flows_hooks_cover_its_steps_each_with_its_own_state(engines):
    inner, _ = identifying()
    flow, _, _ = shop(inner)
    seen = []
    for each in flow, inner:

        def note(ctx, what):
            seen.append((what, type(ctx.state).__name__, ctx.step))

        each.on_message(lambda ctx, text: note(ctx, "message"))
        each.on_reply(lambda ctx, text: note(ctx, "reply"))
        each.around_tool(lambda ctx, call, call_next: note(ctx, "tool") or call_next(call))
        each.around_model(lambda ctx, request, call_next: note(ctx, "model") or call_next(request))
    await write(engine := engines(flow), "sign_in")
    seen.clear()
    await write(engine, "code 1")
    kinds = "message", "model", "tool", "model", "reply"
    assert seen == [(kind, state, "verify.ask") for kind in kinds for state in ("Case", "Checks")]
    assert (await write(engine, "code 42")).status == "running"  # The outer hook only passed the route on.
    await assert_replays(flow, engine)


async def test_an_outer_hook_can_use_its_own_tools_steps_and_state(engines):
    inner, ask = identifying()
    flow, _, _ = shop(inner)
    judge, helper = (each.step("judge", model=FunctionModel(lambda r: r.step)) for each in (flow, inner))
    ask.tool(name="think", pure=True)(lambda ctx: ctx.run(helper))

    @flow.around_tool
    async def judged(ctx, call, call_next):
        ctx.state.notes.append(await ctx.run(judge))
        return await call_next(call)

    flow.around_model(
        lambda ctx, request, call_next: call_next(replace(request, prompt=str(ctx.state.customer)))
    )
    await talk(engine := engines(flow), "sign_in", "think")
    session = await engine.get("s")
    assert (session.state["notes"], session.messages[-2].role) == (["judge", "judge"], "assistant")
    assert "verify.judge" in [each.content for each in session.messages if each.role == "tool"]
    await assert_replays(flow, engine)


@pytest.mark.parametrize("hook", ["on_message", "on_reply", "around_tool", "on_event", "on_error", "timer"])
async def test_a_route_from_an_outer_hook_leaves_it_and_withdraws_its_actions(engines, clock, hook):
    inner, ask = identifying()
    flow, desk, _ = shop(inner)
    for step in ask, desk:
        cancelling(step, [], approval=Approval(role="supervisor"), depends_on=None)
    inner.on_event("tick")(lambda ctx, data: say("tick"))
    ask.on_enter(lambda ctx: ctx.schedule("tick", after=2 * HOUR))
    ask.tool(name="boom")(lambda ctx: 1 / (hook != "on_error"))
    desk.on_enter(lambda ctx: ctx.schedule("quit", after=HOUR) if hook == "timer" else None)
    flow.on_event("quit")(lambda ctx, data: say("Left."))

    def leave(ctx, given, call_next=None):
        return say("Left.") if ctx.message == "boom" else call_next and call_next(given)

    await talk(engine := engines(flow, clock=clock), "cancel_order 1", "sign_in", "cancel_order 1")
    if hook in ("on_event", "timer"):
        clock.advance(hours=1)
        await (engine.send("s", "quit") if hook == "on_event" else engine.work())
    else:
        getattr(flow, hook)(leave)
        await write(engine, "boom")
    session = await engine.get("s")
    assert (session.step, session.subflows, session.timers) == ("desk", [], [])
    assert [each.status for each in session.actions] == ["proposed", "cancelled"]
    assert (list(session.requests), (await transcript(engine))[-1]) == (["cancel_order"], "Left.")
    await assert_replays(flow, engine)


async def test_its_own_events_timers_and_errors_stay_inside_it(engines, store, clock):
    inner, ask = identifying()
    flow, desk, _ = shop(inner)
    inner.on_event("tick")(lambda ctx, data: say(f"inner {ctx.state.tries}"))
    flow.on_event("tick")(lambda ctx, data: ctx.state.notes.append("outer"))
    for step in ask, desk:
        step.on_enter(lambda ctx: ctx.schedule("tick", after=HOUR))
    ask.tool(name="boom")(lambda ctx: 1 / 0)
    inner.on_error(lambda ctx, error: say("Oops."))
    engine = engines(flow, store=store, clock=clock)
    assert (await talk(engine, "sign_in", "boom")).text == "Oops."
    assert (await engine.send("s", "tick")).text == "inner 0"
    clock.advance(hours=1)
    assert await engine.work() == 2
    session = await engine.get("s")
    assert (session.step, session.state["notes"]) == ("verify.ask", ["outer"])
    assert (await transcript(engine))[-2:] == ["inner 0"] * 2
    await assert_replays(flow, engine)


async def test_its_effects_use_its_own_state_for_guards_corrections_and_outcomes(engines, store):
    inner, ask = identifying()
    flow, desk, _ = shop(inner)
    cancelling(desk, outer_ran := [])
    cancel = cancelling(ask, ran := [], **SUPERVISED)
    cancel.validate(lambda ctx, order_id: int(order_id) > ctx.state.tries)
    cancel.on_outcome(lambda ctx, outcome: finish("", Customer(id=outcome.result)))
    engine = engines(flow, store=store)
    [stale] = (await talk(engine, "sign_in", "cancel_order 5")).approvals
    [asked] = (await talk(engine, "code 1", "cancel_order 5")).approvals
    with pytest.raises(StaleDecision):
        await engine.decide("s", stale.id, "approve", by=KIM)
    with pytest.raises(InvalidInput, match="not allowed"):
        await engine.decide("s", asked.id, "approve", by=KIM, args={"order_id": "1"})
    reply = await engines(flow, store=store).decide("s", asked.id, "approve", by=KIM, args={"order_id": "7"})
    assert (ran, outer_ran, reply.step) == (["7"], [], "desk")
    assert (await engine.get("s")).state["customer"] == "cancelled 7"
    await assert_replays(flow, engine)


async def test_it_can_ask_in_chat(engines):
    inner, ask = identifying()
    cancelling(ask, ran := [], **ASK_IN_CHAT | {"depends_on": None})
    flow, _, _ = shop(inner)
    engine = engines(flow)
    assert (await talk(engine, "sign_in", "cancel_order 1")).text.endswith("Cancel order 1?")
    assert ((await write(engine, "yes")).step, ran) == ("verify.ask", ["1"])
    await assert_replays(flow, engine)


async def test_its_state_is_kept_until_its_actions_close_and_their_routes_are_ignored(engines, store):
    inner, ask = identifying()
    cancel, seen = cancelling(ask, ran := [], **SUPERVISED | {"depends_on": None}), []
    cancel.on_outcome(
        lambda ctx, outcome: seen.append((ctx.state.tries, len(ctx.actions))) or finish("Done.")
    )
    flow, _, _ = shop(inner)
    engine = engines(flow, store=store)
    [old] = (await talk(engine, "sign_in", "cancel_order 1", "code 42")).approvals
    # The same proposal from another entry is another action.
    assert len((await talk(engine, "sign_in", "cancel_order 1")).approvals) == 2
    assert [each.left for each in (await engine.get("s")).subflows] == [True, False]
    reply = await engines(flow, store=store).decide("s", old.id, "approve", by=KIM)
    assert (ran, seen, reply.text) == (["1"], [(1, 1)], "at verify.ask")
    assert [each.state for each in (await engine.get("s")).subflows] == [{"tries": 0}]
    await assert_replays(flow, engine)


async def test_its_timers_go_when_it_is_left_even_if_its_state_is_kept(engines):
    inner, ask = identifying()
    cancelling(ask, [], **SUPERVISED | {"depends_on": None})
    inner.on_event("nudge")(lambda ctx, data: say("Still there?"))
    ask.on_enter(lambda ctx: ctx.schedule("nudge", after=HOUR))
    await talk(engine := engines(shop(inner)[0]), "sign_in", "cancel_order 1", "code 42")
    session = await engine.get("s")
    assert ([each.left for each in session.subflows], session.timers) == ([True], [])


async def test_a_rewind_to_before_it_keeps_its_state_for_an_effect_that_is_running(engines):
    inner, ask = identifying()
    gate = Gate()
    ask.effect(name="pay")(lambda ctx: gate.passing())
    before = await write(engine := engines(flow := shop(inner)[0]), "hello")
    await talk(engine, "sign_in", "code 1")
    paying = await started(write(engines(flow, store=engine.store), "pay"), gate)
    await engine.rewind("s", before.revision, force=True)
    session = await engine.get("s")
    assert (session.step, [(each.left, each.state) for each in session.subflows]) == (
        "desk",
        [(True, {"tries": 1})],
    )
    gate.open()
    await asyncio.gather(paying, return_exceptions=True)
    await write(engine, "hello")
    session = await engine.get("s")
    assert (session.actions[0].status, session.subflows) == ("succeeded", [])


async def test_its_cancel_and_its_jobs_results_are_its_own(engines):
    inner, ask = identifying()
    flow, desk, _ = shop(inner)
    for step in ask, desk:
        cancelling(step, [], approval=Approval(role="supervisor"), depends_on=None)
    look = ask.job(name="look")(lambda ctx: "found")
    ask.tool(name="drop", pure=True)(
        lambda ctx: ctx.cancel("no") or say(f"{ctx.result_of(look)} {len(ctx.approvals)}")
    )
    engine = engines(flow, dispatch="worker")
    await talk(engine, "cancel_order 1", "sign_in", "cancel_order 2", "look")
    await engine.work()
    reply = await write(engine, "drop")
    assert (reply.text, [each.args for each in reply.approvals]) == ("found 0", [{"order_id": "1"}])
    assert (await talk(engine, "code 42", "sign_in", "drop")).text == "None 0"
    await assert_replays(flow, engine)


async def test_a_handover_and_a_rewind_keep_the_stack(engines, store):
    inner, ask = identifying()
    ask.tool(name="human")(lambda ctx: hand_over())
    flow, _, _ = shop(inner)
    engine = engines(flow, store=store)
    await talk(engine, "sign_in", "code 1", "human", "hello?")
    inside = await engine.hand_back("s", by=ALEX)
    await talk(engine, "code 42", "sign_in")
    assert (await engine.rewind("s", inside.revision)).step == "verify.ask"
    await write(engine, "code 42")
    session = await engine.get("s")
    assert (session.state["customer"], session.subflows) == ("c2", [])
    await assert_replays(flow, engine)


@pytest.mark.parametrize("changed_since", [False, True])
async def test_a_rewind_into_it_gives_a_jobs_result_only_for_the_state_that_it_rests_on(
    engines, store, changed_since
):
    inner, ask = identifying()
    look = ask.job(name="look", depends_on=lambda checks: checks.tries)(lambda ctx, tag: tag)
    ask.tool(name="show", pure=True)(lambda ctx: say(str(ctx.result_of(look))))
    ask.tool(name="jump")(lambda ctx: setattr(ctx.state, "tries", 9))
    engine = engines(shop(inner)[0], store=store, dispatch="worker")
    await talk(engine, "sign_in", "look first")
    await engine.work()
    inside = await write(engine, "show")
    if changed_since:
        await talk(engine, "code 1", "look second")
        await engine.work()
    await talk(engine, "code 42", "hi")
    await engine.rewind("s", inside.revision)
    assert (await write(engine, "show")).text == ("None" if changed_since else "first")
    assert (await talk(engine, "jump", "show")).text == "None"


async def test_each_flow_has_its_own_version_and_migrations(engines, store):
    class Renamed(BaseModel):
        attempts: int = 0

    await talk(engines(shop()[0], store=store), "sign_in", "code 1")
    inner = Flow("identify", state=Renamed, version=2)
    inner.step("question").tool(name="done")(lambda ctx: finish(data={"id": str(ctx.state.attempts)}))
    flow, desk, _ = shop(inner, version=2)
    desk.name = "counter"
    flow.migrate(1)(lambda old: setattr(old, "step", {"desk": "counter"}[old.step]))
    with pytest.raises(IncompatibleSession, match=r'"identify".*migrate\(1\)'):
        await write(engines(flow, store=store), "hi")

    @inner.migrate(1)
    def rename(old):
        old.step, old.state = {"ask": "question"}[old.step], {"attempts": old.state["tries"]}

    engine = engines(flow, store=store)
    assert (await write(engine, "hi")).step == "verify.question"
    assert ((await write(engine, "done")).step, (await engine.get("s")).state["customer"]) == ("counter", "1")
    await assert_replays(flow, engine)


async def test_a_session_inside_a_sub_flow_that_has_gone_or_changed_is_refused(engines, store):
    await talk(engines(shop()[0], store=store), "sign_in")
    for flow, cause in (help_desk("x")[0], "sub-flow"), (shop(identifying(Empty)[0])[0], "tries"):
        with pytest.raises(IncompatibleSession, match=cause):
            await write(engines(flow, store=store), "hi")


async def test_replay_notices_a_change_inside_it_and_not_a_new_field(engines):
    class More(Checks):
        extra: int = 0

    await talk(engine := engines(shop()[0]), "sign_in", "code 1")
    session = await engine.get("s")
    assert (await replay_here(shop(identifying(More)[0])[0], session)).status == "same"
    inner, ask = identifying()
    ask.on_enter(lambda ctx: setattr(ctx.state, "tries", 5))
    [found] = (await replay_here(shop(inner)[0], session)).divergence.differences
    assert found.path.endswith("state.tries")


async def test_data_that_does_not_fit_on_finish_fails_the_turn_inside(engines):
    inner, ask = identifying(sensitive=["value"])
    ask.tool(name="bad")(lambda ctx: finish(data={"name": "x"}))
    await write(engine := engines(shop(inner)[0]), "sign_in")
    with pytest.raises(TurnFailed, match=r'sub-flow "verify" finished with.*id: Field required'):
        await write(engine, "bad")
    session = await engine.get("s")
    assert (session.step, session.sensitive) == ("verify.ask", ["value"])


@pytest.mark.parametrize(
    ("use", "cause"), [("step", "not a step of this flow"), ("flow", "`flow.subflow`"), ("run", "goto")]
)
async def test_a_step_of_the_other_flow_cannot_be_reached_directly(engines, use, cause):
    inner, ask = identifying()
    flow, desk, _ = shop(inner)
    target = {"step": ask, "flow": inner}.get(use)
    desk.tool(name="jump", pure=True)(lambda ctx: goto(target) if target else ctx.run(flow.steps[1]))
    with pytest.raises(TurnFailed, match=cause):
        await write(engines(flow), "jump")


def test_mistakes_in_declarations_are_named():
    inner, _ = identifying()
    flow, _, _ = shop(inner)
    for other, cause in (flow, "itself"), ("identify", "not a str"):
        with pytest.raises(FlowError, match=cause):
            inner.subflow("again", other)
    flow.steps[1].on_enter(lambda ctx: None)
    with pytest.raises(FlowError, match="only hook"):
        Engine([flow])
    bare = Flow("bare")
    bare.subflow("verify", inner)
    with pytest.raises(FlowError, match=r'"verify".*"ask".*no model'):
        Engine([bare])
