"""A desk at which users ask to book, and supervisors decide. It is what the inbox is tested with.

A message is a list of items, each of which is proposed. One that begins with "instead" changes the request.
"""

from pydantic import BaseModel

from picoflow import Actor, Approval, EffectFailed, Flow, Retry, say

LEE = Actor("lee", roles=["supervisor"])


class Wish(BaseModel):
    version: int = 0


def desk(during=None, *, exclusive=False, **rule):
    """Return the flow, and the list of what it has booked. `on_outcome` raises for the item "cursed"."""
    flow, booked = Flow("desk", state=Wish), []
    rule = {
        "role": "supervisor",
        "editable": ["item", "cost"],
        "summary": lambda item: f"Book {item}?",
        **rule,
    }

    @flow.effect(approval=Approval(**rule), depends_on=lambda state: state.version, exclusive=exclusive)
    async def book(ctx, item: str, cost: int):
        if during:
            await during()
        if item == "sold out":
            raise EffectFailed("PRIVATE vendor's words")
        booked.append((item, cost))
        return "PRIVATE receipt"

    @book.validate
    def affordable(ctx, cost, **rest):
        if cost < 0:
            raise Retry("A cost cannot be below zero.")

    @book.on_outcome
    def tell(ctx, outcome):
        if outcome.action.args["item"] == "cursed":
            raise ValueError("PRIVATE error")
        return say("PRIVATE news")

    @flow.logic
    def listen(ctx):
        if ctx.message == "crash":
            raise ValueError("PRIVATE error")
        ctx.state.version += ctx.message.startswith("instead")
        for wish in filter(None, ctx.message.removeprefix("instead").strip().split(", ")):
            item, _, cost = wish.partition(" for ")
            ctx.propose(book, item, int(cost or 100))
        return say("PRIVATE reply")

    return flow, booked


async def ask(engine, message, after=None):
    """Send ann's message, in a new session or in that of the approval `after`. Return what then waits."""
    reply = await engine.run("desk", message, session_id=after and after.session_id, owner="ann")
    return reply.approvals
