"""Translates each kind of search into conditions on the search columns, and into SQL."""

from collections.abc import Sequence
from typing import Any

from picoflow.store import MARKS, ApprovalQuery, DueQuery, Query
from picoflow_stores._columns import COLUMNS, micros
from picoflow_stores._side_rows import approval_list

_SESSIONS = f"SELECT {', '.join(COLUMNS)} FROM picoflow_sessions"
_MOST_IN_A_UNION = 100
"""SQLite refuses a union of more than 500 queries."""

# A database uses a partial index only for the very words that the index has in the store's .sql file.
_IN_FORMAT_1 = """substr(head, 1, 20) = '{"schema_version":1,'"""
_MAY_PASS_IN_FORMAT_1 = {
    "last_turn_failed": "errors > 0",
    "needs_operator": """(head LIKE '%"status":"unknown"%'
        OR replace(head, '"delivery_failures":0', '') LIKE '%"delivery_failures":%')""",
    "handed_over": "false",
}
"""A session in format 1 has no listings. These conditions hold for each one that has the mark."""


class Parameters:
    """Collects a statement's parameters. `mark` begins a placeholder, as in "?1" or "$1"."""

    def __init__(self, mark: str) -> None:
        self._mark, self.values = mark, list[Any]()

    def __call__(self, value: Any) -> str:
        """Add a value, and return its placeholder."""
        self.values.append(value)
        return f"{self._mark}{len(self.values)}"


def conditions(query: Query) -> list[tuple[str, str, Any]]:
    """List a query's filters as (column, operator, value). Its `after` and `limit` are left out."""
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
    """Return the SQL for `query` and its parameters. Its rows are in the order of `COLUMNS`."""
    parameter, marks = Parameters(mark), [name for name in MARKS if getattr(query, name)]
    # The planner uses a partial index only when the value is a literal.
    where = [
        f"{name} {sign} {0 if value == 0 else parameter(value)}" for name, sign, value in conditions(query)
    ]
    after = query.after and f"({parameter(micros(query.after[0]))}, {parameter(query.after[1])})"
    limit = f"{query.limit:d}"

    def page(select: str, time: str, session: str, every: list[str]) -> str:
        every = [*every, f"({time}, {session}) < {after}"] if after else every
        condition = " AND ".join(every) or "true"
        return f"{select} WHERE {condition} ORDER BY {time} DESC, {session} DESC LIMIT {limit}"

    # "+ 0" keeps the planner from walking every session in order, when few are due or have one owner.
    order = "updated_at + 0" if query.due_by or query.owner else "updated_at"
    old = [_IN_FORMAT_1, *[_MAY_PASS_IN_FORMAT_1[name] for name in marks]]
    pages = [page(_SESSIONS, order, "id", where + old if marks or query.schema_version else where)]
    if marks and not query.schema_version:
        # Unlike EXISTS, a count is never turned into a join, which the planner might run from the wrong side.
        listed = [
            f"(SELECT count(*) FROM picoflow_listings WHERE session_id = id AND list = '{name}') > 0"
            for name in marks
        ]
        if query.owner:
            pages.append(page(_SESSIONS, order, "id", where + listed))
        else:
            others = " AND ".join(["id = session_id", *where, *listed[1:]])
            every = [f"list = '{marks[0]}'", f"(SELECT count(*) FROM picoflow_sessions WHERE {others}) > 0"]
            ids = page("SELECT session_id FROM picoflow_listings", "at", "session_id", every)
            pages.append(f"{_SESSIONS} WHERE id IN ({ids})")
    return _merged(pages, "updated_at DESC, id DESC", limit), parameter.values


def due_sql(query: DueQuery, mark: str) -> tuple[str, list[Any]]:
    """Return the SQL for a query that names at least one flow. Its rows are in the order of `COLUMNS`."""
    parameter = Parameters(mark)
    where, limit = f"due_at <= {parameter(micros(query.due_by))}", f"{query.limit:d}"
    if query.after:
        where += f" AND (due_at, id) > ({parameter(micros(query.after[0]))}, {parameter(query.after[1])})"
    pages = [
        f"{_SESSIONS} WHERE flow = {parameter(flow)} AND {where} ORDER BY due_at, id LIMIT {limit}"
        for flow in set(query.flows)
    ]
    return _merged(pages, "due_at, id", limit), parameter.values


def approvals_sql(query: ApprovalQuery, mark: str) -> tuple[str, list[Any]]:
    """Return the SQL for a query whose `deciders` are not empty. Each row is a time and two ids."""
    parameter, columns = Parameters(mark), "at, session_id, item"
    order, sign = ("at DESC, session_id DESC, item DESC", "<") if query.newest_first else (columns, ">")
    beyond, limit = "", f"{query.limit:d}"
    if after := query.after:
        beyond = f"AND ({columns}) {sign} ({', '.join(map(parameter, (micros(after[0]), *after[1:])))})"
    deciders: Sequence[str | None] = query.deciders or (None,)
    names = {approval_list(query.newest_first, query.tenant, each) for each in deciders}
    pages = [
        f"SELECT {columns} FROM picoflow_listings WHERE list = {parameter(name)} {beyond} "
        f"ORDER BY {order} LIMIT {limit}"
        for name in names
    ]
    return _merged(pages, order, limit), parameter.values


def _merged(pages: Sequence[str], order: str, limit: str) -> str:
    """Return a query for the first of the rows that several queries find, each through its own index."""
    if len(pages) == 1:
        return pages[0]
    if len(pages) > _MOST_IN_A_UNION:
        pages = [_merged(half, order, limit) for half in (pages[::2], pages[1::2])]
    union = " UNION ALL ".join(f"SELECT * FROM ({page}) page" for page in pages)
    return f"{union} ORDER BY {order} LIMIT {limit}"
