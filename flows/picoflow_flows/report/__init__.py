"""Put a report together slowly, deliver it to a queue, and recall it. Made for trying cancellation."""

import tempfile
from pathlib import Path

from pydantic import BaseModel

from picoflow import ActionContext, Context, Flow, Outcome, Retry, Route, say
from picoflow_flows.report.offline import offline
from picoflow_flows.vendor import Vendor

__all__ = ["report"]


class Order(BaseModel):
    topic: str = ""
    recipient: str = ""


report = Flow("report", state=Order, model=offline, deps=Vendor("report", delay=1), sensitive=["recipient"])
desk = report.step(
    "desk",
    prompt=(
        "You send reports by e-mail. Once you have the topic and the address, call request_report. Call "
        "recall_report if the user wants one back. Say of a delivery only what the notices say."
    ),
)


@desk.tool(pure=True)
def request_report(ctx: Context[Order], topic: str, recipient: str) -> Route:
    """Put a report together and send it. It replaces one that has not been sent yet."""
    ctx.state.topic, ctx.state.recipient = topic, recipient
    ctx.propose(retrieve, topic)
    return say(f"I am putting together the report on {topic}. It will go to {recipient} unless you stop it.")


@desk.tool(pure=True)
def recall_report(ctx: Context[Order]) -> Route:
    """Ask the queue to take back the latest report that was delivered."""
    sent = [a.result for a in ctx.actions if a.name == deliver.name and a.status == "succeeded"]
    asked = [
        a.args["receipt"]
        for a in ctx.actions
        if a.name == recall.name and (a.open or a.status == "succeeded")
    ]
    if not sent or sent[-1] in asked:
        raise Retry("No report is known to be delivered and not yet recalled.")
    ctx.propose(recall, sent[-1])
    return say(f"I am asking for {sent[-1]} to be recalled.")


@report.job(depends_on=lambda order: order.topic)
async def retrieve(ctx: ActionContext[Vendor], topic: str) -> str:
    """Gather the sections in a temporary file, which goes however this ends."""
    with tempfile.TemporaryDirectory(prefix="picoflow-report-") as folder:
        draft = Path(folder, "report.txt")
        for section in ("Summary", "Figures", "Outlook"):
            with draft.open("a", encoding="utf-8") as file:
                file.write(f"{section} of {topic}: invented for this demo.\n")
            await ctx.deps.wait()
        return draft.read_text(encoding="utf-8")


@retrieve.on_outcome
def send_it(ctx: Context[Order], outcome: Outcome[str]) -> Route:
    if outcome.status != "succeeded":
        return say("I could not put the report together. Nothing was sent.")
    ctx.propose(deliver, ctx.state.recipient, outcome.result)
    return say("The report is ready.")


@report.effect(depends_on=lambda order: (order.topic, order.recipient))
async def deliver(ctx: ActionContext[Vendor], recipient: str, body: str) -> str:
    """Put the report in the delivery queue."""
    return await ctx.deps.order(ctx.idempotency_key, ctx.action_id, recipient=recipient, body=body)


@report.effect
async def recall(ctx: ActionContext[Vendor], receipt: str) -> str:
    """Put a recall in the delivery queue."""
    return await ctx.deps.order(ctx.idempotency_key, ctx.action_id, recalls=receipt)


@deliver.reconcile
@recall.reconcile
async def find_in_queue(ctx: ActionContext[Vendor], **item: object) -> str:
    return await ctx.deps.find(ctx.idempotency_key)


@deliver.on_outcome
@recall.on_outcome
def tell_user(ctx: Context[Order], outcome: Outcome[str]) -> Route:
    what = "report" if outcome.action.name == deliver.name else "recall"
    if outcome.status == "succeeded":
        return say(f"The {what} is in the delivery queue, with receipt {outcome.result}.")
    if outcome.status == "unknown":
        return say(f"The queue did not answer, so I cannot tell yet whether it has the {what}.")
    return say(f"The {what} was not sent: {outcome.reason}.")
