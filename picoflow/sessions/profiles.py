"""An owner's profile in the store, and applying a turn's change to it once.

A profile is saved through the five methods that every `Store` has, as a head with a reserved id. So it gets
the same revision check as a session, and passes through any wrapper that encrypts or reroutes sessions. The
bundled stores know such an id, and keep it apart from the sessions.

The head's `state` has the profile's fields. Its `context` has a *mark* for each session that has lately
changed it: the revision of the change that was applied last.
"""

from typing import Any

from picoflow.backoff import AFTER_LOST_RACE
from picoflow.document.change import Change, Version
from picoflow.document.draft import Draft, random_id
from picoflow.document.head import Head
from picoflow.document.journal import CommitRecords, JournalEntry
from picoflow.document.records import Usage
from picoflow.document.snapshot import Snapshot
from picoflow.document.waiting import ProfileChange
from picoflow.errors import SessionConflict, SessionNotFound
from picoflow.search import PROFILE_FLOW, profile_id
from picoflow.sessions.heads import head_by_id
from picoflow.sessions.repository import SessionRepository
from picoflow.store import Store

_MOST_RACES = 50
_MOST_MARKS = 16
"""With more marks than this, each update drops the oldest that are no longer needed."""


async def load_profile(store: Store, owner: str, tenant: str | None) -> Head | None:
    stored = await store.load(profile_id(owner, tenant))
    return stored.head if stored else None


async def apply_profile_change(repository: SessionRepository, snapshot: Snapshot) -> Snapshot:
    """Apply the session's waiting change to the profile, and commit that it is done. Return the session."""
    change, owner, store = snapshot.head.profile_change, snapshot.head.owner, repository.store
    if change is None or owner is None or snapshot.head.origin:
        return snapshot
    created: Head | None = None
    try:
        for losses in range(_MOST_RACES):
            # The profile is read first. If the change is still waiting after that, this profile's marks tell
            # whether it was applied, because a mark is dropped only once its change no longer waits.
            profile = await load_profile(store, owner, snapshot.head.tenant)
            snapshot = await repository.reload(snapshot)
            if snapshot.head.profile_change != change:
                return snapshot
            if profile and profile.context.get(_mark_of(snapshot), 0) >= change.revision:
                break
            updated = await _updated(repository, profile, snapshot, change)
            if await store.save(updated, expected=_version(profile) if profile else None):
                created = None if profile else updated.head
                break
            await AFTER_LOST_RACE.wait(losses)
        else:
            raise SessionConflict(f'The profile of session "{snapshot.head.id}" is changing too fast.')
        snapshot, _ = await repository.commit_with_retry(
            snapshot, "profile", lambda draft: _done(draft, change)
        )
    except SessionNotFound:
        if created:  # The owner may have been forgotten meanwhile, and this must not bring the profile back.
            await store.delete(created.id, expected=_version(created))
        raise
    return snapshot


def _done(draft: Draft, change: ProfileChange) -> None:
    if draft.head.profile_change == change:
        draft.head.profile_change = None
        draft.mark_continuation_of(draft.base.entry_at(change.revision).follows or change.revision)


def _mark_of(snapshot: Snapshot) -> str:
    """The first commit's id tells the session from an earlier one that had its id."""
    return f"{snapshot.outline.first_commit_id}/{snapshot.head.id}"


def _version(profile: Head) -> Version:
    return Version(profile.revision, profile.commit_id)


async def _updated(
    repository: SessionRepository, profile: Head | None, snapshot: Snapshot, change: ProfileChange
) -> Change:
    now, session = repository.now(), snapshot.head
    marks = await _marks_to_keep(repository.store, profile.context) if profile else {}
    marks.pop(_mark_of(snapshot), None)
    head = Head(
        id=profile_id(session.owner or "", session.tenant),
        flow=PROFILE_FLOW,
        step="profile",
        revision=profile.revision + 1 if profile else 1,
        commit_id=random_id(),
        created_at=profile.created_at if profile else now,
        updated_at=now,
        state=(profile.state if profile else {}) | change.fields,
        context=marks | {_mark_of(snapshot): change.revision},
        usage=Usage(),
    )
    # The entry has no patch, so that no store keeps the values which the owner has since changed.
    entry = JournalEntry(revision=head.revision, commit_id=head.commit_id, at=now, kind="profile", patch=[])
    return Change(head, [CommitRecords(journal=(entry,))])


async def _marks_to_keep(store: Store, marks: dict[str, Any]) -> dict[str, Any]:
    kept = dict(marks)
    for mark in list(marks)[:-_MOST_MARKS]:
        head = await head_by_id(store, mark.partition("/")[2])
        if not (head and head.profile_change and head.profile_change.revision <= marks[mark]):
            del kept[mark]
    return kept
