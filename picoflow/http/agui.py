"""The AG-UI protocol, which chat front ends speak.

In AG-UI's words, a *thread* is a session, a *run* is one request, and an *interrupt* is a pending approval. A
client sends its whole history and state with each run. Only its last message and its answers to interrupts
are used, because the stored session is the truth.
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
from picoflow.http.service import AuthorizedTurn, ChatThread, Service
from picoflow.http.views import ApprovalView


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
    message = _new_message(body, service.thread_session_id(flow, body.thread_id))
    thread = await service.open_thread(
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

    async def events(self) -> AsyncIterator[Any]:
        """Apply the answers to interrupts, take the turn, and end with the history and any new interrupts."""
        sdk, thread = self._sdk, self._thread
        ids = {"thread_id": self._body.thread_id, "run_id": self._body.run_id}
        yield sdk.RunStartedEvent.model_validate(ids)
        try:
            for answer in self._body.resume or ():
                for event in self._whole_message(await self._decide(answer)):
                    yield event
            if thread.turn:
                async for event in self._take_turn(thread.turn):
                    yield event
            messages, approvals = await thread.read()
            history = [
                {"id": f"{thread.session_id}-{each.number}", "role": each.role, "content": each.text}
                for each in messages
            ]
            yield sdk.MessagesSnapshotEvent.model_validate({"messages": history})
            interrupts = [self._interrupt(approval) for approval in approvals]
            outcome = {"type": "interrupt", "interrupts": interrupts} if interrupts else {"type": "success"}
            yield sdk.RunFinishedEvent.model_validate(ids | {"outcome": outcome})
        except Exception as error:
            problem = Problem.of(error)
            yield sdk.RunErrorEvent(message=problem.detail, code=problem.code)

    async def _decide(self, answer: Resume) -> str:
        payload = answer.payload if answer.status == "resolved" else None
        if payload and payload.approved:
            return await self._thread.decide(
                answer.interrupt_id, "approve", note=payload.note, args=payload.args
            )
        # A client must answer every interrupt to go on, even one whose approval is no longer pending.
        with suppress(StaleDecision):
            note = payload.note if payload else ""
            return await self._thread.decide(answer.interrupt_id, "reject", note=note, args=None)
        return ""

    async def _take_turn(self, turn: AuthorizedTurn) -> AsyncIterator[Any]:
        sdk, message_id = self._sdk, None
        text, request_id = self._message or (None, None)
        async for event in turn.stream(text, request_id=request_id):
            # AG-UI cannot take text back, so a restart begins a new message. The final history corrects it.
            if message_id and event.type in ("restart", "done", "failed"):
                yield sdk.TextMessageEndEvent(message_id=message_id)
                message_id = None
            if event.type == "failed":
                raise event.error
            if event.type == "text":
                if message_id is None:
                    yield sdk.TextMessageStartEvent(message_id=(message_id := random_id()), role="assistant")
                yield sdk.TextMessageContentEvent(message_id=message_id, delta=event.text)

    def _whole_message(self, text: str) -> Iterator[Any]:
        if text:
            message_id = random_id()
            yield self._sdk.TextMessageStartEvent(message_id=message_id, role="assistant")
            yield self._sdk.TextMessageContentEvent(message_id=message_id, delta=text)
            yield self._sdk.TextMessageEndEvent(message_id=message_id)

    def _interrupt(self, approval: ApprovalView) -> Any:
        return self._sdk.Interrupt(
            id=approval.id,
            reason="confirmation",
            message=f"{approval.name} {as_text(approval.args)}",
            response_schema=InterruptAnswer.model_json_schema(),
            expires_at=approval.expires_at.isoformat(),
            metadata={"name": approval.name, "args": approval.args, "editable": approval.editable},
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
