"""The memory store's indexes. Each is a sorted list, so a search starts at its cursor and reads one page."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator
from heapq import merge
from itertools import islice, takewhile
from typing import Any

from picoflow.document.action_index import ActionIndex
from picoflow.document.head import Head
from picoflow.search import (
    MARKS,
    ApprovalQuery,
    DueQuery,
    PendingApproval,
    Query,
    Summary,
    decider_of,
    marks_of,
    summary_passes,
)

_IndexName = tuple[object, ...]
_Entry = tuple[Any, ...]
"""A time and a session's id, and for an approval its id too."""


class MemoryIndexes:
    """Answers every search, from the heads that it has been given."""

    def __init__(self) -> None:
        self._lists: dict[_IndexName, list[_Entry]] = {}
        self._summaries: dict[str, Summary] = {}
        self._entries: dict[str, set[tuple[_IndexName, _Entry]]] = {}
        """Where each session is listed, by its id."""

    def put(self, head: Head) -> None:
        summary = Summary.of(head)
        self._relist(head.id, set(_entries_of(head, summary)))
        self._summaries[head.id] = summary

    def remove(self, session_id: str) -> None:
        self._relist(session_id, set())
        del self._summaries[session_id], self._entries[session_id]

    def sessions(self, query: Query) -> list[Summary]:
        names = [("sessions", group) for group in _groups_asked_for(query)]
        shortest = min(names, key=lambda name: len(self._lists.get(name, ())))
        found = (
            self._summaries[entry[1]]
            for entry in self._walk(shortest, query.after, backwards=True)
            if summary_passes(self._summaries[entry[1]], query)
            and all((name, entry) in self._entries[entry[1]] for name in names)
        )
        return list(islice(found, query.limit))

    def due(self, query: DueQuery) -> list[Summary]:
        entries = merge(*[self._walk(("due", flow), query.after) for flow in set(query.flows)])
        due = takewhile(lambda entry: entry[0] <= query.due_by, entries)
        return [self._summaries[session_id] for _, session_id in islice(due, query.limit)]

    def approvals(self, query: ApprovalQuery) -> list[PendingApproval]:
        newest_first = query.newest_first
        walks = [
            self._walk(
                ("approvals", newest_first, query.tenant, decider), query.after, backwards=newest_first
            )
            for decider in ([None] if query.deciders is None else set(query.deciders))
        ]
        return [PendingApproval(*each) for each in islice(merge(*walks, reverse=newest_first), query.limit)]

    def _walk(self, name: _IndexName, after: _Entry | None, *, backwards: bool = False) -> Iterator[_Entry]:
        entries = self._lists.get(name, [])
        if backwards:
            places = range((bisect_left(entries, after) if after else len(entries)) - 1, -1, -1)
        else:
            places = range(bisect_right(entries, after) if after else 0, len(entries))
        return map(entries.__getitem__, places)

    def _relist(self, session_id: str, new: set[tuple[_IndexName, _Entry]]) -> None:
        old = self._entries.get(session_id, set())
        for name, entry in new - old:
            insort(self._lists.setdefault(name, []), entry)
        for name, entry in old - new:
            entries = self._lists[name]
            del entries[bisect_left(entries, entry)]
            if not entries:  # Each owner has lists of their own, which must not outlast their approvals.
                del self._lists[name]
        self._entries[session_id] = new


def _entries_of(head: Head, summary: Summary) -> Iterator[tuple[_IndexName, _Entry]]:
    for group in _groups_of(head, summary):
        yield ("sessions", group), (head.updated_at, head.id)
    if summary.due_at:
        yield ("due", head.flow), (summary.due_at, head.id)
    if summary.pending and head.schema_version > 1:
        tenant = head.tenant or ""
        for approval in ActionIndex(head).pending_approvals():
            for scope in (None, None), (tenant, None), (tenant, decider_of(head, approval)):
                yield ("approvals", False, *scope), (approval.requested_at, head.id, approval.id)
                yield ("approvals", True, *scope), (head.updated_at, head.id, approval.id)


def _groups_of(head: Head, summary: Summary) -> list[str]:
    """Return the groups of sessions that this one is in. Each group is a list in the order of a `Query`."""
    old = head.schema_version == 1
    belongs = {
        "all": True,
        "due": summary.due_at,
        "pending": summary.pending,
        "format 1": old,
        "pending in format 1": old and summary.pending,
        # Only its journal tells whether a session in format 1 failed last, so each with an error may have.
        "last_turn_failed": old and summary.errors,
    }
    return [*[group for group, is_in in belongs.items() if is_in], *marks_of(head)]


def _groups_asked_for(query: Query) -> list[str]:
    """Return the groups that a session must be in to be a result."""
    old = query.schema_version == 1
    asked = {
        "all": True,
        "due": query.due_by,
        "pending": query.pending_approval,
        "format 1": old,
        "pending in format 1": old and query.pending_approval,
        **{mark: getattr(query, mark) for mark in MARKS},
    }
    return [group for group, is_asked in asked.items() if is_asked]
