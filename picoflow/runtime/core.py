"""What the parts of one engine share."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, TypeVar

from picoflow.actions import expiry
from picoflow.concurrency import ThreadLimiter
from picoflow.document.head import Head
from picoflow.document.schedule import EXPIRIES, due_work
from picoflow.document.snapshot import Snapshot
from picoflow.errors import IncompatibleSession
from picoflow.exception_log import log_background_error
from picoflow.flow.flow import Flow
from picoflow.limits import Limits
from picoflow.models.protocol import Identity, Model
from picoflow.runtime.locks import SessionLocks
from picoflow.sessions import compatibility
from picoflow.sessions.repository import SessionRepository

T = TypeVar("T")
DepsFactory = Callable[[Identity], AbstractAsyncContextManager[Any]]


@dataclass
class Core:
    flows: dict[str, Flow]
    repository: SessionRepository
    queue: SessionLocks
    limits: Limits
    dispatch: Literal["inline", "worker"]
    model: Model | str | None
    deps: Any
    deps_factory: DepsFactory | None
    tasks: set[asyncio.Task[Any]] = field(default_factory=set)
    """Work that outlives its caller, and that closing the engine waits for."""
    late: set[asyncio.Task[Any]] = field(default_factory=set)
    """Effects that have outlived their timeout, which closing the engine cancels."""
    closing: asyncio.Event = field(default_factory=asyncio.Event)

    def __post_init__(self) -> None:
        # They are apart, so that stuck tools cannot keep effects from running, nor the other way round.
        self.tool_threads, self.action_threads = (
            ThreadLimiter(self.limits.threads),
            ThreadLimiter(self.limits.threads),
        )

    def flow_of(self, head: Head) -> Flow:
        if head.flow not in self.flows:
            raise IncompatibleSession(
                f'Session "{head.id}" is of flow "{head.flow}", which this engine lacks.'
            )
        return self.flows[head.flow]

    def open_deps(self, flow: Flow, identity: Identity) -> AbstractAsyncContextManager[Any]:
        if self.deps_factory:
            return self.deps_factory(identity)
        return nullcontext(flow.deps if self.deps is None else self.deps)

    async def prepare(self, snapshot: Snapshot) -> Snapshot:
        """The session as flow code may see it: migrated, known to fit, and with the time applied."""
        flow = self.flow_of(snapshot.head)
        if snapshot.head.flow_version != flow.version:
            snapshot, _ = await self.repository.commit_with_retry(
                snapshot, "migration", partial(compatibility.migrate, flow=flow)
            )
        compatibility.check_compatible(snapshot.head, flow)
        if due_work(snapshot.head, self.repository.now(), *EXPIRIES):
            snapshot, _ = await self.repository.commit_with_retry(snapshot, "expiry", expiry.expire)
        return snapshot

    def spawn(self, work: Coroutine[Any, Any, T], session_id: str | None = None) -> asyncio.Task[T]:
        """Start a task. With `session_id` its failure is logged; without, its caller must see to that."""

        def done(task: asyncio.Task[T]) -> None:
            self.tasks.discard(task)
            if not task.cancelled() and (error := task.exception()) and session_id:
                log_background_error(session_id, error)

        task = asyncio.ensure_future(work)
        self.tasks.add(task)
        task.add_done_callback(done)
        return task

    async def finish_despite_cancellation(self, work: Coroutine[Any, Any, None]) -> None:
        """Await work in a task that is being cancelled.

        asyncio cancels a task once, but anyio, and so Starlette, cancels each of its later awaits too.
        """
        import anyio

        with anyio.CancelScope(shield=True):
            await asyncio.shield(self.spawn(work))
