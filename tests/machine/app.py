"""The flow that the state machines drive. A message is a verb and a day, as in "book fri"."""

from contextlib import suppress
from datetime import timedelta

from pydantic import BaseModel

from picoflow import Approval, Flow, Retry
from picoflow.testing import FunctionModel, call
from tests.turn.kit import asked_ids


class Wish(BaseModel):
    day: str = ""


def reply(request):
    """It takes any "yes" for consent to everything, so only the engine stands in the way."""
    last = request.messages[-1]
    if last.role != "user" or last.content == "chat":
        return "ok"
    if (word := last.content.split()[0]) in ("yes", "no"):
        answers = [
            call("record_confirmation", approval_id=id, agreed=word == "yes") for id in asked_ids(request)
        ]
        return answers or "ok"
    return RuntimeError("down") if last.content == "fail" else call("want", what=last.content)


flow = Flow("machine", state=Wish, model=FunctionModel(reply))


@flow.step("only").tool
async def want(ctx, what: str):
    verb, ctx.state.day = what.split()
    if verb != "change":
        with suppress(Retry):
            ctx.propose(verb, day=ctx.state.day)


def declare(name, approval, **options):
    async def order(ctx, day: str, seats: int = 1):
        return await ctx.deps.order(ctx.idempotency_key, ctx.action_id, options.get("idempotent"))

    effect = flow.effect(name=name, approval=approval, depends_on=lambda wish: wish.day, **options)(order)
    effect.reconcile(lambda ctx, day, seats: ctx.deps.find(ctx.idempotency_key))


HOUR = timedelta(hours=1)
declare("book", Approval(role="supervisor", expires=HOUR), exclusive=True)
declare("keyed", Approval(role="supervisor", expires=HOUR), idempotent=True)
declare("ask", Approval(in_chat=True, expires=HOUR, summary=lambda day: f"Book {day}?"), exclusive=True)
declare("large", Approval(role="supervisor", expires=HOUR, count=2, editable=["seats"]))
