"""Put a report together slowly, deliver it to a queue, and recall it. Made for trying cancellation."""

import re
import tempfile
from pathlib import Path

from pydantic import BaseModel

from picoflow import Action, ActionContext, Context, Flow, Outcome, Retry, Route, say
from picoflow_flows.phrases import EMAIL
from picoflow_flows.progress import stop_work, tell_status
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
        "recall_report if the user wants one back. If it is not clear what they want, ask. Say of a delivery "
        "only what the notices say."
    ),
)


@desk.tool(pure=True)
def request_report(ctx: Context[Order], topic: str, recipient: str) -> Route:
    """Put a report together and send it. It replaces one that has not been sent yet."""
    if not 1 <= len(topic.strip()) <= 100:
        raise Retry("A topic must have 1 to 100 characters.")
    if not re.fullmatch(EMAIL, recipient):
        raise Retry("The recipient must be one e-mail address.")
    ctx.state.topic, ctx.state.recipient = topic, recipient
    ctx.propose(retrieve, topic)
    return say(f"I am putting together the report on {topic}. It will go to {recipient} unless you stop it.")


@desk.tool(pure=True)
def recall_report(ctx: Context[Order], receipt: str | None = None) -> Route:
    """Ask the queue to take back a report that was delivered.

    Args:
        receipt: Give it only if the user named the report. The default is the last one that they asked for.
    """
    if receipt is None:
        latest = [action for action in ctx.actions if action.name != recall.name][-1:]
        receipt = next((each.result for each in latest if each.name == deliver.name), None)
    if receipt is None:
        earlier = " or ".join(f'"recall {each}"' for each in _recallable(ctx))
        raise Retry(
            "Your latest report is not known to be delivered, so I have recalled nothing. If it is still on "
            'its way, say "stop".' + (f" For an earlier one, say {earlier}." if earlier else "")
        )
    ctx.propose(recall, receipt)
    return say(f"I am asking for {receipt} to be recalled.")


@desk.tool(pure=True)
def stop_report(ctx: Context[Order]) -> Route:
    """Stop whatever has not been sent yet, if the user says to stop. It recalls nothing."""
    route = stop_work(ctx, _label)
    ctx.state.topic = ctx.state.recipient = ""
    return route


@desk.tool(pure=True)
def show_status(ctx: Context[Order]) -> Route:
    """Tell the user where their reports stand. It changes nothing."""
    return tell_status(ctx, _label)


def _label(effect: Action) -> str:
    if effect.name == recall.name:
        return f"The recall of {effect.args['receipt']}"
    return f"The report to {effect.args['recipient']}"


def _recallable(ctx: Context[Order]) -> list[str]:
    """The receipts of the reports that were delivered, and that nobody has asked to have back."""
    asked = [
        a.args["receipt"]
        for a in ctx.actions
        if a.name == recall.name and (a.open or a.status == "succeeded")
    ]
    sent = [a.result for a in ctx.actions if a.name == deliver.name and a.status == "succeeded"]
    return [receipt for receipt in sent if receipt not in asked]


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


@recall.validate
def was_delivered(ctx: Context[Order], receipt: str) -> None:
    if receipt not in _recallable(ctx):
        raise Retry(f"{receipt} is not a report of this chat's that is delivered and not yet recalled.")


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
