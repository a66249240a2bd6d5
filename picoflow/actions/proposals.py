"""How an action enters the document, and how it is superseded when the state that it rests on changes.

An effect's `depends_on` picks out that part of the state. The head keeps its latest value in `requests`, with
a version that rises at each change, and each action names the version under which it was proposed.
"""

import copy
from typing import Any

from picoflow.actions import bounds
from picoflow.actions.lifecycle import (
    append_note,
    can_transition,
    make_transition,
    transition,
    update_approval,
)
from picoflow.document.actions import Action, ApprovalRequest, Source
from picoflow.document.draft import Draft
from picoflow.document.head import Request
from picoflow.document.json_values import as_text, canonical, digest, replace_surrogates, to_json_value
from picoflow.document.subflows import outer_scope, request_key
from picoflow.errors import FlowError
from picoflow.flow.callables import call_sync, call_with_wanted
from picoflow.flow.flow import Flow
from picoflow.flow.functions import ActionDefinition, Approval
from picoflow.flow.routes import Retry


def digest_of(name: str, args: Any, source: Source | None = None) -> str:
    """A fingerprint of a proposal. It ties an approval to exactly these arguments, and to this server."""
    return digest(canonical([name, args, source.model_dump()] if source else [name, args]))


def supersede_if_changed(
    draft: Draft, function: ActionDefinition[..., Any], state: Any, scope: str | None
) -> None:
    """If the value of the function's `depends_on` has changed, supersede the actions that rested on the old
    one.
    """
    name, key = function.name, request_key(scope, function.name)
    what = f"depends_on of {name}"
    value = to_json_value(call_sync(function.depends_on, what, state), what) if function.depends_on else None
    known = draft.head.requests.get(key)
    if known and canonical(known.value) == canonical(value):
        return
    request = Request(version=known.version + 1 if known else 1, value=value)
    draft.head.requests = draft.head.requests | {key: request}
    for action in draft.actions.in_play():
        if (action.scope, action.name) != (scope, name):
            continue
        if can_transition(action, "superseded"):
            transition(draft, action, "superseded", "the request changed")
        elif action.kind == "job" and (action.deliver_at or action.parked):
            append_note(
                draft,
                action,
                "the request changed before it was delivered",
                deliver_at=None,
                delivery_failures=0,
            )


def requested_functions(draft: Draft, flow: Flow, scope: str | None) -> list[ActionDefinition[..., Any]]:
    """Return the effects and jobs that a scope has ever proposed. `flow` is that scope's."""
    names = [key.rpartition("/")[2] for key in draft.head.requests if outer_scope(key) == scope]
    return list(filter(None, map(flow.find_action, names)))


def supersede_all_changed(draft: Draft, flow: Flow, state: Any, scope: str | None) -> None:
    for function in requested_functions(draft, flow, scope):
        supersede_if_changed(draft, function, state, scope)


def propose(
    draft: Draft,
    function: ActionDefinition[..., Any],
    values: dict[str, Any],
    rule: Approval | None,
    scope: str | None,
    *,
    correcting: Action | None = None,
) -> Action:
    """Add an action with these validated arguments and return it, or return the same one if it is already
    open.

    `rule` says who must approve it, and is None if nobody need. `correcting` is the action that a reviewer's
    correction replaces. Raises `Retry` if an exclusive rival has already been claimed.
    """
    head = draft.head
    args = function.signature.to_stored(values)
    if path := function.signature.first_changed_path(args):
        raise FlowError(f"{path} would change when validated again, so it cannot be approved.")
    fingerprint = digest_of(function.name, args, function.source)
    others = [each for each in draft.actions.open() if each.scope == scope]
    if same := next((a for a in others if a.digest == fingerprint), None):
        return same
    if rule and rule.role is None and head.owner is None:
        raise FlowError(
            f'Effect "{function.name}" asks the owner, and this session has none. Pass owner= to run.'
        )
    summary = _summary(function, rule, values, args) if rule else None
    key = to_json_value(function.exclusive_key(values), f"exclusive of {function.name}")
    rivals = [a for a in others if a.name == function.name and key is not None and a.exclusive_key == key]
    if any(rival.unsettled for rival in rivals):
        raise Retry(
            f"An earlier {function.name} was submitted and its outcome is not known yet. Wait for it."
        )
    for rival in rivals:
        transition(draft, rival, "superseded", "a new proposal replaced it")

    action_id = draft.derive_id(f"action/{draft.actions.action_count}")[:16]
    version = head.requests[request_key(scope, function.name)].version
    covers: dict[str, Any] = {
        "action_id": action_id,
        "digest": fingerprint,
        "request_version": version,
        "args": args,
        "summary": summary,
    }
    # An outcome's turn carries on from before the failed message, so what it proposes is held too.
    held, approval, reason = bool(head.unanswered or (head.held and draft.kind == "delivery")), None, ""
    if correcting:
        held, reason = correcting.held, f"a reviewer's correction of action {correcting.id}"
    if rule and not correcting and (found := bounds.approval_covering(draft, function, args, scope)):
        approval, original = found
        if original.unclaimed:
            transition(draft, original, "superseded", "a proposal within the bounds took over its approval")
        approval = update_approval(draft, approval, **covers)
        held, reason = held or original.held, f"within the bounds approved for action {original.id}"
    elif rule:
        approval = ApprovalRequest(
            id=draft.derive_id(f"approval/{draft.actions.approval_count}")[:16],
            session_id=head.id,
            name=function.name,
            status="pending",
            role=rule.role,
            editable=list(rule.editable),
            count=rule.count,
            in_chat=bool(rule.in_chat),
            requested_at=draft.now,
            expires_at=draft.now + rule.expires,
            **covers,
        )
        draft.actions.add_approval(approval)
    waits = approval is not None and approval.status == "pending"
    action = Action(
        id=action_id,
        kind=function.kind,
        name=function.name,
        args=args,
        digest=fingerprint,
        request_version=version,
        idempotency_key=draft.derive_id(f"key/{draft.actions.action_count}"),
        status="proposed" if waits else "queued",
        trail=[make_transition(draft, "proposed" if waits else "queued", reason)],
        approval_id=approval.id if approval else None,
        exclusive_key=key,
        source=function.source,
        scope=scope,
        stops=head.stop_count,
        held=held and function.kind == "effect",
        due_at=None if waits else draft.now,
    )
    draft.actions.add(action)
    return action


def _summary(
    function: ActionDefinition[..., Any], rule: Approval, values: dict[str, Any], args: dict[str, Any]
) -> str | None:
    """The words that a person is asked to agree to. In chat there must be some."""
    if rule.summary is None:
        if not rule.in_chat:
            return None
        return f"Please confirm: {function.name} {as_text(function.signature.to_display(args))}"
    what = f'The `summary` of "{function.name}"'
    words = call_with_wanted(rule.summary, what, copy.deepcopy(values))
    if not (isinstance(words, str) and words.strip()):
        raise FlowError(f"{what} must return the words of the request, as a string that is not empty.")
    return replace_surrogates(words)


def usable_result(draft: Draft, function: ActionDefinition[..., Any], scope: str | None) -> Action | None:
    """The function's latest action that succeeded, unless the state that it rested on has changed since."""
    request = draft.head.requests.get(request_key(scope, function.name))
    # The head keeps each job's latest result, but not each effect's.
    actions = draft.actions.in_head() if function.kind == "job" else draft.all_actions()
    own = [each for each in actions if (each.scope, each.name) == (scope, function.name)]
    action = next((each for each in reversed(own) if each.status == "succeeded"), None)
    return action if action and request and action.request_version == request.version else None
