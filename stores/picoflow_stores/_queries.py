"""Translates a `Query` into conditions on the search columns, and into SQL."""

from typing import Any

from picoflow.store import Query
from picoflow_stores._columns import COLUMNS, micros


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
    """Return the SQL for `query` and its parameters. `mark` begins a placeholder, as in "?1" or "$1"."""
    values: list[Any] = []

    def parameter(value: Any) -> str:
        if value == 0:
            return "0"  # The planner uses a partial index only when the value is a literal.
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
