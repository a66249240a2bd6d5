"""Reading sessions, for the engine's callers and for picoflow's own front ends. Nothing here writes."""

import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from typing import TypeVar

from picoflow.document.json_values import check_name
from picoflow.document.records import Actor
from picoflow.document.session import Session
from picoflow.document.snapshot import Snapshot
from picoflow.errors import InvalidInput, SessionNotFound
from picoflow.search import PROFILE_FLOW, check_not_a_profile
from picoflow.sessions import loader
from picoflow.sessions.heads import search_exactly, wants_marks
from picoflow.sessions.inbox import Inbox, InboxItem, Order
from picoflow.sessions.repository import SessionRepository
from picoflow.store import PendingApproval, Query, Summary

T = TypeVar("T")


class SessionQueries:
    """The read-only side of a repository. It shares the repository's cache."""

    def __init__(self, repository: SessionRepository) -> None:
        self._repository = repository

    async def snapshot(self, session_id: str) -> Snapshot:
        """The latest revision, at no cost in copying. The cache holds it too, so no user's code may get
        it.
        """
        return await self._repository.load(check_name(session_id, "session_id"))

    async def session(self, session_id: str) -> Session:
        """A copy of the whole session, which shares nothing with the cache."""
        check_not_a_profile(check_name(session_id, "session_id"))
        stored = await self._repository.store.load(session_id)
        if stored is None:
            raise SessionNotFound(session_id)
        return Session.from_change(await loader.parse_whole(stored, session_id))

    async def read(self, snapshot: Snapshot, question: Callable[[Snapshot], T]) -> T:
        """Ask a snapshot about its history. See `SessionRepository.read`."""
        return await self._repository.read(snapshot, question)

    async def ask(self, session_id: str, question: Callable[[Snapshot], T]) -> T:
        """Do as `read` does, with the session's latest revision."""
        return await self.read(await self.snapshot(session_id), question)

    async def follow(self, snapshot: Snapshot, seconds: float) -> AsyncGenerator[Snapshot, None]:
        """Yield `snapshot`, and then the session's latest revision whenever it changes, for `seconds`.

        Raises:
            SessionNotFound: The session was deleted, even if its id is in use again.
        """
        deadline = time.monotonic() + seconds
        with self._repository.watch.listen(snapshot.head.id, snapshot.head.commit_id) as listener:
            yield snapshot
            while (left := deadline - time.monotonic()) > 0:
                await listener.wait(left)
                snapshot = await self._repository.reload(snapshot)
                if snapshot.head.commit_id != listener.commit_id:
                    listener.commit_id = snapshot.head.commit_id
                    yield snapshot

    async def search(self, query: Query) -> list[Summary]:
        """One page of the sessions that match. Only the last page is shorter than the query's limit."""
        store = self._repository.store
        if query.flow == PROFILE_FLOW:
            return []
        if not wants_marks(query):
            page = await store.search(query)
            if all(summary.flow != PROFILE_FLOW for summary in page):
                return list(page)
        found: list[Summary] = []
        async for summary in search_exactly(store, query):
            found.append(summary)
            if len(found) == query.limit:
                break
        return found

    def pending_approvals(
        self, by: Actor | None, order: Order, after: PendingApproval | None
    ) -> AsyncIterator[InboxItem]:
        """Each approval that waits for a decision. With `by`, only those that they may decide."""
        if after and order != "oldest":
            raise InvalidInput(
                'Only the order "oldest" has pages, because "newest" changes with every commit. Ask for '
                "that order, or for a higher limit."
            )
        inbox = Inbox(self._repository.store, by, self._repository.now())
        return inbox.oldest_first(after) if order == "oldest" else inbox.newest_first()
