"""`Chat`, the operations that a chat protocol has on a conversation that its client names."""

from collections.abc import AsyncIterator
from functools import partial

from starlette.exceptions import HTTPException

from picoflow.document.snapshot import Snapshot
from picoflow.errors import PicoflowError, RequestInProgress
from picoflow.events import Failed
from picoflow.http.service.chat import history, plans, resuming
from picoflow.http.service.chat.events import ChatEvent
from picoflow.http.service.chat.exchange import Exchange
from picoflow.http.service.chat.live import LiveRequest, live_turn
from picoflow.http.service.chat.requests import ChatRequest
from picoflow.http.service.operations import Service


class Chat:
    """The actor's conversation with `flow` that is named `chat_id`. It need not exist yet."""

    def __init__(self, service: Service, flow: str, chat_id: str) -> None:
        if not service.has_flow(flow):
            raise HTTPException(404, "There is no such flow.")
        self._service, self._flow, self._chat_id = service, flow, chat_id
        self._thread = service.threads.view_thread(flow, chat_id)
        self.session_id = self._thread.session_id

    async def submit(self, request: ChatRequest) -> AsyncIterator[ChatEvent]:
        """Authorise a request, start it, and return its events. It goes on if nobody reads them."""
        message = request.message
        to_send = message is not None
        if request.opening and not request.answers:
            to_send = bool(await self._thread.ask(partial(plans.is_still_opening, intent=request.opening)))
        thread = await self._service.threads.open_thread(
            self._flow, self._chat_id, to_send=to_send, to_decide=bool(request.answers)
        )
        message_id = message.id if message else history.OPENING if thread.turn else None
        return LiveRequest(thread, message_id, Exchange(self._service, thread, request).events()).follow()

    async def history(self) -> list[history.ChatMessage]:
        """Return the conversation as the user saw it."""
        return await self._thread.ask(partial(history.history_since, revision=0)) or []

    async def resume(
        self, message_id: str | None, *, seen: int | None, seconds: float
    ) -> AsyncIterator[ChatEvent] | None:
        """Return the events of a reply from its start, or None if there is no reply to give.

        Args:
            message_id: The message whose reply is wanted. With None, it is the last that this process knows.
            seen: As in a `ChatRequest`.
            seconds: How long to wait for another process to finish the reply.
        """
        has_reply = await self._thread.ask(
            # Until its first turn is saved, a session has only the commit that created it.
            lambda snapshot: bool(message_id or snapshot.revision == 1 or resuming.turn_of(None, snapshot))
        )
        if live := live_turn(self._thread, message_id):
            return live.follow()
        return self._saved_reply(message_id, seen, seconds) if has_reply else None

    async def _saved_reply(
        self, message_id: str | None, seen: int | None, seconds: float
    ) -> AsyncIterator[ChatEvent]:
        def reply_if_whole(snapshot: Snapshot) -> list[ChatEvent] | None:
            turn = resuming.turn_of(message_id, snapshot)
            if turn is None or resuming.is_being_answered(snapshot):
                return None
            return resuming.saved_reply(snapshot, turn, seen, self._thread.context.auth.actor)

        try:
            feed = await self._service.watch(self.session_id)
            async for _ in feed.updates(feed.revision - 1, seconds):
                if events := await self._thread.ask(reply_if_whole):
                    decidable = {each.id for each in await self._thread.decidable_approvals()}
                    for each in events:
                        if each.type != "asked" or each.status != "proposed" or each.approval.id in decidable:
                            yield each
                    return
            raise RequestInProgress("The reply has not been saved. Resume again, or send the message again.")
        except PicoflowError as error:
            yield Failed(error)
