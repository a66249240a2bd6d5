"""Migrating a stored session, and checking that it still fits its flow."""

from typing import Any

from pydantic_core import from_json, to_json

from picoflow.actions.proposals import supersede_all_changed
from picoflow.document.action_index import ActionIndex
from picoflow.document.draft import Draft
from picoflow.document.frozen import frozen
from picoflow.document.head import Head, entered_subflows
from picoflow.document.json_values import to_json_value
from picoflow.document.subflows import SubFlowEntry, local_name, outer_scope, path_of
from picoflow.document.tracked_state import TrackedState, UnusedStates, restore
from picoflow.errors import IncompatibleSession, InvalidInput
from picoflow.flow.callables import call_sync
from picoflow.flow.flow import Flow
from picoflow.flow.policies import Migration
from picoflow.models.protocol import Identity


def identity_of(head: Head) -> Identity:
    context = frozen(head.context)
    return Identity(session_id=head.id, owner=head.owner, tenant=head.tenant, context=context)


def needs_migration(head: Head, flow: Flow) -> bool:
    """Return whether the session, or a sub-flow in it, is stored at another version than its code has."""
    return head.flow_version != flow.version or any(
        (inner := flow.inner_flow(path_of(entry.id))) and entry.flow_version != inner.version
        for entry in head.subflows
    )


def migrate(draft: Draft, flow: Flow) -> None:
    """Bring a session up to the version of its flow, and of each sub-flow that it is in."""
    head = draft.head
    if not needs_migration(head, flow):
        return
    draft.input = {"from": head.flow_version, "to": flow.version}
    # A flow is at the step that entered its sub-flow, and the innermost one at the session's step.
    entered = entered_subflows(head)
    steps = {outer_scope(entry.id): entry.caller for entry in entered}
    innermost = entered[-1].id if entered else None
    steps[innermost] = local_name(head.step)
    old = _migrated(head, flow, head, steps[None])
    steps[None] = old.step
    head.flow_version, head.state, head.step_states = flow.version, old.state, old.step_states
    entries = []
    for entry in head.subflows:
        inner = _flow_of(head, flow, entry)
        old = _migrated(head, inner, entry, steps.get(entry.id, inner.steps[0].name))
        steps[entry.id] = old.step
        fields = {"flow_version": inner.version, "state": old.state, "step_states": old.step_states}
        caller = entry.caller if entry.left else steps[outer_scope(entry.id)]
        entries.append(entry.model_copy(update=fields | {"caller": caller}))
    head.subflows, head.step = entries, ".".join([*path_of(innermost), steps[innermost]])
    check_compatible(head, flow)
    supersede_all_changed(draft, flow, restore(flow.state, head.state, "state"), None)
    for entry in entries:
        inner = _flow_of(head, flow, entry)
        supersede_all_changed(draft, inner, restore(inner.state, entry.state, "state"), entry.id)


def _migrated(head: Head, flow: Flow, stored: Head | SubFlowEntry, step: str) -> Migration:
    """Run one flow's migrations on what is stored of it."""
    if stored.flow_version > flow.version:
        raise _incompatible(head, flow, f"it is at version {stored.flow_version}", "Run the newer code.")
    # Two items may be one object. `deepcopy` would keep that, and a change to one would reach both.
    old = Migration(step, from_json(to_json(stored.state)), from_json(to_json(stored.step_states)))
    for version in range(stored.flow_version, flow.version):
        if version not in flow.migrations:
            raise _incompatible(head, flow, f"it is at version {version}", f"Add @flow.migrate({version}).")
        try:
            call_sync(flow.migrations[version], f"migrate({version})", old)
        except Exception as error:
            raise _incompatible(
                head, flow, f"migrate({version}) raised {type(error).__name__}", "Mend it."
            ) from error
    return Migration(
        old.step, to_json_value(old.state, "state"), to_json_value(old.step_states, "step_states")
    )


def _flow_of(head: Head, flow: Flow, entry: SubFlowEntry) -> Flow:
    if (inner := flow.inner_flow(path_of(entry.id))) is None:
        raise _incompatible(head, flow, f'its sub-flow "{entry.name}" is not declared', "Restore it.")
    return inner


def check_compatible(head: Head, flow: Flow) -> UnusedStates:
    """Refuse a session that today's code could not run, or would lose part of. Return the states it read."""
    steps = [head.step]
    for entry in head.subflows:
        _read_states(head, _flow_of(head, flow, entry), entry)
        steps += [] if entry.left else [".".join([*path_of(outer_scope(entry.id)), entry.caller])]
    for name in steps:
        if flow.step_at(name) is None:
            raise _incompatible(head, flow, f'its step "{name}" is not declared')
    for action in ActionIndex(head).in_play():
        if (action.open or action.deliver_at) and flow.definition_of(action) is None:
            raise _incompatible(
                head, flow, f'its open {action.kind} "{action.name}" is not declared', "Restore it."
            )
    return _read_states(head, flow, head)


def _read_states(head: Head, flow: Flow, holder: Head | SubFlowEntry) -> UnusedStates:
    stored = [(flow.state, holder.state, "state")]
    for name, own in holder.step_states.items():
        step = flow.find_step(name)
        if step is None or step.state is None:
            raise _incompatible(head, flow, f'it has state for step "{name}", and the flow does not')
        stored.append((step.state, own, f"step_states.{name}"))
    states = {}
    for model, value, path in stored:
        try:
            states[path] = TrackedState(model, value, path)
        except InvalidInput as error:
            raise _incompatible(head, flow, str(error)) from None
        if lost := _lost_field(value, states[path].as_read, path):
            raise _incompatible(head, flow, f"{lost} is no longer a field, and would be lost")
    return states


def _lost_field(stored: Any, kept: Any, path: str) -> str | None:
    """The path of a stored field that today's model of the state would drop, if there is one."""
    if stored == kept:
        return None
    if isinstance(stored, dict) and isinstance(kept, dict):
        found = (
            _lost_field(v, kept[k], f"{path}.{k}") if k in kept else f"{path}.{k}" for k, v in stored.items()
        )
    elif isinstance(stored, list) and isinstance(kept, list):
        found = (_lost_field(old, new, f"{path}[]") for old, new in zip(stored, kept, strict=False))
    else:
        return None
    return next(filter(None, found), None)


def _incompatible(head: Head, flow: Flow, cause: str, fix: str = "") -> IncompatibleSession:
    fix = fix or "If the flow changed, raise its version and add a @flow.migrate."
    return IncompatibleSession(
        f'Session "{head.id}" does not fit flow "{flow.name}" version {flow.version}: {cause}. {fix}'
    )
