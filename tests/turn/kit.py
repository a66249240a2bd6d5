"""A help desk with one write, for the tests of guards and confirmation."""

from pydantic import BaseModel

from picoflow import Approval, Flow
from picoflow.testing import FunctionModel, ScriptedModel, call
from tests.kit import replay_here


class Case(BaseModel):
    customer: str | None = None
    notes: list[str] = []


def help_desk(*replies, model=None, **options):
    """Return the flow, its only step and its model, which gives these replies in order."""
    model = model or ScriptedModel(*replies)
    flow = Flow("desk", state=Case, model=model, **options)
    return flow, flow.step("desk"), model


def cancelling(step, cancelled, **options):
    """Declare an effect that appends to `cancelled`."""

    def cancel_order(ctx, order_id: str) -> str:
        cancelled.append(order_id)
        return f"cancelled {order_id}"

    return step.effect(**options)(cancel_order)


ASK_IN_CHAT = {
    "approval": Approval(in_chat=True, summary=lambda order_id: f"Cancel order {order_id}?"),
    "depends_on": lambda case: case.customer,
}


def asked_ids(request):
    """The approvals that the model is invited to answer."""
    tool = next((each for each in request.tools if each.name == "record_confirmation"), None)
    return list(tool.parameters["properties"]["approval_id"]["enum"]) if tool else []


def clerk(during=None):
    """A model that takes "cancel N", "yes" and "no" at their word, and otherwise repeats its last result."""

    async def reply(request):
        last = request.messages[-1]
        if during:
            await during(last.content)
        if last.role != "user":
            return f"({last.content})"
        if last.content.startswith("cancel"):
            return [call("cancel_order", order_id=each) for each in last.content.split()[1:]]
        if last.content in ("yes", "no") and (ids := asked_ids(request)):
            return [
                call("record_confirmation", approval_id=each, agreed=last.content == "yes") for each in ids
            ]
        return RuntimeError("down") if last.content == "fail" else "I see."

    return FunctionModel(reply)


async def write(engine, text, **options):
    return await engine.run("desk", text, session_id="s", owner="guest", **options)


async def streamed(engine, text, **options):
    return [each async for each in engine.stream("desk", text, session_id="s", owner="guest", **options)]


def results(session):
    """What the model was told of each of its calls."""
    return [message.content for message in session.messages if message.role == "tool"]


async def assert_replays(flow, engine):
    report = await replay_here(flow, await engine.get("s"))
    assert (report.status, bool(report.compared)) == ("same", True), str(report)
    return report
