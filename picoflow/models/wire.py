"""A stored history as a request that strict providers accept. The history itself is never altered."""

import re
from typing import Any

from picoflow.document.records import Attachment, Call, Message
from picoflow.document.values import as_text, digest
from picoflow.models.history import provider_history
from picoflow.models.protocol import ModelRequest

Wire = dict[str, Any]


def wire_request(request: ModelRequest, provider: str) -> Wire:
    """The `messages`, `tools` and `response_format` of a chat completion."""
    body: Wire = {"messages": _messages(request, provider)}
    if request.tools:
        body["tools"] = [{"type": "function", "function": vars(tool).copy()} for tool in request.tools]
    if request.output:
        schema = {"name": "output", "schema": request.output}
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    return body


def _messages(request: ModelRequest, provider: str) -> list[Wire]:
    sent: list[Wire] = []
    ids: dict[str | None, str] = {}
    for message in provider_history(request.messages, offers_tools=bool(request.tools)):
        if message.role == "user":
            sent.append({"role": "user", "content": _user_content(message)})
        elif message.role == "tool":
            content = message.content or "(nothing)"
            sent.append({"role": "tool", "tool_call_id": ids[message.call_id], "content": content})
        else:
            sent.append(_assistant(message, provider, ids))
    return [{"role": "system", "content": request.prompt}, *sent] if request.prompt else sent


def _user_content(message: Message) -> str | list[Wire]:
    text = message.content
    if not message.attachments:
        return text if text.strip() else "(empty message)"
    parts = [{"type": "text", "text": text}] if text.strip() else []
    return [*parts, *map(_attachment, message.attachments)]


def _attachment(attachment: Attachment) -> Wire:
    source = attachment.url or f"data:{attachment.media_type};base64,{attachment.data}"
    if attachment.media_type.startswith("image/"):
        return {"type": "image_url", "image_url": {"url": source}}
    if attachment.url:
        return {"type": "file", "file": {"file_id": source, "format": attachment.media_type}}
    return {"type": "file", "file": {"file_data": source, "filename": attachment.name or "file"}}


def _assistant(message: Message, provider: str, ids: dict[str | None, str]) -> Wire:
    data = message.provider_data or {}
    same = data.get("provider") == provider
    wire: Wire = {"role": "assistant", "content": message.content if message.content.strip() else None}
    if same:
        wire |= data.get("fields", {})
    for call in message.calls:
        # An id can carry a signature, which its own provider needs and another would refuse.
        portable = same or re.fullmatch(r"[\w-]{1,40}", call.id, re.ASCII)
        ids[call.id] = call.id if portable else f"call_{digest(call.id)[:24]}"
        wire.setdefault("tool_calls", []).append(_call(call, ids[call.id], same))
    return wire


def _call(call: Call, call_id: str, same_provider: bool) -> Wire:
    name = re.sub(r"[^\w-]", "_", call.name, flags=re.ASCII)[:64] or "unnamed"
    arguments = as_text(call.args if isinstance(call.args, dict) else {})
    wire: Wire = {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
    if same_provider and call.provider_data:
        wire["provider_specific_fields"] = call.provider_data
    return wire
