"""Applying the time to a session: to its idle limit, to its approvals, and to its claims."""

from picoflow.actions.cancellation import end_session
from picoflow.actions.claims import expire_claim
from picoflow.actions.lifecycle import transition, update_approval
from picoflow.document.draft import Draft
from picoflow.document.schedule import due_actions, due_work


def expire(draft: Draft) -> None:
    """End whatever has run out of time. Each kind is looked for afresh, because ending one can end others."""
    if due_work(draft.head, draft.now, "expire session"):
        end_session(draft, "expired", "it was idle for too long")
    for approval in filter(
        None, (work.approval for work in due_work(draft.head, draft.now, "expire approval"))
    ):
        update_approval(draft, approval, status="expired")
        if (action := draft.actions.get(approval.action_id)) and action.unclaimed:
            transition(draft, action, "expired", "its approval expired")
    for action in due_actions(draft.head, draft.now, "expire claim"):
        expire_claim(draft, action)
