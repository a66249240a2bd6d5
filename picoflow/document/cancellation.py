"""What a call to `engine.cancel` achieved. This is derived from the session, and is never stored."""

from collections.abc import Collection
from datetime import datetime
from typing import Literal, Self

from pydantic import Field

from picoflow.document.action_index import ActionIndex
from picoflow.document.actions import Action
from picoflow.document.head import SessionFields
from picoflow.document.records import Record

CancellationStatus = Literal["requested", "outcome_unknown", "already_submitted", "confirmed"]

# These are in order of precedence, so a cancellation is "confirmed" only when every effect is.
_BY_ACTION_STATUS: dict[str, CancellationStatus] = {
    "running": "requested",
    "unknown": "outcome_unknown",
    "succeeded": "already_submitted",
}


def was_open_at(action: Action, revision: int) -> bool:
    """Return whether the stop that made `revision` found the action open, or its outcome not yet delivered.

    In the second case the user has not been told of it, and the stop left a note in its trail.
    """
    so_far = [entry for entry in action.trail if entry.revision <= revision]
    if not so_far:
        return False
    return so_far[-1].revision == revision or so_far[-1].status in ("running", "unknown")


def _first_of(statuses: Collection[CancellationStatus]) -> CancellationStatus:
    return next((each for each in _BY_ACTION_STATUS.values() if each in statuses), "confirmed")


class Cancellation(Record):
    """What is known about the work that was proposed before a session's latest stop.

    Cancelling cannot undo an effect that has started. This report says which ones had, and what became of
    them.
    """

    session_id: str
    """The id of the session that was cancelled."""
    status: CancellationStatus
    """The first of these that is true of any effect:

    - "requested": it is running, and may still happen.
    - "outcome_unknown": it was started, and nobody knows yet whether it happened.
    - "already_submitted": it happened.
    - "confirmed": it did not happen, and never will. This is also the status when there are no effects.
    """
    reason: str
    """The reason that was given to `engine.cancel`."""
    effects: dict[str, CancellationStatus]
    """The status of each effect, by action id."""
    receipts: dict[str, object]
    """The result of each effect that was already submitted, by action id."""
    prevented: list[str]
    """The ids of the actions that did nothing, and never will."""
    completed: list[str]
    """The ids of the actions that succeeded."""
    uncertain: list[str]
    """The ids of the actions that are still open."""
    requested_at: datetime
    """When `engine.cancel` was called."""
    acknowledged_at: datetime
    """When the stop was committed, which is when it took effect."""
    last_claim_at: datetime | None
    """The last time that one of these actions was claimed, or None if none was."""
    last_completion_at: datetime | None
    """The last time that one of them succeeded or failed, or None if none has."""
    open_actions: list[str] = []
    """The ids of the actions that were open at this stop, or whose outcome the flow had still to be given."""
    open_status: CancellationStatus = Field(default_factory=lambda given: given["status"])
    """What `status` would be if only `open_actions` counted. This is the one to tell a user who stopped."""

    @classmethod
    def of(cls, head: SessionFields) -> Self:
        """Return the report on the latest stop of a session, which must have at least one."""
        stop = head.stops[-1]
        actions = [
            action.model_copy(deep=True)
            for action in ActionIndex(head).all()
            if action.stops < head.stop_count
        ]
        effects = {a.id: _BY_ACTION_STATUS.get(a.status, "confirmed") for a in actions if a.kind == "effect"}
        open_actions = [action.id for action in actions if was_open_at(action, stop.revision)]

        def last_change_to(*statuses: str) -> datetime | None:
            moves = [
                entry.at
                for action in actions
                for before, entry in zip(action.trail, action.trail[1:], strict=False)
                if entry.status in statuses and entry.status != before.status
            ]
            return max(moves, default=None)

        return cls(
            session_id=head.id,
            status=_first_of(effects.values()),
            reason=stop.reason,
            effects=effects,
            receipts={a.id: a.result for a in actions if effects.get(a.id) == "already_submitted"},
            prevented=[a.id for a in actions if a.status != "succeeded" and not a.open],
            completed=[a.id for a in actions if a.status == "succeeded"],
            uncertain=[a.id for a in actions if a.open],
            requested_at=stop.requested_at,
            acknowledged_at=stop.acknowledged_at,
            last_claim_at=last_change_to("running"),
            last_completion_at=last_change_to("succeeded", "failed"),
            open_actions=open_actions,
            open_status=_first_of([effects[each] for each in open_actions if each in effects]),
        )
