"""What a cancellation achieved, read off the document."""

from datetime import datetime
from typing import Literal, Self

from picoflow.document.actions import ActionIndex
from picoflow.document.head import SessionFields
from picoflow.document.records import Record

CancellationStatus = Literal["requested", "outcome_unknown", "already_submitted", "confirmed"]

# In order of precedence: the whole is "confirmed" only when every effect is.
_BY_ACTION_STATUS: dict[str, CancellationStatus] = {
    "running": "requested",
    "unknown": "outcome_unknown",
    "succeeded": "already_submitted",
}


class Cancellation(Record):
    """The strongest thing known about the work that was proposed before a stop."""

    session_id: str
    status: CancellationStatus
    reason: str
    effects: dict[str, CancellationStatus]
    """The status of each effect, by action id."""
    receipts: dict[str, object]
    """The result of each effect that was already submitted, by action id."""
    prevented: list[str]
    """The ids of the actions that did nothing, and never will."""
    completed: list[str]
    uncertain: list[str]
    requested_at: datetime
    acknowledged_at: datetime
    last_claim_at: datetime | None
    last_completion_at: datetime | None

    @classmethod
    def of(cls, head: SessionFields) -> Self:
        stop = head.stops[-1]
        actions = [
            action.model_copy(deep=True)
            for action in ActionIndex(head).all()
            if action.stops < head.stop_count
        ]
        effects = {a.id: _BY_ACTION_STATUS.get(a.status, "confirmed") for a in actions if a.kind == "effect"}

        def last(*statuses: str) -> datetime | None:
            moves = [
                line.at
                for action in actions
                for before, line in zip(action.trail, action.trail[1:], strict=False)
                if line.status in statuses and line.status != before.status
            ]
            return max(moves, default=None)

        return cls(
            session_id=head.id,
            status=next(
                (each for each in _BY_ACTION_STATUS.values() if each in effects.values()), "confirmed"
            ),
            reason=stop.reason,
            effects=effects,
            receipts={a.id: a.result for a in actions if effects.get(a.id) == "already_submitted"},
            prevented=[a.id for a in actions if a.status != "succeeded" and not a.open],
            completed=[a.id for a in actions if a.status == "succeeded"],
            uncertain=[a.id for a in actions if a.open],
            requested_at=stop.requested_at,
            acknowledged_at=stop.acknowledged_at,
            last_claim_at=last("running"),
            last_completion_at=last("succeeded", "failed"),
        )
