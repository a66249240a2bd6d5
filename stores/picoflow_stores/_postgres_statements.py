"""The statements by which the PostgreSQL store reads and writes a session. Each is one round trip."""

from collections.abc import Iterator, Sequence
from typing import Any

from picoflow.store import Change, Version
from picoflow_stores._columns import COLUMNS, columns_of
from picoflow_stores._excerpts import Dialect
from picoflow_stores._queries import Parameters
from picoflow_stores._side_rows import SideRows

# Every write ends in this, which divides by zero and so undoes the write if the caller's time has run out.
# Unlike statement_timeout, it counts the time spent in a network, in a pooler or in a frozen server.
IN_TIME = "RETURNING 1 / (date_part('epoch', clock_timestamp()) < ${}::float8)::integer"

DELETE = f"""
    DELETE FROM picoflow_sessions WHERE id = $1 AND commit_id = coalesce($2, commit_id) {IN_TIME.format(3)}
"""
COMMIT_IDS = "SELECT id, commit_id FROM picoflow_sessions WHERE id = ANY ($1::text[])"
LOAD = """
    SELECT 0, head FROM picoflow_sessions WHERE id = $1
    UNION ALL
    SELECT revision, records FROM picoflow_commits WHERE session_id = $1 AND revision > coalesce(
        (SELECT revision FROM picoflow_commits WHERE session_id = $1 AND revision = $2 AND commit_id = $3), 0)
    ORDER BY 1
"""
DIALECT = Dialect(
    mark="$",
    commit_id="commit_id",
    # OFFSET 0 keeps the planner from joining in a way that reads all of the session's keys.
    revisions="""
        SELECT DISTINCT revision FROM json_array_elements_text({1}::text::json) wanted, LATERAL (
            SELECT revision FROM picoflow_keys
            WHERE session_id = {0} AND key = wanted.value::bigint OFFSET 0) k
    """,
    # The inner ORDER BY also keeps the planner from joining in a way that reads the runs before the window.
    messages=r"""
        SELECT sum(size + 2) AS size, string_agg(coalesce(convert_to(copy, 'UTF8'), (
            SELECT substr(convert_to(records, 'UTF8'), r.start, r.size) FROM picoflow_commits
            WHERE session_id = {0} AND revision = r.revision)), E',\n'::bytea) AS runs
        FROM picoflow_windows w, LATERAL (
            SELECT revision, start, size, copy FROM picoflow_runs
            WHERE session_id = {0} AND memory = w.memory AND last_number >= w.start
            ORDER BY last_number, revision, place) r
        WHERE w.session_id = {0}
    """,
)


def save_sql(change: Change, expected: Version | None, side: SideRows) -> tuple[str, list[Any]]:
    """Return the statement that saves a change, and all its parameters but the last, which is the deadline.

    It gives no rows, and writes nothing, unless the session is at `expected`.
    """
    parameter = Parameters("$")
    marks = [parameter(value) for value in (*columns_of(change.head).values(), change.head_json)]
    head = f"INSERT INTO picoflow_sessions VALUES ({', '.join(marks)}) ON CONFLICT DO NOTHING"
    if expected:
        head = f"""
            UPDATE picoflow_sessions SET ({", ".join(COLUMNS[1:])}, head) = ({", ".join(marks[1:])})
            WHERE id = $1 AND revision = {parameter(expected.revision)}
                AND commit_id = {parameter(expected.commit_id)}"""
    steps = [f", step_{index} AS ({step})" for index, step in enumerate(_side_writes(side, parameter))]
    first = change.head.revision - len(change.rows) + 1
    commits = [
        (revision, commit.journal[0].commit_id, row)
        for revision, (commit, row) in enumerate(zip(change.commits, change.rows, strict=True), first)
    ]
    append = _insert("picoflow_commits", _table(commits, "integer text text", parameter))
    in_time = IN_TIME.format(len(parameter.values) + 1)
    return f"WITH saved AS ({head} RETURNING id){''.join(steps)} {append} {in_time}", parameter.values


def _side_writes(side: SideRows, parameter: Parameters) -> Iterator[str]:
    """Yield the writes to the side tables. No two touch one row, since their order is not defined."""
    if side.runs:
        types = "bigint bigint integer integer integer integer text"
        yield _insert("picoflow_runs", _table(side.runs, types, parameter))
    if side.keys:
        yield _insert("picoflow_keys", _table(side.keys, "bigint integer", parameter))
    if side.windows is not None:
        windows = _table(side.windows, "bigint bigint", parameter)
        yield _delete("picoflow_windows", f"memory NOT IN (SELECT memory FROM {windows} new (memory))")
        update = "ON CONFLICT (session_id, memory) DO UPDATE SET start = excluded.start"
        yield f"{_insert('picoflow_windows', windows)} {update}"
    if side.listings is not None:
        listings = _table(side.listings, "text bigint text", parameter)
        yield _delete("picoflow_listings", f"(list, at, item) NOT IN (SELECT * FROM {listings} new)")
        yield f"{_insert('picoflow_listings', listings)} ON CONFLICT DO NOTHING"


def _table(rows: Sequence[Sequence[Any]], types: str, parameter: Parameters) -> str:
    """Return an expression for a table of these rows, whose columns have these types."""
    kinds = types.split()
    # asyncpg knows arrays of text. It would ask the server about any other kind, on each new connection.
    columns = ([None if row[at] is None else str(row[at]) for row in rows] for at in range(len(kinds)))
    arrays = [f"{parameter(column)}::text[]::{kind}[]" for column, kind in zip(columns, kinds, strict=True)]
    return f"unnest({', '.join(arrays)})"


def _insert(table: str, rows: str) -> str:
    return f"INSERT INTO {table} SELECT saved.id, new.* FROM saved, {rows} new"


def _delete(table: str, condition: str) -> str:
    return f"DELETE FROM {table} WHERE session_id = (SELECT id FROM saved) AND {condition}"
