"""A support desk: triage, an order lookup, refunds, a payment webhook, and a hand-over to a person.

Run it with a real model: picoflow chat examples.support:support --model openai/gpt-5-mini
"""

from dataclasses import dataclass, field
from datetime import timedelta
from decimal import Decimal
from typing import Literal

from pydantic import BaseModel

from picoflow import ActionContext, Approval, Budget, Context, Flow, Outcome, Retry, Route, goto, say


class Order(BaseModel):
    id: str
    price: Decimal
    days_since_delivery: int


@dataclass
class Shop:
    """Stands in for your order system."""

    orders = (
        Order(id="A-1", price=Decimal("40.00"), days_since_delivery=3),
        Order(id="A-2", price=Decimal("320.00"), days_since_delivery=20),
    )
    refunds: dict[str, Decimal] = field(default_factory=dict)


class Case(BaseModel):
    order: Order | None = None


class Triage(BaseModel):
    topic: Literal["order", "person", "other"]


class Mood(BaseModel):
    angry: bool


class Payment(BaseModel):
    order_id: str
    amount: Decimal


support = Flow(
    "support",
    state=Case,
    model="openai/gpt-5-mini",
    fallback="anthropic/claude-haiku-4-5",
    budget=Budget(tokens=200_000),
    idle_ttl=timedelta(days=7),
    deps=Shop(),
)
support.memory(window=40, summarize=True)


@support.logic
async def front_desk(ctx: Context[Case]) -> Route:
    if ctx.message is None:
        return say("Hello. How can I help?")
    topic, feeling = await ctx.gather(ctx.run(triage), ctx.run(mood))
    if topic.topic == "person" or feeling.angry:
        return say("I am passing you to a colleague.", goto=with_person)
    return goto(orders) if topic.topic == "order" else say("I can help with orders and refunds.")


triage = support.step("triage", prompt="Say what this message to a shop is about.", output=Triage)
mood = support.step("mood", prompt="Say whether the writer is angry.", output=Mood)
orders = support.step(
    "orders", prompt="Help with an order. Look it up first. Never work out a refund yourself."
)


@support.logic
def with_person(ctx: Context[Case]) -> None:
    """The bot stays silent, and a person answers with `engine.post`."""


@orders.tool
def look_up(ctx: Context[Case, Shop], order_id: str) -> Order:
    """Find an order by its number."""
    ctx.state.order = next((order for order in ctx.deps.orders if order.id == order_id), None)
    if ctx.state.order is None:
        raise Retry("There is no such order. Ask for the number again.")
    return ctx.state.order


@orders.tool(pure=True)
def request_refund(ctx: Context[Case]) -> str:
    """Refund the order that was looked up: in full for 14 days, and by half after that."""
    if (order := ctx.state.order) is None:
        raise Retry("Look the order up first.")
    if any(action.args["order_id"] == order.id and action.status == "succeeded" for action in ctx.actions):
        raise Retry("That order is already refunded.")
    amount = order.price if order.days_since_delivery <= 14 else order.price / 2
    return f"A refund of {amount} is {ctx.propose(refund, order_id=order.id, amount=amount).status}."


@orders.tool(pure=True)
def hand_over(ctx: Context[Case]) -> Route:
    """Pass the customer to a person."""
    return say("I am passing you to a colleague.", goto=with_person)


@support.effect(
    approval=Approval(role="supervisor", when=lambda ctx, amount, **_: amount > 100, editable=["amount"]),
    depends_on=None,
    exclusive=lambda order_id: order_id,
    idempotent=True,
)
def refund(ctx: ActionContext[Shop], order_id: str, amount: Decimal) -> Decimal:
    """Pay money back."""
    return ctx.deps.refunds.setdefault(ctx.idempotency_key, amount)


@refund.on_outcome
def confirm(ctx: Context[Case], outcome: Outcome[Decimal]) -> Route | None:
    return say(f"I have sent your refund of {outcome.result}.") if outcome.status == "succeeded" else None


@support.on_event("refund_paid")
def refund_paid(ctx: Context[Case], payment: Payment) -> Route:
    return say(f"Your bank has received {payment.amount} for order {payment.order_id}.")


@support.on_error
def apologise(ctx: Context[Case], error: Exception) -> Route:
    return say("Something went wrong on my side. I am passing you to a colleague.", goto=with_person)
