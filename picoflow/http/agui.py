"""The AG-UI protocol, which chat front ends speak.

In AG-UI's words, a *thread* is a session, a *run* is one request, and an *interrupt* is a pending approval.
A card is an *activity*. A client sends its whole history and state with each run. Only its last message and
its answers to interrupts are used, because the stored session is the truth.
"""

from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from types import ModuleType
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel
from sse_starlette import EventSourceResponse
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from picoflow.document.draft import random_id
from picoflow.document.json_values import as_text, digest
from picoflow.errors import InvalidInput, MissingExtra, StaleDecision
from picoflow.http.endpoint import Endpoint
from picoflow.http.problems import Problem
from picoflow.http.service import AuthorizedTurn, ChatThread, Service, TurnEvent
from picoflow.http.views import ApprovalView, MessageView, ReplyView

_CARD = "card"
"""The type of the activities that hold cards."""
_REPLACES_CARDS = {"@ag-ui/client": {"authoritativeActivityTypes": [_CARD]}}
"""Without this, a history with no card in it would leave the client showing those that were taken back."""


class _CamelCaseModel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)


class ClientMessage(_CamelCaseModel):
    id: str
    role: str
    content: Any = None


class InterruptAnswer(_CamelCaseModel):
    approved: bool = Field(strict=True)
    note: str = ""
    args: dict[str, Any] | None = None


class Resume(_CamelCaseModel):
    interrupt_id: str
    status: Literal["resolved", "cancelled"]
    payload: InterruptAnswer | None = None


class RunInput(_CamelCaseModel):
    thread_id: str
    run_id: str
    messages: list[ClientMessage] = []
    resume: list[Resume] | None = None


class _NewMessage(NamedTuple):
    text: str
    request_id: str


def endpoints() -> list[Endpoint]:
    return [Endpoint("POST", "/ag-ui/{flow}", run_agent, RunInput, None, streams=True)]


async def run_agent(service: Service, request: Request, body: RunInput) -> Response:
    """One AG-UI run. An approval that the caller may decide ends it with an interrupt."""
    flow = request.path_params["flow"]
    if not service.has_flow(flow):
        raise HTTPException(404, "There is no such flow.")
    if any(each.status == "resolved" and each.payload is None for each in body.resume or ()):
        raise InvalidInput('A resolved interrupt needs a payload, such as {"approved": true}.')
    sdk = _import_sdk()
    message = _new_message(body, service.threads.thread_session_id(flow, body.thread_id))
    thread = await service.threads.open_thread(
        flow, body.thread_id, to_send=message is not None, to_decide=bool(body.resume)
    )
    events = _AgentRun(sdk, thread, body, message).events()
    frames = ({"data": event.model_dump_json(by_alias=True, exclude_none=True)} async for event in events)
    return EventSourceResponse(frames, sep="\n", shutdown_grace_period=30)


class _AgentRun:
    """Carries out one run on a thread that is already authorised, and reports it as AG-UI events."""

    def __init__(
        self, sdk: ModuleType, thread: ChatThread, body: RunInput, message: _NewMessage | None
    ) -> None:
        self._sdk, self._thread, self._body, self._message = sdk, thread, body, message
        self._text_id: str | None = None
        """The id of the text message that has begun and not ended."""
        self._call_ids: dict[str, str] = {}
        """A turn that runs again may repeat a call's id, which AG-UI forbids. So each call gets a new one."""

    async def events(self) -> AsyncIterator[Any]:
        """Apply the answers to interrupts, take the turn, and end with the history and any new interrupts."""
        sdk, thread = self._sdk, self._thread
        ids = {"thread_id": self._body.thread_id, "run_id": self._body.run_id}
        yield sdk.RunStartedEvent.model_validate(ids)
        try:
            for answer in await self._decisions():
                for event in self._whole_reply(await self._decide(answer)):
                    yield event
            if thread.turn:
                async for event in self._take_turn(thread.turn):
                    yield event
            messages, approvals = await thread.read()
            history = [self._history_item(each) for each in messages]
            yield sdk.MessagesSnapshotEvent.model_validate({"messages": history, "metadata": _REPLACES_CARDS})
            interrupts = [self._interrupt(approval) for approval in approvals]
            outcome = {"type": "interrupt", "interrupts": interrupts} if interrupts else {"type": "success"}
            yield sdk.RunFinishedEvent.model_validate(ids | {"outcome": outcome})
        except Exception as error:
            problem = Problem.of(error)
            yield sdk.RunErrorEvent(message=problem.detail, code=problem.code)

    async def _decisions(self) -> list[Resume]:
        """Return the answers to interrupts that decide their approvals.

        A client cannot send a message without answering every interrupt. So to answer one in words, it
        cancels that one beside its message, and the message decides.
        """
        answers = self._body.resume or []
        in_words = await self._thread.asked_in_chat() if answers and self._message else ()
        return [each for each in answers if each.status == "resolved" or each.interrupt_id not in in_words]

    async def _decide(self, answer: Resume) -> ReplyView | None:
        payload = answer.payload if answer.status == "resolved" else None
        if payload and payload.approved:
            return await self._thread.decide(
                answer.interrupt_id, "approve", note=payload.note, args=payload.args
            )
        # A client must answer every interrupt to go on, even one whose approval is no longer pending.
        with suppress(StaleDecision):
            note = payload.note if payload else ""
            return await self._thread.decide(answer.interrupt_id, "reject", note=note, args=None)
        return None

    async def _take_turn(self, turn: AuthorizedTurn) -> AsyncIterator[Any]:
        text, request_id = self._message or (None, None)
        async for event in turn.stream(text, request_id=request_id):
            for each in self._translate(event):
                yield each

    def _translate(self, event: TurnEvent) -> Iterator[Any]:
        sdk = self._sdk
        if event.type == "text":
            yield from self._text(event.text)
        elif event.type != "working":
            # AG-UI cannot take text back, so a restart begins a new message. The final history corrects it.
            yield from self._end_text()
        if event.type == "card":
            yield self._card(event.data)
        elif event.type == "tool":
            call_id = self._call_ids[event.id] = random_id()
            yield sdk.ToolCallStartEvent(tool_call_id=call_id, tool_call_name=event.name)
            yield sdk.ToolCallArgsEvent(tool_call_id=call_id, delta=as_text(dict(event.args)))
            yield sdk.ToolCallEndEvent(tool_call_id=call_id)
        elif event.type == "tool_finished":  # A call with no result would be the client's to run.
            content, call_id = as_text({"failed": event.failed}), self._call_ids[event.id]
            yield sdk.ToolCallResultEvent(message_id=random_id(), tool_call_id=call_id, content=content)
        elif event.type == "failed":
            raise event.error

    def _whole_reply(self, reply: ReplyView | None) -> Iterator[Any]:
        if reply:
            yield from map(self._card, reply.cards)
            yield from self._text(reply.text)
            yield from self._end_text()

    def _text(self, piece: str) -> Iterator[Any]:
        # The blank line that parts two texts of one reply has no place at the start of a message.
        if self._text_id is None and (piece := piece.lstrip("\n")):
            self._text_id = random_id()
            yield self._sdk.TextMessageStartEvent(message_id=self._text_id, role="assistant")
        if piece:
            yield self._sdk.TextMessageContentEvent(message_id=self._text_id, delta=piece)

    def _end_text(self) -> Iterator[Any]:
        if self._text_id:
            yield self._sdk.TextMessageEndEvent(message_id=self._text_id)
            self._text_id = None

    def _card(self, data: Any) -> Any:
        content = {"data": data}  # An activity's content must be an object, and a card is any JSON.
        return self._sdk.ActivitySnapshotEvent(message_id=random_id(), activity_type=_CARD, content=content)

    def _history_item(self, message: MessageView) -> dict[str, Any]:
        item = {"id": f"{self._thread.session_id}-{message.number}"}
        if message.card is None:
            return item | {"role": message.role, "content": message.text}
        return item | {"role": "activity", "activity_type": _CARD, "content": {"data": message.card}}

    def _interrupt(self, approval: ApprovalView) -> Any:
        return self._sdk.Interrupt(
            id=approval.id,
            reason="confirmation",
            message=approval.summary or f"{approval.name} {as_text(approval.args)}",
            response_schema=InterruptAnswer.model_json_schema(),
            expires_at=approval.expires_at.isoformat(),
            metadata=approval.model_dump(include={"name", "args", "editable", "in_chat"}),
        )


def _import_sdk() -> ModuleType:
    try:
        from ag_ui import core
    except ImportError:
        raise MissingExtra("ag-ui") from None
    return core


def _new_message(body: RunInput, session_id: str) -> _NewMessage | None:
    last = body.messages[-1] if body.messages else None
    # Our message ids begin with the session's id, so such a message is history that the client sends back.
    if last is None or last.role != "user" or last.id.startswith(session_id):
        return None
    return _NewMessage(_text_of(last.content), request_id=digest(last.id))


def _text_of(content: Any) -> str:
    if isinstance(content, list) and all(
        isinstance(p, dict) and isinstance(p.get("text"), str) for p in content
    ):
        return "\n".join(part["text"] for part in content)
    if not isinstance(content, str):
        raise InvalidInput("Only text is taken over AG-UI. Send attachments to /sessions/{id}/messages.")
    return content
