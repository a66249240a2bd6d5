"""What keeps actions from running: a cancellation, a hold, the end of the session, or its being a copy."""

from datetime import datetime

from picoflow.actions import unanswered
from picoflow.actions.claims import NOT_AGAIN
from picoflow.actions.lifecycle import append_note, can_transition, transition, update_action, update_approval
from picoflow.document.actions import Stop
from picoflow.document.draft import Draft
from picoflow.document.head import Origin
from picoflow.document.journal import Closing
from picoflow.document.records import Status
from picoflow.document.subflows import is_within


def cancel_unclaimed(draft: Draft, reason: str, within: str | None = None) -> None:
    """Cancel every action that is not yet claimed, and revoke every unused approval, within a scope."""
    for action in draft.actions.in_play():
        if action.unclaimed and is_within(action.scope, within):
            transition(draft, action, "cancelled", reason)
    cancel_approvals(draft, within)


def cancel_approvals(draft: Draft, within: str | None = None) -> None:
    """Revoke the approvals that are live although their actions have gone, as one with bounds can be."""
    own = {each.id for each in draft.actions.in_play() if is_within(each.scope, within)}
    for approval in draft.actions.live_approvals():
        if approval.action_id in own:
            update_approval(draft, approval, status="revoked")


def bar_further_claims(draft: Draft, within: str | None) -> None:
    """Keep an effect that is running or unknown from being claimed again, even if it is idempotent."""
    for action in draft.actions.in_play():
        is_barred = any(line.reason == NOT_AGAIN for line in action.trail)
        if action.unsettled and is_within(action.scope, within) and not is_barred:
            append_note(draft, action, NOT_AGAIN)


def _cancel_all_actions(draft: Draft, reason: str) -> None:
    """Cancel running jobs as well as unclaimed actions, and deliver no more outcomes or timers."""
    draft.head.timers = []
    cancel_unclaimed(draft, reason)
    for action in draft.actions.in_play():
        if can_transition(action, "cancelled"):
            transition(draft, action, "cancelled", reason)
        elif action.deliver_at:
            update_action(draft, action, deliver_at=None, delivery_failures=0)


def record_cancellation(draft: Draft, reason: str, requested_at: datetime, *, full: bool) -> None:
    """Store a stop, which is the record of `Engine.cancel`, and cancel the session's actions.

    Even a repeat is stored, because another process may have begun a turn since the last one. Repeats with no
    successful turn between them share one record. `full` says that the document has no room for more.
    """
    head = draft.head
    last = head.stops[-1] if head.stops else None
    is_repeat = last is not None and draft.base.outline.last_success < last.revision
    if is_repeat and (full or head.status == "cancelled"):
        return  # No turn can commit, so there is nothing new to stop.
    if last and is_repeat:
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
    for action in draft.actions.in_play():
        if action.deliver_at:
            append_note(draft, action, "a stop came before its outcome was delivered")
    _cancel_all_actions(draft, reason)
    _close_unanswered(draft, "stopped")


def end_session(draft: Draft, status: Status, reason: str) -> None:
    """End a session that is still running, and cancel its actions."""
    if draft.head.status == "running":
        draft.head.status, draft.head.status_reason = status, reason
        _cancel_all_actions(draft, f"the session is {status}")
        _close_unanswered(draft, "ended")
        draft.head.handover = None


def _close_unanswered(draft: Draft, how: Closing) -> None:
    if draft.head.unanswered:
        unanswered.close(draft, how)
        set_held(draft, False)  # The effects that they held are cancelled.


def mark_as_copy(draft: Draft, origin: Origin) -> None:
    """Mark the session as an import or a fork, and leave nothing in it for a worker to do.

    It gets the idle time that was left at its last revision, however long ago that was.
    """
    head = draft.head
    head.origin = origin
    if head.expires_at and head.status == "running":
        head.expires_at += draft.now - (head.handover.since if head.handover else head.updated_at)
    _cancel_all_actions(draft, "this session is a copy")
    _close_unanswered(draft, "stopped")
    head.handover = None
    for action in draft.actions.in_play():
        if action.status == "running":
            transition(draft, action, "unknown", "it was running when this copy was made")
        elif action.due_at:
            update_action(draft, action, due_at=None)


def set_held(draft: Draft, held: bool) -> None:
    """Hold the open effects, which keeps them from being claimed, or release them."""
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
    """Finish a session. No later message can release a held effect, so each is blocked, and the flow is
    told.
    """
    draft.head.status, draft.head.held, draft.head.timers = "completed", False, []
    unanswered.close(draft, "ended")
    for action in draft.actions.in_play():
        if action.held and action.unclaimed:
            transition(
                draft, action, "blocked", "a message failed, and the session ended before another succeeded"
            )


def _keeps_bounds(draft: Draft, approval_id: str | None) -> bool:
    """Whether an approval has outlived its action. A proposal that takes it over must inherit the hold."""
    approval = draft.actions.approval(approval_id)
    return approval is not None and approval.live
