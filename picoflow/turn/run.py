"""The turn loop: from a trigger, through steps and routes, to a draft that is ready to commit."""

from contextlib import closing
from typing import Any

from picoflow.actions import cancellation
from picoflow.actions.lifecycle import update_action
from picoflow.concurrency import call_on_loop
from picoflow.document import patch
from picoflow.document.actions import Action
from picoflow.document.json_form import shown
from picoflow.document.json_values import as_text, replace_surrogates, truncate
from picoflow.document.records import Visit
from picoflow.errors import LimitExceeded
from picoflow.events import StepEntered
from picoflow.flow.functions import ActionDefinition
from picoflow.flow.outcome import Outcome, Succeeded, Unsuccessful
from picoflow.flow.routes import Route
from picoflow.flow.step import Step
from picoflow.tracing import attributes_for, span
from picoflow.turn.allowance import allowance_for_delivery, is_overrun
from picoflow.turn.branch import Branch, Turn
from picoflow.turn.context import FlowContext
from picoflow.turn.lease import Lease
from picoflow.turn.model_step import (
    StepOutput,
    WaitingForEffect,
    add_action_notices,
    notice_of,
    run_model_step,
)
from picoflow.turn.triggers import (
    OutcomeTrigger,
    SystemEvent,
    Trigger,
    UserMessage,
    fail,
    hide,
    record_failure,
    stop_chain,
)
from picoflow.turn.typed_state import TypedState

WAIT = Route("say")
"""The route that says nothing and stays."""


async def run_turn(turn: Turn, trigger: Trigger) -> None:
    """Fill in the turn's draft. If this raises an `Exception`, the draft is the record of that failure."""
    if isinstance(trigger, OutcomeTrigger):
        turn.allowance = allowance_for_delivery(turn.draft.base, trigger.action_id, turn.draft.follows)
    try:
        try:
            with closing(Lease()) as lease:
                await _take(_root(turn, trigger, lease), trigger)
        except Exception as error:
            if not await _recover(turn, trigger, error):
                raise
    except Exception as error:
        fail(turn.draft, turn.flow, trigger, error, inside=True)
        if isinstance(trigger, OutcomeTrigger) and is_overrun(turn.draft.error):
            stop_chain(turn.draft, trigger, turn.allowance)
        raise


def _root(turn: Turn, trigger: Trigger, lease: Lease) -> Branch:
    draft, head = turn.draft, turn.draft.head
    states = TypedState(turn.flow, head.state, head.step_states, turn.limits.json_depth)
    root = Branch(
        turn, turn.flow.require_step(head.step, "the session"), states, draft.messages, draft.sequence, lease
    )
    if isinstance(trigger, UserMessage):
        root.message, root.attachments = trigger.text, trigger.attachments
    return root


async def _take(root: Branch, trigger: Trigger) -> None:
    draft, route = root.turn.draft, None
    if isinstance(trigger, OutcomeTrigger) and (action := draft.actions.get(trigger.action_id)):
        update_action(draft, action, deliver_at=None, delivery_failures=0, awaited_by=None)
    try:
        add_action_notices(root)
    finally:
        if root.message is not None:
            root.add("user", root.message, draft.head.owner or "user", attachments=root.attachments)
            cancellation.set_held(draft, False)
    if not draft.base.started:
        route = await _enter(root, root.step)
    if isinstance(trigger, SystemEvent):
        route = await _handle_event(root, trigger) or route or WAIT
    elif isinstance(trigger, OutcomeTrigger):
        route = await _deliver(root, trigger)
    await _go_on(root, route)


async def _recover(turn: Turn, trigger: Trigger, error: Exception) -> bool:
    """Roll back, and let `on_error` route. An outcome is not given to it: that one is delivered again."""
    if turn.flow.error_hook is None or isinstance(trigger, OutcomeTrigger):
        return False
    record_failure(turn.draft, trigger, error)
    hide(
        turn.draft.messages,
        keep=next((m for m in turn.draft.messages if m.role == "user" and not m.branch), None),
    )
    turn.moves = 0
    with closing(Lease()) as lease:
        root = _root(turn, trigger, lease)
        if not turn.draft.base.started:
            root.visits.append(Visit(step=root.step.name, revision=turn.draft.revision))
        route = root.check_route(await call_on_loop(turn.flow.error_hook, _scope(root), error), "on_error")
        if route:
            await _go_on(root, route)
    return route is not None


async def _handle_event(root: Branch, event: SystemEvent) -> Route | None:
    hook = root.turn.flow.events[event.name]
    (data,) = hook.signature.validate({hook.signature.names[0]: event.data}).values()
    return root.check_route(await call_on_loop(hook.fn, _scope(root), data), "on_event")


async def _deliver(root: Branch, delivery: OutcomeTrigger) -> Route | None:
    flow, draft = root.turn.flow, root.turn.draft
    action = draft.actions.get(delivery.action_id)
    function = flow.find_action(action.name) if action else None
    if action and function and function.outcome_hook:
        outcome = _outcome(function, action.model_copy(deep=True))
        if route := root.check_route(
            await call_on_loop(function.outcome_hook, _scope(root), outcome), "on_outcome"
        ):
            return route
    waiting = [flow.find_action(other.name) for other in draft.actions.in_play() if other.deliver_at]
    answered_later = any(other and not other.outcome_hook for other in waiting)
    if root.step.logic or answered_later:
        return WAIT
    if action and not root.messages:  # the model heard of it in an earlier turn, and is now to answer it
        root.add("notice", notice_of(flow, action), "engine")
    return None


def _outcome(function: ActionDefinition[..., Any], action: Action) -> Outcome[Any]:
    if action.status != "succeeded":
        return Unsuccessful(action, action.reason, action.status)  # type: ignore[arg-type]
    return Succeeded(
        action, function.signature.typed_result(action.result) if action.result_whole else action.result
    )


async def _go_on(root: Branch, route: Route | None) -> None:
    """Run steps and follow their routes until the user has an answer, then close the draft."""
    draft, flow = root.turn.draft, root.turn.flow
    draft.result = "answered"
    while True:
        if route is None:
            result = await _run_step(root)
            if isinstance(result, WaitingForEffect):
                draft.result = "continuing"
            elif isinstance(result, StepOutput) and root.step.logic:
                root.check_route(result.output, "a logic step")
            if not isinstance(result, Route):
                break
            route = result
        waits, route = route.kind != "goto", await _follow(root, route)
        if waits and route is None:
            break
    add_action_notices(root)
    dumped = root.states.settled()
    if patch.diff({"state": draft.head.state, "step_states": draft.head.step_states}, dumped):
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


async def _run_step(branch: Branch) -> Route | StepOutput | WaitingForEffect:
    step = branch.step
    attributes = attributes_for("CHAIN", step.name, branch.turn.identity.session_id)
    with span(f"step {step.name}", attributes | {"picoflow.step": step.name, "picoflow.level": branch.level}):
        if step.logic is None:
            return await run_model_step(branch, _scope(branch))
        result = await call_on_loop(step.logic, _scope(branch))
        return result if isinstance(result, Route) else StepOutput(result)


async def _follow(root: Branch, route: Route) -> Route | None:
    """Do what a route says. Entering a step may give another."""
    turn = root.turn
    data = shown(route.data, f"the data of {route.kind}", turn.limits.json_depth)
    if route.kind != "goto" and (route.text or data is not None):
        root.add("assistant", replace_surrogates(route.text), "flow", data=data)
    if route.kind == "finish":
        await _exit(root)
        cancellation.complete_session(turn.draft)
    if route.step is None:
        return None
    turn.moves += 1
    if turn.moves > turn.limits.step_moves:
        raise LimitExceeded(
            f"The turn moved between steps more than {turn.limits.step_moves} times (Limits.step_moves)."
        )
    step = turn.flow.require_step(route.target or route.step, f'step "{root.step.name}"')
    await _exit(root)
    root.step = step
    if route.kind == "goto" and data is not None:
        root.add("notice", truncate(as_text(data), turn.limits.result_bytes), "flow")
    return await _enter(root, step)


async def _enter(branch: Branch, step: Step) -> Route | None:
    turn = branch.turn
    branch.visits.append(
        Visit(step=step.name, level=branch.level, revision=turn.draft.revision, started_ms=turn.elapsed_ms())
    )
    branch.announce(StepEntered(step.name))
    return (
        branch.check_route(await call_on_loop(step.enter_hook, _scope(branch)), "on_enter")
        if step.enter_hook
        else None
    )


async def _exit(branch: Branch) -> None:
    if branch.step.exit_hook and await call_on_loop(branch.step.exit_hook, _scope(branch)) is not None:
        raise branch.flow_error("on_exit cannot route, so it must return None.")


async def _nest(child: Branch) -> Any:
    """Run a nested step to its output."""
    if child.step.logic is None:
        child.add("user", child.message or "", "flow", attachments=child.attachments)
    result = await _enter(child, child.step) or await _run_step(child)
    if not isinstance(result, StepOutput):
        raise child.flow_error("a nested step cannot route. It returns a value to its parent.")
    await _exit(child)
    return result.output


def _scope(branch: Branch) -> FlowContext:
    return FlowContext(branch, _nest)
