"""What the bundled stores have in common."""

import logging
import math
import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from picoflow.document.head import Head
from picoflow.errors import InvalidInput, StoreUnavailable
from picoflow.store import Query, StoreTimeout, Summary

logger = logging.getLogger("picoflow")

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
    """Times are indexed as microseconds since 1970, which every store orders and keeps exactly."""
    return (time - _EPOCH) // _MICROSECOND


def columns_of(head: Head) -> dict[str, Any]:
    """A summary as it is indexed, in the order of `COLUMNS`."""
    summary = Summary.of(head)
    times = {"updated_at": micros(summary.updated_at), "due_at": summary.due_at and micros(summary.due_at)}
    return vars(summary) | times | {"tenant": summary.tenant or ""}


def summary_of(values: Sequence[Any]) -> Summary:
    fields = dict(zip(COLUMNS, values, strict=True))
    for name in ("updated_at", "due_at"):
        if fields[name] is not None:
            # A fraction would be rounded, and the next page would start in the wrong place.
            if not isinstance(fields[name], int | float) or fields[name] % 1:
                raise TypeError(f"{name} is not a whole number.")
            fields[name] = _EPOCH + fields[name] * _MICROSECOND
    return Summary.model_validate(fields | {"tenant": fields["tenant"] or None})


def conditions(query: Query) -> list[tuple[str, str, Any]]:
    """A query's filters as (column, operator, value), all but its page."""
    found = [
        *((name, "=", getattr(query, name)) for name in ("flow", "status", "owner", "tenant")),
        ("pending", ">", 0 if query.pending_approval else None),
        ("errors", ">", 0 if query.has_errors else None),
        ("updated_at", "<", query.updated_before and micros(query.updated_before)),
        ("updated_at", ">", query.updated_after and micros(query.updated_after)),
        ("due_at", "<=", query.due_by and micros(query.due_by)),
    ]
    return [condition for condition in found if condition[2] is not None]


def search_sql(query: Query, mark: str) -> tuple[str, list[Any]]:
    """A search of `picoflow_sessions`, with parameters numbered after `mark`."""
    values: list[Any] = []

    def parameter(value: Any) -> str:
        if value == 0:
            return "0"  # a partial index is used only for a literal
        values.append(value)
        return f"{mark}{len(values)}"

    where = [f"{column} {operator} {parameter(value)}" for column, operator, value in conditions(query)]
    # "+ 0" keeps the planner from walking every session in order, when few are due or have one owner.
    updated = "updated_at + 0" if query.due_by or query.owner else "updated_at"
    if query.after:
        where.append(f"({updated}, id) < ({parameter(micros(query.after[0]))}, {parameter(query.after[1])})")
    return (
        f"SELECT {', '.join(COLUMNS)} FROM picoflow_sessions WHERE {' AND '.join(where) or 'true'} "
        f"ORDER BY {updated} DESC, id DESC LIMIT {parameter(query.limit)}"
    ), values


def number_option(options: dict[str, str], name: str) -> float | None:
    """Take a number out of a URL's options."""
    try:
        number = float(options.pop(name))
    except KeyError:
        return None
    except ValueError:
        number = math.nan
    if not 0 <= number < 2**31:
        raise InvalidInput(f'In a store\'s URL, "{name}" must be a number, and not below 0.')
    return number


def grace_seconds(timeout: float) -> float:
    """How long past its timeout a store may take to stop an operation in good order."""
    return min(max(timeout / 4, 0.25), 0.5)


def unavailable(kind: str, url: str, error: BaseException, advice: str = "") -> StoreUnavailable:
    """An error that names the host and no credentials. A driver's own message may hold them, or data."""
    details = getattr(error, "details", None)
    code = getattr(error, "sqlstate", None) or (isinstance(details, dict) and details.get("codeName"))
    cause = f"{type(error).__name__}, {code}" if code else type(error).__name__
    timed_out = isinstance(error, TimeoutError) or getattr(error, "timeout", None) is True
    message = f"{kind} at {_host_of(url)} is unavailable ({cause}). {advice}".rstrip()
    return StoreTimeout(message) if timed_out else StoreUnavailable(message)


def _host_of(url: str) -> str:
    match = re.fullmatch(
        r"(?:[^/?#]*@([^/?#@]*)(?:/[^?@]*)?(?:\?.*)?|([^/?#@]*)[^@]*)", url.partition("://")[2]
    )
    if match is None:  # It is not clear where the password ends.
        return "the URL's host"
    return match[1] or match[2] or "its default address"
