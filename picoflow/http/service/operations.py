"""`Service`, through which every protocol reaches the engine."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from starlette.concurrency import run_in_threadpool

from picoflow.actions.approvals import Decision
from picoflow.actions.claims import Resolution
from picoflow.document.cancellation import Cancellation
from picoflow.document.draft import random_id
from picoflow.document.head import OPTIONAL_FIELDS, Head
from picoflow.document.json_values import canonical, digest
from picoflow.document.session import Session
from picoflow.document.snapshot import Snapshot
from picoflow.engine import Engine
from picoflow.errors import NotAuthorized, RewindRefused, SessionNotFound, TurnFailed
from picoflow.events import Reply
from picoflow.http import views
from picoflow.http.access import AuthenticatedRequest, Operation, is_operator, rules_allow
from picoflow.http.service.feed import SessionFeed
from picoflow.http.service.turns import AuthorizedTurn, ChatThread
from picoflow.operations.explain import Explanation, explain
from picoflow.operations.redaction import redact
from picoflow.runtime.tasks import BackgroundTasks
from picoflow.runtime.validation import RunOptions
from picoflow.sessions.heads import head_of
from picoflow.sessions.inbox import Order
from picoflow.store import PendingApproval, Summary

T = TypeVar("T")


class Versioned(NamedTuple, Generic[T]):
    """A result, and the revision of the session that it shows. That is None if it does not show one."""

    value: T
    revision: int | None


class Service:
    """What the actor of one request can do with the engine.

    An operation that names a session raises `SessionNotFound` if the actor has no role on it, and
    `NotAuthorized` if they may not do this to it. It also raises whatever the engine's call raises.

    Args:
        engine: The engine that does the work.
        auth: The request, its actor and the access rules.
        tasks: Where changes run, so that they finish even if the client disconnects.
    """

    def __init__(self, engine: Engine, auth: AuthenticatedRequest, tasks: BackgroundTasks) -> None:
        self._engine, self._auth, self._actor, self._tasks = engine, auth, auth.actor, tasks

    def has_flow(self, name: str) -> bool:
        return name in self._engine.flows

    # Taking turns

    async def start_session(self, flow: str, idempotency_key: str | None) -> AuthorizedTurn:
        """Authorise the first turn of a session that the actor will own. One key always gives one session."""
        context = await self._authorize_creation(flow)
        session_id = self._private_id("key", idempotency_key) if idempotency_key else random_id()
        if idempotency_key:
            # A repeat reads the stored reply or takes the turn again, so it needs the right to send messages.
            with suppress(SessionNotFound):
                await self._load_authorized("message", session_id)
        return self._turn(flow, RunOptions(session_id=session_id, context=context))

    async def continue_session(self, session_id: str) -> AuthorizedTurn:
        """Authorise one more turn of a session that exists."""
        head = (await self._load_authorized("message", session_id)).head
        return self._turn(head.flow, RunOptions(session_id=head.id, create=False))

    def thread_session_id(self, flow: str, thread_id: str) -> str:
        """Return the id of the session behind a chat thread, whether or not that exists yet."""
        return self._private_id("thread", flow, thread_id)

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
            head = (await self._load_authorized("read", session_id)).head
        except SessionNotFound:
            context = await self._authorize_creation(flow)
            turn = self._turn(flow, RunOptions(session_id=session_id, context=context))
        else:
            if to_send:
                await self._auth.require_hook_allows("message", head)
                turn = self._turn(flow, RunOptions(session_id=session_id, create=False))
            if to_decide:
                await self._auth.require_hook_allows("decide", head)
        return ChatThread(self._engine, self._auth, self._tasks, session_id, turn, to_decide=to_decide)

    # Reading

    async def list_sessions(
        self, *, owner: str | None, after: Summary | None, limit: int, **filters: Any
    ) -> list[Summary]:
        """Return a page of the actor's sessions, or of the tenant's for an operator.

        With `handed_over`, it also has those that are handed over to one of the actor's roles. The arguments
        are those of `Engine.sessions`. A page that is shorter than `limit` is the last.
        """
        by_role = bool(filters.get("handed_over") and self._actor.roles) and not is_operator(self._actor)
        if not (by_role or is_operator(self._actor)):
            if owner not in (None, self._actor.id):
                return []
            owner = self._actor.id
        filters |= {"owner": owner, "tenant": self._actor.tenant or "", "limit": limit}
        visible: list[Summary] = []
        # The hook may hide some of the store's page, so it can take several to fill ours.
        while len(visible) < limit:
            page = await self._engine.sessions(**filters, after=after)
            own = [summary for summary in page if not by_role or await self._rules_let_read(summary)]
            visible += [summary for summary in own if await self._auth.hook_allows("read", summary)]
            if len(page) < limit:
                break
            after = page[-1]
        return visible[:limit]

    async def _rules_let_read(self, summary: Summary) -> bool:
        head = await head_of(self._engine.store, summary)
        return head is not None and rules_allow("read", head, self._actor)

    async def get_session(self, session_id: str) -> views.SessionView:
        return views.SessionView.of(await self._whole_head(session_id), self._actor)

    async def get_session_fields(self, session_id: str) -> Versioned[dict[str, Any]]:
        """Return the session's view as JSON, with the rest of its head if the actor may inspect it."""
        head = await self._whole_head(session_id)
        fields = views.SessionView.of(head, self._actor).model_dump(mode="json")
        if await self._auth.may("inspect", head):
            # While one of these is empty, it is left out of the head's JSON.
            empty = {name: Head.model_fields[name].default for name in sorted(OPTIONAL_FIELDS)}
            fields = empty | head.model_dump(mode="json") | fields
        return Versioned(fields, head.revision)

    async def list_messages(
        self, session_id: str, *, start: int, limit: int
    ) -> Versioned[list[views.MessageView]]:
        """Return up to `limit` of the messages that the user saw, from the one numbered `start`."""
        snapshot = await self._load_authorized("read", session_id)
        page = partial(views.messages_since, revision=0, start=start, limit=limit)
        return Versioned(await self._engine.queries.read(snapshot, page), snapshot.revision)

    async def watch(self, session_id: str) -> SessionFeed:
        """Authorise following the session's later commits."""
        return SessionFeed(self._engine.queries, await self._load_authorized("read", session_id), self._actor)

    async def list_approvals(
        self, *, order: Order, after: PendingApproval | None, limit: int
    ) -> list[views.ApprovalView]:
        """Return up to `limit` pending approvals that the actor may decide, from any session."""
        found = []
        async for session, approval in self._engine.queries.pending_approvals(self._actor, order, after):
            if await self._auth.hook_allows("decide", session):
                found.append(views.ApprovalView.of(approval, session.owner, self._actor))
            if len(found) == limit:
                break
        return found

    async def get_document(self, session_id: str, *, revision: int | None, redacted: bool) -> Session:
        """Return the whole session, as it is now or as it was at `revision`."""
        whole = await self._inspect(session_id)

        def build() -> Session:
            session = whole.at(revision) if revision else whole
            return redact(session) if redacted else session

        return await run_in_threadpool(build)  # A long session would stall the event loop.

    async def get_explanation(self, session_id: str) -> Versioned[Explanation]:
        session = await self._inspect(session_id)
        return Versioned(await run_in_threadpool(lambda: explain(session, text=True)), session.revision)

    async def _inspect(self, session_id: str) -> Session:
        """Load the whole of a session, once the actor is known to be allowed to inspect it."""
        snapshot = await self._load_authorized("inspect", session_id)
        session = await self._engine.queries.session(session_id)
        if session.journal[0].commit_id != snapshot.outline.first_commit_id:
            raise SessionNotFound(session_id)  # It was deleted meanwhile, and its id used again.
        return session

    async def _whole_head(self, session_id: str) -> Head:
        snapshot = await self._load_authorized("read", session_id)
        return await self._engine.queries.read(snapshot, Snapshot.whole_head)

    # Changing a session from outside its conversation

    async def cancel(self, session_id: str, *, reason: str, end: bool) -> Cancellation:
        await self._load_authorized("cancel", session_id)
        call = self._engine.cancel(session_id, by=self._actor, reason=reason, end=end)
        return views.cancellation_for(self._actor, await self._tasks.run_shielded(call))

    async def decide(
        self, session_id: str, approval_id: str, decision: Decision, **details: Any
    ) -> Versioned[views.ReplyView]:
        """Decide an approval. `details` are the `note`, `args` and `bounds` of `Engine.decide`.

        An actor who may not read the session is shown only the actions that they decided on.
        """
        snapshot = await self._engine.queries.snapshot(session_id)
        head = snapshot.head
        if not self._auth.knows_as_decider(head):  # The approval that made them its reviewer may have closed.
            head = await self._engine.queries.read(snapshot, Snapshot.whole_head)
        await self._auth.require_decider(head)
        may_read, deps = await self._auth.may("read", head), await self._auth.deps_for(head.owner)
        try:
            call = self._engine.decide(
                session_id, approval_id, decision, by=self._actor, deps=deps, **details
            )
            reply = await self._tasks.run_shielded(call)
            if may_read:
                return Versioned(views.ReplyView.of(reply, head.owner, self._actor), reply.revision)
        except TurnFailed:
            # The decision stands. What failed is the turn that tells the user, which a reviewer may not see.
            if may_read:
                raise
        view = partial(
            views.ReplyView.for_reviewer,
            approval_id=approval_id,
            actor=self._actor,
            corrected=bool(details.get("args")),
        )
        return Versioned(await self._engine.queries.ask(session_id, view), None)

    async def resolve(
        self, session_id: str, action_id: str, resolution: Resolution, *, result: Any, note: str
    ) -> views.ReplyView:
        """Settle an action or a parked timer."""
        head = (await self._load_authorized("resolve", session_id)).head
        reply = await self._tasks.run_shielded(
            self._engine.resolve(session_id, action_id, resolution, by=self._actor, result=result, note=note)
        )
        return await self._show(reply, head)

    async def take_over(self, session_id: str) -> views.ReplyView:
        head = (await self._load_authorized("take_over", session_id)).head
        call = self._engine.take_over(session_id, by=self._actor)
        return await self._show(await self._tasks.run_shielded(call), head)

    async def post(self, session_id: str, text: str) -> views.ReplyView:
        head = (await self._load_authorized("post", session_id)).head
        call = self._engine.post(session_id, text, by=self._actor)
        return await self._show(await self._tasks.run_shielded(call), head)

    async def hand_back(self, session_id: str, *, note: str) -> views.ReplyView:
        head = (await self._load_authorized("hand_back", session_id)).head
        call = self._engine.hand_back(session_id, by=self._actor, note=note)
        return await self._show(await self._tasks.run_shielded(call), head)

    async def rewind(self, session_id: str, revision: int, *, force: bool) -> views.ReplyView:
        """Rewind a session. Only an actor who may inspect it is told what stands in the way."""
        head = (await self._load_authorized("rewind", session_id)).head
        if not is_operator(self._actor):
            flow = self._engine.flows.get(head.flow)
            if not (flow and flow.rewindable):
                raise NotAuthorized("Only an operator may rewind this session.")
            if force:
                raise NotAuthorized("Only an operator may force a rewind.")
            if head.handover:  # It would hide from that person what the owner has written to them.
                raise RewindRefused("The session cannot go back while it is handed over to a person.")
        try:
            call = self._engine.rewind(session_id, revision, by=self._actor, force=force)
            return await self._show(await self._tasks.run_shielded(call), head)
        except RewindRefused:
            if await self._auth.may("inspect", head):
                raise
            raise RewindRefused(
                "Something has happened since that revision which cannot be undone."
            ) from None

    async def _show(self, reply: Reply, head: Head) -> views.ReplyView:
        """Show the reply to a change. An actor whom the hook does not let read is shown only the actions."""
        view = views.ReplyView.of(reply, head.owner, self._actor)
        if await self._auth.may("read", head):
            return view
        return views.ReplyView(session_id=head.id, revision=reply.revision, actions=view.actions)

    async def delete(self, session_id: str) -> None:
        await self._load_authorized("delete", session_id)
        await self._engine.delete(session_id)

    async def _load_authorized(self, operation: Operation, session_id: str) -> Snapshot:
        snapshot = await self._engine.queries.snapshot(session_id)
        await self._auth.require(operation, snapshot.head)
        return snapshot

    async def _authorize_creation(self, flow: str) -> Mapping[str, Any] | None:
        """Check that the actor may start a session, and return the `context` that it starts with."""
        await self._auth.require_creator(flow)
        return await self._auth.new_session_context()

    def _private_id(self, *parts: str) -> str:
        """Derive a session id from names that the client chose. No other actor's names lead to it."""
        return digest(canonical([self._actor.tenant, self._actor.id, *parts]))[:32]

    def _turn(self, flow: str, options: RunOptions) -> AuthorizedTurn:
        return AuthorizedTurn(self._engine, self._auth, self._tasks, flow, options)
