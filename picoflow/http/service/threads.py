"""Conversations that a chat client names itself, as AG-UI's threads are."""

from collections.abc import Mapping
from typing import Any

from picoflow.actions.approvals import Decision, may_decide
from picoflow.engine import Engine
from picoflow.errors import SessionNotFound
from picoflow.http.access import AuthenticatedRequest, refusal
from picoflow.http.service.context import RequestContext
from picoflow.http.service.turns import AuthorizedTurn
from picoflow.http.views import ApprovalView, MessageView, ReplyView, messages_since
from picoflow.runtime.tasks import BackgroundTasks
from picoflow.runtime.validation import RunOptions


class ChatThread:
    """One request's access to a conversation that the client names. `ThreadService.open_thread` makes it."""

    def __init__(
        self,
        engine: Engine,
        auth: AuthenticatedRequest,
        tasks: BackgroundTasks,
        session_id: str,
        turn: AuthorizedTurn | None,
        *,
        to_decide: bool,
    ) -> None:
        self._engine, self._auth, self._tasks, self._to_decide = engine, auth, tasks, to_decide
        self.session_id = session_id
        self.turn = turn
        """The turn to take. It is None if the session exists and the request holds no message."""

    async def decide(
        self, approval_id: str, decision: Decision, *, note: str, args: Mapping[str, Any] | None
    ) -> ReplyView:
        """Decide an approval, and return the flow's reply. It raises what `Engine.decide` does."""
        if not self._to_decide:
            raise refusal("decide")
        owner = self._auth.actor  # A thread's name leads only to a session of the actor's own.
        deps = await self._auth.deps_for(owner.id)
        call = self._engine.decide(
            self.session_id, approval_id, decision, by=owner, note=note, args=args, deps=deps
        )
        return ReplyView.of(await self._tasks.run_shielded(call), owner.id, owner)

    async def asked_in_chat(self) -> set[str]:
        """Return the ids of the pending approvals that the owner may answer in words."""
        snapshot = await self._engine.queries.snapshot(self.session_id)
        return {each.id for each in snapshot.actions.asked_in_chat()}

    async def read(self) -> tuple[list[MessageView], list[ApprovalView]]:
        """Return the messages so far, and the pending approvals that the actor may decide."""
        snapshot = await self._engine.queries.snapshot(self.session_id)
        head, actor = snapshot.head, self._auth.actor
        approvals = [
            ApprovalView.of(approval, head.owner, actor)
            for approval in snapshot.actions.pending_approvals()
            if may_decide(head, approval, actor) and await self._auth.hook_allows("decide", head)
        ]
        return await self._engine.queries.read(snapshot, lambda _: messages_since(snapshot, 0)), approvals


class ThreadService:
    """Finds and authorises the session behind a name that the actor's client chose."""

    def __init__(self, context: RequestContext) -> None:
        self._context, self._engine, self._tasks = context, context.engine, context.tasks
        self._auth, self._actor = context.auth, context.auth.actor

    def thread_session_id(self, flow: str, thread_id: str) -> str:
        """Return the id of the session behind a chat thread, whether or not that exists yet."""
        return self._context.private_id("thread", flow, thread_id)

    async def open_thread(self, flow: str, thread_id: str, *, to_send: bool, to_decide: bool) -> ChatThread:
        """Authorise one request on a conversation that the client names, and that may not exist yet.

        Args:
            flow: The flow's name.
            thread_id: The client's name for the conversation. Each actor has their own set of names.
            to_send: Whether the request holds a message.
            to_decide: Whether the request decides approvals.
        """
        session_id = self.thread_session_id(flow, thread_id)
        turn: AuthorizedTurn | None = None
        try:
            head = (await self._context.load_authorized("read", session_id)).head
        except SessionNotFound:
            context = await self._context.authorize_creation(flow)
            turn = AuthorizedTurn(self._context, flow, RunOptions(session_id=session_id, context=context))
        else:
            if to_send:
                await self._auth.require_hook_allows("message", head)
                turn = AuthorizedTurn(self._context, flow, RunOptions(session_id=session_id, create=False))
            if to_decide:
                await self._auth.require_hook_allows("decide", head)
        return ChatThread(self._engine, self._auth, self._tasks, session_id, turn, to_decide=to_decide)
