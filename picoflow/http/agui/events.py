"""Reporting a run as AG-UI's events."""

from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from itertools import count
from types import ModuleType
from typing import Any

from picoflow.document.draft import random_id
from picoflow.document.json_values import as_text
from picoflow.errors import NotAuthorized, PicoflowError, RewindRefused, SessionConflict, TurnFailed
from picoflow.http.agui import snapshots
from picoflow.http.agui.input import InterruptAnswer, RunInput, RunRequest
from picoflow.http.problems import Problem
from picoflow.http.service.chat import Chat, ChatEvent
from picoflow.http.views import ApprovalView

_REPLACES_ACTIVITIES = {"@ag-ui/client": {"authoritativeActivityTypes": [snapshots.CARD, snapshots.RESULT]}}
"""Without this, a history with no card in it would leave the client showing those that were taken back."""


class AgentRun:
    """Translates the events of one run. `sdk` is the module `ag_ui.core`."""

    def __init__(self, sdk: ModuleType, chat: Chat, body: RunInput, asked: RunRequest) -> None:
        self._sdk, self._chat, self._body, self._asked = sdk, chat, body, asked
        self._older = {each.id for each in body.messages if each is not asked.sent}
        self._newer = {asked.sent.id} if asked.sent else set()
        """The ids of the user's message, and of the messages that this run has streamed."""
        self._reply_id, self._parts = "", count()
        self._text_id: str | None = None
        """The id of the text message that has begun and not ended."""
        self._call_ids: dict[str, str] = {}
        """A turn that runs again may repeat a call's id, which AG-UI forbids. So each call gets a new one."""
        self._interrupts: list[Any] = []
        self._result: Any = None

    async def events(self, happenings: AsyncIterator[ChatEvent]) -> AsyncIterator[Any]:
        """Yield the run as it happens, and end with the history and any interrupts."""
        sdk, asked = self._sdk, self._asked
        ids = {"thread_id": self._body.thread_id, "run_id": self._body.run_id}
        metadata = {"sessionId": self._chat.session_id}
        yield sdk.RunStartedEvent(**ids, protocol_version=sdk.PROTOCOL_VERSION, metadata=metadata)
        if fields := self._body.unused_fields():
            yield sdk.CustomEvent(name="unused_input", value={"fields": fields})
        if asked.sent and asked.unused_parts:
            value = {"messageId": asked.sent.id, "parts": asked.unused_parts}
            yield sdk.CustomEvent(name="unused_parts", value=value)
        try:
            async for happening in happenings:
                for event in self._translate(happening):
                    yield event
            for event in self._snapshots(await self._history()):
                yield event
            outcome = {"type": "interrupt", "interrupts": self._interrupts}
            ending = {"outcome": outcome if self._interrupts else {"type": "success"}, "result": self._result}
            yield sdk.RunFinishedEvent.model_validate(ids | ending)
        except Exception as error:
            with suppress(PicoflowError):  # The client is better served by the first error.
                for event in await self._set_right(error):
                    yield event
            problem = Problem.of(error)
            yield sdk.RunErrorEvent(message=problem.detail, code=problem.code)

    def _translate(self, event: ChatEvent) -> Iterator[Any]:
        sdk = self._sdk
        if event.type == "text":
            yield from self._text(event.text)
        elif event.type != "working":
            yield from self._end_text()
        if event.type == "began":
            self._reply_id = event.reply_id
            if any(each.startswith(event.reply_id) for each in self._older):  # It has the reply's start.
                self._use_new_ids()
        elif event.type == "restart":
            self._use_new_ids()
        elif event.type == "card":
            yield from self._whole(snapshots.activity(self._next_id(), snapshots.CARD, event.data))
        elif event.type == "tool":
            call_id = self._call_ids[event.id] = f"{self._reply_id}-{random_id()}"
            yield sdk.ToolCallStartEvent(tool_call_id=call_id, tool_call_name=event.name)
            yield sdk.ToolCallArgsEvent(tool_call_id=call_id, delta=as_text(dict(event.args)))
            yield sdk.ToolCallEndEvent(tool_call_id=call_id)
        elif event.type == "tool_finished":  # A call with no result would be the client's to run.
            content, call_id = as_text({"failed": event.failed}), self._call_ids[event.id]
            yield sdk.ToolCallResultEvent(message_id=f"{call_id}-end", tool_call_id=call_id, content=content)
        elif event.type == "saved":
            data = event.message.view.data
            self._result = self._result if data is None else data
            for item in snapshots.reply_items(event.message):
                yield from () if item["id"] in self._older else self._whole(item)
        elif event.type == "done" and event.reply.data is not None:
            self._result = event.reply.data
        elif event.type == "asked":
            self._interrupts.append(self._interrupt(event.approval))
        elif event.type == "failed":
            raise event.error

    def _use_new_ids(self) -> None:
        """AG-UI cannot take text back, so the rest goes into new messages. The final history corrects it."""
        self._reply_id += f"-{random_id()[:8]}"

    def _next_id(self) -> str:
        return f"{self._reply_id}-{next(self._parts)}"

    def _whole(self, item: snapshots.Item) -> Iterator[Any]:
        if item["role"] == "activity":
            self._newer.add(item["id"])
            yield self._sdk.ActivitySnapshotEvent(
                message_id=item["id"], activity_type=item["activity_type"], content=item["content"]
            )
        else:
            yield from self._text(item["content"], item["id"])
            yield from self._end_text()

    def _text(self, piece: str, message_id: str | None = None) -> Iterator[Any]:
        # The blank line that parts two texts of one reply has no place at the start of a message.
        if self._text_id is None and (piece := piece.lstrip("\n")):
            self._text_id = message_id or self._next_id()
            self._newer.add(self._text_id)
            yield self._sdk.TextMessageStartEvent(message_id=self._text_id, role="assistant")
        if piece:
            yield self._sdk.TextMessageContentEvent(message_id=self._text_id, delta=piece)

    def _end_text(self) -> Iterator[Any]:
        if self._text_id:
            yield self._sdk.TextMessageEndEvent(message_id=self._text_id)
            self._text_id = None

    async def _history(self) -> list[snapshots.Item]:
        return snapshots.items_of(await self._chat.history(), self._body.messages)

    async def _set_right(self, error: Exception) -> list[Any]:
        """Take back what a failed turn streamed, or give back what the client cut off for a refused edit."""
        sent = self._asked.sent
        if not isinstance(error, TurnFailed | NotAuthorized | RewindRefused | SessionConflict):
            return []
        items = await self._history()
        place = next((n for n, item in enumerate(items) if sent and item["id"] == sent.id), None)
        if sent and (place is None or isinstance(error, TurnFailed)):
            # The user's message stays as the client has it, so that running again is the same request.
            with suppress(ValueError):  # It may have a part that the protocol does not know.
                own = self._sdk.UserMessage.model_validate(sent.model_dump()).model_dump()
                items[slice(len(items), None) if place is None else slice(place, place + 1)] = [own]
        return list(self._snapshots(items))

    def _snapshots(self, items: list[snapshots.Item]) -> Iterator[Any]:
        first = snapshots.in_order_until(items, self._older, self._newer)
        for messages in [items] if first is None else [items[:first], items]:
            snapshot = {"messages": messages, "metadata": _REPLACES_ACTIVITIES}
            yield self._sdk.MessagesSnapshotEvent.model_validate(snapshot)

    def _interrupt(self, approval: ApprovalView) -> Any:
        return self._sdk.Interrupt(
            id=approval.id,
            reason="confirmation",
            message=approval.summary or f"{approval.name} {as_text(approval.args)}",
            response_schema=InterruptAnswer.model_json_schema(),
            expires_at=approval.expires_at.isoformat(),
            metadata=approval.model_dump(include={"name", "args", "editable", "in_chat"}),
        )
