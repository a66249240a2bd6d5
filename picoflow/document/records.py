"""What a conversation appends to its document: messages, visits, logs and journal entries."""

import base64
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from picoflow.document.patch import Patch

PAYLOAD = "payload"
"""Marks a field that holds the application's own JSON, whose keys and numbers may be anything."""

Json = Annotated[Any, PAYLOAD]
JsonObject = Annotated[dict[str, Any], PAYLOAD]
JsonPatch = Annotated[Patch, PAYLOAD]
Level = Literal["verbose", "debug", "info", "warning", "error"]
Role = Literal["user", "assistant", "tool", "notice"]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)


class Actor(Record):
    """Someone who acts on a session. An actor has no authority in another tenant."""

    id: str = Field(min_length=1)
    roles: Sequence[str] = ()
    tenant: str | None = Field(default=None, min_length=1)

    def __init__(self, id: str, *, roles: Sequence[str] = (), tenant: str | None = None) -> None:
        BaseModel.__init__(self, id=id, roles=roles if isinstance(roles, str) else list(roles), tenant=tenant)

    # Without this, pydantic would call `__init__` on stored JSON and report its mistakes as TypeErrors.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]


class Usage(Record):
    """Tokens and cost. `cost` is in US dollars, and is None once any call's price is unknown."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    calls: int = 0
    cost: float | None = 0.0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @classmethod
    def total(cls, parts: Sequence["Usage"]) -> "Usage":
        sent = received = cached = reasoning = calls = 0
        cost: float | None = 0.0
        for part in parts:
            sent += part.input_tokens
            received += part.output_tokens
            cached += part.cached_tokens
            reasoning += part.reasoning_tokens
            calls += part.calls
            cost = None if cost is None or part.cost is None else cost + part.cost
        return cls(
            input_tokens=sent,
            output_tokens=received,
            cached_tokens=cached,
            reasoning_tokens=reasoning,
            calls=calls,
            cost=cost and round(cost, 12),
        )


class Attachment(Record):
    """An image or a file in a user's message: a `url` that the provider fetches, or base64 `data`."""

    media_type: str = Field(pattern=r"^[\w.+-]+/[\w.+-]+$")
    url: str | None = Field(default=None, pattern=r"^https?://")
    data: str | None = Field(default=None, pattern=r"^[A-Za-z0-9+/]*={0,2}$")
    name: str | None = None

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.url is None) == (self.data is None):
            raise ValueError("give either url or data")
        return self

    @classmethod
    def from_bytes(cls, content: bytes, *, media_type: str, name: str | None = None) -> Self:
        """An attachment that is kept inline, in the document."""
        return cls(data=base64.b64encode(content).decode(), media_type=media_type, name=name)


class Call(Record):
    """A model's request for a tool. `args` is the raw text when that was not a JSON object."""

    name: str
    args: Json = None
    id: str = ""
    provider_data: Json = None


class Message(Record):
    """One message in a memory. `number` orders the messages of all of a session's memories."""

    role: Role
    content: str = ""
    author: str = ""
    """The owner's or an actor's id, or "user", "model", "flow", "engine", or a tool's name."""
    number: int = 0
    revision: int = 0
    memory: str = "main"
    branch: str = ""
    """Empty for the conversation itself; else the path of the nested step that it belongs to."""
    calls: tuple[Call, ...] = ()
    call_id: str | None = None
    data: Json = None
    attachments: tuple[Attachment, ...] = ()
    hidden: bool = False
    """Never shown to a model: it belongs to a failed turn, or to a reply that was set aside."""
    internal: bool = False
    """Never shown to the user."""
    provider_data: Json = None

    @property
    def spoken(self) -> bool:
        """Whether this is part of the conversation as the user saw it."""
        said = self.content or self.attachments or self.data is not None
        return self.role in ("user", "assistant") and not self.internal and not self.branch and bool(said)


def assistant_replies(messages: Iterable[Message]) -> list[Message]:
    """Those that were said to the user."""
    return [message for message in messages if message.role == "assistant" and message.spoken]


class Visit(Record):
    """A step that was entered. `level` is 0 for the session's own step, and more for nested ones."""

    step: str
    revision: int
    level: int = 0
    started_ms: float = 0
    """Since its turn began, as for model and tool calls."""


class LogRecord(Record):
    level: Level
    message: str
    step: str
    revision: int
    data: Json = None
