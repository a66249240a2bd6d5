"""An author's program that uses timers, handovers, sub-flows, a profile and rewinds, with no mistakes."""

from datetime import datetime, timedelta
from typing import Any, assert_type

from pydantic import BaseModel

from picoflow import (
    Actor,
    Context,
    Engine,
    Flow,
    Handover,
    Reply,
    RewindRefused,
    Route,
    Session,
    SubFlow,
    Timer,
    finish,
    goto,
    hand_over,
    say,
)


class Customer(BaseModel):
    id: str


class SignIn(BaseModel):
    tries: int = 0


class Case(BaseModel):
    customer: Customer | None = None


class Preferences(BaseModel):
    language: str = "English"


class Office:
    def find(self, email: str) -> Customer:
        return Customer(id=email)


identify = Flow("identify", state=SignIn)
ask = identify.step("ask")


@ask.tool(when=lambda ctx: ctx.state.tries < 3)
def sign_in(ctx: Context[SignIn, Office], email: str) -> Route:
    return finish("Thank you.", ctx.deps.find(email))


shop = Flow("shop", state=Case, profile=Preferences, model="big", on_busy="merge", rewindable=True)
desk = shop.step("desk", prompt=lambda ctx: f"Answer in {ctx.profile.language}.")
verify = shop.subflow("verify", identify)
assert_type(verify, SubFlow[Case])


@verify.on_finish
def verified(ctx: Context[Case], customer: Customer | None) -> Route | None:
    ctx.state.customer = customer
    return None if customer else hand_over("A colleague will help.", role="agent")


@shop.subflow("verify_again", identify).on_finish
async def verified_again(ctx: Context[Case, Any, Preferences], customer: Customer) -> Route:
    return say(ctx.profile.language, goto=verify)


shop.subflow("last", identify).on_finish(lambda ctx, data: say(str(assert_type(ctx.state, Case))))


@desk.tool
def set_language(ctx: Context[Case, Office, Preferences], language: str) -> Route:
    assert_type(ctx.deps, Office)
    assert_type(ctx.profile, Preferences).language = language
    return goto(verify) if needs_sign_in(ctx) else hand_over()


def needs_sign_in(ctx: Context[Case]) -> bool:
    """A function that names fewer of the types takes a context that names them all."""
    return ctx.state.customer is None


@shop.on_message
def set_timers(ctx: Context[Case], text: str) -> None:
    ctx.schedule("nudge", after=timedelta(minutes=10), unless_user_writes=True)
    ctx.schedule("call", at=ctx.now() + timedelta(days=1), data=Customer(id="c"), key="call c")
    ctx.unschedule("call c")


@shop.on_event("nudge")
def nudge(ctx: Context[Case, Any, Preferences], data: None) -> Route | None:
    return say("Hello?") if ctx.profile.language == "English" else None


@shop.on_event("call")
async def call_back(ctx: Context[Case], customer: Customer) -> Route:
    return hand_over(role="caller")


async def staff(engine: Engine, alex: Actor) -> None:
    for waiting in await engine.sessions(handed_over=True):
        assert_type(await engine.take_over(waiting.id, by=alex), Reply)
        assert_type(await engine.hand_back(waiting.id, by=alex, note="Done."), Reply)
    session = await engine.get("s")
    if handover := assert_type(session.handover, Handover | None):
        assert_type(handover.since, datetime)
        assert_type(handover.taken_by, Actor | None)
    for timer in session.timers:
        await engine.resolve("s", assert_type(timer, Timer).id, "redeliver", by=alex)
    try:
        assert_type(await engine.rewind("s", session.transcript[-2].revision - 1), Reply)
    except RewindRefused:
        await engine.rewind("s", 1, by=alex, force=True)
    assert_type(await engine.fork("s", revision=2), Session)
    assert_type(await engine.profile("ann", tenant="acme"), dict[str, Any] | None)
    assert_type(await engine.forget("ann"), int)


def staff_without_await(engine: Engine, alex: Actor) -> None:
    assert_type(engine.sync.take_over("s", by=alex), Reply)
    assert_type(engine.sync.hand_back("s", by=alex), Reply)
    assert_type(engine.sync.rewind("s", 1, force=True), Reply)
    assert_type(engine.sync.fork("s"), Session)
    assert_type(engine.sync.profile("ann"), dict[str, Any] | None)
    assert_type(engine.sync.forget("ann"), int)
