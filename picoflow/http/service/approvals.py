"""The reviewer's operations: finding approvals, deciding them, and learning what became of them."""

from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from starlette.exceptions import HTTPException

from picoflow.actions.approvals import Decision, may_decide
from picoflow.document.snapshot import Snapshot
from picoflow.engine import Engine
from picoflow.errors import TurnFailed
from picoflow.http import views
from picoflow.http.approval_report import ApprovalReport
from picoflow.http.service.context import RequestContext, Versioned
from picoflow.sessions.inbox import CountCache, Inbox, Order
from picoflow.store import PendingApproval

_COUNT_CACHES: WeakKeyDictionary[Engine, CountCache] = WeakKeyDictionary()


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
        pending = self._engine.queries.pending_approvals(self._actor, order, after)
        async for session, approval, actions in pending:
            if await self._auth.hook_allows("decide", session):
                found.append(views.ApprovalView.of(approval, session.owner, self._actor, actions))
            if len(found) == limit:
                break
        return found

    async def count(self) -> int:
        """Return how many approvals `list_approvals` would give with no limit."""
        inbox = Inbox(self._engine.store, self._actor, self._engine.clock())
        cache = _COUNT_CACHES.setdefault(self._engine, CountCache())
        return await inbox.count(cache, partial(self._auth.hook_allows, "decide"))

    async def report(self, session_id: str, approval_id: str) -> ApprovalReport:
        """Say what has become of an approval, to someone whom it asks or who may read its session."""
        queries = self._engine.queries
        snapshot = await queries.snapshot(session_id)
        approval = await queries.read(snapshot, lambda read: read.actions.approval(approval_id))
        if approval and may_decide(snapshot.head, approval, self._actor):
            await self._auth.require_hook_allows("decide", snapshot.head)
        else:
            await self._auth.require("read", snapshot.head)
        if approval is None:
            raise HTTPException(404, "The session has no such approval.")
        report = partial(ApprovalReport.of, approval=approval, actor=self._actor, now=self._engine.clock())
        return await queries.read(snapshot, report)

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
