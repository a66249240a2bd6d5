"""Flows that use every capability. A message is a verb, a day and a tag, as in "book fri #7".

The tag is the message's own, and its number goes into whatever the message leads to. Messages, answers and
log lines have the form that they have in `tests/machine/together`, so that its ledgers can read them.
"""

import asyncio
from contextlib import suppress
from datetime import timedelta
from functools import cache

from pydantic import BaseModel

from picoflow import Approval, Budget, Flow, Retry, finish, goto, hand_over, say
from tests.machine.app import Wish
from tests.machine.together.app import Tastes
from tests.simulation import models
from tests.simulation.loop import PROCESS

EFFECT_TIMEOUT, APPROVAL_LIFE, TIMER_DELAY = (timedelta(seconds=each) for each in (4, 20, 2))
MOST_SEATS = 4
APPROVALS = {
    "free": None,
    "blind": None,  # It has no reconcile, so only an operator can settle it.
    "keyed": None,  # It is idempotent.
    "book": Approval(role="supervisor", expires=APPROVAL_LIFE, editable=["day", "number", "seats"]),
    "pair": Approval(role="supervisor", expires=APPROVAL_LIFE, editable=["seats"], count=2),
    "ask": Approval(in_chat=True, expires=APPROVAL_LIFE, summary=lambda number: f"Book #{number}?"),
}


class Verdict(BaseModel):
    is_urgent: bool


class AppError(Exception):
    """What the flow's own code raises when a message tells it to."""


@cache
def flows(version, idle_ttl):
    """One flow queues a second message, and one merges it. Both have sub-flows two deep."""
    return [_outer_flow(on_busy, version, idle_ttl) for on_busy in ("queue", "merge")]


def _outer_flow(on_busy, version, idle_ttl):
    shared = {"state": Wish, "profile": Tastes, "model": models.FIRST, "fallback": models.FALLBACK}
    outer = Flow(
        on_busy, on_busy=on_busy, version=version, idle_ttl=idle_ttl, budget=Budget(tokens=1200), **shared
    )
    middle, inner = (Flow(name, **shared) for name in ("middle", "inner"))
    for flow, deeper in (inner, None), (middle, inner), (outer, middle):
        _declare(flow, deeper)
    outer.memory(window=32, summarize=True, model=models.SUMMARISER)
    if version > 1:
        outer.migrate(1)(lambda old: None)
    outer.on_error(lambda ctx, error: say("sorry") if ctx.state.day == "mon" else None)

    @outer.on_message
    async def screen(ctx, text):
        verb, day, tag = text.split()
        if verb == "dawdle" and PROCESS.get():  # Replay is in no process.
            await asyncio.sleep(1)
        if verb == "choke":
            raise AppError
        if verb == "note":
            _act(ctx, "prefer", day, tag)
        return {"refuse": say("refused"), "steer": goto("talk"), "secret": f"chat {day} {tag}"}.get(verb)

    @outer.around_model
    async def pass_the_request_on(ctx, request, call_next):
        return await call_next(request)

    @outer.around_tool
    async def pass_the_call_on(ctx, call, call_next):
        return await call_next(call)

    if on_busy == "queue":  # A reply that is guarded is not streamed, so the other flow has no such hook.
        outer.on_reply(lambda ctx, text: None)
    return outer


def _act(ctx, verb, day, tag):
    if verb in (*APPROVALS, "look", "change"):
        ctx.state.day = day
    if verb in (*APPROVALS, "look"):
        with suppress(Retry):
            ctx.propose(verb, day=day, number=int(tag[1:]), seats=1)
    elif verb == "prefer":
        setattr(ctx.profile, day, value := ctx.new_id())
        ctx.log.info("preferred", what=[day, value])
    elif verb.startswith("later:"):
        at = ctx.now() + TIMER_DELAY
        data = [verb.partition(":")[2], day, tag, at.isoformat()]
        ctx.schedule("due", at=at, data=data, key=day, unless_user_writes=day == "mon")
    elif verb == "unschedule":
        ctx.unschedule(day)
        ctx.log.info("unscheduled", what=day)
    elif verb == "withdraw":
        ctx.cancel("The user asked.")
    elif verb == "card":
        ctx.emit({"tag": tag})


def _declare(flow, deeper):
    """Each of the three flows can do the same, and "enter" goes one deeper."""
    effects = {name: _declare_effect(flow, name, approval) for name, approval in APPROVALS.items()}
    talk = flow.step("talk", prompt=lambda ctx: f"The day is {ctx.state.day}.", tools=[effects["free"]])
    judge = flow.step("judge", model=models.JUDGE, fallback=models.JUDGE, output=Verdict)
    routes = {
        "done": lambda: finish("done"),
        "human": lambda: hand_over("Wait for a person.", role="agent"),
        "speak": lambda: goto("talk"),
        "weigh": lambda: goto("weigh"),
    }
    if deeper:
        flow.subflow("deeper", deeper)
        routes["enter"] = lambda: goto("deeper")

    def act(ctx, verb, day, tag):
        _act(ctx, verb, day, tag)
        return routes[verb]() if verb in routes else None

    @talk.tool
    async def want(ctx, verb: str, day: str, tag: str, heard: str):
        if verb == "direct":
            ctx.state.day = day
        return act(ctx, verb, day, tag)

    @flow.logic
    async def weigh(ctx):
        await ctx.gather(ctx.run(judge, "one"), ctx.run(judge, "two"))
        return say("weighed", goto=talk)

    @flow.on_event("due")
    def due(ctx, data: list[str]):
        ctx.log.info("fired", what=data)
        if data[0] == "fail":
            raise AppError
        return act(ctx, *data[:3])

    @flow.job(depends_on=lambda wish: wish.day, timeout=EFFECT_TIMEOUT)
    async def look(ctx, day: str, number: int, seats: int):
        return await ctx.deps.look()


def _declare_effect(flow, name, approval):
    """Its functions are async, because a sync one would run on a thread."""

    async def order(ctx, day: str, number: int, seats: int) -> str:
        return await ctx.deps.order(ctx, name, {"day": day, "number": number, "seats": seats})

    async def find(ctx, day, number, seats):
        return await ctx.deps.reconcile(ctx.idempotency_key)

    async def is_in_stock(ctx, day, number, seats):
        await ctx.deps.check()

    def has_room(ctx, day, number, seats):
        if seats > MOST_SEATS:
            raise Retry("That is too many seats.")

    def tell(ctx, outcome):
        ctx.log.info("delivered", what=[outcome.action.id, outcome.status])
        if outcome.action.args["number"] % 7 == 0:
            raise AppError
        return say("settled")

    effect = flow.effect(
        name=name,
        approval=approval,
        idempotent=name == "keyed",
        exclusive=name in ("ask", "book"),
        depends_on=lambda wish: wish.day,
        timeout=EFFECT_TIMEOUT,
        when=lambda ctx: bool(ctx.state.day),
    )(order)
    if name != "blind":
        effect.reconcile(find)
    if name in ("book", "keyed"):
        effect.check(is_in_stock)
        effect.validate(has_room)
        effect.on_outcome(tell)
    return effect
