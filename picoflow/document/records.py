"""The base class of stored records, and the records of a conversation: messages, visits and logs."""

import base64
from collections.abc import Iterable, Sequence
from functools import partial
from operator import eq, is_
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from picoflow.document.patch import Patch

PAYLOAD = "payload"
"""Marks a field that holds the application's own JSON, whose keys and numbers may be anything."""

Json = Annotated[Any, PAYLOAD]
JsonObject = Annotated[dict[str, Any], PAYLOAD]
JsonPatch = Annotated[Patch, PAYLOAD]


def unless_default(default: Any) -> Any:
    """Declare a field that format 1 lacks. It is left out of the JSON until it is used."""
    return Field(default=default, exclude_if=partial(eq, default))


UNLESS_NONE: Any = Field(default=None, exclude_if=partial(is_, None))
"""The same for a field whose default is None."""
Level = Literal["verbose", "debug", "info", "warning", "error"]
Status = Literal["running", "completed", "aborted", "cancelled", "expired"]
Role = Literal["user", "assistant", "tool", "notice"]


class Record(BaseModel):
    """The base of every stored record. A record cannot be changed, and rejects unknown fields."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)


class Actor(Record):
    """Someone who acts on a session, such as a user, a reviewer or an operator.

    The application authenticates people and makes their `Actor`; picoflow takes it on trust. An empty `id` or
    `tenant`, or `roles` given as one string, raises pydantic's `ValidationError`.
    """

    id: str = Field(min_length=1)
    """The application's name for this person. It is compared with a session's `owner`."""
    roles: Sequence[str] = ()
    """The roles that they hold. An approval that names a role needs an actor who has it."""
    tenant: str | None = Field(default=None, min_length=1)
    """The organisation that they belong to. An actor has no authority in another tenant."""

    def __init__(self, id: str, *, roles: Sequence[str] = (), tenant: str | None = None) -> None:
        BaseModel.__init__(self, id=id, roles=roles if isinstance(roles, str) else list(roles), tenant=tenant)

    # Without this, pydantic would call `__init__` on stored JSON and report its mistakes as TypeErrors.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]


class Usage(Record):
    """The tokens and the cost of one or more calls to a model."""

    input_tokens: int = 0
    """The tokens that were sent to the model."""
    output_tokens: int = 0
    """The tokens that the model produced."""
    cached_tokens: int = 0
    """How many of the input tokens the provider read from its prompt cache."""
    reasoning_tokens: int = 0
    """How many of the output tokens the model spent on reasoning."""
    calls: int = 0
    """The number of model calls that are counted here."""
    cost: float | None = 0.0
    """The cost in US dollars, or None if the price of any of the calls is unknown."""

    @property
    def total_tokens(self) -> int:
        """The sum of the input and output tokens."""
        return self.input_tokens + self.output_tokens

    @classmethod
    def total(cls, parts: Sequence["Usage"]) -> "Usage":
        """Return the sum of `parts`."""
        input_tokens = output_tokens = cached = reasoning = calls = 0
        cost: float | None = 0.0
        for part in parts:
            input_tokens += part.input_tokens
            output_tokens += part.output_tokens
            cached += part.cached_tokens
            reasoning += part.reasoning_tokens
            calls += part.calls
            cost = None if cost is None or part.cost is None else cost + part.cost
        return cls(
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            cached_tokens=cached,
            reasoning_tokens=reasoning,
            calls=calls,
            cost=cost and round(cost, 12),
        )


class Attachment(Record):
    """An image or a file, in a user's message or in a tool's result.

    Give exactly one of `url` and `data`, or use `from_bytes`. Both, neither, or a malformed value raises
    pydantic's `ValidationError`.
    """

    media_type: str = Field(pattern=r"^[\w.+-]+/[\w.+-]+$")
    """The MIME type, such as "image/png" or "application/pdf"."""
    url: str | None = Field(default=None, pattern=r"^https?://")
    """An HTTP or HTTPS address from which the model's provider fetches the content."""
    data: str | None = Field(default=None, pattern=r"^[A-Za-z0-9+/]*={0,2}$")
    """The content in base64. It is stored in the session, and counts towards the session's size."""
    name: str | None = None
    """The file's name, if it has one."""
    same_as: str | None = UNLESS_NONE
    """In stored JSON, a repeat has no data and names the hash of the first. Your code never sees this set."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.url is None) == (self.data is None):
            raise ValueError("give either url or data")
        if self.same_as is not None and self.data != "":
            raise ValueError("same_as marks a repeat, which has no content of its own, so remove one of them")
        return self

    @classmethod
    def from_bytes(cls, content: bytes, *, media_type: str, name: str | None = None) -> Self:
        """Return an attachment that holds `content` itself, and so is stored in the session.

        `media_type` is its MIME type and `name` its file name. A malformed `media_type` raises pydantic's
        `ValidationError`.
        """
        return cls(data=base64.b64encode(content).decode(), media_type=media_type, name=name)


class Call(Record):
    """A model's request to call a tool, an effect or a job."""

    name: str
    """The name of the function that the model asked for."""
    args: Json = None
    """The arguments by name, or the model's raw text when that was not a JSON object."""
    id: str = ""
    """The id by which the answering message refers to this call, in its `call_id`."""
    provider_data: Json = None
    """Opaque data that the model's provider needs to be sent back, such as a signature."""


class Message(Record):
    """One message in a memory, which is a named history of messages within a session."""

    role: Role
    """"user" and "assistant" are the two sides of the conversation. "tool" answers a model's call, and
    "notice" is something that the engine or the flow tells the model.
    """
    content: str = ""
    """The text. It may be empty, as when a model only calls tools."""
    author: str = ""
    """Who wrote it: the owner's or an actor's id, "user", "model", "flow", "engine", or a tool's name."""
    number: int = 0
    """Its position among the messages of all the session's memories, counting from 0."""
    revision: int = 0
    """The revision that added it."""
    memory: str = "main"
    """The name of the memory that holds it."""
    branch: str = ""
    """The path of the nested step that it belongs to. It is empty for the conversation itself."""
    calls: tuple[Call, ...] = ()
    """The functions that the model asked for in this message."""
    call_id: str | None = None
    """In a "tool" message, the id of the call that it answers."""
    data: Json = None
    """Structured data that goes with the text, such as a step's typed output."""
    attachments: tuple[Attachment, ...] = ()
    """The images and files that the user sent with it, or that the tool returned."""
    hidden: bool = False
    """Whether it is kept from models, because its turn failed, a guard set it aside, or it is a card."""
    internal: bool = False
    """Whether it is kept from the user."""
    provider_data: Json = None
    """Opaque data that the model's provider needs to be sent back, such as its reasoning."""
    card: Json = UNLESS_NONE
    """What `ctx.emit` showed the user. A message with a card has nothing else."""

    @property
    def spoken(self) -> bool:
        """Whether this is part of the conversation as the user saw it."""
        has_content = self.content or self.attachments or self.data is not None or self.card is not None
        return (
            self.role in ("user", "assistant") and not self.internal and not self.branch and bool(has_content)
        )


def assistant_replies(messages: Iterable[Message]) -> list[Message]:
    """Return those of the messages that the assistant said to the user."""
    return [message for message in messages if message.role == "assistant" and message.spoken]


class Visit(Record):
    """The record that a step was entered. A session's `sequence` lists these in order."""

    step: str
    """The name of the step."""
    revision: int
    """The revision of the turn that entered it."""
    level: int = 0
    """How deeply it was nested: 0 for the session's own step, 1 for a step run by `ctx.run`, and so on."""
    started_ms: float = 0
    """When it was entered, in milliseconds since its turn began."""


class LogRecord(Record):
    """One line of a session's log, written by the application through `ctx.log` or by the engine."""

    level: Level
    """How serious it is."""
    message: str
    """The text of the line."""
    step: str
    """The name of the step in which it was written."""
    revision: int
    """The revision that added it."""
    data: Json = None
    """Any structured data that was logged with it."""
