"""Deleting all that a store has of one owner."""

from picoflow.document.change import Version
from picoflow.errors import IncompatibleSession, InvalidDocument, SessionConflict
from picoflow.search import profile_id
from picoflow.sessions.repository import SessionRepository
from picoflow.store import Query, Store, offers, search_all

_MOST_ROUNDS = 20

_Found = tuple[str, Version | None]
"""A session's id and version. It has no version if the search could not read its row."""


async def forget_owner(repository: SessionRepository, owner: str, tenant: str | None) -> int:
    """Delete an owner's sessions and then their profile, and return how many sessions that was.

    The sessions go first, so that none is left to write the profile again. One that begins meanwhile may have
    read the old profile, so all is repeated until a search after the profile's deletion finds nothing new.
    """
    store, deleted, seen, kept = repository.store, 0, set[_Found](), list[str]()
    found = await _find(store, owner, tenant)
    for _ in range(_MOST_ROUNDS):
        for session_id, version in found:
            if version and await repository.delete(session_id, expected=version):
                deleted += 1
            elif (is_theirs := await _is_theirs(store, (session_id, version), owner, tenant)) is None:
                kept.append(session_id)
            elif is_theirs:
                deleted += await repository.delete(session_id)
        await store.delete(profile_id(owner, tenant))
        seen.update(found)  # A store's index may lag, and list a session for a while after it has gone.
        listed = await _find(store, owner, tenant)
        if not (found := [each for each in listed if each not in seen]):
            if left := [session_id for session_id in kept if (session_id, None) in listed]:
                raise InvalidDocument(
                    f"These damaged sessions may be the owner's, and were kept: {', '.join(left)}. "
                    "Delete them by their ids, with force. All else was deleted."
                )
            return deleted
    raise SessionConflict("The owner keeps starting sessions. Stop their requests, and forget them again.")


async def _is_theirs(store: Store, found: _Found, owner: str, tenant: str | None) -> bool | None:
    """Look again at a session that is damaged or has changed, since its id may be someone else's by now.

    The answer is None if nothing tells whose it is.
    """
    session_id, version = found
    try:
        stored = await store.load(session_id)
        return stored is not None and (stored.head.owner, stored.head.tenant) == (owner, tenant)
    except (IncompatibleSession, InvalidDocument):
        # A row that names no owner is theirs only by the word of a search that no wrapper has changed.
        return True if version or offers(store, "search_due") else None


async def _find(store: Store, owner: str, tenant: str | None) -> list[_Found]:
    """A store may ignore a filter, so its results are filtered again."""
    unreadable: dict[str, str] = {}
    found: list[_Found] = [
        (each.id, Version(each.revision, each.commit_id))
        async for each in search_all(store, Query(owner=owner, tenant=tenant or ""), unreadable)
        if (each.owner, each.tenant) == (owner, tenant)
    ]
    return found + [(session_id, None) for session_id in unreadable]
