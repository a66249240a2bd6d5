"""Keeping profiles apart from sessions, where no search for sessions and no earlier release meets them.

The engine hands a profile to the same five methods as a session, under a reserved id. Only its head is kept.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from picoflow.errors import InvalidDocument, InvalidInput
from picoflow.search import PROFILE_FLOW, PROFILE_STEP
from picoflow.store import Change, Query, Version
from picoflow_stores._columns import COLUMNS, micros
from picoflow_stores._queries import Parameters

Execute = Callable[[str, Sequence[Any]], Awaitable[list[Any]]]

_SAME_FOR_ALL = dict.fromkeys(COLUMNS) | {
    "flow": PROFILE_FLOW,
    "step": PROFILE_STEP,
    "status": "running",
    "errors": 0,
    "pending": 0,
}


def asks_for_profiles(query: Query) -> bool:
    """Return whether this is the one search that finds profiles, by which they are copied between stores."""
    return query.flow == PROFILE_FLOW and query == Query(
        flow=PROFILE_FLOW, after=query.after, limit=query.limit
    )


def row_of(profile_id: Any, revision: Any, commit_id: Any, updated_at: Any) -> list[Any]:
    """Return a profile's search result, in the order of `COLUMNS`."""
    own = {"id": profile_id, "revision": revision, "commit_id": commit_id, "updated_at": updated_at}
    return list((_SAME_FOR_ALL | own).values())


def values_of(change: Change) -> tuple[str, int, str, int, str]:
    """Return the arguments of `row_of`, and then the head's text."""
    head = change.head
    if head.flow != PROFILE_FLOW:
        raise InvalidInput(f'The id "{head.id}" is reserved for a profile. Give the session another.')
    return head.id, head.revision, head.commit_id, micros(head.updated_at), change.head_json


def change_of(head_json: object) -> Change:
    if not isinstance(head_json, str):
        raise InvalidDocument("A stored profile is damaged: its head is not text.")
    return Change.from_json(head_json, [])


class MemoryProfiles:
    """Each method does as that of `Store` does. `rows` gives one page of all the profiles, by `row_of`."""

    def __init__(self) -> None:
        self._stored: dict[str, tuple[str, int, str, int, str]] = {}

    async def load(self, profile_id: str) -> Change | None:
        return change_of(self._stored[profile_id][-1]) if profile_id in self._stored else None

    async def save(self, change: Change, expected: Version | None) -> bool:
        if is_saved := self._version(change.head.id) == expected:
            self._stored[change.head.id] = values_of(change)
        return is_saved

    async def delete(self, profile_id: str, expected: Version | None) -> bool:
        return expected in (None, self._version(profile_id)) and bool(self._stored.pop(profile_id, None))

    async def rows(self, query: Query) -> list[list[Any]]:
        places = sorted([(each[3], each[0]) for each in self._stored.values()], reverse=True)
        if query.after:
            places = [place for place in places if place < (micros(query.after[0]), query.after[1])]
        return [row_of(*self._stored[profile_id][:-1]) for _, profile_id in places[: query.limit]]

    def _version(self, profile_id: str) -> Version | None:
        return Version(*self._stored[profile_id][1:3]) if profile_id in self._stored else None


class SQLProfiles:
    """The table `picoflow_profiles`. `write` ends a statement so that it gives a row for each one changed."""

    def __init__(self, mark: str, read: Execute, write: Execute) -> None:
        self._mark, self._read, self._write = mark, read, write

    async def load(self, profile_id: str) -> Change | None:
        rows = await self._read(f"SELECT head FROM picoflow_profiles WHERE id = {self._mark}1", [profile_id])
        return change_of(rows[0][0]) if rows else None

    async def save(self, change: Change, expected: Version | None) -> bool:
        parameter = Parameters(self._mark)
        marks = [parameter(value) for value in values_of(change)]
        sql = f"INSERT INTO picoflow_profiles VALUES ({', '.join(marks)}) ON CONFLICT DO NOTHING"
        if expected:
            sql = f"""
                UPDATE picoflow_profiles
                SET (revision, commit_id, updated_at, head) = ({", ".join(marks[1:])})
                WHERE id = {marks[0]} {_is_at(expected, parameter)}"""
        return bool(await self._write(sql, parameter.values))

    async def delete(self, profile_id: str, expected: Version | None) -> bool:
        parameter = Parameters(self._mark)
        sql = f"DELETE FROM picoflow_profiles WHERE id = {parameter(profile_id)} "
        return bool(await self._write(sql + _is_at(expected, parameter), parameter.values))

    async def rows(self, query: Query) -> list[list[Any]]:
        parameter, where = Parameters(self._mark), ""
        if after := query.after:
            where = f"WHERE (updated_at, id) < ({parameter(micros(after[0]))}, {parameter(after[1])})"
        sql = f"""
            SELECT id, revision, commit_id, updated_at FROM picoflow_profiles {where}
            ORDER BY updated_at DESC, id DESC LIMIT {query.limit:d}"""
        return [row_of(*row) for row in await self._read(sql, parameter.values)]


def _is_at(version: Version | None, parameter: Parameters) -> str:
    if version is None:
        return ""
    return f"AND revision = {parameter(version.revision)} AND commit_id = {parameter(version.commit_id)}"
