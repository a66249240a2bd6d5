"""Reading the AI SDK's requests."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictBool
from pydantic.alias_generators import to_camel

from picoflow.errors import InvalidInput
from picoflow.http.service import chat

RECEIPT = "data-approval"
"""The type of the part that tells what became of an answer which is in another message.

A stream cannot change that message, so the client sends the answer again with every request. The receipt
comes back too, and shows that the answer is old.

One also tells of an approval that was closed with no answer from this client. That has the approval's id and
not its call's, so an answer which is given after all is still heard.
"""


class _CamelCaseModel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)


class PartApproval(_CamelCaseModel):
    id: str
    approved: StrictBool | None = None
    reason: str | None = None
    edited_args: dict[str, Any] | None = Field(default=None, description="Corrections, besides `input`.")


class UIPart(_CamelCaseModel):
    type: str
    id: Any = None
    text: str | None = None
    url: str | None = None
    media_type: str | None = None
    filename: str | None = None
    tool_call_id: str = ""
    state: str | None = None
    input: Any = None
    approval: PartApproval | None = None


class UIMessage(_CamelCaseModel):
    id: str
    role: str
    parts: list[UIPart]
    metadata: Any = None


class ChatInput(_CamelCaseModel):
    id: str
    messages: list[UIMessage]
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: str | None = None
    reset_step: StrictBool = Field(default=False, description="Whether the client knows `reset-step`.")


class ResumeOptions(BaseModel):
    message: str | None = Field(default=None, description="The id of the message whose reply is wanted.")
    after: int | None = Field(default=None, ge=0, description="The `revision` of the reply before it.")
    wait: float = Field(default=60, ge=0, le=300, description="Seconds to wait for another process.")


@dataclass(frozen=True)
class ClientCopy:
    """What the client says that it holds. This decides only which chunks it can take."""

    continues: bool = False
    """Whether the response adds to an assistant message that the client has."""
    answered_calls: dict[str, str] = field(default_factory=dict)
    """The id of each answered approval's tool call, by the approval's id."""
    waiting_calls: dict[str, str] = field(default_factory=dict)
    """The same for each approval that it shows as waiting, and has no receipt for."""
    reachable: set[str] = field(default_factory=set)
    """The ids of the tool calls in the message that is continued. A chunk about any other is an error."""
    times_asked: Counter[str] = field(default_factory=Counter)


def read_input(body: ChatInput) -> tuple[chat.ChatRequest, ClientCopy]:
    last = body.messages[-1] if body.messages else None
    named = next((each for each in body.messages if each.id == body.message_id), last)
    is_regenerating = body.trigger == "regenerate-message"
    continued = named if named and named.role == "assistant" and not is_regenerating else None
    replies = [each for each in body.messages if each.role == "assistant"]
    parts = [part for each in replies for part in each.parts]
    receipts = [part.id for part in parts if part.type == RECEIPT]
    asked = [(part, part.approval) for part in parts if part.approval]
    answered = [
        (part, approval)
        for part, approval in asked
        if part.state == "approval-responded" and part.tool_call_id not in receipts
    ]
    message = _message(last, body) if last and last.role == "user" and not continued else None
    if last and not message and (is_regenerating or not answered):
        raise InvalidInput("There is nothing to do. End with the user's message, or answer an approval.")
    revisions = [each.metadata.get("revision") for each in replies if isinstance(each.metadata, dict)]
    seen = max((each for each in revisions if isinstance(each, int) and each > 0), default=None)
    copy = ClientCopy(
        continues=continued is not None,
        answered_calls={approval.id: part.tool_call_id for part, approval in answered},
        waiting_calls={
            approval.id: part.tool_call_id
            for part, approval in asked
            if part.state == "approval-requested" and approval.id not in receipts
        },
        reachable={part.tool_call_id for part in continued.parts} if continued else set(),
        times_asked=Counter(approval.id for _, approval in asked),
    )
    opening: chat.Intent | None = None if last else "regenerate" if is_regenerating else "send"
    answers = [_answer(*each) for each in answered]
    return chat.ChatRequest(message, answers, seen, list(copy.waiting_calls), opening), copy


def _answer(part: UIPart, approval: PartApproval) -> chat.Answer:
    # A correction is in the part itself, so that no later request can carry the answer without it.
    if approval.approved is None or not isinstance(part.input, dict | None):
        raise InvalidInput("An answered approval needs `approved`, and its `input` must be an object.")
    args = (part.input or {}) | (approval.edited_args or {})
    return chat.Answer(approval.id, "approve" if approval.approved else "reject", approval.reason or "", args)


def _message(message: UIMessage, body: ChatInput) -> chat.ClientMessage:
    texts, attachments = [], []
    for position, part in enumerate(message.parts):
        if part.type == "text" and part.text is not None:
            texts.append(part.text)
        elif part.type == "file" and (file := chat.attachment_from(part.url, part.media_type, part.filename)):
            attachments.append(file)
        else:
            raise InvalidInput(
                f"Part {position} of the message cannot be used. Send text, and images or documents at "
                "data: URLs in base64 or at http(s) URLs."
            )
    intent: chat.Intent = "edit" if body.message_id == message.id else "send"
    if body.trigger == "regenerate-message":
        intent = "regenerate"
    return chat.ClientMessage(message.id, "\n".join(texts), tuple(attachments), intent, body.message_id)
