"""A step that a model runs: ask it, run the tools that it calls, and ask again, until it answers or one
routes.
"""

from dataclasses import dataclass
from typing import Any, Protocol

from pydantic import ValidationError

from picoflow.actions.lifecycle import update_action
from picoflow.concurrency import call_on_loop
from picoflow.document.actions import Action
from picoflow.document.json_form import to_display_json
from picoflow.document.json_values import (
    as_text,
    replace_surrogates,
    safe_error_summary,
    truncate,
    validator_messages,
)
from picoflow.document.notices import describe, needs_notice
from picoflow.document.records import Call, Message
from picoflow.errors import InvalidInput, LimitExceeded, suggest
from picoflow.flow.context import Context
from picoflow.flow.flow import Flow
from picoflow.flow.functions import Tool
from picoflow.flow.routes import Retry, Route
from picoflow.turn.branch import Branch
from picoflow.turn.memory import messages_for_model
from picoflow.turn.model_call import call_model
from picoflow.turn.tool_call import call_tool

DONE = "Done."
"""The result of a call whose tool only routed."""
NOT_SENT = "That reply was not sent."
MUST_FIT = "It must be JSON that fits"


class StepContext(Context, Protocol):
    """The `ctx` that a step is run with."""

    def propose(self, action: Any, /, *args: Any, **kwargs: Any) -> Action: ...

    def for_tool(self, tool: Tool[..., Any]) -> Any:
        """The `ctx` to call a tool with."""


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
        if _has_ready_effect(branch):
            return WaitingForEffect()
        messages = await messages_for_model(branch)
        prompt = step.prompt if isinstance(step.prompt, str) else await call_on_loop(step.prompt, ctx)
        reply = await call_model(branch, replace_surrogates(prompt), messages)
        if reply.calls:
            if route := await _run_calls(branch, ctx, reply):
                return route
            continue
        try:
            with branch.withdrawing_on_error():
                return await _validate_reply(branch, ctx, len(branch.messages) - 1)
        except Retry as refusal:
            refusals += 1
            if refusals > turn.limits.reply_retries:
                raise LimitExceeded(
                    f'Step "{step.name}" turned down {refusals} replies in a row (Limits.reply_retries).'
                ) from refusal
            branch.add_message(
                "notice", f"{NOT_SENT} {replace_surrogates(str(refusal))} Reply again.", "engine"
            )


def add_action_notices(branch: Branch) -> None:
    """Tell the model about every action whose status has changed since it last heard."""
    if branch.path:
        return
    branch.supersede_stale_actions()
    draft = branch.turn.draft
    for action in draft.actions.in_play():
        if needs_notice(action):
            branch.add_message("notice", action_notice(branch.turn.flow, action), "engine")
            update_action(draft, action, told=action.status)


def action_notice(flow: Flow, action: Action) -> str:
    """The line about an action, with its arguments and its result as their types say to show them."""
    if function := flow.find_action(action.name):
        signature, result = function.signature, action.result
        if result is not None and action.result_whole:
            result = signature.result.display_stored(result)
        action = action.model_copy(update={"args": signature.to_display(action.args), "result": result})
    return describe(action)


def _has_ready_effect(branch: Branch) -> bool:
    draft = branch.turn.draft
    new = draft.new_actions()
    inline = draft.dispatch == "inline" and not branch.path
    return inline and any(a.kind == "effect" and a.status == "queued" and not a.held for a in new)


async def _validate_reply(branch: Branch, ctx: StepContext, index: int) -> Route | StepOutput:
    """Parse the reply at `index` as the step's `output`, and run `on_reply`. Raises `Retry` if one refuses
    it.
    """
    step, output = branch.step, branch.messages[index].content
    if step.output is None and not step.reply_hooks:
        return StepOutput(output)
    if step.output:
        try:
            output = step.output_adapter.validate_json(output.strip().removeprefix("```json").strip("`"))
            branch.update_message(index, data=to_display_json(output, "output"))
        except (ValidationError, InvalidInput) as error:
            cause = (
                f"{safe_error_summary(error)} {validator_messages(error)}"
                if isinstance(error, ValidationError)
                else error
            )
            raise Retry(f"{MUST_FIT} {as_text(step.output_schema)}. {cause}.") from None
    route, set_aside = None, False
    for hook in step.reply_hooks:
        given = branch.check_route(await call_on_loop(hook, ctx, output), "on_reply")
        if given and (given.kind == "goto" or given.text):
            route, set_aside = given, True
            break
        route = route or given  # This route lets the reply through, so the later guards must still see it.
    branch.update_message(index, internal=set_aside, hidden=set_aside)
    return route or StepOutput(output)


async def _run_calls(branch: Branch, ctx: StepContext, reply: Message) -> Route | None:
    """Run the calls in order. Each gets exactly one result, and the first route wins."""
    winner, added = None, list[Message]()
    for call in reply.calls:
        before = len(branch.messages)
        result = await _run_call(branch, ctx, call)
        if isinstance(result, Route):
            winner = winner or result
            if (result.kind, result.step, result.text) != (winner.kind, winner.step, winner.text):
                branch.turn.draft.log_engine_event(
                    "warning", f'The route of "{call.name}" lost to an earlier one.'
                )
            result = result.data if result.kind == "goto" and result.data is not None else DONE
        # What a tool adds to the memory waits, so that nothing comes between a call and its result.
        added += branch.messages[before:]
        del branch.messages[before:]
        branch.add_message("tool", result, call.name, call_id=call.id)
    branch.append_renumbered(added)
    if winner and winner.kind == "goto":
        target = branch.turn.flow.require_step(winner.step or "", f'a tool of step "{branch.step.name}"')
        if target.memory == branch.memory:  # Its model will find the result in the memory.
            return Route("goto", winner.step)
    return winner


async def _run_call(branch: Branch, ctx: StepContext, call: Call) -> Route | str:
    """Run a tool or propose an action, and return a route or the text for the model. A mistake is text
    too.
    """
    draft = branch.turn.draft
    offered = branch.step.offered if draft.head.status == "running" else {}
    function = offered.get(call.name)
    try:
        if function is None:
            raise InvalidInput(f"There is no such tool here. {suggest(call.name, offered)}")
        if not isinstance(call.args, dict):
            raise InvalidInput("The arguments were not a whole JSON object.")
        values = function.signature.validate(call.args)
    except InvalidInput as error:
        draft.log_engine_event(
            "warning", f'The model made a call that step "{branch.step.name}" could not run.'
        )
        return f"Error: nothing was run. {error} {error.detail}".strip()
    try:
        if isinstance(function, Tool):
            result: Route | str = await call_tool(
                branch, function, ctx.for_tool(function), call.args, values, call.id
            )
            return result
        action = ctx.propose(function, **call.args)
        return action_notice(branch.turn.flow, update_action(draft, action, told=action.status))
    except Retry as retry:
        return truncate(f"Error: {replace_surrogates(str(retry))}", branch.turn.limits.result_bytes)
