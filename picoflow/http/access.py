"""Who may do what. A session id grants nothing."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from picoflow.concurrency import call_on_loop, is_async
from picoflow.document.head import SessionFields
from picoflow.document.records import Actor
from picoflow.document.snapshot import Snapshot
from picoflow.engine import Engine
from picoflow.errors import NotAuthorized, SessionNotFound
from picoflow.runtime.tasks import BackgroundTasks
from picoflow.store import Summary

Operation = Literal["create", "read", "message", "cancel", "decide", "inspect", "resolve", "delete"]

_WHO: dict[Operation, set[str]] = {
    "read": {"owner", "operator"},
    "message": {"owner"},
    "cancel": {"owner", "operator"},
    "inspect": {"operator"},
    "resolve": {"operator"},
    "delete": {"operator"},
}


@dataclass(frozen=True, kw_only=True)
class Access:
    """Something that the built-in rules allow, for `authorize` to refuse if it likes."""

    actor: Actor
    operation: Operation
    flow: str
    session_id: str | None
    """None for "create"."""
    owner: str | None
    request: Request


Authenticate = Callable[[Request], Actor | Awaitable[Actor | None] | None]
Authorize = Callable[[Access], bool | Awaitable[bool]]
ContextHook = Callable[[Request], Mapping[str, Any] | Awaitable[Mapping[str, Any]]]


@dataclass(frozen=True)
class Caller:
    """An authenticated request."""

    engine: Engine
    request: Request
    actor: Actor
    authorize: Authorize | None
    context_hook: ContextHook | None
    tasks: BackgroundTasks

    @property
    def is_operator(self) -> bool:
        return "operator" in self.actor.roles

    @property
    def session_id(self) -> str:
        return str(self.request.path_params["session_id"])

    def relations(self, head: SessionFields) -> set[str]:
        if head.tenant != self.actor.tenant:
            return set()
        return {
            name
            for name, holds in (("owner", head.owner == self.actor.id), ("operator", self.is_operator))
            if holds
        }

    async def open(self, operation: Operation, session_id: str | None = None) -> Snapshot:
        """The session, if the caller may do this to it. Someone else's does not exist."""
        snapshot = await self.engine.queries.snapshot(session_id or self.session_id)
        relations = self.relations(snapshot.head)
        if not relations:
            raise SessionNotFound(snapshot.head.id)
        if not relations & _WHO[operation] or not await self.allows(operation, snapshot.head):
            raise refusal(operation)
        return snapshot

    async def allows(self, operation: Operation, session: SessionFields | Summary) -> bool:
        return await self._ask(operation, session.flow, session.id, session.owner)

    async def context_for_new(self, flow: str) -> Mapping[str, Any] | None:
        if not await self._ask("create", flow, None, self.actor.id):
            raise refusal("create")
        return await call_hook(self.context_hook, self.request) if self.context_hook else None

    async def _ask(self, operation: Operation, flow: str, session_id: str | None, owner: str | None) -> bool:
        if self.authorize is None:
            return True
        access = Access(
            actor=self.actor,
            operation=operation,
            flow=flow,
            session_id=session_id,
            owner=owner,
            request=self.request,
        )
        return bool(await call_hook(self.authorize, access))


def refusal(operation: Operation) -> NotAuthorized:
    return NotAuthorized(f'You may not do "{operation}" here.')


async def call_hook(hook: Callable[[Any], Any], argument: Any) -> Any:
    """Call one of `create_app`'s hooks. A sync one runs in Starlette's bounded pool of threads."""
    return await (
        call_on_loop(hook, argument) if is_async(hook) else call_on_loop(run_in_threadpool, hook, argument)
    )
