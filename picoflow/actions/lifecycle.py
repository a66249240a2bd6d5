"""The one table of the statuses that an action may move between, and the one function that moves it.

An action's *trail* is the list of all its transitions. A *note* is a line in the trail that keeps the status.
"""

from datetime import datetime, timedelta
from typing import Any

from picoflow.backoff import AFTER_ACTION_SETBACK
from picoflow.document.actions import Action, ActionStatus, ApprovalRequest, ApprovalStatus, Transition
from picoflow.document.draft import Draft
from picoflow.document.head import Head
from picoflow.document.json_values import replace_surrogates, truncate

_WITHDRAWN: set[ActionStatus] = {"blocked", "revoked", "expired", "superseded", "cancelled"}

# fmt: off
TRANSITIONS: dict[tuple[str, ActionStatus], set[ActionStatus]] = {
    ("effect", "proposed"): {"queued", "rejected", *_WITHDRAWN},
    ("effect", "queued"):   {"running", *_WITHDRAWN},
    ("effect", "running"):  {"succeeded", "failed", "unknown"},
    ("effect", "unknown"):  {"succeeded", "failed", "running"},
    ("effect", "failed"):   {"succeeded"},  # A late success outranks whoever called it failed.
    ("job", "queued"):      {"running", "blocked", "superseded", "cancelled"},
    ("job", "running"):     {"succeeded", "failed", "queued", "superseded", "cancelled"},
}
# fmt: on

DELIVERED: set[ActionStatus] = {"succeeded", "failed", "unknown", "blocked", "rejected", "revoked", "expired"}
"""The statuses that go to `on_outcome`."""

_APPROVAL_ENDS: dict[ActionStatus, ApprovalStatus] = {
    "running": "consumed",
    "rejected": "rejected",
    "revoked": "revoked",
    "cancelled": "revoked",
    "expired": "expired",
    "superseded": "superseded",
    "blocked": "superseded",
}


def can_transition(action: Action, status: ActionStatus) -> bool:
    return status in TRANSITIONS.get((action.kind, action.status), ())


def transition(draft: Draft, action: Action, status: ActionStatus, reason: str = "", **fields: Any) -> Action:
    """Move an action to another status, as the table allows, and end its approval if that status does.

    It also sets when the action is next due: at once if it is queued, or if it has an outcome to deliver.
    `fields` are further changes to the action.
    """
    if not can_transition(action, status):
        raise RuntimeError(f"A {action.status} {action.kind} cannot become {status}.")
    approval = draft.actions.approval(action.approval_id)
    if approval and approval.live and approval.action_id == action.id and status in _APPROVAL_ENDS:
        outlives = approval.bounds and _APPROVAL_ENDS[status] == "superseded"
        if not outlives:
            update_approval(draft, approval, status=_APPROVAL_ENDS[status])
    deliver = status in DELIVERED and not predates_stop_or_copy(draft.head, action)
    changes = {
        "status": status,
        "trail": [*action.trail, make_transition(draft, status, reason)],
        "due_at": draft.now if status == "queued" else None,
        "deliver_at": draft.now if deliver else None,
        "delivery_failures": 0,
    }
    return update_action(draft, action, **changes | fields)


def append_note(draft: Draft, action: Action, reason: str, *, result: Any = None, **fields: Any) -> Action:
    """Add a line to an action's trail without changing its status."""
    return update_action(
        draft, action, trail=[*action.trail, make_transition(draft, action.status, reason, result)], **fields
    )


def make_transition(draft: Draft, status: ActionStatus, reason: str, result: Any = None) -> Transition:
    """A line for a trail, stamped with this commit's time, revision and actor."""
    actor = draft.actor.id if draft.actor else None
    reason = truncate(replace_surrogates(reason), 2000)
    return Transition(
        status=status, at=draft.now, revision=draft.revision, actor=actor, reason=reason, result=result
    )


def update_action(draft: Draft, action: Action, **fields: Any) -> Action:
    """Change fields of an action, and return the new record. Only `transition` may change its status."""
    changed = action.model_copy(update=fields)
    draft.actions.replace(changed)
    return changed


def update_approval(draft: Draft, approval: ApprovalRequest, **fields: Any) -> ApprovalRequest:
    changed = approval.model_copy(update=fields)
    draft.actions.replace_approval(changed)
    return changed


def predates_stop_or_copy(head: Head, action: Action) -> bool:
    """Whether the session was cancelled, ended by force or copied since the action was proposed.

    Such an action can never be claimed, and its outcome is not delivered.
    """
    copied = head.origin is not None and action.trail[0].revision <= head.origin.revision
    return copied or action.stops < head.stop_count or head.status not in ("running", "completed")


def retry_time(draft: Draft, tries: int) -> datetime:
    """When to try again, after this many tries that gave no result."""
    return draft.now + timedelta(seconds=AFTER_ACTION_SETBACK.seconds(tries))
