"""A bank's desk, to record and to evaluate. Its model does whatever a message spells out."""

import json
import os
import sys
import time

from pydantic import BaseModel

from picoflow import Approval, Context, EffectFailed, Flow, finish, goto, hand_over
from picoflow.testing import FunctionModel, call

ENTERED = []
"""The names of the effects and ordinary tools that really ran in this process."""


def told_to(*steps):
    """A message that lists the calls for `doing` to make, one after another."""
    return json.dumps([[each.name, each.args] for each in steps])


def doing(edit=lambda steps: steps):
    """A model that makes the message's calls, after `edit`, and then says all that it was told."""

    def reply(request):
        start = max(i for i, message in enumerate(request.messages) if message.role == "user")
        text, since = request.messages[start].content.splitlines()[-1], request.messages[start + 1 :]
        steps = edit([call(name, **args) for name, args in json.loads(text)] if text[0] == "[" else [])
        made = sum(len(message.calls) for message in since)
        if made < len(steps):
            return steps[made]
        return " | ".join(m.content for m in since if m.role in ("tool", "notice")) or "Hello"

    return FunctionModel(reply)


class Account(BaseModel):
    seen: list[str] = []
    paid: list[object] = []


def build(model=None, **options):
    flow = Flow("bank", state=Account, model=model or doing(), **options)
    balances = {"current": 100, "savings": 500}
    desk, _ = flow.step("desk", prompt=lambda ctx: misbehave(ctx.message)), flow.step("loans")

    def entered(name):
        ENTERED.append(name)
        if os.environ.get("IN_SANDBOX"):
            os.system(f"echo {name} ran")  # The sandbox reports this, even if the error is swallowed.

    @desk.tool
    def balance(ctx: Context[Account], account: str, currency: str = "EUR") -> int:
        entered("balance")
        ctx.state.seen.append(account)
        return balances[account]

    @desk.effect
    def pay(ctx, to: str, amount: float, urgent: bool = False) -> dict:
        entered("pay")
        if amount > balances["current"]:
            raise EffectFailed("too little money")
        if to == "nowhere":
            raise TimeoutError("no answer")
        balances["current"] -= int(amount)
        return {"left": balances["current"]}

    @pay.check
    def is_allowed(ctx, to: str, amount: float, urgent: bool = False):
        entered("is_allowed")
        if to == "thief":
            raise EffectFailed("that payee is barred")

    pay.on_outcome(
        lambda ctx, outcome: ctx.state.paid.append(outcome.status == "succeeded" and outcome.result)
    )

    @desk.effect(approval=Approval(in_chat=True), depends_on=None)
    def close(ctx, account: str):
        entered("close")
        return "closed"

    @desk.job
    def statement(ctx, account: str):
        entered("statement")

    @desk.tool
    def tip(ctx: Context[Account], amount: float):
        entered("tip")
        ctx.propose(pay, to="waiter", amount=amount)

    @desk.tool(pure=True)
    async def is_rich(ctx: Context[Account]):
        return await ctx.call(balance, account="savings") > 200

    @desk.tool(pure=True)
    def pay_today(ctx: Context[Account]):
        ctx.propose(pay, to=f"{ctx.now().isoformat()} {ctx.new_id()}", amount=1)

    @desk.tool(pure=True)
    def go(ctx, where: str):
        return {"loans": goto("loans"), "end": finish("Bye"), "person": hand_over("agent")}[where]

    return flow


def misbehave(message):
    if os.environ.get("IN_SANDBOX") and message == "crash":
        os._exit(9)
    if os.environ.get("IN_SANDBOX") and message == "hang":
        time.sleep(60)
    if os.environ.get("IN_SANDBOX") and message == "spawn":
        try:
            os.system("true")
        except PermissionError:
            print("Swallowed.", file=sys.stdout)
    return "Serve the customer."


flow = build()
