"""What the drill's processes run: a flow that counts messages and books on request."""

import asyncio
import os
from datetime import timedelta

from pydantic import BaseModel
from starlette.requests import Request

from picoflow import ActionContext, Actor, Approval, Context, Engine, Flow
from picoflow.http import create_app
from picoflow.models import Call, ModelRequest
from picoflow.testing import FunctionModel, call
from picoflow_flows.vendor import Vendor


class Heard(BaseModel):
    texts: list[str] = []


async def reply(request: ModelRequest) -> str | Call:
    await asyncio.sleep(0.01)
    last = request.messages[-1]
    return call("hear", text=last.content) if last.role == "user" else "ok"


flow = Flow("drill", state=Heard, model=FunctionModel(reply), deps=Vendor("drill", delay=0.05))
step = flow.step("only")


@step.tool
async def hear(ctx: Context[Heard], text: str) -> None:
    ctx.state.texts.append(text)
    if text == "book":
        ctx.propose(book, ctx.session_id)


@flow.effect(approval=Approval(role="supervisor"), depends_on=None, timeout=timedelta(seconds=5))
async def book(ctx: ActionContext[Vendor], session: str) -> str:
    reference = await ctx.deps.order(ctx.idempotency_key, session, session=session)
    await ctx.deps.wait()  # so that a kill can fall between the booking and its record
    return reference


@book.reconcile
async def find(ctx: ActionContext[Vendor], session: str) -> str:
    return await ctx.deps.find_or_void(ctx.idempotency_key)


async def authenticate(request: Request) -> Actor:
    return Actor(request.headers["who"], roles=[request.headers["who"]])


engine = Engine([flow], store=os.environ["PICOFLOW_STORE"], dispatch="worker")
app = create_app(engine, authenticate=authenticate, work=False)
