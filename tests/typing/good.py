"""An author's program with no mistakes. `assert_type` shows that what it is given is not merely `Any`."""

from collections.abc import Awaitable
from dataclasses import replace
from decimal import Decimal
from typing import Annotated, Any, Literal, assert_never, assert_type

from pydantic import BaseModel, Field

from picoflow import (
    ActionContext,
    Approval,
    ApprovalRequest,
    Attachment,
    Context,
    Effect,
    Engine,
    Flow,
    Identity,
    Job,
    NextModel,
    NextTool,
    Outcome,
    Reply,
    Retry,
    Route,
    Step,
    goto,
    say,
)
from picoflow.mcp import MCP
from picoflow.models import Call, ModelReply, ModelRequest
from picoflow.testing import ScriptedModel


class Case(BaseModel):
    customer: str | None = None
    orders: list[str] = []
    is_hard: bool = False


class Order(BaseModel):
    id: str


class Office:
    async def cancel(self, order_id: str) -> Order:
        return Order(id=order_id)


async def choose_model(ctx: Context[Case]) -> ScriptedModel:
    return ScriptedModel()


shop = Flow("shop", state=Case, model=lambda ctx: "big" if assert_type(ctx.state, Case).is_hard else "small")
desk = shop.step("desk", model=choose_model, fallback=lambda ctx: ScriptedModel(*ctx.state.orders))
shop.memory(window=10, summarize=True, model=lambda ctx: "big" if ctx.state.is_hard else "small")


@desk.tool(when=lambda ctx: ctx.state.customer is not None, visible=True)
def invoice(ctx: Context[Case, Office], order_id: str) -> Attachment:
    assert_type(ctx.deps, Office)
    ctx.emit({"order": Order(id=order_id)})
    return Attachment.from_bytes(b"%PDF", media_type="application/pdf")


@desk.tool(description="Find a page.", schema={"type": "object"}, when=lambda ctx: ctx.state.is_hard)
def find_page(ctx: Context[Case], /, **args: Any) -> list[str | Attachment]:
    return ["Here it is.", Attachment(media_type="image/png", url=args["url"])]


@desk.effect(
    when=lambda ctx: bool(ctx.state.orders),
    approval=Approval(in_chat=True, summary=lambda order_id: f"Cancel order {order_id}?"),
    depends_on=lambda case: case.customer,
)
async def cancel(ctx: ActionContext[Office], order_id: str) -> Order:
    return await ctx.deps.cancel(order_id)


@shop.effect(
    approval=Approval(role="supervisor", count=2, when=lambda ctx, amount, **_: amount > 100), depends_on=None
)
def refund(ctx: ActionContext[Office], order_id: str, amount: Decimal) -> None: ...


@shop.job(when=lambda ctx: ctx.state.is_hard)
async def trace_parcel(ctx: ActionContext[Office], order_id: str) -> str:
    return order_id


@shop.job
def count_parcels(ctx: ActionContext[Office]) -> list[int]:
    return []


@cancel.validate
@trace_parcel.validate
def is_theirs(ctx: Context[Case], order_id: str) -> None:
    if order_id not in ctx.state.orders:
        raise Retry("This customer has no such order.")


@cancel.validate
@refund.validate
def is_well_formed(ctx: Context, order_id: str, *rest: object, **others: object) -> None: ...


@refund.validate
def is_positive(context: Context[Case], order_id: str, amount: Decimal) -> bool:
    return amount > 0


cancel.validate(lambda ctx, order_id: assert_type(order_id, str) in assert_type(ctx.state, Case).orders)


@cancel.on_outcome
def then_refund(ctx: Context[Case], outcome: Outcome[Order]) -> None:
    if outcome.status == "succeeded":
        ctx.propose(refund, order_id=outcome.result.id, amount=Decimal(1))


@shop.on_message
def mask(ctx: Context[Case], text: str) -> str:
    return text.replace("secret", "***")


@shop.on_message
async def read_answer(ctx: Context[Case], text: str) -> Route | None:
    for approval in ctx.approvals:
        ctx.decide(assert_type(approval, ApprovalRequest).id, "approve" if text == "yes" else "reject")
    return goto(desk) if ctx.approvals else None


shop.on_reply(lambda ctx, text: assert_type(text, str) if assert_type(ctx.state, Case).customer else None)


@shop.around_model
async def be_brief(ctx: Context[Case], request: ModelRequest, call_next: NextModel) -> ModelReply:
    return await call_next(replace(request, prompt=f"{request.prompt} Be brief."))


@shop.around_tool
async def audit(ctx: Context[Case], call: Call, call_next: NextTool) -> Any:
    ctx.log.info("Calling.", name=call.name)
    return await call_next(call)


shop.around_model(lambda ctx, request, call_next: call_next(assert_type(request, ModelRequest)))
shop.around_tool(lambda ctx, call, call_next: call_next(call) if ctx.state.customer else say("Sign in."))


def add_shared_guard(flow: Flow) -> None:
    flow.on_message(lambda ctx, text: text.strip())


add_shared_guard(shop)

crm = MCP(
    "https://crm.example/mcp",
    read_only=["find_customer"],
    approval={"add_note": Approval(role="supervisor")},
    headers=lambda identity: {"x-user": assert_type(identity, Identity).owner or ""},
)
files = MCP(["python", "server.py"], only=["search"], trust_hints=True, approval=Approval(), errors="failed")
shop.step("with_servers", tools=[crm, files, invoice, cancel])

ask = shop.step("ask", output=Order | str)
several = shop.step("several", output=list[Order])
mood = shop.step("mood", output=Literal["calm", "angry"])
score = shop.step("score", output=Annotated[int, Field(ge=0)])
one = shop.step("one", output=Order)


@ask.on_reply
def take_order(ctx: Context[Case], reply: Order | str) -> Route | None:
    return goto(desk) if isinstance(reply, Order) else None


mood.on_reply(lambda ctx, reply: say(assert_type(reply, Literal["calm", "angry"])))


@shop.logic
async def nested(ctx: Context[Case]) -> None:
    assert_type(await ctx.run(ask), Order | str)
    assert_type(await ctx.run(several), list[Order])
    assert_type(await ctx.run(mood), Literal["calm", "angry"])
    assert_type(await ctx.run(score), int)
    assert_type(await ctx.run(one), Order)
    assert_type(await ctx.run(desk), str)
    assert_type(ctx.result_of(trace_parcel), str | None)
    assert_type(ctx.result_of(count_parcels), list[int] | None)


async def serve(engine: Engine) -> None:
    reply = await engine.run("shop", "Hello", deps=Office())
    await engine.send(reply.session_id, "paid", deps=Office())
    async for event in engine.stream("shop", "Hello", deps=Office()):
        if event.type == "text" or event.type == "restart":
            assert_type(event.text, str)
        elif event.type == "step":
            assert_type(event.step, str)
        elif event.type == "tool":
            print(event.id, event.args["order_id"])
        elif event.type == "tool_finished":
            assert_type(event.failed, bool)
        elif event.type == "card":
            print(event.data, reply.cards)
        elif event.type == "done":
            assert_type(event.reply, Reply)
        elif event.type == "failed":
            raise event.error
        else:
            assert_never(event)


# Annotations as the first release allowed them.
any_effect: Effect[..., Awaitable[Order]] = cancel
exact_effect: Effect[[str], Awaitable[Order]] = cancel
any_job: Job[..., Any] = trace_parcel
typed_step: Step[Case, Any, Order] = one
output_class: type[Order] | None = one.output
actions = [cancel, refund, trace_parcel]
shop.step("all", tools=[invoice, cancel, trace_parcel])

stateless = Flow("stateless")


@stateless.job
async def count_words(ctx: ActionContext, text: str) -> int:
    return len(text.split())


@stateless.effect
async def publish(ctx: ActionContext, text: str) -> str:
    return text


@publish.on_outcome
def after_publishing(ctx: Context, outcome: Outcome[str]) -> None:
    assert_type(ctx.result_of(count_words), int | None)


def step_for(output: type[Order] | None, anything: type) -> Step[Case, Any, Order]:
    shop.step("anything", output=anything)
    return shop.step("made", output=output)
