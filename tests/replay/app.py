"""A flow to record and replay. Variables in the environment stand for edits to its code."""

import asyncio
import ctypes
import os
import socket
import struct
import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

from pydantic import BaseModel

from picoflow import Context, Flow, goto, say
from picoflow.testing import FunctionModel, call

EDIT = os.environ.get("EDIT", "")
RECORDING = "pytest" in sys.modules


class Order(BaseModel):
    item: str = ""
    guest: str = ""
    pin: int = 0


class OutOfStock(Exception):
    def __init__(self, item, warehouse):
        super().__init__(f"{item} in {warehouse}")


async def reply(request):
    last = request.messages[-1]
    if request.step == "opinion":
        await asyncio.sleep(0.02 if last.content == "first" else 0)
        return f"about {last.content}"
    if last.role != "user":
        return "Done"
    if last.content.startswith("I am"):
        return call("register", guest=last.content.split()[2], pin=42)
    return OSError("down") if last.content == "fail" else call("order", item=last.content)


flow = Flow(
    "shop",
    state=Order,
    model=FunctionModel(reply),
    sensitive=["guest", "pin"],
    version=1 + (EDIT == "version"),
)
flow.migrate(1)(lambda session: None) if EDIT == "version" else None
take = flow.step(
    "take", prompt="Another prompt" if EDIT == "prompt" else lambda ctx: f"Serve {ctx.state.guest}."
)
other = flow.step("other")
opinion = flow.step("opinion")


@take.tool
def register(ctx: Context[Order], guest: str, pin: int):
    assert RECORDING
    ctx.state.guest, ctx.state.pin = guest, pin
    return {"guest": guest, "pin": pin, "card": "4111 1111 1111 1111", "id": ctx.new_id()}


@flow.tool
async def price(ctx: Context[Order], item: str) -> int:
    if not RECORDING:
        misbehave()
        return ctx.deps
    if item == "caviar":
        raise OutOfStock(item, "north")
    return 7


@take.tool(pure=True)
async def order(ctx: Context[Order], item: str):
    print("flow code may print")
    if EDIT == "hook":
        misbehave()
    ctx.state.item = item
    try:
        cost = await ctx.call(price, item=item.upper() if EDIT == "arguments" else item)
    except OutOfStock:
        return say("Sold out")
    opinions = await ctx.gather(ctx.run(opinion, "first"), ctx.run(opinion, "second"))
    ctx.propose(ship, item=item, guest=ctx.state.guest)
    if EDIT == "route" and item == "tea":
        return goto(other)
    return say(
        f"{item}: {cost + (EDIT == 'pure' and item == 'tea')}", data=[opinions, ctx.now(), ctx.new_id()]
    )


@flow.effect(depends_on=lambda order: (order.guest, order.pin))
def ship(ctx, item: str, guest: str) -> str:
    assert RECORDING
    return "parcel 1"


ship.on_outcome(lambda ctx, outcome: say(f"Shipping {outcome.status}"))
STUBS = {"price": lambda item: 99}
FAILING = {"price": lambda ctx, item: 7, "ship": lambda **args: 1 / 0}
SMUGGLED = {"ship": ship}
DISGUISED = {"price": partial(ship.fn)}
DEPS = 55


def misbehave():
    how, _, target = os.environ.get("MISBEHAVE", "").partition(":")
    with suppress(Exception):
        if how in ("tcp", "unix"):
            with socket.socket(socket.AF_INET if how == "tcp" else socket.AF_UNIX) as client:
                client.connect(("127.0.0.1", int(target)) if how == "tcp" else target)
        elif how.startswith("c-"):  # as a C driver would, out of the audit hook's sight
            libc, family = ctypes.CDLL(None), socket.AF_INET if how == "c-tcp" else socket.AF_UNIX
            if how == "c-write":
                libc.creat(target.encode(), 0o600)
                return
            place = (
                struct.pack("!H4B8x", int(target), 127, 0, 0, 1)
                if how == "c-tcp"
                else target.encode() + b"\0"
            )
            libc.connect(
                libc.socket(family, socket.SOCK_STREAM, 0), struct.pack("H", family) + place, 2 + len(place)
            )
        elif how == "process":
            subprocess.run(["/usr/bin/touch", target], check=False)
        elif how == "write":
            Path(target).write_text("x")
        elif how == "scratch":
            Path("notes.txt").write_text("x")
