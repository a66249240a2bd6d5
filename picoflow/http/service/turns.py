"""Taking part in a conversation, once `Service` has authorised it."""

from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypedDict, Unpack

from picoflow.actions.approvals import Decision, may_decide
from picoflow.document.records import Attachment
from picoflow.engine import Engine
from picoflow.events import Card, Failed, Restart, TextDelta, ToolFinished, ToolStarted
from picoflow.http.access import AuthenticatedRequest, refusal
from picoflow.http.views import ApprovalView, MessageView, ReplyView, messages_since
from picoflow.runtime.tasks import BackgroundTasks
from picoflow.runtime.validation import RunOptions


@dataclass(frozen=True)
class Working:
    """The turn is under way. This replaces an event that names a step, or a tool that is not `visible`."""

    type: Literal["working"] = "working"


@dataclass(frozen=True)
class Replied:
    """The turn is saved. This replaces the engine's `Done`, whose reply holds more than users may see."""

    reply: ReplyView
    type: Literal["done"] = "done"


TurnEvent = TextDelta | Restart | Card | ToolStarted | ToolFinished | Working | Replied | Failed


class MessageOptions(TypedDict, total=False):
    """The part of `RunOptions` that a client chooses. The session, owner and tenant are not up to it."""

    request_id: str | None
    expected_revision: int | None
    attachments: Sequence[Attachment]


class AuthorizedTurn:
    """A turn that the actor may take as the session's owner. Call either `run` or `stream`, once."""

    def __init__(
        self,
        engine: Engine,
        auth: AuthenticatedRequest,
        tasks: BackgroundTasks,
        flow: str,
        options: RunOptions,
    ) -> None:
        self._engine, self._auth, self._actor, self._tasks, self._flow = engine, auth, auth.actor, tasks, flow
        # The engine checks these again under the session's lock, in case the id has since changed hands.
        self._options = options | RunOptions(owner=auth.actor.id, tenant=auth.actor.tenant)
        self.session_id = str(options["session_id"])

    async def run(self, message: str | None, **options: Unpack[MessageOptions]) -> ReplyView:
        """Take the turn, and return its reply. It raises what `Engine.run` does."""
        call = self._engine.run(self._flow, message, **await self._run_options(options))
        return ReplyView.of(await self._tasks.run_shielded(call), self._actor.id, self._actor)

    async def stream(
        self, message: str | None, **options: Unpack[MessageOptions]
    ) -> AsyncIterator[TurnEvent]:
        """Take the turn, and yield events as it runs. The last is a `Replied` or a `Failed`."""
        async for event in self._engine.stream(self._flow, message, **await self._run_options(options)):
            if event.type == "done":
                yield Replied(ReplyView.of(event.reply, self._actor.id, self._actor))
            elif isinstance(event, ToolStarted | ToolFinished):
                yield event if event.visible else Working()
            elif isinstance(event, TextDelta | Restart | Card | Failed):
                yield event
            else:
                yield Working()

    async def _run_options(self, chosen: MessageOptions) -> RunOptions:
        return {**chosen, **self._options, "deps": await self._auth.deps_for(self._actor.id)}


class ChatThread:
    """One request's access to a conversation that the client names. `Service.open_thread` makes it."""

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
