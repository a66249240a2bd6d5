"""Saving a change to MongoDB. One conditional write to the session's document is always the commit point.

As a rule that write appends to the document's lists, and is the only command. Now and then the document is
*rewritten* instead: it is read, its tail and the new commits are sealed into parts, and it is replaced by one
that lists them. The parts are written first, so nothing ever refers to a part that is not there yet.

No part may be older than its session's document, or it would look abandoned. So a new session that needs
parts at once begins as a *reservation*: a document at revision 0, which reads and searches take for absent.
Any creator may commit on top of it, so one that was left by a crash is in nobody's way.
"""

import asyncio
import secrets
from collections.abc import Sequence
from contextlib import suppress

from pydantic_core import to_json

from picoflow.document.change import parse_stored
from picoflow.document.head import OPTIONAL_FIELDS, Head, window_starts
from picoflow.document.journal import CommitRecords
from picoflow.document.mongo_format import field_name
from picoflow.errors import SessionFull, StoreUnavailable
from picoflow.store import Change, Version
from picoflow_stores._mongo_connection import Connection, Document
from picoflow_stores._mongo_document import (
    COMMITS_AT_ONCE,
    Sealed,
    Shown,
    damaged,
    head_fields,
    list_items,
    reporting_damage,
    rows_of,
    run_field,
    shown_in,
    whole_document,
    windows_of,
)
from picoflow_stores._mongo_orphans import owner_mark, remove_orphans, reservation_mark
from picoflow_stores._mongo_parts import PART_INDEXES, seal
from picoflow_stores._mongo_reading import EVERY_REVISION
from picoflow_stores._mongo_search import search_fields

SEAL_BYTES = 256_000
"""The tail is sealed whenever the size of the history passes a multiple of this. So a writer knows from the
head alone when to seal, and the tail is always smaller than this.
"""
_MOST_SHOWN_BYTES = 128_000
"""How much of `_shown` a seal leaves in the document. A larger window is read from the parts."""
_LONGEST_MOVE = 500
"""A window that moves past more messages than this is copied afresh, and not trimmed one run at a time."""
_RESERVED = Version(0, "")


def at_version(session_id: str, version: Version) -> Document:
    """Return the filter that finds a session only while it is at this version."""
    return {"_id": session_id, "revision": version.revision, "commit_id": version.commit_id}


async def save(connection: Connection, change: Change, expected: Version | None) -> bool:
    """Do as `Store.save` does."""
    head = change.head
    if expected is None:
        return await (_create_sealed if _needs_parts(change) else _create)(connection, change)
    unchanged = at_version(head.id, expected)
    if head.schema_version == 1:
        return await connection.update(unchanged, await _update_for(change, expected.head))
    if _can_append(expected.head, head):
        with suppress(SessionFull):  # A very large head may still fit, once its tail is sealed.
            return await connection.update(unchanged, await _update_for(change, expected.head))
    with reporting_damage(head.id):
        stored = await connection.find_one("sessions", unchanged, None)
        return stored is not None and await _rewrite(connection, change, stored)


def _needs_parts(change: Change) -> bool:
    return change.head.outline is not None and change.head.outline.history_bytes >= SEAL_BYTES


def _can_append(before: Head | None, head: Head) -> bool:
    if not (before and before.outline and head.outline):
        return False
    if before.outline.history_bytes // SEAL_BYTES != head.outline.history_bytes // SEAL_BYTES:
        return False
    starts = window_starts(head)
    return all(
        0 <= starts.get(name, -1) - old <= _LONGEST_MOVE for name, old in window_starts(before).items()
    )


async def _update_for(change: Change, before: Head | None) -> Document:
    head, items = change.head, await list_items(change.head, change.commits)
    fields = head_fields(head, before) | search_fields(head)
    update = {"$set": fields, "$push": {path: {"$each": added} for path, added in items.items()}}
    if before and head.schema_version > 1:
        for memory, runs in (await shown_in(head, change.commits)).items():
            fields |= {f"_shown.{memory}.{run}": text for run, text in runs.items()}
        starts = window_starts(head)
        passed = {name: range(old, starts[name]) for name, old in window_starts(before).items()}
        paths = [f"_shown.{field_name(name)}.{run_field(n)}" for name in passed for n in passed[name]]
        if paths := paths + [n for n in OPTIONAL_FIELDS if getattr(before, n) and not getattr(head, n)]:
            update["$unset"] = dict.fromkeys(paths, "")
    return update


async def _create(connection: Connection, change: Change) -> bool:
    document = await _unsealed(change.head, change.commits, secrets.token_hex(12))
    if await connection.insert("sessions", document):
        return True
    return await connection.replace(at_version(change.head.id, _RESERVED), document)


async def _create_sealed(connection: Connection, change: Change) -> bool:
    head, reserved = change.head, at_version(change.head.id, _RESERVED)
    # The first release needs these fields to list the document, and to refuse it by its format.
    columns = search_fields(head)["_search"] | {"revision": 0, "pending": 0, "errors": 0, "due_at": None}
    fields = {"id": head.id, "schema_version": head.schema_version, "journal": [], "_search": columns}
    stored: Document | None
    stored = {
        **reserved,
        **fields,
        "memories": {},
        "_incarnation": secrets.token_hex(12),
        **reservation_mark(),
        **owner_mark(head),
    }
    if not await connection.insert("sessions", stored):
        await connection.update(reserved, {"$set": reservation_mark()})
        stored = await connection.find_one("sessions", reserved, None)
    return stored is not None and await _rewrite(connection, change, stored)


async def _rewrite(connection: Connection, change: Change, stored: Document) -> bool:
    """Replace the document `stored` by the one that follows it, if it has not changed since it was read."""
    head, base = change.head, Version(stored["revision"], stored["commit_id"])
    # The incarnation is checked too. The same session may have been deleted and copied back, without the
    # parts that `stored` lists.
    unchanged = at_version(head.id, base) | {"_incarnation": stored.get("_incarnation")}
    incarnation = stored.get("_incarnation") or secrets.token_hex(12)
    commits = [*await _tail_of(stored), *change.commits]
    if not (_needs_parts(change) or "_sealed" in stored):
        return await connection.replace(unchanged, await _unsealed(head, commits, incarnation))
    groups, parts = await seal(head.id, incarnation, base, commits)
    shown, shown_from = await _shown_after_seal(head, commits, stored)
    document = await _unsealed(head, [], incarnation) | {
        "_sealed": to_json(
            Sealed(head.revision, head.outline.lengths if head.outline else {}, shown_from)
        ).decode(),
        "_parts": [*stored.get("_parts", ()), *[group.entry for group in groups]],
        "_shown": shown,
    }
    await connection.create_indexes("parts", PART_INDEXES)
    for part in parts:
        # If it is there, an earlier send of this change wrote it.
        await connection.insert("parts", part | owner_mark(head))
    # An error leaves the parts alone, because the write may have landed, or may yet.
    if await connection.replace(unchanged, document):
        return True
    with suppress(StoreUnavailable):  # Then a sweep removes them.
        await remove_orphans(connection, parts, headless_before=float("inf"))
    return False


async def _unsealed(head: Head, tail: Sequence[CommitRecords], incarnation: str) -> Document:
    document = await whole_document(head, tail) | search_fields(head)
    if head.schema_version > 1:
        document |= {"_incarnation": incarnation, "_shown": await shown_in(head, tail)}
    return document


async def _tail_of(stored: Document) -> list[CommitRecords]:
    commits = []
    for count, row in enumerate((await rows_of(stored, EVERY_REVISION)).values(), 1):
        commits.append(parse_stored(CommitRecords, row))
        if count % COMMITS_AT_ONCE == 0:
            await asyncio.sleep(0)
    revisions = [entry.revision for commit in commits for entry in commit.journal]
    expected = range(Sealed.of(stored).revision + 1, stored["revision"] + 1)
    if revisions != list(expected) or len(commits) != len(expected):
        raise damaged(stored["_id"], "it lacks some of its commits")
    return commits


async def _shown_after_seal(
    head: Head, commits: Sequence[CommitRecords], stored: Document
) -> tuple[Shown, dict[str, int]]:
    """Return the new `_shown`, and `Sealed.shown_from`. The smallest windows are kept, while they fit."""
    sealed, old_windows, fresh = Sealed.of(stored), windows_of(stored), await shown_in(head, commits)
    starts, copies, sizes = window_starts(head), Shown(), dict[str, int]()
    for name, start in starts.items():
        # A window that moved back takes in sealed messages of which there is no copy.
        if not (sealed.revision and name in old_windows and start < old_windows[name]["start"]):
            old = stored.get("_shown", {}).get(field_name(name), {})
            copies[name] = {run: text for run, text in old.items() if int(run[1:]) >= start}
            copies[name] |= fresh.get(field_name(name), {})
            sizes[name] = sum(len(text.encode()) for text in copies[name].values())
    end = head.outline.next_message_number if head.outline else EVERY_REVISION.stop
    shown, shown_from, room = Shown(), dict.fromkeys(starts, end), _MOST_SHOWN_BYTES
    for name in sorted(sizes, key=sizes.__getitem__):
        if (room := room - sizes[name]) >= 0:
            shown[field_name(name)], shown_from[name] = copies[name], sealed.shown_from.get(name, 0)
    return shown, {name: number for name, number in shown_from.items() if number > starts[name]}
