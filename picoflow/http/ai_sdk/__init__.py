"""The Vercel AI SDK's UI message stream. `service/chat` does the work, and this only translates.

One response builds one assistant message out of *chunks*. An approval is a tool's part in that message, and
a card is a data part.
"""

from collections.abc import AsyncIterator

from pydantic_core import to_json
from sse_starlette import EventSourceResponse
from starlette.requests import Request
from starlette.responses import Response

from picoflow.http.ai_sdk.chunks import MessageWriter
from picoflow.http.ai_sdk.input import ChatInput, ClientCopy, ResumeOptions, read_input
from picoflow.http.endpoint import Endpoint
from picoflow.http.service import Service
from picoflow.http.service.chat import Chat, ChatEvent


def endpoints() -> list[Endpoint]:
    path = "/ai-sdk/{flow}"
    return [
        Endpoint("POST", path, submit_chat, ChatInput, None, has_history=True, streams=True),
        Endpoint(
            "GET",
            path + "/{chat_id}/stream",
            resume_chat,
            ResumeOptions,
            None,
            streams=True,
            may_be_empty=True,
        ),
    ]


async def submit_chat(service: Service, request: Request, body: ChatInput) -> Response:
    """Send, edit or regenerate a message, or answer approvals, for the Vercel AI SDK."""
    chat = Chat(service, request.path_params["flow"], body.id)
    asked, copy = read_input(body)
    events = await chat.submit(asked)
    first = await anext(events)
    if first.type == "failed":  # Nothing has been done, so the refusal can have its status.
        raise first.error

    async def all_events() -> AsyncIterator[ChatEvent]:
        yield first
        async for event in events:
            yield event

    return _response(MessageWriter(chat.session_id, copy, reset_step=body.reset_step), all_events())


async def resume_chat(service: Service, request: Request, query: ResumeOptions) -> Response:
    """The latest reply from its start, for the Vercel AI SDK. It is 204 if there is none."""
    chat = Chat(service, request.path_params["flow"], request.path_params["chat_id"])
    events = await chat.resume(query.message or None, seen=query.after or None, seconds=query.wait)
    if events is None:
        return Response(status_code=204)
    return _response(MessageWriter(chat.session_id, ClientCopy(), reset_step=False), events)


def _response(writer: MessageWriter, events: AsyncIterator[ChatEvent]) -> Response:
    async def frames() -> AsyncIterator[dict[str, str]]:
        async for chunk in writer.chunks(events):
            yield {"data": to_json(chunk).decode()}
        yield {"data": "[DONE]"}

    headers = {"x-vercel-ai-ui-message-stream": "v1"}
    return EventSourceResponse(frames(), headers=headers, sep="\n", shutdown_grace_period=30)
