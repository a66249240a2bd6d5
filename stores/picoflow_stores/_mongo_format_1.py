"""The searches of sessions in format 1 in MongoDB, which have only `_search` to be found by.

The first release indexes that field too, but its indexes hold every session in format 2 as well, so a search
would walk through all of those. These indexes hold only the documents that have no incarnation. The server
keeps them up to date whichever release writes, and they are not made until such a document is seen.
"""

from picoflow.store import DueQuery, Query
from picoflow_stores._columns import micros
from picoflow_stores._mongo_connection import Connection, Document, Index, Order
from picoflow_stores._queries import conditions

_OLD: Document = {"_incarnation": None}
_OPERATORS = {"=": "$eq", "<": "$lt", ">": "$gt", "<=": "$lte"}
_ANY_NUMBER = {"$gte": -(2**63)}
_POSITIVE = {"$gt": 0}
_MAY_NEED_OPERATOR: tuple[Document, ...] = (
    {"actions.status": "unknown"},
    {"actions.delivery_failures": _POSITIVE},
)
_NEWEST_FIRST: Order = [("_search.updated_at", -1), ("_id", -1)]
_DUE_FIRST: Order = [("_search.due_at", 1), ("_id", 1)]
# None has the same keys as an index of the first release, which could then fail to make its own.
_INDEXES = (
    Index(
        "format_1", [*_NEWEST_FIRST, ("_search.flow", 1), ("_search.status", 1), ("_search.tenant", 1)], _OLD
    ),
    *[
        Index(
            f"format_1_{name}", [*_NEWEST_FIRST, ("_search.tenant", 1), (field, 1)], _OLD | {field: _POSITIVE}
        )
        for name, field in (("pending", "_search.pending"), ("errors", "_search.errors"))
    ],
    Index("format_1_due", _DUE_FIRST, _OLD | {"_search.due_at": _POSITIVE}),
    Index("format_1_flow_due", [("_search.flow", 1), *_DUE_FIRST], _OLD | {"_search.due_at": _POSITIVE}),
    Index("format_1_unknown", [("actions.status", 1)], _OLD | _MAY_NEED_OPERATOR[0]),
    Index("format_1_parked", [("actions.delivery_failures", 1)], _OLD | _MAY_NEED_OPERATOR[1]),
)
_MOST_FOREIGN = 100
"""How many documents that are not sessions a search reports."""


async def are_present(connection: Connection) -> bool:
    """Return whether the collection has any document that is not in format 2."""
    if await connection.find_one("sessions", _OLD, {"_id": 1}) is None:
        return False
    await connection.create_indexes("sessions", _INDEXES)
    return True


async def find_sessions(connection: Connection, query: Query) -> list[Document]:
    """Return the `_search` of the first sessions that may match, in no order and perhaps more than once."""
    if query.handed_over:  # Format 1 has no such thing.
        return []
    tests: list[Document] = [
        {f"_search.{name}": {_OPERATORS[op]: value}} for name, op, value in conditions(query)
    ]
    # With no such test, a search would read all the documents of any program that shares the collection.
    tests = tests or [{"_search.updated_at": _ANY_NUMBER}]
    if query.owner is not None:
        tests.append({"owner": query.owner})
    if query.due_by:
        tests.append({"_search.due_at": _POSITIVE})
    if query.last_turn_failed:  # Only its journal tells, so each session with an error may have.
        tests.append({"_search.errors": _POSITIVE})
    if query.after:
        tests += _beyond("_search.updated_at", "$lt", micros(query.after[0]), query.after[1])
    found = []
    for more in _MAY_NEED_OPERATOR if query.needs_operator else ({},):
        found += await _find(connection, {"$and": tests, **more}, _NEWEST_FIRST, query.limit)
    return found


async def find_due(connection: Connection, query: DueQuery) -> list[Document]:
    """Return the `_search` of the first sessions that have work due, in no order."""
    tests: list[Document] = [{"_search.due_at": _POSITIVE | {"$lte": micros(query.due_by)}}]
    if query.after:
        tests += _beyond("_search.due_at", "$gt", micros(query.after[0]), query.after[1])
    where = {"_search.flow": {"$in": sorted(set(query.flows))}, "$and": tests}
    return await _find(connection, where, _DUE_FIRST, query.limit)


async def find_foreign(connection: Connection) -> list[Document]:
    """Return the ids of some of the documents that no search finds."""
    where = _OLD | {"_search.updated_at": {"$not": _ANY_NUMBER}}
    return await connection.find("sessions", where, {"_id": 1}, limit=_MOST_FOREIGN)


def _beyond(field: str, operator: str, time: int, session_id: str) -> list[Document]:
    return [
        {field: {f"{operator}e": time}},
        {"$or": [{field: {operator: time}}, {"_id": {operator: session_id}}]},
    ]


async def _find(connection: Connection, where: Document, order: Order, limit: int) -> list[Document]:
    if any(map(connection.is_unsupported, _INDEXES)):
        # Azure Cosmos DB neither makes these indexes nor sorts without them, so the caller gets every match.
        order, limit = (), 0
    return await connection.find("sessions", _OLD | where, {"_search": 1}, order, limit)
