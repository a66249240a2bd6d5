"""Reading an AG-UI run's input."""

import mimetypes
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from picoflow.document.records import Attachment
from picoflow.errors import InvalidInput
from picoflow.http.service import chat

REPLY_KEY = "picoflowReply"
"""In the metadata of a user's message in a snapshot, the id of its reply, or "" if no text follows it.

AG-UI has no word for regenerating: a client cuts the reply off and runs again. That is just what a client
that lost the reply does too. Only one that received it has this mark.
"""


class _CamelCaseModel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)


class ClientMessage(_CamelCaseModel):
    id: str
    role: str
    content: Any = None
    metadata: dict[str, Any] | None = None


class InterruptAnswer(_CamelCaseModel):
    # A correction under a name that is not known here must not leave the original arguments approved.
    model_config = ConfigDict(extra="forbid")

    approved: bool = Field(strict=True)
    note: str = ""
    edited_args: dict[str, Any] | None = None
    args: dict[str, Any] | None = Field(default=None, description="Another name for `editedArgs`.")


class Resume(_CamelCaseModel):
    interrupt_id: str
    status: Literal["resolved", "cancelled"]
    payload: InterruptAnswer | None = None


class RunInput(_CamelCaseModel):
    thread_id: str
    run_id: str
    messages: list[ClientMessage] = []
    resume: list[Resume] | None = None
    forwarded_props: Any = None
    state: Any = Field(default=None, description="Not used.")
    context: Any = Field(default=None, description="Not used.")
    tools: Any = Field(default=None, description="Not used.")

    def unused_fields(self) -> list[str]:
        return [name for name in ("state", "context", "tools") if getattr(self, name)]


@dataclass(frozen=True)
class RunRequest:
    request: chat.ChatRequest
    sent: ClientMessage | None = None
    """The message of the request, as the client holds it."""
    unused_parts: tuple[int, ...] = ()
    """The positions of that message's content parts that cannot be given to a model."""


def read_input(body: RunInput, session_id: str) -> RunRequest:
    answers = [_answer(each) for each in body.resume or ()]
    regenerate = isinstance(body.forwarded_props, dict) and body.forwarded_props.get("regenerate") is True
    sent = _message_to_answer(body, session_id)
    if regenerate and (sent is None or sent is not body.messages[-1]):
        raise InvalidInput("To regenerate, the messages must end with the user's message to answer again.")
    if sent is None:
        return RunRequest(chat.ChatRequest(answers=answers, opening=None if body.messages else "send"))
    text, attachments, unused = _read_content(sent.content)
    if unused and not (text or attachments):
        return RunRequest(chat.ChatRequest(answers=answers), sent, unused)
    mark = (sent.metadata or {}).get(REPLY_KEY)
    # The first release put no mark in its snapshots, and gave each message an id of the session's.
    has_cut_reply = bool(mark) or (mark is None and sent.id.startswith(session_id))
    is_deciding = any(each.choice != "dismiss" for each in answers)
    intent: chat.Intent = "regenerate" if regenerate or (has_cut_reply and not is_deciding) else "unstated"
    message = chat.ClientMessage(sent.id, text, attachments, intent, str(mark) if mark else None)
    return RunRequest(chat.ChatRequest(message, answers), sent, unused)


def _message_to_answer(body: RunInput, session_id: str) -> ClientMessage | None:
    """Return the user's last message, if nothing follows it but the start of a reply that was cut off."""
    for message in reversed(body.messages):
        if message.role == "user":
            is_history = REPLY_KEY in (message.metadata or {}) or message.id.startswith(session_id)
            return message if message is body.messages[-1] or not is_history else None
        if not message.id.startswith(f"{session_id}-r"):
            break
    return None


def _answer(resume: Resume) -> chat.Answer:
    payload = resume.payload
    if resume.status == "cancelled":
        return chat.Answer(resume.interrupt_id, "dismiss")
    if payload is None:
        raise InvalidInput('A resolved interrupt needs a payload, such as {"approved": true}.')
    if payload.args and payload.edited_args:
        raise InvalidInput("Give a correction as editedArgs or as args, not as both.")
    choice: Literal["approve", "reject"] = "approve" if payload.approved else "reject"
    return chat.Answer(resume.interrupt_id, choice, payload.note, payload.edited_args or payload.args)


def _read_content(content: Any) -> tuple[str, tuple[Attachment, ...], tuple[int, ...]]:
    """Return a message's text, its attachments, and the positions of the parts that are neither."""
    if isinstance(content, str):
        return content, (), ()
    if not (isinstance(content, list) and all(isinstance(part, dict) for part in content)):
        raise InvalidInput("A message's content must be a string, or a list of content parts.")
    texts, attachments, unused = [], [], []
    for position, part in enumerate(content):
        if isinstance(part.get("text"), str):
            texts.append(part["text"])
        elif attachment := _attachment(part):
            attachments.append(attachment)
        else:
            unused.append(position)
    return "\n".join(texts), tuple(attachments), tuple(unused)


def _attachment(part: dict[str, Any]) -> Attachment | None:
    if part.get("type") == "binary":  # Before version 1.0, every file was a part of this type.
        url = f"data:;base64,{part['data']}" if part.get("data") else part.get("url")
        return chat.attachment_from(url, part.get("mimeType"), part.get("filename"))
    source, metadata = part.get("source"), part.get("metadata")
    if part.get("type") not in ("image", "document") or not isinstance(source, dict):
        return None
    name = metadata.get("filename") if isinstance(metadata, dict) else None
    value, media_type = source.get("value"), source.get("mimeType")
    if source.get("type") == "data" and isinstance(value, str):
        return chat.attachment_from(f"data:;base64,{value}", media_type, name)
    if source.get("type") == "url" and isinstance(value, str):
        usual = "image/jpeg" if part["type"] == "image" else "application/pdf"
        if not (media_type or value.startswith("data:")):
            media_type = mimetypes.types_map.get("." + value.partition("?")[0].rpartition(".")[2], usual)
        return chat.attachment_from(value, media_type, name)
    return None
