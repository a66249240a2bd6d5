"""The AG-UI protocol. Of a client's input only its last message and its answers to interrupts are used."""

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel
from sse_starlette import EventSourceResponse
from starlette.exceptions import HTTPException
from starlette.responses import Response

from picoflow.actions.approvals import may_decide
from picoflow.document.draft import random_id
from picoflow.document.json_values import as_text, digest
from picoflow.errors import InvalidInput, MissingExtra, SessionNotFound, StaleDecision
from picoflow.http.access import Caller, refusal
from picoflow.http.problems import Problem
from picoflow.http.rest.routes import route, scoped_id
from picoflow.http.views import messages_since
from picoflow.runtime.validation import RunOptions


class _Camel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)


class ClientMessage(_Camel):
    id: str
    role: str
    content: Any = None


class InterruptAnswer(_Camel):
    approved: bool = Field(strict=True)
    note: str = ""
    args: dict[str, Any] | None = None


class Resume(_Camel):
    interrupt_id: str
    status: Literal["resolved", "cancelled"]
    payload: InterruptAnswer | None = None


class RunInput(_Camel):
    thread_id: str
    run_id: str
    messages: list[ClientMessage] = []
    resume: list[Resume] | None = None


@route("POST /ag-ui/{flow}", RunInput, None, streams=True)
async def run_agent(caller: Caller, body: RunInput) -> Response:
    """One AG-UI run. An approval that the caller may decide ends it with an interrupt."""
    flow = caller.request.path_params["flow"]
    if flow not in caller.engine.flows:
        raise HTTPException(404, "There is no such flow.")
    if any(each.status == "resolved" and each.payload is None for each in body.resume or ()):
        raise InvalidInput('A resolved interrupt needs a payload, such as {"approved": true}.')
    run = _Run(caller, flow, body)
    await run.admit()
    frames = (
        {"data": event.model_dump_json(by_alias=True, exclude_none=True)} async for event in run.events()
    )
    return EventSourceResponse(frames, sep="\n", shutdown_grace_period=30)


class _Run:
    def __init__(self, caller: Caller, flow: str, body: RunInput) -> None:
        try:
            from ag_ui import core
        except ImportError:
            raise MissingExtra("ag-ui") from None
        self._ui, self._caller, self._flow, self._body = core, caller, flow, body
        self._id = scoped_id(caller, "thread", flow, body.thread_id)
        self._options = RunOptions(session_id=self._id, owner=caller.actor.id, tenant=caller.actor.tenant)
        self._text: str | None = None
        self._new = False

    async def admit(self) -> None:
        caller, last = self._caller, self._body.messages[-1] if self._body.messages else None
        # A message with one of our ids is history that the client is sending back.
        if last and last.role == "user" and not last.id.startswith(self._id):
            self._text, self._options["request_id"] = _text_of(last.content), digest(last.id)
        try:
            head = (await caller.open("read", self._id)).head
        except SessionNotFound:
            self._new, self._options["context"] = True, await caller.context_for_new(self._flow)
            return
        self._options["create"] = False
        if self._text is not None and not await caller.allows("message", head):
            raise refusal("message")
        if self._body.resume and not await caller.allows("decide", head):
            raise refusal("decide")

    async def events(self) -> AsyncIterator[Any]:
        ui, ids = self._ui, {"thread_id": self._body.thread_id, "run_id": self._body.run_id}
        yield ui.RunStartedEvent.model_validate(ids)
        try:
            for answer in self._body.resume or ():
                async for event in self._say(await self._decide(answer)):
                    yield event
            if self._text is not None or self._new:
                async for event in self._take_turn():
                    yield event
            snapshot = await self._caller.engine.queries.snapshot(self._id)
            history = [
                {"id": f"{self._id}-{m.number}", "role": m.role, "content": m.text}
                for m in messages_since(snapshot, 0)
            ]
            yield ui.MessagesSnapshotEvent.model_validate({"messages": history})
            head = snapshot.head
            interrupts = [
                ui.Interrupt(
                    id=approval.id,
                    reason="confirmation",
                    message=f"{approval.name} {as_text(approval.args)}",
                    response_schema=InterruptAnswer.model_json_schema(),
                    expires_at=approval.expires_at.isoformat(),
                    metadata={"name": approval.name, "args": approval.args, "editable": approval.editable},
                )
                for approval in head.approvals
                if approval.status == "pending"
                and may_decide(head, approval, self._caller.actor)
                and await self._caller.allows("decide", head)
            ]
            outcome = {"type": "interrupt", "interrupts": interrupts} if interrupts else {"type": "success"}
            yield ui.RunFinishedEvent.model_validate(ids | {"outcome": outcome})
        except Exception as error:
            problem = Problem.of(error)
            yield ui.RunErrorEvent(message=problem.detail, code=problem.code)

    async def _decide(self, answer: Resume) -> str:
        engine, given = self._caller.engine, answer.payload if answer.status == "resolved" else None
        approved = given is not None and given.approved
        deciding = engine.decide(
            self._id,
            answer.interrupt_id,
            "approve" if approved else "reject",
            by=self._caller.actor,
            note=given.note if given else "",
            args=given.args if given and approved else None,
        )
        # A client must answer every interrupt to go on, even one that has since lapsed.
        with suppress(*() if approved else (StaleDecision,)):
            return (await self._caller.tasks.run_shielded(deciding)).text
        return ""

    async def _say(self, text: str) -> AsyncIterator[Any]:
        if text:
            message_id = random_id()
            yield self._ui.TextMessageStartEvent(message_id=message_id, role="assistant")
            yield self._ui.TextMessageContentEvent(message_id=message_id, delta=text)
            yield self._ui.TextMessageEndEvent(message_id=message_id)

    async def _take_turn(self) -> AsyncIterator[Any]:
        """AG-UI cannot take text back, so a restart begins a new message and the snapshot sets it right."""
        ui, message_id = self._ui, None
        async for event in self._caller.engine.stream(self._flow, self._text, **self._options):
            if message_id and event.type in ("restart", "done", "failed"):
                yield ui.TextMessageEndEvent(message_id=message_id)
                message_id = None
            if event.type == "failed":
                raise event.error
            if event.type == "text":
                if message_id is None:
                    yield ui.TextMessageStartEvent(message_id=(message_id := random_id()), role="assistant")
                yield ui.TextMessageContentEvent(message_id=message_id, delta=event.text)


def _text_of(content: Any) -> str:
    if isinstance(content, list) and all(
        isinstance(p, dict) and isinstance(p.get("text"), str) for p in content
    ):
        return "\n".join(part["text"] for part in content)
    if not isinstance(content, str):
        raise InvalidInput("Only text is taken over AG-UI. Send attachments to /sessions/{id}/messages.")
    return content
