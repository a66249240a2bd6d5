"""The reviewer's operations: finding approvals, and deciding them."""

from functools import partial
from typing import Any

from picoflow.actions.approvals import Decision
from picoflow.document.snapshot import Snapshot
from picoflow.errors import TurnFailed
from picoflow.http import views
from picoflow.http.service.context import RequestContext, Versioned
from picoflow.sessions.inbox import Order
from picoflow.store import PendingApproval


class ApprovalService:
    """What the actor of one request can do with approvals."""

    def __init__(self, context: RequestContext) -> None:
        self._context, self._engine, self._tasks = context, context.engine, context.tasks
        self._auth, self._actor = context.auth, context.auth.actor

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
