"""A flow that uses everything at once. A message is a verb, a day and a tag, as in "book fri #7".

The tag is the message's own. It goes into whatever the message leads to, so that each can be counted.
"""

from contextlib import suppress
from contextvars import ContextVar
from datetime import timedelta
from functools import cache

from pydantic import BaseModel

from picoflow import Approval, Flow, Retry, finish, goto, hand_over, say
from picoflow.testing import FunctionModel, call
from tests.machine.app import HOUR, Wish
from tests.turn.kit import asked_ids

APPROVALS = {
    "free": None,
    "keyed": None,
    "book": Approval(role="supervisor", expires=HOUR),
    "ask": Approval(in_chat=True, expires=HOUR, summary=lambda day, tag: f"Book {tag}?"),
}
WORLD = ContextVar("world")
DELAY = timedelta(minutes=1)


class Tastes(BaseModel):
    mon: str = ""
    fri: str = ""


async def pause(place):
    """It may hang, which leaves a job running, or a turn in flight in its model or in `on_message`."""
    await WORLD.get().pause(place)


@cache
def build(on_busy):
    async def reply(request):
        """Each answer lists the messages that it was shown. It takes any "yes" for consent to everything."""
        await pause("model")
        heard = " ".join(
            each.content.split()[-1] for each in request.messages if each.role == "user" and each.content
        )
        last = request.messages[-1] if request.messages else None
        if not (last and last.role == "user" and last.content):
            return f"heard {heard}"
        verb, day, tag = last.content.split()
        if verb == "fail":
            return RuntimeError("down")
        answers = [
            call("record_confirmation", approval_id=id, agreed=verb == "yes") for id in asked_ids(request)
        ]
        return [
            call("want", verb=verb, day=day, tag=tag, heard=heard),
            *(answers if verb in ("yes", "no") else []),
        ]

    outer = Flow(
        "together",
        state=Wish,
        model=FunctionModel(reply),
        on_busy=on_busy,
        profile=Tastes,
        idle_ttl=50 * HOUR,
    )
    middle, inner = (Flow(name, state=Wish, profile=Tastes) for name in ("middle", "inner"))
    for flow, deeper in (inner, None), (middle, inner), (outer, middle):
        _declare(flow, deeper)

    @outer.on_error
    def apologise(ctx, error):
        return say("sorry") if ctx.state.day == "mon" else None

    @outer.on_event("recall")
    def recall(ctx, tag: str):
        return goto("talk")

    return outer


def _declare(flow, deeper):
    """Each of the three flows can do the same, and "enter" goes one deeper."""
    talk = flow.step("talk")
    if deeper:
        flow.subflow("deeper", deeper)

    def act(ctx, verb, day, tag):
        if verb in (*APPROVALS, "look", "change"):
            ctx.state.day = day
        if verb in (*APPROVALS, "look"):
            with suppress(Retry):
                ctx.propose(verb, day=day, tag=tag)
        if verb == "prefer" and getattr(ctx.profile, day) != tag:
            setattr(ctx.profile, day, tag)
            ctx.log.info("preferred", what=[day, tag])
        if verb.startswith("later:"):
            data = [verb.partition(":")[2], day, tag, (ctx.now() + DELAY).isoformat()]
            ctx.schedule("due", after=DELAY, data=data, key=day, unless_user_writes=day == "mon")
        routes = {
            "enter": goto("deeper") if deeper else None,
            "done": finish("done"),
            "human": hand_over("Wait for a person.", role="agent"),
            "speak": goto("talk"),
        }
        return routes.get(verb)

    @talk.tool
    async def want(ctx, verb: str, day: str, tag: str, heard: str):
        return act(ctx, verb, day, tag)

    @flow.on_event("due")
    def due(ctx, data: list[str]):
        ctx.log.info("fired", what=data)
        if data[0] == "fail":
            raise RuntimeError("down")
        return act(ctx, *data[:3])

    @flow.on_message
    async def screen(ctx, text):
        await pause("hook")
        verb, _, name = text.split()[0].partition(":")
        if verb == "choke":
            raise RuntimeError("down")
        if (verb, flow.name) == ("note", "together"):
            act(ctx, "prefer", *text.split()[1:])
        if name == flow.name:
            return {"refuse": say("refused"), "steer": goto("talk")}.get(verb)
        return None

    for name, approval in APPROVALS.items():
        _declare_effect(flow, name, approval)

    @flow.job(depends_on=lambda wish: wish.day)
    async def look(ctx, day: str, tag: str):
        await pause("job")
        return tag


def _declare_effect(flow, name, approval):
    async def order(ctx, day: str, tag: str):
        return await ctx.deps.order(ctx.idempotency_key, ctx.action_id, name == "keyed")

    async def find(ctx, day, tag):
        return ctx.deps.find(ctx.idempotency_key)

    options = {"idempotent": name == "keyed", "exclusive": name == "ask", "depends_on": lambda wish: wish.day}
    effect = flow.effect(name=name, approval=approval, **options)(order)
    effect.reconcile(find)
    if name == "book":
        effect.on_outcome(lambda ctx, outcome: say("settled"))
