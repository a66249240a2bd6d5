"""One turn: from its trigger, through steps and routes, to a draft that is ready to commit."""

from contextlib import closing
from typing import Any

from picoflow.actions import cancellation
from picoflow.actions.lifecycle import update_action
from picoflow.concurrency import call_on_loop
from picoflow.document import patch
from picoflow.document.actions import Action
from picoflow.document.json_form import to_display_json
from picoflow.document.json_values import as_text, replace_surrogates, truncate
from picoflow.document.records import Visit
from picoflow.errors import LimitExceeded
from picoflow.flow.functions import ActionDefinition
from picoflow.flow.outcome import Outcome, Succeeded, Unsuccessful
from picoflow.flow.routes import Route
from picoflow.turn import confirmation, failure
from picoflow.turn.action_notices import action_notice, add_action_notices
from picoflow.turn.branch import Branch, Turn
from picoflow.turn.context import FlowContext, ValidatorContext
from picoflow.turn.lease import Lease
from picoflow.turn.model_step import StepOutput, WaitingForEffect
from picoflow.turn.proposing import run_validators
from picoflow.turn.screening import before_screening, screen_message
from picoflow.turn.steps import enter_step, exit_step, run_step
from picoflow.turn.triggers import DeliveryTrigger, SystemEvent, Trigger, UserMessage, is_withheld
from picoflow.turn.typed_state import TypedState

_SAY_NOTHING = Route("say")
"""The route that says nothing and stays."""


async def run_turn(turn: Turn, trigger: Trigger) -> None:
    """Run the flow for one trigger, and fill in the turn's draft.

    If this raises an `Exception`, the draft has become the record of that failure, and can still be
    committed.
    """
    draft = turn.draft
    turn.trigger = before_screening(turn.flow, trigger, draft.request_id)
    draft.input, turn.still_shown = turn.trigger.input, confirmation.still_shown(draft)
    try:
        try:
            with closing(Lease()) as lease:
                await _handle_trigger(_root_branch(turn, lease), trigger)
        except Exception as error:
            if not await _run_on_error(turn, turn.trigger, error):
                raise
    except Exception as error:
        draft.raise_if_incomplete()
        failure.record_failed_turn(draft, turn.flow, turn.trigger, error, turn.allowance)
        raise


def validate_correction(turn: Turn, function: ActionDefinition[..., Any], values: dict[str, Any]) -> None:
    """Run a function's `validate` hooks on a reviewer's arguments. Raises `Retry` if one refuses them."""
    with closing(Lease()) as lease:
        run_validators(_root_branch(turn, lease), function, values, ValidatorContext)


def _root_branch(turn: Turn, lease: Lease) -> Branch:
    draft, head, trigger = turn.draft, turn.draft.head, turn.trigger
    states = TypedState(turn.flow, head.state, head.step_states, turn.limits.json_depth, turn.unused_states)
    root = Branch(
        turn, turn.flow.require_step(head.step, "the session"), states, draft.messages, draft.sequence, lease
    )
    if isinstance(trigger, UserMessage):
        root.message, root.attachments = trigger.text, trigger.attachments
    return root


async def _handle_trigger(root: Branch, trigger: Trigger) -> None:
    """Give the trigger to the flow. Its hook, if it has one, may route before any step runs."""
    draft, route = root.turn.draft, None
    is_screened = is_withheld(root.turn.trigger)  # Then its message stays empty until the hooks return.
    if isinstance(trigger, DeliveryTrigger) and (action := draft.actions.get(trigger.action_id)):
        update_action(draft, action, deliver_at=None, delivery_failures=0, awaited_by=None)
    try:
        add_action_notices(root)
    finally:
        if root.message is not None:
            author = draft.head.owner or "user"
            root.add_message("user", root.message, author, attachments=root.attachments, hidden=is_screened)
            cancellation.set_held(draft, False)
    if is_screened and isinstance(trigger, UserMessage):
        route = await screen_message(root, FlowContext(root), trigger, len(root.messages) - 1)
    if not draft.base.started:
        entered = await enter_step(root, FlowContext(root))
        route = route or entered
    if isinstance(trigger, SystemEvent):
        route = await _handle_event(root, trigger) or route or _SAY_NOTHING
    elif isinstance(trigger, DeliveryTrigger):
        route = await _handle_outcome(root, trigger)
    await _run_steps(root, route)


async def _run_on_error(turn: Turn, trigger: Trigger, error: Exception) -> bool:
    """Roll back, and let `on_error` route. True means that it did, and so the turn has not failed."""
    if turn.flow.error_hook is None or not failure.goes_to_on_error(trigger):
        return False
    turn.draft.raise_if_incomplete()
    failure.roll_back_for_on_error(turn.draft, trigger, error)
    turn.moves = 0
    if is_withheld(trigger):  # Nobody has read this message, so it answers no request.
        turn.still_shown = set()
    with closing(Lease()) as lease:
        root = _root_branch(turn, lease)
        if not turn.draft.base.started:
            root.visits.append(Visit(step=root.step.name, revision=turn.draft.revision))
        route = root.check_route(
            await call_on_loop(turn.flow.error_hook, FlowContext(root), error), "on_error"
        )
        if route:
            await _run_steps(root, route)
    return route is not None


async def _handle_event(root: Branch, event: SystemEvent) -> Route | None:
    hook = root.turn.flow.events[event.name]
    (data,) = hook.signature.validate({hook.signature.names[0]: event.data}).values()
    return root.check_route(await call_on_loop(hook.fn, FlowContext(root), data), "on_event")


async def _handle_outcome(root: Branch, trigger: DeliveryTrigger) -> Route | None:
    """Give an outcome to its `on_outcome`. If that gives no route, the answer is None and the model
    replies.
    """
    flow, draft = root.turn.flow, root.turn.draft
    action = draft.actions.get(trigger.action_id)
    function = flow.definition_of(action) if action else None
    if action and function and function.outcome_hook:
        outcome = _outcome(function, action.model_copy(deep=True))
        if route := root.check_route(
            await call_on_loop(function.outcome_hook, FlowContext(root), outcome), "on_outcome"
        ):
            return route
    waiting = [flow.definition_of(other) for other in draft.actions.in_play() if other.deliver_at]
    answered_later = any(other and not other.outcome_hook for other in waiting)
    if root.step.logic or answered_later:
        return _SAY_NOTHING
    if action and not root.messages:  # The model heard of it in an earlier turn, and is now to answer it.
        root.add_message("notice", action_notice(flow, action), "engine")
    return None


def _outcome(function: ActionDefinition[..., Any], action: Action) -> Outcome[Any]:
    if action.status != "succeeded":
        return Unsuccessful(action, action.reason, action.status)  # type: ignore[arg-type]
    return Succeeded(
        action, function.signature.typed_result(action.result) if action.result_whole else action.result
    )


async def _run_steps(root: Branch, route: Route | None) -> None:
    """Run steps and follow their routes, until the user has an answer or an effect must run first."""
    draft = root.turn.draft
    draft.result = "answered"
    while True:
        if route is None:
            result = await run_step(root, FlowContext(root))
            if isinstance(result, WaitingForEffect):
                draft.result = "continuing"
            elif isinstance(result, StepOutput) and root.step.logic:
                root.check_route(result.output, "a logic step")
            if not isinstance(result, Route):
                break
            route = result
        ends_turn = route.kind != "goto"
        route = await _apply_route(root, route)
        if ends_turn and route is None:
            break
    _finalize_draft(root)
    confirmation.show_summaries(root)


def _finalize_draft(root: Branch) -> None:
    """Write into the draft where the conversation now stands, and mark the effects that this call will
    run.
    """
    draft, flow = root.turn.draft, root.turn.flow
    add_action_notices(root)
    dumped = root.states.dump_validated()
    if not all(patch.same(getattr(draft.head, name), value) for name, value in dumped.items()):
        draft.head.state, draft.head.step_states = dumped["state"], dumped["step_states"]
    draft.head.step = root.step.name
    draft.head.expires_at = draft.now + flow.idle_ttl if flow.idle_ttl else None
    if draft.head.sensitive != list(flow.sensitive):
        draft.head.sensitive = list(dict.fromkeys([*draft.head.sensitive, *flow.sensitive]))
    if draft.dispatch == "inline":
        for action in draft.actions.in_play():
            if (
                action.kind == "effect"
                and action.status == "queued"
                and not action.held
                and not action.awaited_by
            ):
                update_action(draft, action, awaited_by=draft.follows or draft.revision)


async def _apply_route(root: Branch, route: Route) -> Route | None:
    """Do what a route says. Entering a step may give another route, which is returned."""
    turn = root.turn
    data = to_display_json(route.data, f"the data of {route.kind}", turn.limits.json_depth)
    if route.kind != "goto" and (route.text or data is not None):
        root.add_message("assistant", replace_surrogates(route.text), "flow", data=data)
    if route.kind == "finish":
        await exit_step(root, FlowContext(root))
        cancellation.complete_session(turn.draft)
    if route.step is None:
        return None
    turn.moves += 1
    if turn.moves > turn.limits.step_moves:
        raise LimitExceeded(
            f"The turn moved between steps more than {turn.limits.step_moves} times (Limits.step_moves)."
        )
    step = turn.flow.require_step(route.target or route.step, f'step "{root.step.name}"')
    await exit_step(root, FlowContext(root))
    root.step = step
    if route.kind == "goto" and data is not None:
        root.add_message("notice", truncate(as_text(data), turn.limits.result_bytes), "flow")
    return await enter_step(root, FlowContext(root))
