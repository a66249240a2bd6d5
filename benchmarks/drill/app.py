"""The program that the drill's processes run. Release 0.1.0 runs this very file, with the first flow only.

A message is a one-word *label*, perhaps followed by padding. Every reply names the labels that it answers,
and every order at the vendor names its session and label, so that the audit can count both.
"""

import asyncio
import os
from datetime import timedelta
from itertools import takewhile
from typing import Literal

from pydantic import BaseModel
from starlette.requests import Request

from picoflow import ActionContext, Actor, Approval, Context, Engine, Flow, Limits
from picoflow.http import create_app
from picoflow.models import Call, ModelRequest
from picoflow.testing import FunctionModel, call
from picoflow_flows.vendor import Vendor

CLAIM = timedelta(seconds=8)


class Notes(BaseModel):
    heard: list[str] = []
    fired: list[str] = []


def unanswered_labels(request: ModelRequest) -> list[str]:
    recent = takewhile(lambda each: each.role != "assistant" or each.calls, reversed(request.messages))
    return [each.content.split()[0] for each in recent if each.role == "user"][::-1]


async def note_and_answer(request: ModelRequest) -> str | Call:
    await asyncio.sleep(0.01)
    labels = unanswered_labels(request)
    if labels and request.messages[-1].role == "user":
        return call("hear", label=labels[-1])
    return " ".join(["heard", *labels])


async def answer_slowly(request: ModelRequest) -> str:
    labels = unanswered_labels(request)
    await asyncio.sleep(2 if "abandoned" in labels else 0.1)
    return " ".join(["heard", *labels])


async def place_order(ctx: ActionContext[Vendor], session: str, label: str) -> str:
    reference = await ctx.deps.order(ctx.idempotency_key, session, session=session, label=label)
    await ctx.deps.wait()  # A kill can then fall between the order and its record.
    return reference


async def find_order(ctx: ActionContext[Vendor], session: str, label: str) -> str:
    return await ctx.deps.find_or_void(ctx.idempotency_key)


def booking_flow() -> Flow[Notes]:
    """The message "book" proposes an order, which a supervisor must approve."""
    flow = Flow("booking", state=Notes, model=FunctionModel(note_and_answer))
    book = flow.effect(approval=Approval(role="supervisor"), depends_on=None, timeout=CLAIM)(place_order)
    book.reconcile(find_order)

    @flow.step("desk").tool
    async def hear(ctx: Context[Notes], label: str) -> None:
        ctx.state.heard.append(label)
        if label == "book":
            ctx.propose(book, ctx.session_id, label)

    return flow


def timers_flow() -> Flow[Notes]:
    """Each message sets a timer, and each timer proposes an order."""
    flow = Flow("timers", state=Notes, model=FunctionModel(note_and_answer))
    remind = flow.effect(depends_on=None, timeout=CLAIM)(place_order)
    remind.reconcile(find_order)

    @flow.step("desk").tool
    async def hear(ctx: Context[Notes], label: str) -> None:
        ctx.state.heard.append(label)
        ctx.schedule("ring", after=timedelta(seconds=0.3), data=label, key=label)

    @flow.on_event("ring")
    async def ring(ctx: Context[Notes], label: str) -> None:
        # Flow code should do no I/O. This counts the runs that were never saved, which nothing else could.
        await Vendor("hook runs", delay=0.05).order(label, ctx.session_id)
        ctx.state.fired.append(label)
        ctx.propose(remind, ctx.session_id, label)

    return flow


def merging_flow() -> Flow[Notes]:
    flow = Flow("merging", state=Notes, model=FunctionModel(answer_slowly), on_busy="merge")
    flow.step("desk")
    return flow


async def authenticate(request: Request) -> Actor:
    return Actor(request.headers["who"], roles=[request.headers["who"]])


is_first_release = not hasattr(Context, "schedule")
dispatch: Literal["inline", "worker"] = "inline" if os.environ.get("DRILL_INLINE") else "worker"
engine = Engine(
    [booking_flow()] if is_first_release else [booking_flow(), timers_flow(), merging_flow()],
    store=os.environ["PICOFLOW_STORE"],
    deps=Vendor("drill", delay=0.2),
    dispatch=dispatch,
    limits=Limits(turn_seconds=20),  # This is also how long an abandoned message waits for a worker.
)
app = create_app(engine, authenticate=authenticate, work=False)
