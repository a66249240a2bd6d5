"""Translates a `Selection` into one SQL statement, and that statement's rows into an `Excerpt`."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from picoflow.document.change import Excerpt, Selection
from picoflow.errors import InvalidDocument
from picoflow_stores._queries import Parameters
from picoflow_stores._side_rows import hashed

_HEAD, _COMMIT, _MESSAGES = range(3)
_SEPARATOR = b",\n"
"""What the database puts between two runs. No run has a line break in it."""
_BYTES_IN_AN_ARRAY = 100_000
"""The engine can pause between two arrays of messages, but not within one."""
_LAST_REVISION = 2**31 - 1


class Dialect(NamedTuple):
    """The parts of the statement that differ between databases."""

    mark: str
    """What begins a placeholder."""
    commit_id: str
    """The commit id of a row of `picoflow_commits`."""
    revisions: str
    """A query for the revisions of session `{0}` that have a key in the JSON array `{1}`, each once."""
    messages: str
    """A query for two values: the sum of the sizes of the runs that session `{0}` has in its windows, each
    plus 2, and the bytes of those runs, joined by a comma and a line break. It ends in its WHERE clause.
    """


def excerpt_sql(session_id: str, selection: Selection, dialect: Dialect) -> tuple[str, list[Any]]:
    """Return the statement and its parameters. Each of its rows is a kind, a number, a text and bytes."""
    parameter, known, wanted = Parameters(dialect.mark), selection.known, selection.revisions
    session = parameter(session_id)
    continues, head = "0", "head"
    if known:
        version = f"revision = {parameter(known.revision)} AND {{}} = {parameter(known.commit_id)}"
        unchanged = version.format("commit_id")
        continues = f"""CASE WHEN {unchanged} THEN 1 ELSE (
            SELECT count(*) FROM picoflow_commits
            WHERE session_id = {session} AND {version.format(dialect.commit_id)}) END"""
        head = f"CASE WHEN {unchanged} THEN NULL ELSE head END"
    no_bytes = "CAST(NULL AS bytea)"
    parts = [f"SELECT {_HEAD}, {continues}, {head}, {no_bytes} FROM picoflow_sessions WHERE id = {session}"]
    if wanted:
        start, stop = (parameter(min(max(end, 1), _LAST_REVISION)) for end in (wanted.start, wanted.stop))
        parts.append(f"""SELECT {_COMMIT}, revision, records, NULL FROM picoflow_commits
            WHERE session_id = {session} AND revision >= {start} AND revision < {stop}""")
    condition = ""
    if selection.keys:
        keys = parameter(json.dumps([hashed(key) for key in selection.keys]))
        keyed = dialect.revisions.format(session, keys)
        # Given a join, a planner that takes every session to be short would read all of this one's commits.
        row = f"SELECT records FROM picoflow_commits WHERE session_id = {session} AND revision = k.revision"
        parts.append(f"SELECT {_COMMIT}, revision, ({row}), NULL FROM ({keyed}) k")
        condition = f"AND NOT EXISTS ({keyed})" if selection.unless_found else ""
    if selection.messages:
        messages = dialect.messages.format(session)
        parts.append(f"SELECT {_MESSAGES}, size, NULL, runs FROM ({messages} {condition}) found")
    return " UNION ALL ".join(parts), parameter.values


def excerpt_of(session_id: str, rows: Sequence[Sequence[Any]]) -> Excerpt | None:
    """Return what the rows hold, or None if there is no such session. Raises `InvalidDocument`."""
    head, commits, messages = None, dict[Any, Any](), list[str]()
    for kind, number, text, runs in rows:
        if not isinstance(text, str | None) or not isinstance(number, int | None):
            raise _damaged(session_id, "a row has the wrong type")
        if kind == _HEAD:
            head = text, bool(number)
        elif kind == _COMMIT:
            if text is None:
                raise _damaged(session_id, "it lacks some of its commits")
            commits[number] = text
        elif number:
            if len(runs or b"") + len(_SEPARATOR) != number:
                raise _damaged(session_id, "it lacks some of its commits, or one was changed")
            try:
                messages += _arrays(runs)
            except UnicodeDecodeError:
                raise _damaged(session_id, "one of its commits was changed") from None
    return head and Excerpt(*head, commits, messages)


def _arrays(runs: bytes) -> Iterator[str]:
    start = 0
    while start < len(runs):
        end = runs.find(_SEPARATOR, start + _BYTES_IN_AN_ARRAY)
        end = len(runs) if end < 0 else end
        yield f"[{runs[start:end].decode()}]"
        start = end + len(_SEPARATOR)


def _damaged(session_id: str, reason: str) -> InvalidDocument:
    return InvalidDocument(f'Stored session "{session_id}" is damaged: {reason}.')
