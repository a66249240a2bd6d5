"""Converts a `ModelRequest` to the arguments of LiteLLM's completion, without changing the history."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from picoflow.document.json_values import as_text, digest
from picoflow.document.records import Call, Message
from picoflow.errors import ModelError
from picoflow.models.attachments import attachment_part, fits_in_result
from picoflow.models.history import provider_history, with_attachments_moved
from picoflow.models.output import OutputPlan
from picoflow.models.protocol import ModelRequest
from picoflow.models.target import Target, Wire
from picoflow.models.thinking import Prefix, is_from, returned_fields


@dataclass(frozen=True)
class WireRequest:
    """A request as it is sent, with what is needed to read its reply."""

    body: Wire
    """The `messages`, `tools` and `response_format` of a chat completion."""
    output: OutputPlan
    prefix: str
    """The digest of the whole request. `thinking.py` explains why it is stored with the reply."""


def wire_request(request: ModelRequest, target: Target, options: Wire) -> WireRequest:
    """Build the request. `options` are the other arguments that LiteLLM will be given."""
    output = OutputPlan.of(request, target)
    body: Wire = {}
    if request.tools:
        body["tools"] = [{"type": "function", "function": vars(tool).copy()} for tool in request.tools]
    if output.schema:
        schema = {"name": "output", "schema": output.schema}
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    prompt = "\n\n".join(text for text in (request.prompt, output.instruction) if text.strip())
    system = [{"role": "system", "content": prompt}] if prompt else []

    prefix = Prefix()
    # LiteLLM turns these options into tools, so they are part of the prefix that thinking is bound to.
    prefix.add(
        [system, body, [options.get(name) for name in ("tools", "web_search_options", "response_format")]]
    )
    history = provider_history(request.messages, offers_tools=bool(request.tools))
    history = with_attachments_moved(history, lambda attachment: fits_in_result(attachment, target))
    body["messages"] = [*system, *_messages(history, target, prefix)]
    return WireRequest(body, output, prefix.digest)


def add_cache_marks(messages: Sequence[Wire]) -> None:
    """Tell Claude to cache up to the end of the prompt, of the previous request and of this one.

    The first mark serves other sessions. The second is needed because Claude looks back only 20 blocks from a
    mark for what it has cached, and one reply with many calls can add more than that.
    """
    answers = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
    ends_of_requests = [index - 1 for index in answers if messages[index - 1]["role"] != "assistant"]
    prompt = [0] if messages[0]["role"] == "system" else []
    for index in (*prompt, *ends_of_requests[-1:], -1):
        content = messages[index]["content"]
        # Claude refuses a mark inside a tool's result.
        marks_a_part = isinstance(content, list) and messages[index]["role"] != "tool"
        marked = content[-1] if marks_a_part else messages[index]
        marked["cache_control"] = {"type": "ephemeral"}


def _messages(history: Sequence[Message], target: Target, prefix: Prefix) -> list[Wire]:
    sent: list[Wire] = []
    ids: dict[str | None, str] = {}
    newest = next((m for m in reversed(history) if m.role == "user" and m.author != "engine"), None)
    for message in history:
        if message.role == "user":
            wire = {"role": "user", "content": _user_content(message, target, message is newest)}
        elif message.role == "tool":
            wire = {"role": "tool", "tool_call_id": ids[message.call_id], "content": _result(message, target)}
        else:
            wire = _assistant(message, is_from(message, target), ids) | returned_fields(
                message, target, prefix
            )
        prefix.add(wire)
        sent.append(wire)
    return sent


def _result(message: Message, target: Target) -> str | list[Wire]:
    if message.attachments:
        return _user_content(message, target, is_newest=False)
    # Bedrock refuses a result that is blank.
    return "(nothing)" if target.format == "bedrock" and not message.content.strip() else message.content


def _user_content(message: Message, target: Target, is_newest: bool) -> str | list[Wire]:
    text = message.content
    if not message.attachments:
        return text if text.strip() else "(empty message)"
    parts: list[Wire] = [{"type": "text", "text": text}] if text.strip() else []
    for attachment in message.attachments:
        part = attachment_part(attachment, target)
        if part is None and is_newest:
            raise ModelError(
                f'Model "{target.model}" on {target.provider} cannot be given this attachment by URL, and '
                "picoflow downloads nothing. Pass its bytes with Attachment.from_bytes."
            )
        # It is in an older message or a tool's result, either of which may be saved already. Failing on it
        # would fail every later turn too.
        parts.append(part or {"type": "text", "text": "(an attachment that you cannot be shown)"})
    return parts


def _assistant(message: Message, same_model: bool, ids: dict[str | None, str]) -> Wire:
    wire: Wire = {"role": "assistant", "content": message.content if message.content.strip() else None}
    for call in message.calls:
        # An id can carry a signature, which its own model needs and another would refuse.
        portable = same_model or re.fullmatch(r"[\w-]{1,40}", call.id, re.ASCII)
        ids[call.id] = call.id if portable else f"call_{digest(call.id)[:24]}"
        wire.setdefault("tool_calls", []).append(_call(call, ids[call.id], same_model))
    return wire


def _call(call: Call, call_id: str, same_model: bool) -> Wire:
    name = re.sub(r"[^\w-]", "_", call.name, flags=re.ASCII)[:64] or "unnamed"
    arguments = as_text(call.args if isinstance(call.args, dict) else {})
    wire: Wire = {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
    if same_model and call.provider_data:
        wire["provider_specific_fields"] = call.provider_data
    return wire
