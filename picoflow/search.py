"""What a store can be asked to find, and what it answers. A store's author imports these from `store.py`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NamedTuple, Self

from picoflow.document.action_index import ActionIndex
from picoflow.document.actions import ApprovalRequest
from picoflow.document.head import Head, SessionFields, needs_operator
from picoflow.document.json_values import canonical, digest
from picoflow.document.records import Actor, Record, Status
from picoflow.errors import InvalidInput


class Summary(Record):
    """One session in the results of a search. It has what a store needs to order and to filter them."""

    id: str
    flow: str
    """The name of the session's flow."""
    owner: str | None
    tenant: str | None
    status: Status
    step: str
    """The name of the step that the session is at."""
    revision: int
    """How many commits the session has."""
    commit_id: str
    """The random id of the latest commit."""
    errors: int
    """How many failures and exceptions the session has recorded."""
    pending: int
    """How many approvals wait for a decision."""
    updated_at: datetime
    """When the latest commit was made."""
    due_at: datetime | None
    """When `Engine.work` next has something to do for the session, or None if it has nothing."""

    @classmethod
    def of(cls, head: SessionFields) -> Self:
        """Return the summary of the session with this head. A store indexes it at each save."""
        pending = len(ActionIndex(head).pending_approvals())
        return cls(pending=pending, **{name: getattr(head, name) for name in _FROM_HEAD})


_FROM_HEAD = Summary.model_fields.keys() - {"pending"}


@dataclass(frozen=True, kw_only=True)
class Query:
    """A search for sessions. A session must pass every filter, and a filter left at its default passes all.

    Results are ordered by `(updated_at, id)`, the greatest first.
    """

    flow: str | None = None
    status: Status | None = None
    owner: str | None = None
    tenant: str | None = None
    """The tenant to match. The empty string finds the sessions that have no tenant."""
    schema_version: Literal[1] | None = None
    """1 finds only the sessions that are still stored in format 1. A store may return others too."""
    pending_approval: bool = False
    """True finds only the sessions with an approval that waits for a decision."""
    has_errors: bool = False
    """True finds only the sessions that have recorded an error."""
    last_turn_failed: bool = False
    """True finds only the sessions whose latest turn failed. A store may return others too."""
    needs_operator: bool = False
    """True finds only the sessions that wait for `engine.resolve`. A store may return others too."""
    handed_over: bool = False
    """True finds only the sessions that are with a person or wait for one. A store may return others too."""
    updated_before: datetime | None = None
    """Finds the sessions whose latest commit is strictly before this time."""
    updated_after: datetime | None = None
    """Finds the sessions whose latest commit is strictly after this time."""
    due_by: datetime | None = None
    """Finds the sessions whose `due_at` is at or before this time."""
    after: tuple[datetime, str] | None = None
    """To get the next page, pass the `(updated_at, id)` of the last result of the one before."""
    limit: int = 50
    """The most results in one page."""


def summary_passes(summary: Summary, query: Query) -> bool:
    """Return whether a session passes those of the query's filters that its summary has a field for."""
    return (
        query.flow in (None, summary.flow)
        and query.status in (None, summary.status)
        and query.owner in (None, summary.owner)
        and query.tenant in (None, summary.tenant or "")
        and (not query.pending_approval or summary.pending > 0)
        and (not query.has_errors or summary.errors > 0)
        and (query.updated_before is None or summary.updated_at < query.updated_before)
        and (query.updated_after is None or summary.updated_at > query.updated_after)
        and (query.due_by is None or (summary.due_at is not None and summary.due_at <= query.due_by))
    )


@dataclass(frozen=True, kw_only=True)
class DueQuery:
    """A search for the sessions of some flows that have work due. Results are ordered by `(due_at, id)`."""

    flows: Sequence[str]
    """The names of the flows. With none, nothing is found."""
    due_by: datetime
    """Finds the sessions whose `due_at` is at or before this time."""
    after: tuple[datetime, str] | None = None
    """To get the next page, pass the `(due_at, id)` of the last result of the one before."""
    limit: int = 50
    """The most results in one page."""


class PendingApproval(NamedTuple):
    """One result of an `ApprovalQuery`. Results are ordered as these tuples are."""

    at: datetime
    """When the approval was requested, or for `newest_first`, when its session was last changed."""
    session_id: str
    approval_id: str


@dataclass(frozen=True, kw_only=True)
class ApprovalQuery:
    """A search for the pending approvals of sessions in format 2."""

    tenant: str | None = None
    """The tenant to match. The empty string finds the sessions that have no tenant."""
    deciders: Sequence[str] | None = None
    """Finds the approvals whose `decider_of` is one of these. It is given together with `tenant`."""
    newest_first: bool = False
    """True gives the greatest results first, and dates each by its session's `updated_at`."""
    after: PendingApproval | None = None
    """To get the next page, pass the last result of the one before."""
    limit: int = 50
    """The most results in one page."""


def decider_of(head: SessionFields, approval: ApprovalRequest) -> str:
    """Return who may decide an approval, as one string that a store can index."""
    return f"owner/{head.owner}" if approval.role is None else f"role/{approval.role}"


def deciders_for(by: Actor) -> list[str]:
    """Return each `decider_of` that an approval can have if `by` may decide it."""
    return [f"owner/{by.id}", *[f"role/{role}" for role in dict.fromkeys(by.roles)]]


def marks_of(head: Head) -> list[str]:
    """Return the names of the filters in `MARKS` that a session in format 2 passes."""
    passed = head.outline and head.outline.last_turn_failed, needs_operator(head), head.handover
    return [name for name, is_passed in zip(MARKS, passed, strict=True) if is_passed]


MARKS = ("last_turn_failed", "needs_operator", "handed_over")
"""The filters that format 1 has no index for. Few sessions pass one, so a store indexes only those."""


PROFILE_FLOW = "picoflow.profile"
"""The `flow` of a head that holds a profile. No flow can have this name."""
PROFILE_STEP = "profile"


def profile_id(owner: str, tenant: str | None) -> str:
    """Return the id under which a store is given an owner's profile."""
    return f"{PROFILE_FLOW}.{digest(canonical([tenant, owner]))}"


def is_profile_id(session_id: str) -> bool:
    """Return whether this is the id of a profile, which a store may keep apart from its sessions."""
    return session_id.startswith(PROFILE_FLOW) and bool(_PROFILE_ID.fullmatch(session_id))


def check_not_a_profile(session_id: str) -> None:
    """Raise `InvalidInput` if a session with this id could be taken for a profile."""
    if is_profile_id(session_id.lower().strip()):  # A user's database may compare ids so loosely.
        raise InvalidInput(f'The id "{session_id}" is reserved for a profile, so no session can have it.')


_PROFILE_ID = re.compile(rf"{re.escape(PROFILE_FLOW)}\.[0-9a-f]{{64}}")


class Page(list[Summary]):
    """The results of a bundled store's search. Another store may return any sequence."""

    def __init__(self) -> None:
        self.unreadable: dict[str, str] = {}
        """The rows that were left out: for each id, the reason."""
