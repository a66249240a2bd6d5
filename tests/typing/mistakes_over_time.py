"""Each checker must object to each marked line, and to no other."""

from datetime import timedelta
from typing import Any

from picoflow import Actor, Context, Engine, Flow, Route, hand_over
from tests.typing.over_time import Case, Customer, Office, Preferences, SignIn, identify

Flow("misspelt", on_busy="join")  # wrong
Flow("instance", profile=Preferences())  # wrong
Flow("no_model", profile=dict)  # wrong
shop = Flow("shop", state=Case, profile=Preferences)
verify = shop.subflow("verify", identify)
shop.subflow(identify)  # wrong
shop.subflow("a_step", identify.steps[0])  # wrong
shop.step("desk").on_finish(print)  # wrong
verify.on_finish(lambda ctx, data: ctx.log.info(ctx.state.tries))  # wrong


@verify.on_finish  # wrong
def has_the_inner_state(ctx: Context[SignIn], customer: Customer) -> None: ...


@verify.on_finish  # wrong
def takes_no_data(ctx: Context[Case]) -> None: ...


@verify.on_finish  # wrong
def returns_the_data(ctx: Context[Case], customer: Customer) -> Customer:
    return customer


@identify.tool  # wrong
def has_the_outer_state(ctx: Context[Case]) -> None: ...


@shop.on_event("nudge")  # wrong
def nudge_without_data(ctx: Context[Case]) -> None: ...


@shop.on_event("remind")  # wrong
def returns_words(ctx: Context[Case], data: None) -> str:
    return "Are you still there?"


@shop.logic
def set_timers(ctx: Context[Case]) -> None:
    ctx.schedule("nudge", after=600)  # wrong
    ctx.schedule("nudge", timedelta(minutes=10))  # wrong
    ctx.schedule("nudge", at=timedelta(minutes=10))  # wrong
    ctx.schedule("nudge", at=ctx.now().date())  # wrong
    ctx.schedule(returns_words, at=ctx.now())  # wrong
    ctx.schedule("nudge", at=ctx.now(), key=7)  # wrong
    ctx.unschedule()  # wrong


@shop.tool
def remember(ctx: Context[Case, Any, Preferences]) -> None:
    print(ctx.profile.langauge)  # wrong
    print(ctx.profile["language"])  # wrong
    ctx.profile.language = None  # wrong
    ctx.profile = Preferences()  # wrong


@shop.tool
def has_the_profile_in_the_place_of_deps(ctx: Context[Case, Preferences, Office]) -> str:
    return str(ctx.profile.language)  # wrong


@shop.logic
def escalate(ctx: Context[Case]) -> Route:
    if ctx.state.customer:
        return hand_over("One moment.", "agent")  # wrong
    if ctx.owner:
        return hand_over(role=["agent"])  # wrong
    return hand_over  # wrong


async def staff(engine: Engine, alex: Actor) -> None:
    await engine.take_over("s")  # wrong
    await engine.take_over("s", by="alex")  # wrong
    await engine.hand_back("s", alex)  # wrong
    session = await engine.get("s")
    print(session.handover.taken_by)  # wrong
    await engine.rewind("s")  # wrong
    await engine.rewind("s", session.transcript[-2])  # wrong
    await engine.rewind("s", 1, True)  # wrong
    await engine.run("shop", "Hello", session_id=await engine.fork("s"))  # wrong
    print((await engine.profile("ann"))["language"])  # wrong
    await engine.forget(alex)  # wrong
    engine.sync.rewind("s", "1")  # wrong
    engine.sync.take_over("s", by="alex")  # wrong
    print(engine.sync.fork("s").session_id)  # wrong
