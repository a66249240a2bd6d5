"""The rules for who may do what. Knowing a session's id grants nothing.

An operation must pass two checks: the built-in rules, and then the application's `authorize` hook, which can
only refuse more.
"""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from picoflow.actions.approvals import may_decide
from picoflow.concurrency import call_on_loop, is_async
from picoflow.document.action_index import ActionIndex
from picoflow.document.head import Head
from picoflow.document.records import Actor
from picoflow.errors import NotAuthorized, SessionNotFound
from picoflow.store import Summary

Operation = (
    Literal["create", "read", "message", "cancel", "decide", "inspect", "resolve", "delete"]
    | Literal["take_over", "post", "hand_back", "rewind", "send"]
)

# Anyone who is signed in may "create". Who may "decide" depends on the approval, and the engine checks it.
_ALLOWED_ROLES: dict[Operation, set[str]] = {
    "read": {"owner", "operator", "agent"},
    "message": {"owner"},
    "cancel": {"owner", "operator"},
    "inspect": {"operator"},
    "resolve": {"operator"},
    "delete": {"operator"},
    "take_over": {"operator", "agent"},
    "post": {"holder"},
    "hand_back": {"operator", "agent"},  # The engine refuses an agent if another person has the session.
    "rewind": {"owner", "operator"},  # `Service.rewind` narrows what an owner may do.
    "send": {"integration"},
}


@dataclass(frozen=True, kw_only=True)
class Access:
    """An operation that the built-in rules allow. The `authorize` hook gets it, and may still refuse it."""

    actor: Actor
    """Who is asking, as `authenticate` returned them."""
    operation: Operation
    """What they ask to do. "inspect" is reading the state or the document, and "send" is sending an event."""
    flow: str
    """The name of the session's flow."""
    session_id: str | None
    """The session's id. It is None for "create"."""
    owner: str | None
    """The id of the session's owner, if it has one. For "create" it is the actor's."""
    request: Request
    """The HTTP request that asks for the operation."""


Authenticate = Callable[[Request], Actor | Awaitable[Actor | None] | None]
Authorize = Callable[[Access], bool | Awaitable[bool]]
ContextHook = Callable[[Request], Mapping[str, Any] | Awaitable[Mapping[str, Any]]]
DepsHook = Callable[[Request], Any]


@dataclass(frozen=True)
class AuthenticatedRequest:
    """A request whose actor is known, and the checks on what that actor may do."""

    request: Request
    actor: Actor
    authorize: Authorize | None
    context_hook: ContextHook | None
    deps_hook: DepsHook | None

    async def may(self, operation: Operation, head: Head) -> bool:
        """Return whether both the built-in rules and the `authorize` hook allow an operation."""
        return rules_allow(operation, head, self.actor) and await self.hook_allows(operation, head)

    async def require(self, operation: Operation, head: Head) -> None:
        """Refuse an operation that the actor may not do.

        Raises:
            SessionNotFound: The actor has no role on the session, and so must not learn that it exists.
            NotAuthorized: The actor's role does not allow the operation, or the hook refused it.
        """
        if not roles_on(head, self.actor):
            raise SessionNotFound(head.id)
        if not await self.may(operation, head):
            raise refusal(operation)

    def knows_as_decider(self, head: Head) -> bool:
        """Return whether the actor has a role on the session, or is a reviewer whom one of its approvals
        names.
        """
        approvals = ActionIndex(head).all_approvals()
        return bool(roles_on(head, self.actor)) or any(
            may_decide(head, each, self.actor) for each in approvals
        )

    async def require_decider(self, head: Head) -> None:
        """Do what `require` does, for deciding an approval."""
        if not self.knows_as_decider(head):
            raise SessionNotFound(head.id)
        await self.require_hook_allows("decide", head)

    async def require_creator(self, flow: str) -> None:
        """Raise `NotAuthorized` if the hook does not let the actor start a session of this flow."""
        if not await self._ask_hook("create", flow, None, self.actor.id):
            raise refusal("create")

    async def hook_allows(self, operation: Operation, session: Head | Summary) -> bool:
        """Ask only the `authorize` hook. Use it where a query or the engine applies the built-in rule."""
        return await self._ask_hook(operation, session.flow, session.id, session.owner)

    async def require_hook_allows(self, operation: Operation, head: Head) -> None:
        if not await self.hook_allows(operation, head):
            raise refusal(operation)

    async def new_session_context(self) -> Mapping[str, Any] | None:
        """Return the `context` that the application gives to a session which this request starts."""
        return await call_hook(self.context_hook, self.request) if self.context_hook else None

    async def deps_for(self, owner: str | None) -> Any:
        """Return this request's `ctx.deps` for a session of this owner's, or None for the engine's.

        A reviewer's deps may hold their credentials, so they never reach the tools of someone else's session.
        """
        is_own = owner == self.actor.id
        return await call_hook(self.deps_hook, self.request) if self.deps_hook and is_own else None

    async def _ask_hook(
        self, operation: Operation, flow: str, session_id: str | None, owner: str | None
    ) -> bool:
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


def roles_on(head: Head, actor: Actor) -> set[str]:
    """Return what the actor is to a session. None of these crosses tenants.

    An "agent" has the role that its handover asks for, and the "holder" is the agent or operator who has
    taken it. Both last only as long as the handover.
    """
    if head.tenant != actor.tenant:
        return set()
    roles = {"owner": head.owner == actor.id, "operator": is_operator(actor)}
    roles["integration"] = "integration" in actor.roles
    if handover := head.handover:  # The engine refuses an owner who also has its role.
        has_taken_it = handover.taken_by is not None and handover.taken_by.id == actor.id
        roles["agent"] = has_taken_it if handover.role is None else handover.role in actor.roles
        roles["holder"] = has_taken_it and (roles["agent"] or roles["operator"])
    return {role for role, held in roles.items() if held}


def rules_allow(operation: Operation, head: Head, actor: Actor) -> bool:
    """Return whether the built-in rules allow an operation. The `authorize` hook is not asked."""
    return bool(roles_on(head, actor) & _ALLOWED_ROLES[operation])


def is_operator(actor: Actor) -> bool:
    return "operator" in actor.roles


def refusal(operation: Operation) -> NotAuthorized:
    return NotAuthorized(f'You may not do "{operation}" here.')


async def call_hook(hook: Callable[[Any], Any], argument: Any) -> Any:
    """Call one of `create_app`'s hooks. A sync one runs in Starlette's bounded pool of threads."""
    return await (
        call_on_loop(hook, argument) if is_async(hook) else call_on_loop(run_in_threadpool, hook, argument)
    )
