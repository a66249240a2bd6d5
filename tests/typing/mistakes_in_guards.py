"""Each checker must object to each marked line, and to no other."""

from typing import Literal

from pydantic import BaseModel

from picoflow import ActionContext, Approval, Attachment, Context, Engine, Flow, NextModel, NextTool, say
from picoflow.mcp import MCP
from picoflow.models import Call, ModelReply, ModelRequest


class Case(BaseModel):
    customer: str = ""


class Trip(BaseModel):
    nights: int = 0


class Order(BaseModel):
    id: str


shop = Flow("shop", state=Case)
Flow("misspelt", state=Case, model=lambda ctx: ctx.state.custmer)  # wrong
desk = shop.step("desk")
shop.step("misspelt", model=lambda ctx: "big" if ctx.state.custmer else "small")  # wrong
shop.step("no_model", model=lambda ctx: len(ctx.state.customer))  # wrong
shop.step("no_context", fallback=lambda: "small")  # wrong
shop.step("not_declared", tools=[print])  # wrong


@desk.tool(when=lambda ctx: ctx.state.custmer != "")  # wrong
def invoice(ctx: Context[Case]) -> Attachment:
    ctx.emit()  # wrong
    return Attachment(url="https://example.com/invoice.pdf")  # wrong


@desk.effect(when=lambda ctx: ctx.state.custmer != "")  # wrong
def cancel(ctx: ActionContext, order_id: str) -> None:
    ctx.emit("cancelled")  # wrong


@desk.job(when=lambda ctx: ctx.state.custmer != "")  # wrong
def trace(ctx: ActionContext, order_id: str) -> None: ...


@desk.effect
def refund(ctx: ActionContext, order_id: str) -> None: ...


shop.step("an_address", tools=["https://crm.example/mcp"])  # wrong
MCP("https://crm.example/mcp", errors="ignored")  # wrong
MCP("https://crm.example/mcp", approval={"add_note": "supervisor"})  # wrong
MCP("https://crm.example/mcp", headers=lambda identity: {"x-user": identity.user})  # wrong
desk.tool(when=lambda: True)  # wrong
Approval(count="2")  # wrong
Approval(in_chat="yes")  # wrong
Approval(summary="Cancel it?")  # wrong
Approval(summary=lambda order_id: None)  # wrong


@refund.validate  # wrong
def other_name(ctx: Context[Case], order: str) -> None: ...


@refund.validate  # wrong
def other_type(ctx: Context[Case], order_id: int) -> None: ...


@refund.validate  # wrong
def too_few(ctx: Context[Case]) -> None: ...


@refund.validate  # wrong
def other_state(ctx: Context[Trip], order_id: str) -> None: ...


@refund.validate  # wrong
def other_context(ctx: ActionContext, order_id: str) -> None: ...


@refund.validate  # wrong
async def is_async(ctx: Context[Case], order_id: str) -> None: ...


@refund.validate  # wrong
def returns_its_refusal(ctx: Context[Case], order_id: str) -> str:
    return "No such order."


@shop.job(exclusive=True)
def search(ctx: ActionContext, order_id: str) -> None: ...


@search.validate  # wrong
def other_name_than_the_jobs(ctx: Context[Case], order: str) -> None: ...


refund.validate(lambda ctx, order_id: ctx.state.custmer == order_id)  # wrong


@shop.on_message  # wrong
def no_text(ctx: Context[Case]) -> None: ...


@shop.on_message  # wrong
def of_another_flow(ctx: Context[Trip], text: str) -> None: ...


@shop.on_message  # wrong
def returns_a_flag(ctx: Context[Case], text: str) -> bool:
    return "secret" in text


@shop.on_reply  # wrong
async def takes_an_order(ctx: Context[Case], text: Order) -> None: ...


shop.on_reply(lambda ctx, text: ctx.state.custmer)  # wrong


@shop.around_model  # wrong
async def returns_text(ctx: Context[Case], request: ModelRequest, call_next: NextModel) -> str:
    return (await call_next(request)).text


@shop.around_model
async def forgets(ctx: Context[Case], request: ModelRequest, call_next: NextModel) -> ModelReply:
    await call_next()  # wrong
    return call_next(request)  # wrong


@shop.around_tool  # wrong
async def swapped(ctx: Context[Case], call_next: NextTool, call: Call) -> str:
    await call_next(call.name)  # wrong
    return ""


ask = shop.step("ask", output=Order | str)
several = shop.step("several", output=list[Order])
mood = shop.step("mood", output=Literal["calm", "angry"])
shop.step("an_instance", output=Order(id="A-1"))  # wrong


@ask.on_reply  # wrong
def forgets_the_words(ctx: Context[Case], reply: Order) -> None: ...


@ask.on_reply  # wrong
def rewrites(ctx: Context[Case], reply: Order | str) -> str:
    return "Only a flow's on_reply may return text."


@shop.logic
async def nested(ctx: Context[Case]) -> None:
    say((await ctx.run(ask)).id)  # wrong
    say((await ctx.run(several))[0].number)  # wrong
    print(await ctx.run(mood) + 1)  # wrong
    ctx.decide(ctx.approvals[0].id, "approved")  # wrong
    ctx.decide(ctx.approvals[0].id, "revoke")  # wrong
    ctx.decide(ctx.approvals[0], "approve")  # wrong
    say(ctx.approvals[0].summary)  # wrong


async def serve(engine: Engine) -> None:
    await engine.run("shop", "Hello", dep=object())  # wrong
    async for event in engine.stream("shop", "Hello"):
        print(event.text)  # wrong
        if event.type == "tool_finished":
            print(event.args)  # wrong
        if event.type == "cards":  # wrong
            break
