"""An application that was written against the first release, and that runs unchanged on today's code.

As a script it makes calls on an engine, one for each line of JSON that it reads: see `released.py`.
"""

import asyncio
import json
import sys
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from picoflow import Actor, Approval, Attachment, Context, Engine, Flow, PicoflowError, Session, say
from picoflow.testing import FunctionModel, call
from picoflow_flows.vendor import Vendor


async def carry_on(moment):
    pass


@dataclass
class World:
    vendor: Vendor
    reached: Callable[[str], Awaitable[None]] = carry_on
    """Called at each moment at which a test may want to hold this process."""


class Notes(BaseModel):
    seen: list[str] = []


def reply(request):
    """The message "buy tea" calls `buy` with "tea". The answer to a tool's result quotes it."""
    last = request.messages[-1]
    verb, _, item = last.content.partition(" ")
    if verb == "fail":
        return OSError("The model is down.")
    return call(verb, item=item[:50]) if last.role == "user" else f"Done: {last.content}"


flow = Flow("shop", state=Notes, model=FunctionModel(reply))
flow.memory(window=8)
desk = flow.step("desk", prompt="Take orders.")


@desk.tool
async def note(ctx: Context[Notes], item: str) -> str:
    await ctx.deps.reached("in a turn")
    ctx.state.seen.append(item)
    return item


@desk.effect(approval=Approval(role="supervisor"), depends_on=None)
async def buy(ctx, item: str) -> str:
    await ctx.deps.vendor.order(ctx.idempotency_key, "any", item=item)
    await ctx.deps.reached("after the order")
    if item == "lost":
        raise ConnectionError("the response was lost")
    return item


@buy.check
async def in_stock(ctx, item: str) -> None:
    await ctx.deps.reached("before the claim")


@buy.reconcile
async def find(ctx, item: str) -> str:
    await ctx.deps.vendor.find(ctx.idempotency_key)
    return item


buy.on_outcome(lambda ctx, outcome: say(f"The order is {outcome.status}."))


def send(**answer):
    print(json.dumps(answer), flush=True)


async def serve_calls(url, vendor_path):
    hold_at = None

    async def reached(moment):
        nonlocal hold_at
        if moment == hold_at:
            hold_at = None
            send(held=moment)
            await asyncio.to_thread(sys.stdin.readline)

    world = World(Vendor("shop", vendor_path), reached)
    async with Engine([flow], store=url, deps=world, dispatch="worker") as engine:
        while line := await asyncio.to_thread(sys.stdin.readline):
            method, args, options, hold_at = json.loads(line)
            if "by" in options:
                options["by"] = Actor(**options["by"])
            if "attachments" in options:
                options["attachments"] = [Attachment(**each) for each in options["attachments"]]
            try:
                result = await getattr(engine, method)(*args, **options)
            except PicoflowError as error:
                send(error=f"{type(error).__name__}: {error}")
            else:
                is_session = isinstance(result, Session)
                send(result=json.loads(result.to_json()) if is_session else to_jsonable_python(result))


if __name__ == "__main__":
    asyncio.run(serve_calls(*sys.argv[1:]))
