"""The searches of sessions in format 2 in MongoDB, and the fields and indexes that serve them.

They keep to Azure Cosmos DB's rules: every indexed field is at the top level, no index is partial, and each
sort has an index with exactly its fields. A *place* is a time and a session's id as one string, which sorts
as the pair does. A field that does not apply is null, so an ordinary commit changes only one index.

- `_updated` and `_due`: the places of the latest commit, and of the next work that is due.
- `_tags`: the rare filters that the session passes, and the inboxes that its pending approvals are in.
- `_tagged`: the same as `_updated`, if there is a tag.
- `_approvals`: the time, the id and the decider of each pending approval.
- `_asked` and `_last_asked`: the places of the oldest of them, and if there are several, of the newest.
"""

from datetime import datetime

from picoflow.document.action_index import ActionIndex
from picoflow.document.head import Head
from picoflow.exception_log import logger
from picoflow.store import MARKS, ApprovalQuery, DueQuery, PendingApproval, Query, decider_of, marks_of
from picoflow_stores._columns import approval_of, columns_of, micros
from picoflow_stores._mongo_connection import Connection, Document, Index, Order
from picoflow_stores._side_rows import approval_list

# `_updated` alone decides this order. The other fields let the index filter without reading documents.
_NEWEST_FIRST: Order = [("_updated", -1), ("status", 1), ("flow", 1), ("tenant", 1)]
INDEXES = (
    Index("incarnation", [("_incarnation", 1)]),
    Index("updated", _NEWEST_FIRST),
    Index("owner", [("owner", 1)]),
    Index("due", [("_due", 1)]),
    Index("flow_due", [("flow", 1), ("_due", 1)]),
    Index("tagged", [("_tagged", 1)]),
    Index("tags_tagged", [("_tags", 1), ("_tagged", 1)]),
    Index("asked", [("_asked", 1)]),
    Index("tags_asked", [("_tags", 1), ("_asked", 1)]),
    Index("last_asked", [("_last_asked", 1), ("_asked", 1)]),
)
_FLAGS = ("pending_approval", "has_errors", *MARKS)
"""The filters of a `Query` that are tags, under the same names."""
_BEFORE_YEAR_1 = 10**17


def place(time: int, session_id: str = "") -> str:
    """Return the place for a time in microseconds. With no id, it is before every session's at that time."""
    return f"{time + _BEFORE_YEAR_1:018}{session_id}"


def search_fields(head: Head) -> Document:
    """Return the fields by which searches find the session with this head."""
    columns = columns_of(head)
    if head.schema_version == 1:
        return {"_search": columns}
    pending = ActionIndex(head).pending_approvals() if columns["pending"] else []
    approvals = sorted([micros(each.requested_at), each.id, decider_of(head, each)] for each in pending)
    asked = sorted(place(micros(each.requested_at), head.id) for each in pending)
    tags = {*marks_of(head), *(["has_errors"] if head.errors else [])}
    for each in pending:
        inboxes = [_inbox(columns["tenant"], decider) for decider in (None, decider_of(head, each))]
        tags.update(["pending_approval", *inboxes])
    updated = place(columns["updated_at"], head.id)
    return {
        "_search": columns,
        "_updated": updated,
        "_due": None if columns["due_at"] is None else place(columns["due_at"], head.id),
        "_tags": sorted(tags) or None,
        "_tagged": updated if tags else None,
        "_approvals": approvals or None,
        "_asked": asked[0] if asked else None,
        "_last_asked": asked[-1] if len(asked) > 1 else None,
    }


async def find_sessions(connection: Connection, query: Query) -> list[Document]:
    """Return the `_search` of the first sessions that match."""
    where: Document = {
        name: value or None if name == "tenant" else value
        for name in ("flow", "status", "owner", "tenant")
        if (value := getattr(query, name)) is not None
    }
    ends = [_place_of(*query.after)] if query.after else []
    ends += [_place_of(query.updated_before)] if query.updated_before else []
    start = place(micros(query.updated_after) + 1) if query.updated_after else ""
    span = {"$gte": start, **({"$lt": min(ends)} if ends else {})}
    if query.due_by:
        where["_due"] = _due_by(query.due_by)
    order = _NEWEST_FIRST
    if tags := [name for name in reversed(_FLAGS) if getattr(query, name)]:
        where |= {"$and": [{"_tags": tag} for tag in tags], "_tagged": span}
        order = [("_tagged", -1)]
    else:
        where["_updated"] = span
    return await connection.find("sessions", where, {"_search": 1}, order, query.limit)


async def find_due(connection: Connection, query: DueQuery) -> list[Document]:
    """Return the `_search` of the first sessions that have work due."""
    span = _due_by(query.due_by) | {"$gt": _place_of(*query.after) if query.after else ""}
    where = {"flow": {"$in": sorted(set(query.flows))}, "_due": span}
    return await connection.find("sessions", where, {"_search": 1}, [("_due", 1)], query.limit)


async def find_approvals(connection: Connection, query: ApprovalQuery) -> list[PendingApproval]:
    """Return one page of pending approvals.

    The index has one place for a session, however many approvals it has. None of them comes before that
    place, so the page is complete once it is full of approvals that come before the next session.
    """
    backwards, after = query.newest_first, query.after
    name, onwards = ("_tagged", "$lt") if backwards else ("_asked", "$gt")
    tags = ["pending_approval"]
    if query.tenant is not None:
        tags = sorted({_inbox(query.tenant, decider) for decider in query.deciders or (None,)})
    inbox, fields = {"_tags": {"$in": tags}}, {"_approvals": 1, "_search.updated_at": 1, name: 1}
    span, documents = {"$gt": ""}, list[Document]()
    if after:
        span = {f"{onwards}e": (start := _place_of(after.at, after.session_id))}
        if not backwards:  # These sessions have approvals on both sides of the cursor.
            both_sides = {"_asked": {"$lt": start}, "_last_asked": {"$gte": start}}
            documents = await connection.find("sessions", inbox | both_sides, fields)
    # One more is read, because the cursor's own session may have nothing left to give.
    size, order = query.limit + 1, [(name, -1 if backwards else 1)]
    while True:
        documents += (batch := await connection.find("sessions", inbox | {name: span}, fields, order, size))
        found = {each for document in documents for each in _approvals_in(document, query)}
        page = sorted(found, reverse=backwards)[: query.limit]
        if len(batch) < size:
            return page
        if len(page) == query.limit and (backwards or _place_of(*page[-1][:2]) <= batch[-1][name]):
            return page
        span = {onwards: batch[-1][name]}


def _approvals_in(document: Document, query: ApprovalQuery) -> list[PendingApproval]:
    try:
        found = [
            approval_of(
                [document["_search"]["updated_at"] if query.newest_first else at, document["_id"], name]
            )
            for at, name, decider in document["_approvals"]
            if query.deciders is None or decider in query.deciders
        ]
    except (LookupError, TypeError, ValueError, OverflowError):
        logger.warning(
            "session %s: left out of the inbox, because it is damaged.", ascii(document["_id"])[1:-1]
        )
        return []
    if (after := query.after) is None:
        return found
    return [each for each in found if (each < after if query.newest_first else each > after)]


def _inbox(tenant: str, decider: str | None) -> str:
    return approval_list(False, tenant, decider)


def _place_of(time: datetime, session_id: str = "") -> str:
    return place(micros(time), session_id)


def _due_by(time: datetime) -> Document:
    return {"$lt": place(micros(time) + 1)}
