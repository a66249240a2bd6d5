"""The operator's view of all that a session has recorded."""

from collections.abc import Callable
from typing import TypeVar

from starlette.concurrency import run_in_threadpool

from picoflow.document.session import Session
from picoflow.errors import SessionNotFound
from picoflow.http.service.context import RequestContext, Versioned
from picoflow.operations.explain import Explanation, explain
from picoflow.operations.redaction import redact

T = TypeVar("T")


class InspectionService:
    """What the actor of one request can read if they may "inspect" a session."""

    def __init__(self, context: RequestContext) -> None:
        self._context, self._engine = context, context.engine

    async def get_document(self, session_id: str, *, revision: int | None, redacted: bool) -> Session:
        """Return the whole session, as it is now or as it was at `revision`."""
        whole = await self._inspect(session_id)

        def build() -> Session:
            session = whole.at(revision) if revision else whole
            return redact(session) if redacted else session

        return await run_in_threadpool(build)  # A long session would stall the event loop.

    async def get_explanation(self, session_id: str) -> Versioned[Explanation]:
        return await self.get_part(session_id, lambda session: explain(session, text=True))

    async def get_part(self, session_id: str, part_of: Callable[[Session], T]) -> Versioned[T]:
        """Return what a function makes of the whole session."""
        session = await self._inspect(session_id)
        return Versioned(await run_in_threadpool(part_of, session), session.revision)

    async def _inspect(self, session_id: str) -> Session:
        """Load the whole of a session, once the actor is known to be allowed to inspect it."""
        snapshot = await self._context.load_authorized("inspect", session_id)
        session = await self._engine.queries.session(session_id)
        if session.journal[0].commit_id != snapshot.outline.first_commit_id:
            raise SessionNotFound(session_id)  # It was deleted meanwhile, and its id used again.
        return session
