"""Creating a session for a flow, migrating a stored one, and checking that it still fits the flow."""

from datetime import datetime
from typing import Any

from pydantic_core import from_json, to_json

from picoflow.actions.proposals import supersede_all_changed
from picoflow.document.action_index import ActionIndex
from picoflow.document.draft import Draft
from picoflow.document.frozen import frozen
from picoflow.document.head import Head
from picoflow.document.json_values import to_json_value
from picoflow.document.records import Usage
from picoflow.document.snapshot import Snapshot
from picoflow.document.tracked_state import TrackedState, UnusedStates, as_json, restore
from picoflow.errors import FlowError, IncompatibleSession, InvalidInput
from picoflow.flow.callables import call_sync
from picoflow.flow.flow import Flow
from picoflow.flow.policies import Migration
from picoflow.models.protocol import Identity


def new_session_draft(flow: Flow, identity: Identity, now: datetime) -> Draft:
    """The draft that creates a session."""
    try:
        state = as_json(restore(flow.state, {}, "an empty state"), "state")
    except InvalidInput as error:
        raise FlowError(f'Flow "{flow.name}": {error}. Give each field a default.') from None
    head = Head(
        id=identity.session_id,
        flow=flow.name,
        flow_version=flow.version,
        owner=identity.owner,
        tenant=identity.tenant,
        context=dict(identity.context),
        revision=0,
        commit_id="",
        created_at=now,
        updated_at=now,
        expires_at=now + flow.idle_ttl if flow.idle_ttl else None,
        step=flow.steps[0].name,
        state=state,
        sensitive=list(flow.sensitive),
        usage=Usage(),
    )
    return Draft(Snapshot.empty(head), "create", now)


def identity_of(head: Head) -> Identity:
    context = frozen(head.context)
    return Identity(session_id=head.id, owner=head.owner, tenant=head.tenant, context=context)


def migrate(draft: Draft, flow: Flow) -> None:
    """Bring a session up to the flow's version."""
    head = draft.head
    if head.flow_version == flow.version:
        return
    if head.flow_version > flow.version:
        raise _incompatible(head, flow, f"it is at version {head.flow_version}", "Run the newer code.")
    # Two items may be one object. `deepcopy` would keep that, and a change to one would reach both.
    old = Migration(head.step, from_json(to_json(head.state)), from_json(to_json(head.step_states)))
    for version in range(head.flow_version, flow.version):
        if version not in flow.migrations:
            raise _incompatible(head, flow, f"it is at version {version}", f"Add @flow.migrate({version}).")
        try:
            call_sync(flow.migrations[version], f"migrate({version})", old)
        except Exception as error:
            raise _incompatible(
                head, flow, f"migrate({version}) raised {type(error).__name__}", "Mend it."
            ) from error
    draft.input = {"from": head.flow_version, "to": flow.version}
    head.step, head.flow_version = old.step, flow.version
    head.state, head.step_states = (
        to_json_value(old.state, "state"),
        to_json_value(old.step_states, "step_states"),
    )
    check_compatible(head, flow)
    supersede_all_changed(draft, flow, restore(flow.state, head.state, "state"))


def check_compatible(head: Head, flow: Flow) -> UnusedStates:
    """Refuse a session that today's code could not run, or would lose part of. Return the states it read."""
    if flow.find_step(head.step) is None:
        raise _incompatible(head, flow, f'its step "{head.step}" is not declared')
    for action in ActionIndex(head).in_play():
        if (action.open or action.deliver_at) and flow.definition_of(action) is None:
            raise _incompatible(
                head, flow, f'its open {action.kind} "{action.name}" is not declared', "Restore it."
            )
    stored = [(flow.state, head.state, "state")]
    for name, own in head.step_states.items():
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
