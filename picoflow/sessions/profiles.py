"""An owner's profile in the store, and applying a turn's change to it once.

A profile is saved through the five methods that every `Store` has, as a head with a reserved id. So it gets
the same revision check as a session, and passes through any wrapper that encrypts or reroutes sessions. The
bundled stores know such an id, and keep it apart from the sessions.

The head's `state` has the profile's fields, and its `context` has a `_Ledger`.
"""

from datetime import datetime
from functools import partial
from typing import Any

from pydantic import AwareDatetime, ValidationError
from pydantic_core import from_json

from picoflow.backoff import AFTER_LOST_RACE
from picoflow.document import patch, prompts
from picoflow.document.change import Change, Version
from picoflow.document.draft import Draft, random_id
from picoflow.document.head import Head
from picoflow.document.journal import CommitRecords, JournalEntry
from picoflow.document.records import Record, Usage
from picoflow.document.snapshot import Snapshot
from picoflow.document.waiting import ProfileChange
from picoflow.errors import InvalidDocument, SessionConflict, SessionNotFound
from picoflow.search import PROFILE_FLOW, PROFILE_STEP, profile_id
from picoflow.sessions.heads import head_by_id
from picoflow.sessions.repository import SessionRepository, despite_blips
from picoflow.store import Store

_MOST_RACES = 50
_MOST_MARKS = 16
"""With more marks than this, each update drops the oldest that are no longer needed."""
_MOST_ANCESTORS = 32


class _Ledger(Record):
    """What a profile remembers of the changes that made it."""

    marks: dict[str, int] = {}
    """A *mark* for each session that has lately changed it: the revision of the change applied last."""
    set_at: dict[str, AwareDatetime] = {}
    """For each field, the time of the latest turn that set it."""
    ancestors: list[str] = []
    """The commit ids of its latest earlier revisions, by which a stale copy in another store is known."""


async def load_profile(store: Store, owner: str, tenant: str | None) -> Head | None:
    """Return the head that holds an owner's profile, or None if no field of it has been set."""
    profile = await load_profile_by_id(store, profile_id(owner, tenant))
    return profile if profile and profile.state else None


async def load_profile_by_id(store: Store, stored_id: str) -> Head | None:
    """Return a profile's head, even an empty one. Raises `InvalidDocument` if it is damaged."""
    try:
        if (stored := await despite_blips(partial(store.load, stored_id))) is None:
            return None
        if (stored.head.id, stored.head.flow) == (stored_id, PROFILE_FLOW):
            _Ledger.model_validate(stored.head.context)
            return stored.head
    except (InvalidDocument, ValidationError):
        pass
    raise InvalidDocument(
        f'The stored profile "{stored_id}" is damaged. Repair it, or delete it from the database.'
    )


def descends_from(profile: Head, earlier: Head) -> bool:
    """Return whether `earlier` is known to be an earlier revision of this very profile."""
    return earlier.commit_id in _Ledger.model_validate(profile.context).ancestors


async def save_profile(store: Store, head: Head, earlier: Head | None) -> bool:
    """Save a profile's head if the store still has `earlier`, and return whether it was saved."""
    # A store may want a commit for each revision. They have no patches, so that no old value is kept.
    entries = [
        JournalEntry(
            revision=revision,
            commit_id=head.commit_id if revision == head.revision else random_id(),
            at=head.updated_at,
            kind="profile",
            patch=[],
        )
        for revision in range(earlier.revision + 1 if earlier else 1, head.revision + 1)
    ]
    change = Change(head, [CommitRecords(journal=(entry,)) for entry in entries])
    return await despite_blips(partial(store.save, change, expected=_version(earlier) if earlier else None))


async def apply_profile_change(repository: SessionRepository, snapshot: Snapshot) -> Snapshot:
    """Apply the session's waiting change to the profile, and commit that it is done. Return the session.

    That has no change waiting, unless it is a copy. A turn on top of one would carry it into its own.
    """
    head = snapshot.head
    while (change := snapshot.head.profile_change) and head.owner is not None and not head.origin:
        snapshot = await _apply(repository, snapshot, change, profile_id(head.owner, head.tenant))
        snapshot, _ = await repository.commit_with_retry(snapshot, "profile", partial(_done, change=change))
    return snapshot


async def _apply(
    repository: SessionRepository, snapshot: Snapshot, change: ProfileChange, stored_id: str
) -> Snapshot:
    """See that the profile has the change, and return the session as it was last seen.

    The profile is read before the session, and saved only if it has not changed since. Two things follow:

    - If the change still waits, the marks tell whether it was applied, since none is dropped before then.
    - Nothing is written for a forgotten owner, whose sessions are deleted before their profile. A save that
      creates a profile has no such check, so it creates an empty one.
    """
    store = repository.store
    for losses in range(_MOST_RACES):
        profile = await load_profile_by_id(store, stored_id)
        try:
            snapshot = await repository.reload(snapshot)
        except SessionNotFound:
            if profile and not profile.state:
                await store.delete(stored_id, expected=_version(profile))
            raise
        if snapshot.head.profile_change != change:
            return snapshot
        if profile is None:
            await save_profile(store, _empty(stored_id, repository.now()), None)
            continue
        if _Ledger.model_validate(profile.context).marks.get(_mark_of(snapshot), 0) >= change.revision:
            return snapshot
        if await save_profile(store, await _updated(repository, profile, snapshot, change), profile):
            return snapshot
        await AFTER_LOST_RACE.wait(losses)
    raise SessionConflict(
        f'The turn was saved, but the profile of session "{snapshot.head.id}" is changing too fast to take '
        "its change. A worker will apply it."
    )


def _done(draft: Draft, change: ProfileChange) -> None:
    if draft.head.profile_change == change:
        draft.head.profile_change = None
        draft.mark_continuation_of(draft.base.entry_at(change.revision).follows or change.revision)


def _mark_of(snapshot: Snapshot) -> str:
    """The first commit's id tells the session from an earlier one that had its id."""
    return f"{snapshot.outline.first_commit_id}/{snapshot.head.id}"


def _version(profile: Head) -> Version:
    return Version(profile.revision, profile.commit_id)


def _empty(stored_id: str, now: datetime) -> Head:
    return Head(
        id=stored_id,
        flow=PROFILE_FLOW,
        step=PROFILE_STEP,
        revision=1,
        commit_id=random_id(),
        created_at=now,
        updated_at=now,
        usage=Usage(),
    )


async def _updated(
    repository: SessionRepository, profile: Head, snapshot: Snapshot, change: ProfileChange
) -> Head:
    ledger, fields = _Ledger.model_validate(profile.context), change.fields
    # A change can come late, as after a crash. It yields to a value that a later turn set. If its own turn
    # saw that value, it is the later one whatever the clocks say.
    if later := [name for name in fields if ledger.set_at.get(name, change.at) > change.at]:
        seen = await repository.read(snapshot, partial(_profile_as_read, revision=change.revision))
        newer = {n for n in later if n not in seen or not patch.same(seen[n], profile.state.get(n))}
        fields = {name: value for name, value in fields.items() if name not in newer}
    marks = await _marks_to_keep(repository.store, ledger.marks)
    marks.pop(_mark_of(snapshot), None)  # It moves to the end, with the newest.
    ledger = _Ledger(
        marks=marks | {_mark_of(snapshot): change.revision},
        set_at=ledger.set_at | {name: change.at for name in fields if name not in later},
        ancestors=[*ledger.ancestors, profile.commit_id][-_MOST_ANCESTORS:],
    )
    return profile.model_copy(
        update={
            "revision": profile.revision + 1,
            "commit_id": random_id(),
            "updated_at": repository.now(),
            "state": profile.state | fields,
            "context": ledger.model_dump(mode="json"),
        }
    )


def _profile_as_read(snapshot: Snapshot, revision: int) -> dict[str, Any]:
    keys = [reading.value for reading in snapshot.entry_at(revision).readings if reading.of == "profile"]
    text = prompts.rebuild(keys[0], snapshot.stored_prompt) if keys else None
    return dict(from_json(text or "{}"))


async def _marks_to_keep(store: Store, marks: dict[str, int]) -> dict[str, int]:
    kept = dict(marks)
    for mark in list(marks)[:-_MOST_MARKS]:
        head = await head_by_id(store, mark.partition("/")[2])
        if not (head and head.profile_change and head.profile_change.revision <= marks[mark]):
            del kept[mark]
    return kept
