"""What every part of the service needs for one request: the engine, the actor, and the first checks."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from picoflow.document.json_values import canonical, digest
from picoflow.document.snapshot import Snapshot
from picoflow.engine import Engine
from picoflow.http.access import AuthenticatedRequest, Operation
from picoflow.runtime.tasks import BackgroundTasks

T = TypeVar("T")


class Versioned(NamedTuple, Generic[T]):
    """A result, and the revision of the session that it shows. That is None if it does not show one."""

    value: T
    revision: int | None


@dataclass(frozen=True)
class RequestContext:
    """One authenticated request, and the engine that serves it."""

    engine: Engine
    auth: AuthenticatedRequest
    tasks: BackgroundTasks
    """Where changes run, so that they finish even if the client disconnects."""

    async def load_authorized(self, operation: Operation, session_id: str) -> Snapshot:
        """Load a session's latest revision, and refuse an operation that the actor may not do to it."""
        snapshot = await self.engine.queries.snapshot(session_id)
        await self.auth.require(operation, snapshot.head)
        return snapshot

    async def authorize_creation(self, flow: str) -> Mapping[str, Any] | None:
        """Check that the actor may start a session, and return the `context` that it starts with."""
        await self.auth.require_creator(flow)
        return await self.auth.new_session_context()

    def private_id(self, *parts: str) -> str:
        """Derive a session id from names that the client chose. No other actor's names lead to it."""
        return digest(canonical([self.auth.actor.tenant, self.auth.actor.id, *parts]))[:32]
