"""A shop's support desk: identify the customer, then show, cancel, redirect or return their orders.

The model only ever proposes a change. `validate` refuses one that the state rules out, the customer confirms
it in words, and `check` asks the back office once more just before it runs.
"""

from datetime import timedelta
from decimal import Decimal

from pydantic import BaseModel

from picoflow import (
    Action,
    ActionContext,
    Approval,
    Context,
    Flow,
    Outcome,
    Retry,
    Route,
    goto,
    hand_over,
    say,
)
from picoflow_flows.shop.back_office import Address, BackOffice, Customer, Order, OrderStatus
from picoflow_flows.shop.card_numbers import mask_card_numbers
from picoflow_flows.shop.identity import get_a_person, identify
from picoflow_flows.shop.offline import offline

__all__ = ["shop"]

LONGEST_MESSAGE = 4_000
SILENCE = timedelta(minutes=10)
RETURN_DAYS = 30
LARGE_REFUND = Decimal(200)


class Case(BaseModel):
    customer: Customer | None = None
    orders: dict[str, Order] = {}
    """The customer's own orders by id, as they stood when they were last looked up."""


class Preferences(BaseModel):
    """What is remembered from one chat to the next. It is the owner's, whichever account they sign in to."""

    reminders: bool = True


shop = Flow(
    "shop",
    state=Case,
    profile=Preferences,
    model=offline,
    deps=BackOffice(),
    sensitive=["address"],
    on_busy="merge",  # "Cancel A-1001" and, a moment later, "sorry, A-1002" get one answer.
)


@shop.on_message
def keep_card_numbers_out(ctx: Context[Case], text: str) -> str:
    if len(text) > LONGEST_MESSAGE:  # A hook runs on the event loop, so its work must be bounded.
        return "[This message was too long to be read.]"
    return mask_card_numbers(text)


# Who is the customer?

verify = shop.subflow("verify", identify)


@verify.on_finish
def admit(ctx: Context[Case], customer: Customer | None) -> Route:
    if customer is None:
        return hand_over("A colleague will help you to sign in.")
    ctx.state.customer = customer
    return goto(desk, f"Signed in as {customer.name}.")


# What do they want done?

desk = shop.step(
    "desk",
    prompt="You are a shop's support desk, and the customer has signed in. Look up their orders before you "
    "answer about one or change one. If it is not clear which order they mean or what they want, ask. To "
    "make a change, call its tool at once: the customer is then asked to confirm it. Never say that a change "
    "or a refund is made until you are told that it succeeded. Never ask for a card number.",
    tools=[get_a_person],
)


@desk.tool
async def look_up_orders(ctx: Context[Case, BackOffice], order_id: str | None = None) -> list[Order]:
    """Show the customer a card for this order, or for each of their orders if none is named."""
    if ctx.state.customer is None:
        raise Retry("The customer has not signed in.")
    ctx.state.orders = {order.id: order for order in await ctx.deps.orders_of(ctx.state.customer)}
    orders = [own_order(ctx.state, order_id)] if order_id else list(ctx.state.orders.values())
    for order in orders:
        ctx.emit(card_for(order))
    return orders


def card_for(order: Order) -> dict[str, str]:
    """A front end cannot know the currency, so a card holds its values as the customer should read them."""
    return {
        "order": order.id,
        "item": order.item,
        "total": f"€{order.total}",
        "status": order.status,
        "address": str(order.address),
    }


def own_order(case: Case, order_id: str, must_be: OrderStatus | None = None) -> Order:
    """Return this order of the customer's. Someone else's is refused just as one that does not exist is."""
    if (order := case.orders.get(order_id)) is None:
        raise Retry(f"{order_id} is not among this customer's orders.")
    if must_be and order.status != must_be:
        raise Retry(f"Order {order_id} is {order.status}, and that can be done only while it is {must_be}.")
    return order


@desk.effect(
    when=lambda ctx: bool(ctx.state.orders),
    approval=Approval(in_chat=True, summary=lambda order_id: f"Shall I cancel order {order_id}?"),
    depends_on=lambda case: case.customer,
    exclusive=True,  # "Sorry, I meant the other one" replaces the request.
)
async def cancel_order(ctx: ActionContext[BackOffice], order_id: str) -> Order:
    """Cancel an order that has not shipped. Nothing is charged until it ships, so there is no refund."""
    return await ctx.deps.cancel(ctx.idempotency_key, order_id)


@cancel_order.validate
def can_be_cancelled(ctx: Context[Case], order_id: str) -> None:
    own_order(ctx.state, order_id, must_be="processing")


@desk.effect(
    when=lambda ctx: bool(ctx.state.orders),
    approval=Approval(
        in_chat=True, summary=lambda order_id, address: f"Shall I send order {order_id} to {address}?"
    ),
    depends_on=lambda case: case.customer,
    exclusive=True,
)
async def change_address(ctx: ActionContext[BackOffice], order_id: str, address: Address) -> Order:
    """Send an order that has not shipped to another address."""
    return await ctx.deps.redirect(ctx.idempotency_key, order_id, address)


@change_address.validate
def can_be_redirected(ctx: Context[Case], order_id: str, address: Address) -> None:
    if own_order(ctx.state, order_id, must_be="processing").address == address:
        raise Retry(f"Order {order_id} is already going to that address.")


@cancel_order.check
@change_address.check
async def has_not_shipped(ctx: ActionContext[BackOffice], order_id: str, **others: object) -> bool:
    return (await ctx.deps.order(order_id)).status == "processing"


@cancel_order.on_outcome
@change_address.on_outcome
def report_change(ctx: Context[Case], outcome: Outcome[Order]) -> Route | None:
    if outcome.status != "succeeded":
        return None  # The model is told why, and explains.
    order = ctx.state.orders[outcome.result.id] = outcome.result
    change = "is cancelled" if order.status == "cancelled" else f"will go to {order.address}"
    return say(f"Order {order.id} {change}.")


@desk.effect(
    when=lambda ctx: bool(ctx.state.orders),
    approval=Approval(in_chat=True, summary=lambda order_id: f"Shall I book the return of order {order_id}?"),
    depends_on=lambda case: case.customer,
    exclusive=True,
)
async def return_order(ctx: ActionContext[BackOffice], order_id: str) -> Order:
    """Book the return of a delivered order. A full refund follows by itself."""
    return await ctx.deps.book_return(ctx.idempotency_key, order_id)


@return_order.validate
def can_be_returned(ctx: Context[Case], order_id: str) -> None:
    if own_order(ctx.state, order_id, must_be="delivered").days_since_delivery > RETURN_DAYS:
        raise Retry(f"Order {order_id} was delivered more than {RETURN_DAYS} days ago, so it is too late.")


@return_order.check
async def is_not_returned_yet(ctx: ActionContext[BackOffice], order_id: str) -> bool:
    return (await ctx.deps.order(order_id)).status == "delivered"


@cancel_order.reconcile
@change_address.reconcile
@return_order.reconcile
async def find_change(ctx: ActionContext[BackOffice], **args: object) -> Order:
    """After a crash or a lost answer, find out whether the change was made."""
    return await ctx.deps.find_or_void(ctx.idempotency_key)


@return_order.on_outcome
def start_refund(ctx: Context[Case], outcome: Outcome[Order]) -> Route | None:
    if outcome.status != "succeeded":
        return None
    order = ctx.state.orders[outcome.result.id] = outcome.result
    waits = ask_for_refund(ctx, order).status == "proposed"
    wait = f" Two supervisors must approve your refund of €{order.total}." if waits else ""
    return say(f"The return of order {order.id} is booked.{wait}")


# No step offers the refund, so no model can ask for one or choose its amount.


@shop.effect(
    approval=Approval(
        role="supervisor",
        count=2,
        when=lambda ctx, order_id, amount: amount > LARGE_REFUND,
        summary=lambda order_id, amount: f"Refund €{amount} for the return of order {order_id}?",
        expires=timedelta(days=7),
    ),
    depends_on=None,  # The money is owed, whatever the customer goes on to say.
    idempotent=True,  # The back office pays once for each key, so after a lost answer it is asked again.
)
async def refund(ctx: ActionContext[BackOffice], order_id: str, amount: Decimal) -> Order:
    """Pay back the price of a returned order."""
    return await ctx.deps.refund(ctx.idempotency_key, order_id, amount)


def ask_for_refund(ctx: Context[Case], order: Order) -> Action:
    """Propose the refund, unless it is open already, and look at it again tomorrow."""
    ctx.schedule("refund_owed", after=timedelta(days=1), data=order.id, key=order.id)
    return ctx.propose(refund, order_id=order.id, amount=order.total)


@shop.tool
async def fetch_order(ctx: Context[Case, BackOffice], order_id: str) -> Order:
    return await ctx.deps.order(order_id)


@shop.on_event("refund_owed")
async def chase_refund(ctx: Context[Case], order_id: str) -> None:
    """A colleague who hands the chat back withdraws a waiting refund, whether or not they have paid it."""
    order = await ctx.call(fetch_order, order_id)
    if order.status == "returned":
        ask_for_refund(ctx, order)


@refund.on_outcome
def report_refund(ctx: Context[Case], outcome: Outcome[Order]) -> Route | None:
    order = ctx.state.orders[outcome.action.args["order_id"]]
    if outcome.status == "expired":  # Nobody said no, so it is still owed.
        ask_for_refund(ctx, order)
        return say(f"Your refund for order {order.id} is still waiting, so I have asked for it again.")
    ctx.unschedule(order.id)
    if outcome.status == "succeeded":
        ctx.state.orders[order.id] = outcome.result
        return say(f"I have refunded €{order.total} for order {order.id}.")
    return None


# A customer who leaves without confirming may think that the change is made.


@shop.on_message
def wait_for_silence(ctx: Context[Case], text: str) -> None:
    ctx.schedule("silence", after=SILENCE)  # Each message replaces the timer of the one before.


@shop.on_event("silence")
def nudge(ctx: Context[Case, BackOffice, Preferences], data: None) -> Route | None:
    # Only an owner is asked to confirm, so a session that gets past the first test has a profile.
    if any(approval.in_chat for approval in ctx.approvals) and ctx.profile.reminders:
        return say("Are you still there? I need your answer before I can go on.")  # The question follows.
    return None


@desk.tool(pure=True, when=lambda ctx: ctx.owner is not None)
def set_reminders(ctx: Context[Case, BackOffice, Preferences], wanted: bool) -> Route:
    """Remember, for later chats too, whether the customer wants to be reminded of an open question."""
    ctx.profile.reminders = wanted
    return say(f"Reminders are {'on' if wanted else 'off'}, in this chat and in later ones.")
