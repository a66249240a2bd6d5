"""Reading sessions, for the engine's callers and for picoflow's own front ends. Nothing here writes."""

from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from typing import TypeVar

from picoflow.actions.approvals import may_decide
from picoflow.document.action_index import ActionIndex
from picoflow.document.actions import ApprovalRequest
from picoflow.document.change import Version
from picoflow.document.head import Head
from picoflow.document.json_values import check_name
from picoflow.document.records import Actor
from picoflow.document.session import Session
from picoflow.document.snapshot import Snapshot
from picoflow.errors import IncompatibleSession, InvalidDocument, SessionNotFound
from picoflow.exception_log import log_background_error
from picoflow.sessions import loader
from picoflow.sessions.repository import SessionRepository
from picoflow.store import Query, Store, Summary, search_all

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
        check_name(session_id, "session_id")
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

    async def search(self, query: Query) -> list[Summary]:
        return list(await self._repository.store.search(query))

    async def pending_approvals(self, by: Actor | None) -> AsyncIterator[tuple[Head, ApprovalRequest]]:
        """Each approval that waits for a decision, with its session's head. With `by`, those they may
        decide.
        """
        store, now, query = self._repository.store, self._repository.now(), Query(pending_approval=True)
        if by:
            query = replace(query, tenant=by.tenant or "", owner=None if by.roles else by.id)
        async for summary in search_all(store, query):
            if head := await head_of(store, summary):
                for approval in ActionIndex(head).pending_approvals():
                    if now < approval.expires_at and (by is None or may_decide(head, approval, by)):
                        yield head, approval


async def head_of(store: Store, summary: Summary) -> Head | None:
    """A fresh head for a search result, without its history. It is None if it is gone or cannot be read."""
    try:
        change = await store.load(summary.id, after=Version(summary.revision, summary.commit_id))
        if change:
            loader.check_id(change, summary.id)
        return change.head if change else None
    except (IncompatibleSession, InvalidDocument) as error:
        log_background_error(summary.id, error)
        return None
