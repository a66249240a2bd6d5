"""Who may decide an approval, and what their decision does."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Literal

from picoflow.actions.bounds import check_bounds
from picoflow.actions.lifecycle import append_note, transition, update_approval
from picoflow.actions.proposals import propose
from picoflow.document.actions import Action, ApprovalRequest
from picoflow.document.draft import Draft
from picoflow.document.head import SessionFields
from picoflow.document.json_values import first_difference
from picoflow.document.records import Actor
from picoflow.errors import InvalidInput, NotAuthorized, StaleDecision
from picoflow.flow.flow import Flow
from picoflow.flow.functions import ActionDefinition
from picoflow.flow.routes import Retry

Decision = Literal["approve", "reject", "revoke"]
Validate = Callable[[Draft, ActionDefinition[..., Any], dict[str, Any], str | None], None]
"""Runs a function's `validate` hooks on arguments, in a scope. This layer cannot run flow code itself."""


def check_tenant(head: SessionFields, by: Actor) -> None:
    """Raise `NotAuthorized` unless the actor belongs to the session's tenant."""
    if by.tenant != head.tenant:
        raise NotAuthorized(f'Session "{head.id}" belongs to another tenant.')


def may_decide(head: SessionFields, approval: ApprovalRequest, by: Actor) -> bool:
    return by.tenant == head.tenant and has_authority(head.owner, approval, by)


def has_authority(owner: str | None, approval: ApprovalRequest, by: Actor) -> bool:
    """Whether an actor of the session's tenant may decide.

    With no role named, only the owner may. With a role, anyone who has it may, except the owner.
    """
    return by.id == owner if approval.role is None else approval.role in by.roles and by.id != owner


def has_approved(approval: ApprovalRequest, by: Actor) -> bool:
    """Whether this person is among those who have approved a request that needs several."""
    return any(each.id == by.id for each in approval.approvers)


def decide(
    draft: Draft,
    flow: Flow | None,
    approval_id: str,
    decision: Decision,
    *,
    by: Actor,
    note: str = "",
    args: Mapping[str, Any] | None = None,
    bounds: Mapping[str, Any] | None = None,
    validate: Validate | None = None,
) -> None:
    """Record the decision, and move its action. Only corrections and bounds need `flow` and `validate`."""
    approval, action = _decidable_approval(draft, approval_id, decision, by)
    if decision != "approve":
        if args or bounds:
            raise InvalidInput('args= and bounds= go only with "approve".')
        status: Literal["rejected", "revoked"] = "rejected" if decision == "reject" else "revoked"
        # A revocation keeps the name of whoever had approved; its own author is in the journal.
        signed = {} if approval.decided_by else {"decided_by": by, "decided_at": draft.now, "note": note}
        update_approval(draft, approval, status=status, **signed)
        if action.unclaimed:
            transition(draft, action, status, note)
        return
    if args or bounds:
        function = flow.definition_of(action) if flow else None
        if function is None or validate is None:
            raise InvalidInput(f'Corrections and bounds need flow "{draft.head.flow}", to validate them.')
        given = function.signature.bind((), args or {})
        corrected = {
            name: value
            for name, value in given.items()
            if first_difference(action.args.get(name, ...), value, name)
        }
        if fixed := sorted({*corrected, *(bounds or {})} - set(approval.editable)):
            allowed = ", ".join(approval.editable) or "none"
            raise InvalidInput(f'"{fixed[0][:64]}" cannot be corrected or bounded. Editable: {allowed}.')
        if corrected:
            approval, action = _correct(draft, function, approval, action, corrected, validate)
        if bounds and approval.count > 1:
            raise InvalidInput(
                "An approval that needs several people takes no bounds, which only one would set."
            )
        check_bounds(function, bounds or {}, action.args)
    if approval.count > 1:
        if has_approved(approval, by):
            raise StaleDecision(f'You have already approved "{approval.id}". It needs someone else as well.')
        approval = update_approval(draft, approval, approvers=(*approval.approvers, by))
        if len(approval.approvers) < approval.count:
            progress = f"approved by {len(approval.approvers)} of {approval.count}"
            append_note(draft, action, f"{progress}: {note}" if note else progress)
            return
    update_approval(
        draft,
        approval,
        status="approved",
        decided_by=by,
        decided_at=draft.now,
        note=note,
        bounds=bounds or None,
    )
    transition(draft, action, "queued", note)


def _decidable_approval(
    draft: Draft, approval_id: str, decision: Decision, by: Actor
) -> tuple[ApprovalRequest, Action]:
    """The approval and its action, if this actor may make this decision now."""
    head = draft.head
    check_tenant(head, by)
    approval = draft.actions.approval(approval_id)
    action = draft.actions.get(approval.action_id) if approval else None
    if approval is None or action is None:
        raise StaleDecision(f'Session "{head.id}" has no such approval.')
    if not may_decide(head, approval, by):
        who = (
            f'someone with the role "{approval.role}" who is not its owner' if approval.role else "its owner"
        )
        raise NotAuthorized(f'This approval in session "{head.id}" can be decided only by {who}.')
    if not (approval.live if decision == "revoke" else approval.status == "pending"):
        raise StaleDecision(f'Approval "{approval.id}" is already {approval.status}.')
    if draft.now >= approval.expires_at:
        raise StaleDecision(f'Approval "{approval.id}" has expired.')
    return approval, action


def _correct(
    draft: Draft,
    function: ActionDefinition[..., Any],
    approval: ApprovalRequest,
    action: Action,
    corrected: dict[str, Any],
    validate: Validate,
) -> tuple[ApprovalRequest, Action]:
    """Replace the action with one that has the corrected arguments, and return that with its approval."""
    values = function.signature.validate(action.args | corrected)
    args = function.signature.to_stored(values)
    unseen = first_difference(action.args | {name: args.get(name) for name in corrected}, args, action.name)
    with suppress(InvalidInput):  # The correction may be what makes the arguments fit again.
        unseen = unseen or function.signature.first_changed_path(action.args)
    if unseen:
        raise InvalidInput(
            f'"{action.name}" has changed, and {unseen} would not be as it was proposed. '
            "Reject this action, so that it can be proposed again."
        )
    if not first_difference(action.args, args, action.name):
        return approval, action
    known = draft.actions.action_count
    try:
        validate(draft, function, values, action.scope)
        transition(draft, action, "superseded", "the reviewer corrected it")
        new = propose(draft, function, values, function.approval, action.scope, correcting=action)
    except Retry as refusal:
        raise InvalidInput(str(refusal)) from None
    replacement = draft.actions.approval(new.approval_id)
    if draft.actions.action_count == known or replacement is None:
        raise InvalidInput("The correction is the same as another open action. Decide on that one.")
    return replacement, new
