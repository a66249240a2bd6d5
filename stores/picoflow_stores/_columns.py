"""The columns that each store keeps beside a session, so that a search need not read its document."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from picoflow.document.action_index import ActionIndex
from picoflow.document.head import Head
from picoflow.store import PendingApproval, Summary

COLUMNS = (
    "id",
    "flow",
    "owner",
    "tenant",
    "status",
    "step",
    "revision",
    "commit_id",
    "errors",
    "pending",
    "updated_at",
    "due_at",
)

_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)


def micros(time: datetime) -> int:
    """Convert a time to microseconds since 1970, which every store keeps and orders exactly."""
    return (time - _EPOCH) // _MICROSECOND


def columns_of(head: Head) -> dict[str, Any]:
    """Return the values to index for the session with this head, in the order of `COLUMNS`."""
    due_at = head.due_at
    return {
        "id": head.id,
        "flow": head.flow,
        "owner": head.owner,
        "tenant": head.tenant or "",
        "status": head.status,
        "step": head.step,
        "revision": head.revision,
        "commit_id": head.commit_id,
        "errors": head.errors,
        "pending": len(ActionIndex(head).pending_approvals()),
        "updated_at": micros(head.updated_at),
        "due_at": due_at and micros(due_at),
    }


def summary_of(values: Sequence[Any]) -> Summary:
    """Rebuild a `Summary` from stored values in the order of `COLUMNS`."""
    fields = dict(zip(COLUMNS, values, strict=True))
    for name in ("updated_at", "due_at"):
        if fields[name] is not None:
            # A fraction would be rounded, and the next page would start in the wrong place.
            if not isinstance(fields[name], int | float) or fields[name] % 1:
                raise TypeError(f"{name} is not a whole number.")
            fields[name] = _EPOCH + fields[name] * _MICROSECOND
    return Summary.model_validate(fields | {"tenant": fields["tenant"] or None})


def approval_of(values: Sequence[Any]) -> PendingApproval:
    """Rebuild a `PendingApproval` from its stored time and its two ids."""
    return PendingApproval(_EPOCH + values[0] * _MICROSECOND, values[1], values[2])
