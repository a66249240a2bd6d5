"""Writing an assistant message as the AI SDK's chunks. Its client fails on `null` in an optional field."""

from collections.abc import AsyncIterator, Iterator
from itertools import count
from typing import Any

from picoflow.document.actions import ActionStatus
from picoflow.document.draft import random_id
from picoflow.events import Restart
from picoflow.http.ai_sdk.input import RECEIPT, ClientCopy
from picoflow.http.problems import Problem
from picoflow.http.service.chat import Asked, ChatEvent, Closed, Decided

Chunk = dict[str, Any]


class MessageWriter:
    """Translates the events of one request. With `reset_step`, the client can take back what it was sent."""

    def __init__(self, session_id: str, copy: ClientCopy, *, reset_step: bool) -> None:
        self._session_id, self._copy, self._reset_step = session_id, copy, reset_step
        self._ids = map(str, count())
        self._text_id: str | None = None
        """The id of the text part that has begun and not ended."""
        self._call_ids: dict[str, str] = {}
        """A turn that runs again may repeat a call's id. So each call gets a new one."""
        self._is_in_step = False

    async def chunks(self, events: AsyncIterator[ChatEvent]) -> AsyncIterator[Chunk]:
        """Yield the message. Its id comes first, so what precedes the turn waits until that is known."""
        early: list[Chunk] | None = []
        async for event in events:
            if early is not None and event.type in ("began", "ended", "failed"):
                start: Chunk = {"type": "start", "messageMetadata": {"sessionId": self._session_id}}
                if event.type == "began" and not self._copy.continues:
                    start["messageId"] = event.reply_id
                for chunk in (start, *early):
                    yield chunk
                early = None
            for chunk in self._translate(event):
                if early is None:
                    yield chunk
                else:
                    early.append(chunk)

    def _translate(self, event: ChatEvent) -> Iterator[Chunk]:
        if event.type == "text":
            yield from self._text(event.text)
        elif event.type != "working":
            yield from self._end_text()
        if event.type == "began":
            yield from self._start_step()
        elif event.type == "card":
            yield {"type": "data-card", "data": event.data}
        elif event.type == "tool":
            call_id = self._call_ids[event.id] = random_id()
            yield _call(call_id, event.name, dict(event.args))
        elif event.type == "tool_finished":
            call_id = self._call_ids[event.id]
            yield _error(call_id, "The tool failed.") if event.failed else _output(call_id, {"failed": False})
        elif event.type == "restart":
            yield from self._restart(event)
        elif event.type == "done":
            yield from self._whole("", None, event.reply.data)
        elif event.type == "saved":
            view = event.message.view
            yield from self._whole(view.text, view.card, view.data)
        elif event.type == "decided":
            yield from self._decided(event)
        elif event.type == "closed":
            yield from self._closed(event)
        elif event.type == "asked":
            yield from self._asked(event)
        elif event.type == "failed":
            yield {"type": "error", "errorText": Problem.of(event.error).model_dump_json()}
        elif event.type == "ended":
            if self._is_in_step:
                yield {"type": "finish-step"}
            yield {"type": "finish", "finishReason": "stop", "messageMetadata": {"revision": event.revision}}

    def _start_step(self) -> Iterator[Chunk]:
        if self._is_in_step:
            yield {"type": "finish-step"}
        self._is_in_step = True
        yield {"type": "start-step"}

    def _text(self, piece: str) -> Iterator[Chunk]:
        # The blank line that parts two texts of one reply has no place at the start of a part.
        if self._text_id is None and (piece := piece.lstrip("\n")):
            self._text_id = next(self._ids)
            yield {"type": "text-start", "id": self._text_id}
        if piece:
            yield {"type": "text-delta", "id": self._text_id, "delta": piece}

    def _end_text(self) -> Iterator[Chunk]:
        if self._text_id:
            yield {"type": "text-end", "id": self._text_id}
            self._text_id = None

    def _whole(self, text: str, card: Any, data: Any) -> Iterator[Chunk]:
        if card is not None:
            yield {"type": "data-card", "data": card}
        yield from self._text(text)
        yield from self._end_text()
        if data is not None:
            yield {"type": "data-result", "data": data}

    def _restart(self, event: Restart) -> Iterator[Chunk]:
        """Take back the turn's step, or tell a client that cannot to hide it. Then send what still stands."""
        yield {"type": "reset-step"} if self._reset_step else {"type": "data-restart", "data": {}}
        for card in event.cards:
            yield {"type": "data-card", "data": card}
        yield from self._text(event.text)

    def _decided(self, event: Decided) -> Iterator[Chunk]:
        call_id = self._copy.answered_calls.get(event.approval_id)
        if call_id is None:  # The request is being followed by a client that did not make it.
            return
        problem = Problem.of(event.refusal) if event.refusal else None
        if call_id not in self._copy.reachable:
            result = {"problem": problem} if problem else {"status": event.status}
            yield {"type": RECEIPT, "id": call_id, "data": {"approvalId": event.approval_id} | result}
        else:
            yield _error(call_id, problem.model_dump_json()) if problem else _outcome(call_id, event.status)

    def _closed(self, event: Closed) -> Iterator[Chunk]:
        call_id = self._copy.waiting_calls.get(event.approval_id)
        if call_id in self._copy.reachable:
            yield _outcome(call_id, event.status)
        else:
            data = {"approvalId": event.approval_id, "status": event.status}
            yield {"type": RECEIPT, "id": event.approval_id, "data": data}

    def _asked(self, event: Asked) -> Iterator[Chunk]:
        approval = event.approval
        # An approval is asked for again after an answer that was refused, and then needs a part of its own.
        call_id = f"{approval.id}-{self._copy.times_asked[approval.id]}"
        title = {"title": approval.summary} if approval.summary else {}
        details = approval.model_dump(mode="json", include={"summary", "editable", "in_chat", "expires_at"})
        yield _call(call_id, approval.name, approval.args) | title | {"toolMetadata": details}
        yield {"type": "tool-approval-request", "approvalId": approval.id, "toolCallId": call_id}
        if event.status != "proposed":
            yield _outcome(call_id, event.status)


def _call(call_id: str, name: str, args: Any) -> Chunk:
    # Without `providerExecuted`, the client would take the tool for one that it must run.
    named = {"toolCallId": call_id, "toolName": name}
    return {"type": "tool-input-available", **named, "input": args, "providerExecuted": True}


def _output(call_id: str, output: Any) -> Chunk:
    return {"type": "tool-output-available", "toolCallId": call_id, "output": output}


def _error(call_id: str, text: str) -> Chunk:
    return {"type": "tool-output-error", "toolCallId": call_id, "errorText": text}


def _outcome(call_id: str, status: ActionStatus | None) -> Chunk:
    if status == "rejected":
        return {"type": "tool-output-denied", "toolCallId": call_id}
    return _output(call_id, {"status": status})
