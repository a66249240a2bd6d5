"""A step that a model runs: ask it, run the tools that it calls, and ask again, until it answers or one
routes.
"""

from dataclasses import dataclass
from typing import Any

from picoflow.concurrency import call_on_loop
from picoflow.document.json_values import replace_surrogates
from picoflow.errors import LimitExceeded
from picoflow.flow.routes import Retry, Route
from picoflow.turn.action_notices import add_action_notices
from picoflow.turn.branch import Branch
from picoflow.turn.memory import messages_for_model
from picoflow.turn.model_call import call_model
from picoflow.turn.model_tool_calls import run_calls
from picoflow.turn.offering import functions_of_step, is_offered
from picoflow.turn.reply_guards import guard_reply
from picoflow.turn.step_context import StepContext

NOT_SENT = "That reply was not sent."


@dataclass(frozen=True)
class StepOutput:
    """A step has answered, with its text, its parsed `output`, or what its function returned."""

    output: Any


class WaitingForEffect:
    """An effect can run straight away, so the turn commits before the model is asked again."""


async def run_model_step(branch: Branch, ctx: StepContext) -> Route | StepOutput | WaitingForEffect:
    step, turn, refusals = branch.step, branch.turn, 0
    while True:
        add_action_notices(branch)
        if _must_commit_first(branch):
            return WaitingForEffect()
        messages = await messages_for_model(branch, ctx)
        prompt = step.prompt if isinstance(step.prompt, str) else await call_on_loop(step.prompt, ctx)
        functions = await functions_of_step(branch)
        tools = tuple([each.signature.spec for each in functions.values() if is_offered(each, ctx)])
        reply, chosen = await call_model(branch, ctx, replace_surrogates(prompt), messages, tools)
        if reply.calls:
            allowed = {name: each for name, each in functions.items() if chosen is None or name in chosen}
            if route := await run_calls(branch, ctx, reply, allowed):
                return route
            continue
        if not branch.guards_replies:
            return StepOutput(reply.content)
        try:
            with branch.withdrawing_on_error():
                route, output = await guard_reply(branch, ctx)
                return route or StepOutput(output)
        except Retry as refusal:
            refusals += 1
            if refusals > turn.limits.reply_retries:
                raise LimitExceeded(
                    f'Step "{step.name}" turned down {refusals} replies in a row (Limits.reply_retries).'
                ) from refusal
            branch.add_message(
                "notice", f"{NOT_SENT} {replace_surrogates(str(refusal))} Reply again.", "engine"
            )


def _must_commit_first(branch: Branch) -> bool:
    """Whether this turn has made an effect ready to run, or a refusal in chat ready for its `on_outcome`."""
    draft = branch.turn.draft
    if draft.dispatch != "inline" or branch.path:
        return False
    changed = [each for each in draft.actions.in_head() if each.trail[-1].revision == draft.revision]
    return any(
        each.kind == "effect"
        and ((each.status == "queued" and not each.held) or (each.status == "rejected" and each.deliver_at))
        for each in changed
    )
