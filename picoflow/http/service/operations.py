"""`Service`, through which every protocol reaches the engine."""

from contextlib import suppress
from functools import partial
from typing import Any

from picoflow.actions.claims import Resolution
from picoflow.document.cancellation import Cancellation
from picoflow.document.draft import random_id
from picoflow.document.head import OPTIONAL_FIELDS, Head
from picoflow.document.snapshot import Snapshot
from picoflow.errors import NotAuthorized, RewindRefused, SessionNotFound
from picoflow.events import Reply
from picoflow.http import views
from picoflow.http.access import is_operator, rules_allow
from picoflow.http.service.approvals import ApprovalService
from picoflow.http.service.context import RequestContext, Versioned
from picoflow.http.service.feed import SessionFeed
from picoflow.http.service.inspection import InspectionService
from picoflow.http.service.threads import ThreadService
from picoflow.http.service.turns import AuthorizedTurn
from picoflow.runtime.validation import RunOptions
from picoflow.sessions.heads import head_of
from picoflow.store import Summary


class Service:
    """What the actor of one request can do with the engine.

    An operation that names a session raises `SessionNotFound` if the actor has no role on it, and
    `NotAuthorized` if they may not do this to it. It also raises whatever the engine's call raises.
    """

    def __init__(self, context: RequestContext) -> None:
        self._context, self._engine, self._tasks = context, context.engine, context.tasks
        self._auth, self._actor = context.auth, context.auth.actor
        self.approvals = ApprovalService(context)
        self.inspection = InspectionService(context)
        self.threads = ThreadService(context)

    def has_flow(self, name: str) -> bool:
        return name in self._engine.flows

    # Taking turns

    async def start_session(self, flow: str, idempotency_key: str | None) -> AuthorizedTurn:
        """Authorise the first turn of a session that the actor will own. One key always gives one session."""
        context = await self._context.authorize_creation(flow)
        session_id = self._context.private_id("key", idempotency_key) if idempotency_key else random_id()
        if idempotency_key:
            # A repeat reads the stored reply or takes the turn again, so it needs the right to send messages.
            with suppress(SessionNotFound):
                await self._context.load_authorized("message", session_id)
        return AuthorizedTurn(self._context, flow, RunOptions(session_id=session_id, context=context))

    async def continue_session(self, session_id: str) -> AuthorizedTurn:
        """Authorise one more turn of a session that exists."""
        head = (await self._context.load_authorized("message", session_id)).head
        return AuthorizedTurn(self._context, head.flow, RunOptions(session_id=head.id, create=False))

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
        snapshot = await self._context.load_authorized("read", session_id)
        page = partial(views.messages_since, revision=0, start=start, limit=limit)
        return Versioned(await self._engine.queries.read(snapshot, page), snapshot.revision)

    async def watch(self, session_id: str) -> SessionFeed:
        """Authorise following the session's later commits."""
        return SessionFeed(
            self._engine.queries, await self._context.load_authorized("read", session_id), self._actor
        )

    async def _whole_head(self, session_id: str) -> Head:
        snapshot = await self._context.load_authorized("read", session_id)
        return await self._engine.queries.read(snapshot, Snapshot.whole_head)

    # Changing a session from outside its conversation

    async def cancel(self, session_id: str, *, reason: str, end: bool) -> Cancellation:
        await self._context.load_authorized("cancel", session_id)
        call = self._engine.cancel(session_id, by=self._actor, reason=reason, end=end)
        return views.cancellation_for(self._actor, await self._tasks.run_shielded(call))

    async def resolve(
        self, session_id: str, action_id: str, resolution: Resolution, *, result: Any, note: str
    ) -> views.ReplyView:
        """Settle an action or a parked timer."""
        head = (await self._context.load_authorized("resolve", session_id)).head
        reply = await self._tasks.run_shielded(
            self._engine.resolve(session_id, action_id, resolution, by=self._actor, result=result, note=note)
        )
        return await self._show(reply, head)

    async def send(self, session_id: str, event: str, data: Any, request_id: str | None) -> views.ReplyView:
        """Give the session an event from another system."""
        head = (await self._context.load_authorized("send", session_id)).head
        call = self._engine.send(session_id, event, data, request_id=request_id)
        return await self._show(await self._tasks.run_shielded(call), head)

    async def take_over(self, session_id: str) -> views.ReplyView:
        head = (await self._context.load_authorized("take_over", session_id)).head
        call = self._engine.take_over(session_id, by=self._actor)
        return await self._show(await self._tasks.run_shielded(call), head)

    async def post(self, session_id: str, text: str) -> views.ReplyView:
        head = (await self._context.load_authorized("post", session_id)).head
        call = self._engine.post(session_id, text, by=self._actor)
        return await self._show(await self._tasks.run_shielded(call), head)

    async def hand_back(self, session_id: str, *, note: str) -> views.ReplyView:
        head = (await self._context.load_authorized("hand_back", session_id)).head
        call = self._engine.hand_back(session_id, by=self._actor, note=note)
        return await self._show(await self._tasks.run_shielded(call), head)

    async def rewind(self, session_id: str, revision: int, *, force: bool) -> views.ReplyView:
        """Rewind a session. Only an actor who may inspect it is told what stands in the way."""
        head = (await self._context.load_authorized("rewind", session_id)).head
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
        """Show the reply to a change. An actor who may not read the session is shown only the actions."""
        view = views.ReplyView.of(reply, head.owner, self._actor)
        if await self._auth.may("read", head):
            return view
        return views.ReplyView(session_id=head.id, revision=reply.revision, actions=view.actions)

    async def delete(self, session_id: str) -> None:
        await self._context.load_authorized("delete", session_id)
        await self._engine.delete(session_id)
