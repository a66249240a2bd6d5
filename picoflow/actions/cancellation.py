"""What takes permission away: stops, holds, endings and the passing of time."""

from datetime import datetime

from picoflow.actions.claims import NOT_AGAIN
from picoflow.actions.lifecycle import append_note, can_transition, transition, update_action, update_approval
from picoflow.document.draft import Draft
from picoflow.document.head import Origin, Status, Stop


def cancel_unclaimed(draft: Draft, reason: str) -> None:
    """Cancel what is unclaimed, and revoke every unused approval, those with bounds included."""
    for action in draft.actions.in_play():
        if action.unclaimed:
            transition(draft, action, "cancelled", reason)
    for approval in draft.actions.live_approvals():
        update_approval(draft, approval, status="revoked")


def bar_further_claims(draft: Draft) -> None:
    """Keep an effect that is running or unknown from being claimed again, even if it is idempotent."""
    for action in draft.actions.in_play():
        if action.unsettled and all(line.reason != NOT_AGAIN for line in action.trail):
            append_note(draft, action, NOT_AGAIN)


def _cancel_all_actions(draft: Draft, reason: str) -> None:
    cancel_unclaimed(draft, reason)
    for action in draft.actions.in_play():
        if can_transition(action, "cancelled"):
            transition(draft, action, "cancelled", reason)
        elif action.deliver_at:
            update_action(draft, action, deliver_at=None, delivery_failures=0)


def record_cancellation(draft: Draft, reason: str, requested_at: datetime, *, full: bool) -> None:
    """Add a durable stop. Even a repeat counts: another process may have begun a turn since the last."""
    head = draft.head
    last = head.stops[-1] if head.stops else None
    newest = draft.actions.added_since(max(draft.actions.action_count - 1, 0))
    covered = all(action.stops < head.stop_count for action in newest)
    if last and covered and (full or head.status == "cancelled"):
        return  # no turn can commit, so there is nothing new to stop
    since = [commit.journal[0] for commit in draft.base.records_after(last.revision)] if last else []
    if last and not any(entry.result in ("answered", "continuing") for entry in since):
        head.stops = [*head.stops[:-1], last.model_copy(update={"times": last.times + 1})]
    else:
        actor = draft.actor.id if draft.actor else None
        new = Stop(
            reason=reason,
            actor=actor,
            requested_at=requested_at,
            acknowledged_at=draft.now,
            revision=draft.revision,
        )
        head.stops = [*head.stops, new]
    _cancel_all_actions(draft, reason)


def end_session(draft: Draft, status: Status, reason: str) -> None:
    """End a running session by force."""
    if draft.head.status == "running":
        draft.head.status, draft.head.status_reason = status, reason
        _cancel_all_actions(draft, f"the session is {status}")


def mark_as_copy(draft: Draft, origin: Origin) -> None:
    """Mark a copy, and leave nothing in it for a worker to do."""
    draft.head.origin = origin
    _cancel_all_actions(draft, "this session is a copy")
    for action in draft.actions.in_play():
        if action.status == "running":
            transition(draft, action, "unknown", "it was running when this copy was made")
        elif action.due_at:
            update_action(draft, action, due_at=None)


def set_held(draft: Draft, held: bool) -> None:
    """Keep effects from being claimed, or let them be."""
    draft.head.held = held
    for action in draft.actions.in_play():
        wanted = (
            held and action.kind == "effect" and (action.open or _keeps_bounds(draft, action.approval_id))
        )
        if action.held != wanted:
            update_action(
                draft, action, held=wanted, awaited_by=None if action.unclaimed else action.awaited_by
            )


def complete_session(draft: Draft) -> None:
    """Finish a session. No message can release what is held now, so the flow is told instead."""
    draft.head.status, draft.head.held = "completed", False
    for action in draft.actions.in_play():
        if action.held and action.unclaimed:
            transition(
                draft, action, "blocked", "a message failed, and the session ended before another succeeded"
            )


def _keeps_bounds(draft: Draft, approval_id: str | None) -> bool:
    approval = draft.actions.approval(approval_id)
    return approval is not None and approval.live
