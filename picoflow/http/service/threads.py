"""Authorising the conversations that a chat client names itself. `chat/` carries out their requests."""

from collections.abc import Callable
from typing import TypeVar

from picoflow.actions.approvals import may_decide
from picoflow.document.snapshot import Snapshot
from picoflow.errors import SessionNotFound
from picoflow.http.service.context import RequestContext
from picoflow.http.service.turns import AuthorizedTurn
from picoflow.http.views import ApprovalView
from picoflow.runtime.validation import RunOptions

T = TypeVar("T")


class ChatThread:
    """One request's access to a conversation that the client names. `ThreadService.open_thread` makes it."""

    def __init__(
        self, context: RequestContext, flow: str, session_id: str, turn: AuthorizedTurn | None
    ) -> None:
        self.context, self.flow, self.session_id = context, context.engine.flows[flow], session_id
        self.turn = turn
        """The turn to take. It is None if the session exists and the request takes none."""

    async def ask(self, question: Callable[[Snapshot], T]) -> T | None:
        """Ask the session's latest revision a question. The answer is None if there is no session yet."""
        try:
            snapshot = await self.context.load_authorized("read", self.session_id)
        except SessionNotFound:
            return None
        return await self.context.engine.queries.read(snapshot, question)

    async def decidable_approvals(self) -> list[ApprovalView]:
        """Return the pending approvals that the actor may decide."""
        snapshot, auth = await self.context.load_authorized("read", self.session_id), self.context.auth
        return [
            ApprovalView.of(approval, snapshot.head.owner, auth.actor)
            for approval in snapshot.actions.pending_approvals()
            if may_decide(snapshot.head, approval, auth.actor)
            and await auth.hook_allows("decide", snapshot.head)
        ]


class ThreadService:
    """Finds and authorises the session behind a name that the actor's client chose."""

    def __init__(self, context: RequestContext) -> None:
        self._context, self._auth = context, context.auth

    async def open_thread(self, flow: str, thread_id: str, *, to_send: bool, to_decide: bool) -> ChatThread:
        """Authorise one request on a conversation that the client names, and that may not exist yet.

        Args:
            flow: The flow's name.
            thread_id: The client's name for the conversation. Each actor has their own set of names.
            to_send: Whether the request takes a turn even if the session exists.
            to_decide: Whether the request decides approvals.
        """
        session_id = self._session_id(flow, thread_id)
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
                await self._auth.require_decider(head)
        return ChatThread(self._context, flow, session_id, turn)

    def view_thread(self, flow: str, thread_id: str) -> ChatThread:
        """Return such a conversation with no right to take a turn. Each read is authorised as it is made."""
        return ChatThread(self._context, flow, self._session_id(flow, thread_id), None)

    def _session_id(self, flow: str, thread_id: str) -> str:
        return self._context.private_id("thread", flow, thread_id)
