"""One turn: from its trigger, through steps and routes, to a draft that is ready to commit."""

from contextlib import closing
from typing import Any

from picoflow.actions import timers, unanswered
from picoflow.actions.lifecycle import update_action
from picoflow.document.actions import Action
from picoflow.document.records import Visit
from picoflow.document.subflows import local_name
from picoflow.flow.functions import ActionDefinition
from picoflow.flow.outcome import Outcome, Succeeded, Unsuccessful
from picoflow.flow.routes import Route
from picoflow.flow.subflow import SubFlow, first_step
from picoflow.turn import confirmation, failure, hearing, subflows
from picoflow.turn.action_notices import action_notice, add_action_notices
from picoflow.turn.branch import Branch, Turn
from picoflow.turn.context import FlowContext, ValidatorContext
from picoflow.turn.lease import Lease
from picoflow.turn.proposing import run_validators
from picoflow.turn.routing import enter_first_step, follow_routes
from picoflow.turn.scopes import Scope, entered_flows
from picoflow.turn.screening import before_screening, screen_message
from picoflow.turn.triggers import (
    DeliveryTrigger,
    SystemEvent,
    TimerTrigger,
    Trigger,
    UserMessage,
    is_withheld,
)

_SAY_NOTHING = Route("say")
"""The route that says nothing and stays."""


async def run_turn(turn: Turn, trigger: Trigger) -> None:
    """Run the flow for one trigger, and fill in the turn's draft.

    If this raises an `Exception`, the draft has become the record of that failure, and can still be
    committed.
    """
    draft = turn.draft
    turn.trigger = before_screening(turn.flow, draft, trigger)
    hearing.find_unanswered(turn, trigger)
    draft.input, turn.still_shown = turn.trigger.input, confirmation.still_shown(turn)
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


def validate_correction(
    turn: Turn, function: ActionDefinition[..., Any], values: dict[str, Any], scope: str | None
) -> None:
    """Run a function's `validate` hooks on a reviewer's arguments. Raises `Retry` if one refuses them."""
    with closing(Lease()) as lease:
        run_validators(
            _root_branch(turn, lease).seen_from(turn.scopes[scope]), function, values, ValidatorContext
        )


def _root_branch(turn: Turn, lease: Lease) -> Branch:
    draft, scope = turn.draft, subflows.read_scopes(turn)
    step = scope.step(local_name(draft.head.step), "the session")
    root = Branch(turn, scope, step, scope.states, draft.messages, draft.sequence, lease)
    if message := turn.message:
        root.message, root.attachments = message.text, message.attachments
    turn.merged_memory = first_step(step).memory
    return root


async def _handle_trigger(root: Branch, trigger: Trigger) -> None:
    """Give the trigger to the flow. Its hook, if it has one, may route before any step runs."""
    draft, route = root.turn.draft, None
    is_screened = is_withheld(root.turn.trigger)  # Then its message stays empty until the hooks return.
    if isinstance(trigger, DeliveryTrigger) and (action := draft.actions.get(trigger.action_id)):
        update_action(draft, action, deliver_at=None, delivery_failures=0, awaited_by=None)
    if isinstance(trigger, TimerTrigger):
        root.turn.allowance.timer_overdue = trigger.overdue_streak
        timers.remove(draft, lambda timer: timer.id == trigger.timer_id)
    try:
        add_action_notices(root)
    finally:
        hearing.hear(root, trigger, is_screened=is_screened)
    if is_screened and isinstance(trigger, UserMessage):
        route = await screen_message(root, FlowContext(root), trigger, len(root.messages) - 1)
    if hearing.only_stores(root.turn, trigger):
        _store(root, trigger, route)
        return
    if kept := hearing.kept_route(root.turn):
        route, root.turn.merged_memory = kept, hearing.memory_after(kept) or root.turn.merged_memory
    if not draft.base.started:
        entered = await enter_first_step(root)
        route = route or entered
    if isinstance(trigger, SystemEvent):
        route = await _handle_event(root, trigger) or route or _SAY_NOTHING
    elif isinstance(trigger, DeliveryTrigger):
        route = await _handle_outcome(root, trigger)
    await _run_steps(root, route)


def _store(root: Branch, trigger: Trigger, route: Route | None) -> None:
    """End a turn that runs no step. An event waits as a timer that is already due."""
    draft = root.turn.draft
    if route:
        hearing.keep_route(root, route)
    hearing.keep_together(root)
    if isinstance(trigger, SystemEvent):
        timers.postpone_event(draft, trigger.name, trigger.data)
    if root.visits and not draft.base.started:  # A hook has run a nested step.
        draft.head.before_entry = True
    draft.result = "stored"
    _finalize_draft(root)


async def _run_on_error(turn: Turn, trigger: Trigger, error: Exception) -> bool:
    """Roll back, and let `on_error` route. True means that it did, and so the turn has not failed."""
    has_hook = any(flow.error_hook for flow in entered_flows(turn.flow, turn.draft.base.head))
    if not (has_hook and failure.goes_to_on_error(trigger)) or turn.draft.base.head.handover:
        return False
    turn.draft.raise_if_incomplete()
    failure.roll_back_for_on_error(turn.draft, trigger, error)
    turn.moves = 0
    if hearing.only_stores(turn, trigger):  # It has failed, and so have any that were stored before it.
        unanswered.close(turn.draft, "failed")
    elif turn.merged:
        unanswered.close(turn.draft, "answered")
    if is_withheld(trigger):  # Nobody has read this message, so it answers no request.
        turn.still_shown = set()
    with closing(Lease()) as lease:
        root = _root_branch(turn, lease)
        if not turn.draft.base.started:
            turn.draft.head.before_entry = False
            root.visits.append(Visit(step=root.step.name, revision=turn.draft.revision))
        for scope in reversed(root.scope.chain()):
            if scope.flow.error_hook:
                returned = await FlowContext(root).call_in(scope, scope.flow.error_hook, error)
                if route := root.check_route(returned, "on_error"):
                    await _run_steps(root, route)
                    return True
    return False


async def _handle_event(root: Branch, event: SystemEvent) -> Route | None:
    scope = _scope_for(root, event)
    hook = scope.flow.events[event.name]
    data = hook.signature.validate_data(event.data, f'The data of the event "{event.name}"')
    return root.check_route(await FlowContext(root).call_in(scope, hook.fn, data), "on_event")


def _scope_for(root: Branch, event: SystemEvent) -> Scope:
    """Return the scope whose timer this is, or else the innermost one that has a hook for the event."""
    scopes = root.scope.chain()
    if isinstance(event, TimerTrigger):
        fired = [timer for timer in root.turn.draft.base.head.timers if timer.id == event.timer_id]
        owners = [timer.scope for timer in fired if not timers.is_postponed_event(timer)]
        scopes = [scope for scope in scopes if scope.id in owners] or scopes
    for scope in reversed(scopes):
        if event.name in scope.flow.events:
            return scope
    raise root.flow_error(f'no flow that the conversation is in has a hook for the event "{event.name}".')


async def _handle_outcome(root: Branch, trigger: DeliveryTrigger) -> Route | None:
    """Give an outcome to its `on_outcome`. If that gives no route, the answer is None and the model
    replies.
    """
    flow, draft = root.turn.flow, root.turn.draft
    action = draft.actions.get(trigger.action_id)
    function = flow.definition_of(action) if action else None
    # A success can be reported so late that nothing is left of the sub-flow whose action it was.
    if action and function and function.outcome_hook and (scope := root.turn.scopes.get(action.scope)):
        outcome = _outcome(function, action.model_copy(deep=True))
        returned = await FlowContext(root).call_in(scope, function.outcome_hook, outcome)
        if (route := root.check_route(returned, "on_outcome")) and not scope.is_left:
            return route
    waiting = [flow.definition_of(other) for other in draft.actions.in_play() if other.deliver_at]
    answered_later = any(other and not other.outcome_hook for other in waiting)
    if root.step.logic or isinstance(root.step, SubFlow) or answered_later:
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
    await follow_routes(root, route)
    _finalize_draft(root)
    confirmation.show_summaries(root)


def _finalize_draft(root: Branch) -> None:
    """Write into the draft where the conversation now stands, and mark the effects that this call will
    run.
    """
    draft, flow = root.turn.draft, root.turn.flow
    add_action_notices(root)
    subflows.write_scopes(root.turn)
    draft.head.step = root.step.name
    # A timer must not extend it, or a flow that nudges would keep its session for ever.
    if root.turn.allowance.timer_overdue is None and not draft.base.head.handover:
        draft.head.expires_at = draft.now + flow.idle_ttl if flow.idle_ttl else None
    if draft.head.sensitive != (sensitive := flow.sensitive_names()):
        draft.head.sensitive = list(dict.fromkeys([*draft.head.sensitive, *sensitive]))
    if draft.dispatch == "inline" and not draft.head.handover:
        for action in draft.actions.in_play():
            if (
                action.kind == "effect"
                and action.status == "queued"
                and not action.held
                and not action.awaited_by
            ):
                update_action(draft, action, awaited_by=draft.follows or draft.revision)
