"""The engine's one way to load a session, and its one way to commit to it."""

from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime
from functools import partial
from typing import TypeVar

from picoflow.backoff import AFTER_LOST_RACE, AFTER_STORE_ERROR
from picoflow.document.change import Change, Version
from picoflow.document.draft import Draft
from picoflow.document.history import NotLoaded
from picoflow.document.journal import Kind
from picoflow.document.snapshot import Snapshot
from picoflow.errors import InvalidDocument, SessionConflict, SessionNotFound, StoreUnavailable
from picoflow.search import check_not_a_profile
from picoflow.sessions import loader
from picoflow.sessions.cache import SnapshotCache
from picoflow.sessions.watch import StoreWatch
from picoflow.store import Store, StoreTimeout, offers

T = TypeVar("T")

_MOST_SENDS = 3
"""How often one save or fetch is sent to a store that fails."""
_MOST_RACES = 50
"""How often `commit_with_retry` may lose the revision check."""


class SessionRepository:
    """A store behind a cache. Every load asks the store for what is new, so the cache is never stale."""

    def __init__(self, store: Store, now: Callable[[], datetime], cache_bytes: int) -> None:
        self.store, self.now = store, now
        self.watch = StoreWatch(store)
        self._cache = SnapshotCache(cache_bytes)

    async def load_or_none(
        self,
        session_id: str,
        known: Snapshot | None = None,
        *,
        messages: bool = False,
        keys: Sequence[str] = (),
    ) -> Snapshot | None:
        """Return the session's latest revision, with as little of its history as the store allows.

        Args:
            session_id: The session to load.
            known: An earlier snapshot, which spares reading again what it has.
            messages: Whether to load the messages that a model may see.
            keys: The keys of commits that the caller is about to read, to save a second visit to the store.
                If there is such a commit, the messages may be left out.
        """
        check_not_a_profile(session_id)
        known = self._cache.get(session_id) or known
        if offers(store := self.store, "load_excerpt"):
            keys = () if known and known.is_whole else keys
            snapshot = await loader.load_recent(store, session_id, known, messages=messages, keys=keys)
        else:
            snapshot = await loader.load_whole(store, session_id, known)
        if snapshot is None:
            self._cache.evict(session_id)
            return None
        return self._cache.put(snapshot)

    async def load(self, session_id: str, *, messages: bool = False, keys: Sequence[str] = ()) -> Snapshot:
        """The session's latest revision. Raises `SessionNotFound` if there is none."""
        if snapshot := await self.load_or_none(session_id, messages=messages, keys=keys):
            return snapshot
        raise SessionNotFound(session_id)

    async def reload(self, earlier: Snapshot, *, messages: bool = False) -> Snapshot:
        """The same session now. One that was deleted is not found, even if its id is in use again."""
        snapshot = await self.load_or_none(earlier.head.id, earlier, messages=messages)
        if snapshot is None or not snapshot.is_same_session(earlier):
            raise SessionNotFound(earlier.head.id)
        return snapshot

    async def read(self, snapshot: Snapshot, question: Callable[[Snapshot], T]) -> T:
        """Return `question(snapshot)`, fetching the commits that it turns out to need.

        It is asked again after each fetch, so it must change nothing but what it makes itself.
        """
        while True:
            try:
                return question(snapshot)
            except NotLoaded as missing:
                await self.fetch(snapshot, missing)

    async def build(self, draft: Draft) -> Change:
        """Return a draft's commit. That may look up whether a prompt or an attachment is stored already."""
        return await self.read(draft.base, lambda _: draft.build_commit())

    async def fetch(self, snapshot: Snapshot, missing: NotLoaded) -> None:
        """Add to a snapshot the commits that it lacked."""
        if not offers(store := self.store, "load_excerpt"):  # Then every commit was loaded.
            raise InvalidDocument(f'Stored session "{snapshot.head.id}" refers to a commit that it lacks.')
        # A fetch may come after a model was paid or a commit was saved, so one blip must not undo the call.
        await despite_blips(partial(loader.fetch, store, snapshot, missing))
        if cached := self._cache.get(snapshot.head.id):
            self._cache.put(cached)  # It may share the history, which has grown.

    async def try_commit(self, base: Snapshot, change: Change) -> Snapshot | None:
        """Save a change if the session is still at `base`, and return the session just after it.

        The answer is None if the save lost its revision check, which means that another commit came first.
        """
        head = change.head
        # A save that failed may have landed, or may yet. The same change can land only once, so it is resent.
        if await despite_blips(
            partial(self.store.save, change, expected=base.version if base.revision else None)
        ):
            self.watch.wake(head.id)
            return self._cache.put(base.extend(change))
        # An earlier send of this very change may be what came first. Only the commit id can tell.
        stored = await self.load_or_none(head.id, base if base.revision else None)
        if stored is None:
            return None
        if await self.read(stored, lambda now: now.includes(head.revision, head.commit_id)):
            return stored if stored.revision == head.revision else base.extend(change)
        return None

    async def commit_with_retry(
        self, snapshot: Snapshot, kind: Kind, edit: Callable[[Draft], T], *, fresh: bool = True
    ) -> tuple[Snapshot, T]:
        """Commit what `edit` does to a draft, and return the session and what `edit` returned.

        When another commit comes first, `edit` runs again on top of it, so it must do no I/O. Nothing is
        saved if it changes nothing. A snapshot that was not just loaded is not `fresh`. It is tried all the
        same, because a save that lands proves that it was still the latest.
        """

        def build(base: Snapshot) -> tuple[Change | None, T]:
            result = edit(draft := Draft(base, kind, self.now()))
            return None if draft.empty else draft.build_commit(), result

        for losses in range(_MOST_RACES):
            change, result = await self.read(snapshot, build)
            if change is None and fresh:
                return snapshot, result
            if change and (committed := await self.try_commit(snapshot, change)):
                return committed, result
            if fresh:
                await AFTER_LOST_RACE.wait(losses)
            snapshot, fresh = await self.reload(snapshot), True
        raise SessionConflict(f'Session "{snapshot.head.id}" is changing too fast to record a {kind}.')

    async def delete(self, session_id: str, *, expected: Version | None = None) -> bool:
        """Remove a session, if it is at `expected` when that is given. False means that nothing was
        removed.
        """
        check_not_a_profile(session_id)
        if deleted := await self.store.delete(session_id, expected=expected):
            self._cache.evict(session_id)
            self.watch.wake(session_id)
        return deleted


async def despite_blips(send: Callable[[], Awaitable[T]]) -> T:
    """Send a request again if the store fails at once. One that has used up its time is not resent."""
    for failures in range(_MOST_SENDS - 1):
        try:
            return await send()
        except StoreTimeout:
            raise
        except (StoreUnavailable, OSError):
            await AFTER_STORE_ERROR.wait(failures)
    return await send()
