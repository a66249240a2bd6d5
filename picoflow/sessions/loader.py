"""Reading from a store as little of a session as is needed, or all of it if the store cannot do less."""

import asyncio
from collections.abc import Sequence

from pydantic import TypeAdapter, ValidationError

from picoflow.document.change import Change, Excerpt, Selection, damaged, parse_stored
from picoflow.document.head import Head
from picoflow.document.history import NotLoaded
from picoflow.document.journal import CommitRecords
from picoflow.document.json_values import size_of
from picoflow.document.outline import LISTS
from picoflow.document.packing import pack, unpack
from picoflow.document.records import Message
from picoflow.document.session import head_after
from picoflow.document.snapshot import Snapshot
from picoflow.errors import InvalidDocument, SessionNotFound
from picoflow.store import ExcerptStore, Store

_ROWS_AT_ONCE = 50
"""How many commits are parsed between pauses. A large session must not stall the other sessions' streams."""
_CHARACTERS_AT_ONCE = 300_000
"""The same for messages."""
_MOST_TO_CATCH_UP = 64
"""A snapshot that is more commits behind than this is dropped, and the session is loaded afresh."""
_ROWS_IN_A_FETCH = 500

_MESSAGES = TypeAdapter(list[Message], config={"defer_build": True})


async def load_whole(store: Store, session_id: str, known: Snapshot | None) -> Snapshot | None:
    """Load every commit that `known` lacks, with the method that all stores have."""
    change = await store.load(session_id, after=known.version if known else None)
    if change is None:
        return None
    if known and not change.rows:
        return known
    check_id(change, session_id)
    if _lost_its_outline(change.head):
        if len(change.rows) < change.head.revision:
            return await load_whole(store, session_id, None)
        return Snapshot.of(pack(unpack(await parse_whole(change, session_id))))
    return await _extended(known if known and len(change.rows) != change.head.revision else None, change)


async def load_recent(
    store: ExcerptStore, session_id: str, known: Snapshot | None, *, messages: bool, keys: Sequence[str]
) -> Snapshot | None:
    """Load the head, the commits with these keys and, with `messages`, those that a model may see.

    With `keys`, the messages come only if the session was not known and no commit has any of the keys.
    """
    if known and known.head.outline is None:
        return await load_whole(store, session_id, known)
    selection = Selection(
        known=known.version if known else None,
        revisions=range(known.revision + 1, known.revision + 1 + _MOST_TO_CATCH_UP) if known else range(0),
        keys=keys,
        messages=messages and not (known and (keys or known.windows is not None)),
        unless_found=bool(keys),
    )
    if (excerpt := await store.load_excerpt(session_id, selection)) is None:
        return None
    if (snapshot := await _brought_up_to_date(known, excerpt, session_id)) is None:
        return await load_whole(store, session_id, None)
    if keys:
        await _fill(snapshot, excerpt, keys)
        if known or excerpt.rows:
            return snapshot
    if selection.messages:
        return snapshot.with_messages(await _parse_messages(excerpt.messages))
    if messages and snapshot.windows is None:  # The known snapshot had them, and turned out to be of no use.
        return await load_recent(store, session_id, snapshot, messages=True, keys=())
    return snapshot


async def fetch(store: ExcerptStore, snapshot: Snapshot, missing: NotLoaded) -> None:
    """Add commits to a snapshot's history. Raises `SessionNotFound` if the store no longer has that
    history.
    """
    session_id, wanted = snapshot.head.id, missing.revisions
    for start in range(0, len(wanted) or 1, _ROWS_IN_A_FETCH):
        revisions = wanted[start : start + _ROWS_IN_A_FETCH]
        selection = Selection(known=snapshot.version, revisions=revisions, keys=missing.keys)
        excerpt = await store.load_excerpt(session_id, selection)
        if excerpt is None or not excerpt.continues:
            raise SessionNotFound(session_id)
        if not all(revision in excerpt.rows for revision in revisions):
            raise _lacks_commits(session_id)
        await _fill(snapshot, excerpt, missing.keys)


async def parse_whole(stored: Change, session_id: str) -> Change:
    """Parse all that a store loaded of a session, into models that nothing else holds."""
    check_id(change := Change.from_json(stored.head_json, stored.rows), session_id)
    commits: list[CommitRecords] = []
    for start in range(0, len(change.rows), _ROWS_AT_ONCE):
        await asyncio.sleep(0)
        commits += [parse_stored(CommitRecords, row) for row in change.rows[start : start + _ROWS_AT_ONCE]]
    if [entry.revision for each in commits for entry in each.journal] != [
        *range(1, change.head.revision + 1)
    ]:
        raise _lacks_commits(session_id)
    if _lost_its_outline(head := change.head):
        rebuilt = head_after(commit.journal[0] for commit in commits)
        head = head.model_copy(update={name: getattr(rebuilt, name) for name in ("schema_version", *LISTS)})
    return Change(head, commits)


def _lost_its_outline(head: Head) -> bool:
    """Return whether a store kept only the fields of format 1, as one with a column for each would.

    Such a head cannot say what has left it, so its lists are rebuilt from the journal.
    """
    return head.schema_version > 1 and head.outline is None


def check_id(change: Change, session_id: str) -> None:
    if change.head.id != session_id:  # Its commits would be saved to the session that it is a copy of.
        raise InvalidDocument(f'Stored session "{session_id}" is damaged: it holds another id.')


async def _brought_up_to_date(known: Snapshot | None, excerpt: Excerpt, session_id: str) -> Snapshot | None:
    """Return the snapshot of the excerpt's head, or None if that is in format 1."""
    if excerpt.head_json is None:
        return known
    check_id(change := Change.from_json(excerpt.head_json, []), session_id)
    head = change.head
    if head.outline is None:
        return None
    if not (known and excerpt.continues) or head.revision - known.revision > _MOST_TO_CATCH_UP:
        return Snapshot.of_head(head, head.outline, size_of(excerpt.head_json))
    later = range(known.revision + 1, head.revision + 1)
    change.rows = [excerpt.rows[revision] for revision in later if revision in excerpt.rows]
    return await _extended(known, change)


async def _extended(known: Snapshot | None, change: Change) -> Snapshot:
    snapshot = known or Snapshot.empty(change.head)
    for start in range(0, len(change.rows), _ROWS_AT_ONCE):
        if start:
            await asyncio.sleep(0)
        snapshot = snapshot.extend_from_rows(change, change.rows[start : start + _ROWS_AT_ONCE])
    if snapshot.revision != change.head.revision:
        raise _lacks_commits(change.head.id)
    return snapshot


async def _fill(snapshot: Snapshot, excerpt: Excerpt, keys: Sequence[str]) -> None:
    rows = list(excerpt.rows.items())
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        if start:
            await asyncio.sleep(0)
        snapshot.history.fill(rows[start : start + _ROWS_AT_ONCE])
    snapshot.history.looked_up.update(keys)


async def _parse_messages(arrays: Sequence[str]) -> list[Message]:
    messages, parsed = list[Message](), 0
    for text in arrays:
        if parsed > _CHARACTERS_AT_ONCE:
            parsed = 0
            await asyncio.sleep(0)
        parsed += len(text)
        try:
            messages += _MESSAGES.validate_json(text)
        except ValidationError as error:
            raise damaged(error) from None
    return messages


def _lacks_commits(session_id: str) -> InvalidDocument:
    return InvalidDocument(f'Stored session "{session_id}" lacks some of its commits.')
