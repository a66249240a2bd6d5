"""Taking part in a conversation, once `Service` has authorised it."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypedDict, Unpack

from picoflow.document.records import Attachment
from picoflow.events import Card, Failed, Restart, TextDelta, ToolFinished, ToolStarted
from picoflow.http.service.context import RequestContext
from picoflow.http.views import ReplyView
from picoflow.runtime.validation import RunOptions, incoming_message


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
    """A turn that the actor may take as the session's owner. Take it with `run` or `stream`."""

    def __init__(self, context: RequestContext, flow: str, options: RunOptions) -> None:
        self._engine, self._tasks, self._flow = context.engine, context.tasks, flow
        self._auth, self._actor = context.auth, context.auth.actor
        # The engine checks these again under the session's lock, in case the id has since changed hands.
        self._options = options | RunOptions(owner=self._actor.id, tenant=self._actor.tenant)
        self.session_id = str(options["session_id"])

    def check(self, message: str, attachments: Sequence[Attachment]) -> None:
        """Raise what `run` would for a message that is malformed or too large, and take no turn."""
        flow, limits = self._engine.flows[self._flow], self._engine.limits
        incoming_message(flow, message, RunOptions(attachments=attachments), limits)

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
