"""Entering and leaving sub-flows, and moving their state between the head and a turn's scopes."""

from functools import partial
from typing import Any

from picoflow.actions import cancellation
from picoflow.concurrency import call_on_loop
from picoflow.document import patch
from picoflow.document.json_form import to_display_json
from picoflow.document.json_values import as_text, truncate
from picoflow.document.subflows import SubFlowEntry, inner_scope, is_within, local_name, outer_scope, path_of
from picoflow.document.tracked_state import empty_state
from picoflow.flow.routes import Route
from picoflow.flow.subflow import SubFlow
from picoflow.turn.branch import Branch, Turn
from picoflow.turn.context import FlowContext
from picoflow.turn.profile import note_changes, read_profile
from picoflow.turn.scopes import Scope
from picoflow.turn.steps import exit_step
from picoflow.turn.typed_state import LazyProfile, TypedState


def read_scopes(turn: Turn) -> Scope:
    """Fill in `turn.scopes` from the head, and return the scope that the conversation is in."""
    head, depth = turn.draft.head, turn.limits.json_depth
    profile = LazyProfile(partial(read_profile, turn.flow, turn.draft, turn.io))
    states = TypedState(turn.flow, head.state, head.step_states, depth, turn.unused_states, profile)
    current = Scope(turn.flow, states)
    turn.scopes = {None: current}
    for entry in head.subflows:
        scope = _add_scope(turn, turn.flow.inner_flow(path_of(entry.id)), entry)
        current = current if entry.left else scope
    return current


def _add_scope(turn: Turn, flow: Any, entry: SubFlowEntry) -> Scope:
    profile = turn.scopes[None].states.profile
    states = TypedState(flow, entry.state, entry.step_states, turn.limits.json_depth, {}, profile)
    turn.scopes[entry.id] = scope = Scope(flow, states, entry, turn.scopes[outer_scope(entry.id)])
    return scope


def write_scopes(turn: Turn) -> None:
    """Put each scope's state into the head, and drop the sub-flows of which nothing is needed any more."""
    head, dumped = turn.draft.head, turn.scopes[None].states.dump_validated()
    if not all(patch.same(getattr(head, name), dumped[name]) for name in ("state", "step_states")):
        head.state, head.step_states = dumped["state"], dumped["step_states"]
    if profile := turn.scopes[None].states.profile.tracked:
        note_changes(turn.draft, profile.as_read, dumped["profile"])
    if len(turn.scopes) == 1:
        return
    busy = [
        each.scope for each in turn.draft.actions.in_play() if each.open or each.deliver_at or each.parked
    ]
    entries = []
    for scope in turn.scopes.values():
        if scope.entry and (not scope.is_left or any(is_within(each, scope.id) for each in busy)):
            dumped = scope.states.dump_validated()
            entries.append(scope.entry.model_copy(update={n: dumped[n] for n in ("state", "step_states")}))
    if not patch.same(head.subflows, entries):
        head.subflows = entries
    kept = {None, *[entry.id for entry in entries]}
    head.requests = {key: request for key, request in head.requests.items() if outer_scope(key) in kept}
    head.timers = [each for each in head.timers if each.scope in kept and not turn.scopes[each.scope].is_left]


def enter(root: Branch, step: SubFlow) -> None:
    """Start a sub-flow, and move to its first step. The current step is its caller, and is not left."""
    turn, flow = root.turn, step.flow
    entry = SubFlowEntry(
        id=inner_scope(root.scope.id, local_name(step.name), turn.draft.revision, len(turn.scopes) - 1),
        flow_version=flow.version,
        caller=local_name(root.step.name),
        state=empty_state(flow.state, flow.name),
    )
    root.move_to(_add_scope(turn, flow, entry), flow.steps[0].name)
    if isinstance(root.step, SubFlow):
        enter(root, root.step)


async def leave_early(root: Branch, outer: Scope) -> None:
    """Go back to the step of `outer` that entered a sub-flow, and withdraw what that has not yet done."""
    await exit_step(root, FlowContext(root))
    while root.scope is not outer:
        cancellation.cancel_unclaimed(root.turn.draft, "the conversation left its sub-flow", root.scope.id)
        _leave(root)


async def finish(root: Branch, route: Route) -> Route | None:
    """Go back from a sub-flow that has finished. Return the route to follow, or None to run the caller."""
    limits = root.turn.limits
    data = to_display_json(route.data, "the data of finish", limits.json_depth)
    await exit_step(root, FlowContext(root))
    name = path_of(root.scope.id)[-1]
    _leave(root)
    if isinstance(step := root.flow.find_step(name), SubFlow) and (hook := step.finish_hook):
        value = hook.signature.validate_data(data, f'The data that sub-flow "{name}" finished with')
        if onward := root.check_route(await call_on_loop(hook.fn, FlowContext(root), value), "on_finish"):
            return onward
    if isinstance(root.step, SubFlow):  # The outer flow began with it, and so has no step to carry on.
        return Route("finish", data=data)
    result = "" if data is None else f" Its result: {as_text(data)}"
    root.add_message(
        "notice", truncate(f'The step "{name}" has finished.{result}', limits.result_bytes), "flow"
    )
    return None


def _leave(root: Branch) -> None:
    scope = root.scope
    if scope.entry and scope.outer:
        scope.entry = scope.entry.model_copy(update={"left": True})
        root.move_to(scope.outer, scope.entry.caller)
