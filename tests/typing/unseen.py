"""Mistakes that both checkers accept. Each function makes one on the flow that it is given."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

from pydantic import BaseModel

from picoflow import ActionContext, Approval, Context, Flow, NextTool, finish, goto
from picoflow.mcp import MCP
from picoflow.models import Call


class Case(BaseModel):
    customer: str = ""


class Trip(BaseModel):
    nights: int = 0


def cancel(ctx: ActionContext, order_id: str) -> None: ...
def takes_order(ctx: Context[Case], order: str) -> None: ...
def checks_order(ctx: ActionContext, order: str) -> None: ...
def returns_nothing(ctx: Context[Case], call: Call, call_next: NextTool) -> None: ...


def reads_a_trip(ctx: Context[Trip], order_id: str) -> None:
    print(ctx.state.nights)


def takes_a_trip(ctx: Context[Case], trip: Trip) -> None: ...


def reads_a_profile(ctx: Context[Case, Any, Trip]) -> None:
    print(ctx.profile.nights)


Mistake = Callable[[Flow[Case]], object]


def with_timer(event: str, after: timedelta | None = None, data: object = None) -> Mistake:
    return lambda flow: (
        flow.on_event("leave")(takes_a_trip),
        flow.steps[0].on_enter(lambda ctx: ctx.schedule(event, after=after, data=data)),
    )


def finishes_with_other_data(flow: Flow[Case]) -> None:
    inner = Flow("plan")
    inner.logic(name="only")(lambda ctx: finish(data="two nights"))
    plan = flow.subflow("plan", inner)
    plan.on_finish(takes_a_trip)
    flow.steps[0].on_enter(lambda ctx: goto(plan))


def goes_to_the_inner_flow_itself(flow: Flow[Case]) -> None:
    inner = Flow("inner")
    inner.step("only")
    flow.subflow("plan", inner)
    flow.steps[0].on_enter(lambda ctx: goto(inner))


def misspells_the_profile_in_a_lambda(flow: Flow[Case]) -> None:
    flow.profile = Trip
    flow.steps[0].on_enter(lambda ctx: ctx.log.info(ctx.profile.nihgts))


def with_approval(approval: Approval) -> Mistake:
    return lambda flow: flow.steps[0].effect(approval=approval, depends_on=None)(cancel)


REFUSED_BY_THE_ENGINE: dict[str, Mistake] = {
    'has no argument "order"': with_approval(Approval(summary=lambda order: f"Cancel {order}?")),
    'has no argument "amount"': with_approval(Approval(editable=["amount"])),
    "`when` .* must take the same arguments": with_approval(Approval(when=lambda ctx, order: True)),
    "`count` .* at least 1": with_approval(Approval(role="supervisor", count=0)),
    "needs 2 people": with_approval(Approval(count=2)),
    "both in_chat and a role": with_approval(Approval(role="supervisor", in_chat=True)),
    "which state the approval rests on": lambda flow: flow.effect(approval=Approval())(cancel),
    'has no argument "id"': lambda flow: flow.effect(exclusive=lambda id: id)(cancel),
    "`check` .* must take the same arguments": lambda flow: flow.effect(cancel).check(checks_order),
    "`reconcile` .* must take the same arguments": lambda flow: flow.effect(cancel).reconcile(checks_order),
    # Of stacked `validate` decorators, a checker compares the arguments only for the innermost.
    "`validate` .* must take the same arguments": lambda flow: flow.effect(cancel).validate(
        flow.effect(checks_order).validate(takes_order)
    ),
    "must be a list of names": lambda flow: MCP("https://crm.example/mcp", read_only="find_customer"),
    "output has no JSON form": lambda flow: flow.step("other", output=Flow),
}

FAIL_THEIR_TURN: dict[str, Mistake] = {
    "no attribute 'custmer'": with_approval(Approval(when=lambda ctx, order_id: ctx.state.custmer == "")),
    "no attribute 'uper'": with_approval(Approval(summary=lambda order_id: order_id.uper())),
    "no attribute 'nights'": lambda flow: flow.steps[0].job(cancel).validate(reads_a_trip),
    'Did you mean "leave"': with_timer("laeve", timedelta(days=1), Trip()),
    "either after=": with_timer("leave", data=Trip()),
    "trip.nights: Input should be a valid integer": with_timer("leave", timedelta(days=1), {"nights": "two"}),
    "trip: Input should be an object": finishes_with_other_data,
    '"inner", which is not a step': goes_to_the_inner_flow_itself,
    "has no ctx.profile": lambda flow: flow.steps[0].on_enter(reads_a_profile),
    "no attribute 'nihgts'": misspells_the_profile_in_a_lambda,
    "around_tool returned None": lambda flow: (
        flow.steps[0].effect(cancel),
        flow.around_tool(returns_nothing),
    ),
}
