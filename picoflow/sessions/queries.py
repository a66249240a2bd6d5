"""Reading sessions, for the engine's callers and for picoflow's own front ends. Nothing here writes."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import replace

from picoflow.actions.approvals import may_decide
from picoflow.document.actions import ActionIndex, ApprovalRequest
from picoflow.document.change import Change, Version
from picoflow.document.head import Head
from picoflow.document.json_values import check_name
from picoflow.document.records import Actor
from picoflow.document.session import Session
from picoflow.document.snapshot import Snapshot
from picoflow.errors import IncompatibleSession, InvalidDocument
from picoflow.exception_log import log_background_error
from picoflow.sessions.repository import SessionRepository
from picoflow.store import Query, Store, Summary, search_all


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
        snapshot, commits = await self.snapshot(session_id), []
        for revision in range(1, snapshot.revision + 1):
            commits.append(snapshot.copy_of_records_at(revision))
            if revision % 50 == 0:
                await asyncio.sleep(0)  # A large session must not stall the other sessions' streams.
        return Session.from_change(Change(Head.model_validate_json(snapshot.head.model_dump_json()), commits))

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
        if change and change.head.id != summary.id:
            raise InvalidDocument(f'Stored session "{summary.id}" is damaged: it holds another id.')
        return change.head if change else None
    except (IncompatibleSession, InvalidDocument) as error:
        log_background_error(summary.id, error)
        return None
