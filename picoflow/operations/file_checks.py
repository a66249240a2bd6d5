"""Checks on an exported session that its types cannot make, since a person may have edited the file.

They cover the fields that name a revision, a sub-flow or a stored text, and the input of each kind of commit.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from picoflow.document.journal import JournalEntry, Kind
from picoflow.document.session import Session
from picoflow.document.subflows import outer_scope
from picoflow.errors import InvalidDocument
from picoflow.operations.over_time import OptionalFields, revisions_of

_INPUTS: dict[Kind, dict[str, Any]] = {
    "message": {},
    "timer": {"event": str, "data": object, "timer_id": str, "overdue_streak": int},
    "rewind": {"revision": int},
    "handback": {},
    "resolve": {},
}
"""For each kind of commit, what its `input` must have."""
_OPTIONAL_INPUTS = {"note": str, "timer_id": str, "stored_text": str}
"""What any of those may also have."""

Fault = tuple[str, str]
"""The path of a field, and what is wrong with it."""


def check_references(session: Session) -> None:
    """Raise `InvalidDocument`, naming the first field that is at fault."""
    for path, reason in _faults(session):
        raise InvalidDocument(f"{path}: {reason}.")


def _faults(session: Session) -> Iterator[Fault]:
    texts: set[str] = set()
    for index, (before, entry, after) in enumerate(revisions_of(session)):
        texts |= (entry.prompts or {}).keys()
        for path, reason in _in_entry(session, entry, texts):
            yield f"journal.{index}.{path}", reason
        for path, reason in _in_head(session, after, entry.revision) if after is not before else ():
            yield f"journal.{index}.patch: {path}", reason
    yield from _in_head(session, session, session.revision)


def _in_entry(session: Session, entry: JournalEntry, texts: set[str]) -> Iterator[Fault]:
    if entry.kind in _INPUTS:
        given = {} if entry.input is None else entry.input
        if not isinstance(given, dict):
            yield "input", "it must be an object"
            return
        optional = {name: kind for name, kind in _OPTIONAL_INPUTS.items() if name in given}
        for name, kind in (optional | _INPUTS[entry.kind]).items():
            if name not in given or not isinstance(given[name], kind):
                yield f"input.{name}", "it is missing, or has the wrong type"
                return
        if entry.kind == "rewind":
            yield from _in_range("input.revision", given["revision"], entry.revision - 1)
    if entry.closed:
        yield from _stored_messages("closed.revisions", session, entry.closed.revisions, entry.revision)
    for index, reading in enumerate(entry.readings):
        if reading.of == "profile" and reading.value not in texts:
            yield f"readings.{index}.value", "no entry up to this one has that hash in its `prompts`"


def _in_head(session: Session, head: Session | OptionalFields, revision: int) -> Iterator[Fault]:
    scopes: set[str | None] = {None}
    for index, entry in enumerate(head.subflows):
        if entry.id in scopes or not (entry.left or outer_scope(entry.id) in scopes):
            yield f"subflows.{index}.id", "it must be unique, and come after the entry that it is inside"
        scopes.add(entry.id)
    for index, timer in enumerate(head.timers):
        yield from _in_range(f"timers.{index}.revision", timer.revision, revision)
        if timer.scope not in scopes:
            yield f"timers.{index}.scope", "it must be the id of one of `subflows`"
        if any(timer.id == earlier.id for earlier in head.timers[:index]):
            yield f"timers.{index}.id", "another timer has it"
    last = 0
    for index, stretch in enumerate(head.undone):
        if not last < stretch.first <= stretch.last <= revision:
            yield f"undone.{index}", f"the ranges must be in order and apart, within 1 to {revision}"
        last = stretch.last
    if head.unanswered:
        yield from _stored_messages("unanswered.revisions", session, head.unanswered.revisions, revision)
    if head.profile_change:
        yield from _in_range("profile_change.revision", head.profile_change.revision, revision)


def _in_range(path: str, revision: int, most: int) -> Iterator[Fault]:
    if not 1 <= revision <= most:
        yield path, f"it must be 1 to {most}"


def _stored_messages(path: str, session: Session, revisions: Sequence[int], most: int) -> Iterator[Fault]:
    in_order = all(earlier < later for earlier, later in pairwise((0, *revisions, most + 1)))
    if not (revisions and in_order and all(session.journal[n - 1].kind == "message" for n in revisions)):
        yield path, f"they must be revisions of messages, in order, within 1 to {most}"
