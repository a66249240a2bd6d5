import asyncio

from picoflow import ActionContext, Actor, Approval, Engine, Flow
from picoflow.testing import ScriptedModel, call

shop = Flow("shop", model="openai/gpt-5-mini")
desk = shop.step("desk", prompt="Help the customer with their orders.")


# depends_on may name state whose change withdraws the request. This flow has none.
@desk.effect(approval=Approval(summary=lambda order: f"Cancel order {order}?"), depends_on=None)
async def cancel_order(ctx: ActionContext, order: int) -> str:
    """Cancel an order."""
    return "Cancelled."  # Call your own system here.


async def main() -> None:
    script = ScriptedModel(call("cancel_order", order=7), "Please confirm.", "Order 7 is cancelled.")
    async with Engine([shop], store="memory://", model=script) as engine:  # Drop model= for the real one.
        reply = await engine.run("shop", "Cancel order 7", session_id="chat-1", owner="ann")
        print(reply.approvals[0].summary)  # "Cancel order 7?" Nothing has run yet.
        reply = await engine.decide("chat-1", reply.approvals[0].id, "approve", by=Actor("ann"))
        print(reply.text)  # "Order 7 is cancelled." A second click would run nothing.


if __name__ == "__main__":
    asyncio.run(main())
