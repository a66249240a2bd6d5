"""The cursors of the list routes. Each is a place in an order, as text that fits in a URL.

A client can make one up. That gains it nothing, because a cursor only says where a search starts.
"""

import base64
from datetime import datetime
from typing import TypeVar

from pydantic import TypeAdapter
from pydantic_core import to_json

from picoflow.errors import InvalidInput
from picoflow.http.views import ApprovalView
from picoflow.store import PendingApproval, Summary

T = TypeVar("T")

_SESSION = TypeAdapter(Summary)
_APPROVAL = TypeAdapter(tuple[datetime, str, str])
_NOT_OURS = "The cursor is not one that this server gave."


def after_session(summary: Summary) -> str:
    return _encode(summary)


def after_approval(approval: ApprovalView) -> str:
    return _encode((approval.requested_at, approval.session_id, approval.id))


def session_in(cursor: str) -> Summary:
    summary = _decode(cursor, _SESSION)
    _check_place(summary.updated_at, summary.id)
    return summary


def approval_in(cursor: str) -> PendingApproval:
    place = PendingApproval(*_decode(cursor, _APPROVAL))
    _check_place(*place)
    return place


def _encode(place: object) -> str:
    return base64.urlsafe_b64encode(to_json(place)).decode().rstrip("=")


def _decode(cursor: str, adapter: TypeAdapter[T]) -> T:
    try:
        return adapter.validate_json(base64.urlsafe_b64decode(cursor + "=="))
    except ValueError:
        raise InvalidInput(_NOT_OURS) from None


def _check_place(at: datetime, *ids: str) -> None:
    """Refuse a time or an id that no session can have, and that a store may fail on."""
    if at.tzinfo is None or not 1 < at.year < 9999 or not all(each.isprintable() for each in ids):
        raise InvalidInput(_NOT_OURS)
