"""Applying the time to a session: to its idle limit, to its approvals, and to its claims."""

from datetime import datetime

from picoflow.actions.cancellation import end_session
from picoflow.actions.claims import expire_claim
from picoflow.actions.lifecycle import transition, update_approval
from picoflow.document.draft import Draft
from picoflow.document.head import Head


def overdue(head: Head, now: datetime) -> bool:
    """Whether `expire` has anything to do."""
    times = [head.expires_at if head.status == "running" else None]
    times += [approval.expires_at for approval in head.approvals if approval.live]
    times += [action.due_at for action in head.actions if action.status == "running"]
    return any(time and time <= now for time in times)


def expire(draft: Draft) -> None:
    """Apply the time: to an idle session, to approvals, and to claims."""
    head = draft.head
    if head.expires_at and head.expires_at <= draft.now:
        end_session(draft, "expired", "it was idle for too long")
    for approval in head.approvals:
        if approval.live and approval.expires_at <= draft.now:
            update_approval(draft, approval, status="expired")
            if (action := head.action(approval.action_id)) and action.unclaimed:
                transition(draft, action, "expired", "its approval expired")
    for action in head.actions:
        if action.status == "running" and action.due_at and action.due_at <= draft.now:
            expire_claim(draft, action)
