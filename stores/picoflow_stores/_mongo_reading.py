"""Reading from MongoDB as little of a session as a `Selection` needs.

The first read takes no list. That is all that a turn needs as a rule, whether it is warm or cold. If commits
are wanted from the tail, a second read takes the document again with a slice of each list. Whatever is sealed
is then read from the parts that the document lists.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

from pydantic_core import from_json

from picoflow.document.change import Excerpt, Selection, check_version
from picoflow.document.head import Head
from picoflow.document.mongo_format import field_name
from picoflow.store import Change, Version
from picoflow_stores._mongo_connection import Connection, Document
from picoflow_stores._mongo_document import (
    Sealed,
    damaged,
    head_json_of,
    key_field,
    path_of_list,
    reporting_damage,
    rows_of,
    windows_of,
)
from picoflow_stores._mongo_parts import MissingPart, PartReader

_END = 2**31 - 1
"""It is past any revision, and is the longest slice that MongoDB takes."""
EVERY_REVISION = range(1, _END)

_VERSION = dict.fromkeys(("schema_version", "id", "revision", "commit_id", "_sealed"), 1)
_HEAD = dict.fromkeys([*[name for name in Head.model_fields if name != "memories"], "_windows"], 1)
_PARTS = {"_incarnation": 1, "_parts": 1}


class _Slices(NamedTuple):
    """What a read takes of the tail's lists."""

    sealed: int
    """The last sealed revision. Positions in the lists count from it, so they hold until the next seal."""
    entries: range
    """The revisions whose journal entries are taken."""
    skips: dict[str, int]
    """How many items are passed over at the start of each other list, by its path."""

    def fields(self, *, shown: bool) -> Document:
        start = self.entries.start - self.sealed - 1 if self.entries else 0
        slices = {path: {"$slice": [skip, _END]} for path, skip in self.skips.items()}
        slices["journal"] = {"$slice": [start, len(self.entries) or 1]}
        return {"_search": 0, **({} if shown else {"_shown": 0}), **slices}

    def cover(self, needed: "_Slices") -> bool:
        return (
            self.sealed == needed.sealed
            and (
                not needed.entries
                or (needed.entries[0] in self.entries and needed.entries[-1] in self.entries)
            )
            and self.skips in ({}, needed.skips)
        )


async def read_change(connection: Connection, session_id: str, after: Version | None) -> Change | None:
    """Do as `Store.load` does."""
    whole = Selection(revisions=EVERY_REVISION)
    read = partial(read_excerpt, connection, session_id, head=not (after and after.head), format_1=True)
    excerpt = await read(
        Selection(known=after, revisions=range(after.revision + 1, _END)) if after else whole
    )
    if after and excerpt and not excerpt.continues:
        excerpt = await read(whole)
    if after and after.head and excerpt and excerpt.head_json is None:
        return Change(after.head, [])
    if excerpt is None or excerpt.head_json is None:
        return None
    return Change.from_json(excerpt.head_json, [excerpt.rows[at] for at in sorted(excerpt.rows)])


async def read_excerpt(
    connection: Connection,
    session_id: str,
    selection: Selection,
    *,
    head: bool = False,
    format_1: bool = False,
) -> Excerpt | None:
    """Do as `ExcerptStore.load_excerpt` does.

    With `head`, the head is returned even if the caller has it. With `format_1`, so are the commits of a
    session in that format.
    """
    incomplete = None
    with reporting_damage(session_id):
        while document := await _read_document(connection, session_id, selection, head, format_1):
            if document["schema_version"] == 1 and not format_1:
                selection = Selection(known=selection.known)
            try:
                return await _excerpt_of(connection, document, selection, head)
            except MissingPart:
                # A delete removes the document first. So if it is still there, the part is really lost.
                if incomplete == document["_incarnation"]:
                    raise damaged(session_id, "one of its sealed parts is missing") from None
                incomplete = document["_incarnation"]
    return None


async def _read_document(
    connection: Connection, session_id: str, selection: Selection, head: bool, format_1: bool
) -> Document | None:
    """Return one state of the session's document, with all that the selection needs of it."""
    known, taken = selection.known, None
    if selection.revisions == EVERY_REVISION and not known:
        fields: Document = {"_search": 0, **({} if selection.messages else {"_shown": 0})}
        return _checked(await connection.find_one("sessions", {"_id": session_id}, fields))
    fields = _first_fields(selection, head)
    while document := _checked(await connection.find_one("sessions", {"_id": session_id}, fields)):
        if (
            taken
            and known
            and taken.skips
            and _commit_id_in_tail(document, known.revision) != known.commit_id
        ):
            # The caller's lengths are those of another history.
            selection = replace(selection, known=(known := Version(known.revision, known.commit_id)))
        is_skipped = document["schema_version"] == 1 and not format_1
        needed = _slices_for(document, Selection(known=known) if is_skipped else selection)
        if taken.cover(needed) if taken else not needed.entries and _is_enough(document, selection, head):
            return document
        taken, fields = needed, needed.fields(shown=selection.messages)
    return None


def _checked(document: Document | None) -> Document | None:
    """Return the document, unless it is only a reservation. See `_mongo_writing.py`."""
    check_version(document)
    return None if document and document["revision"] == 0 and "_incarnation" in document else document


def _first_fields(selection: Selection, head: bool) -> Document:
    known, fields = selection.known, dict(_VERSION)
    if head or not known:
        fields |= _HEAD
    if selection.messages:
        fields |= {"_windows": 1, "_shown": 1}
    if not known or selection.keys or selection.messages or selection.revisions.start <= known.revision:
        fields |= _PARTS
    return fields | {f"_keys.{key_field(key)}": 1 for key in selection.keys}


def _is_enough(document: Document, selection: Selection, head: bool) -> bool:
    """Return whether the first read took what is needed of the head. It may have no copy of the windows."""
    if head or not selection.known:
        return bool(document.get("_windows")) and (not selection.known or _is_at(document, selection.known))
    return _is_at(document, selection.known) and (not selection.messages or bool(document.get("_windows")))


def _slices_for(document: Document, selection: Selection) -> _Slices:
    """Return what must be taken of the tail. It has no `entries` if the first read was enough."""
    sealed, known, latest = Sealed.of(document), selection.known, document["revision"]
    wanted = _keyed_in_tail(document, selection)
    span = range(max(selection.revisions.start, sealed.revision + 1), min(selection.revisions.stop, _END))
    if span and span.start <= latest:
        wanted += [span[0], span[-1]]
    skips = {}
    if known and sealed.revision < known.revision < latest:
        if all(revision > known.revision for revision in wanted):
            lengths = {path: length - sealed.lengths.get(path, 0) for path, length in known.lengths.items()}
            skips = {path_of_list(path): length for path, length in lengths.items() if length > 0}
        wanted.append(known.revision)  # Its entry shows whether this is the same history.
    return _Slices(sealed.revision, range(min(wanted), max(wanted) + 1) if wanted else range(0), skips)


async def _excerpt_of(
    connection: Connection, document: Document, selection: Selection, head: bool
) -> Excerpt:
    sealed, known, span = Sealed.of(document), selection.known, selection.revisions
    unchanged = _is_at(document, known)
    continues = unchanged or bool(known and _commit_id_in_tail(document, known.revision) == known.commit_id)
    rows, keyed = dict[int, str](), _keyed_in_tail(document, selection)
    if "memories" in document:
        in_tail = range(max(span.start, sealed.revision + 1), min(span.stop, _END))
        listed = {*keyed, *range(in_tail.start, min(in_tail.stop, document["revision"] + 1))}
        rows = await rows_of(document, listed if keyed else in_tail)
    doubted = [known.revision] if known and not unchanged and known.revision <= sealed.revision else []
    if sealed.revision and (selection.keys or doubted or (span and span.start <= sealed.revision)):
        parts = PartReader(connection, document)
        found = await parts.revisions_with(selection.keys) if selection.keys else set()
        older = await parts.rows(span, [*found, *doubted])
        if known and known.revision in older and not unchanged:
            continues = from_json(older[known.revision])["journal"][0]["commit_id"] == known.commit_id
        rows |= {at: row for at, row in older.items() if at in span or at in found}
        keyed += found
    needs_messages = selection.messages and not (keyed and selection.unless_found)
    messages = await _messages_of(connection, document, sealed) if needs_messages else []
    return Excerpt(None if unchanged and not head else head_json_of(document), continues, rows, messages)


async def _messages_of(connection: Connection, document: Document, sealed: Sealed) -> list[str]:
    """Return the runs in each window: first any that are only in parts, and then those in `_shown`."""
    windows, shown = windows_of(document), document["_shown"]
    numbers = {name: range(windows[name]["start"], stop) for name, stop in sealed.shown_from.items()}
    numbers = {name: each for name, each in numbers.items() if each}
    arrays = await PartReader(connection, document).runs(numbers) if numbers else []
    for name in windows:
        if runs := shown.get(field_name(name)):
            ordered = sorted(runs, key=lambda run: int(run[1:]))
            arrays.append(f"[{','.join([runs[run][1:-1] for run in ordered])}]")
    return arrays


def _is_at(document: Document, version: Version | None) -> bool:
    return version == Version(document["revision"], document["commit_id"])


def _keyed_in_tail(document: Document, selection: Selection) -> list[int]:
    return [at for key in selection.keys for at in document.get("_keys", {}).get(key_field(key), ())]


def _commit_id_in_tail(document: Document, revision: int) -> str | None:
    return next(
        (each["commit_id"] for each in document.get("journal", ()) if each["revision"] == revision), None
    )
