"""What a conversation appends to its document: messages, visits, logs and journal entries."""

import base64
import os
import traceback
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, model_validator

from picoflow.document.json_values import digest, replace_surrogates, truncate
from picoflow.document.patch import Patch
from picoflow.errors import PicoflowError

PAYLOAD = "payload"
"""Marks a field that holds the application's own JSON, whose keys and numbers may be anything."""

DETAIL_MARK = " Detail: "
"""In a recorded failure, it parts the message of one of picoflow's errors from its `detail`."""

Json = Annotated[Any, PAYLOAD]
JsonObject = Annotated[dict[str, Any], PAYLOAD]
JsonPatch = Annotated[Patch, PAYLOAD]
Level = Literal["verbose", "debug", "info", "warning", "error"]
Role = Literal["user", "assistant", "tool", "notice"]
TurnKind = Literal["message", "event", "delivery"]
Kind = (
    TurnKind
    | Literal["create", "post", "decision", "claim", "outcome", "reconcile", "resolve", "cancel"]
    | Literal["expiry", "migration", "spend", "copy", "edit"]
)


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


def answers_in(messages: Iterable[Message]) -> list[Message]:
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


class Failure(Record):
    """An exception as the journal keeps it. Its message may quote the user."""

    type: str
    message: str
    code: str | None = None
    where: str | None = None
    """The file, line and function of the application's innermost frame."""

    @classmethod
    def of(cls, error: BaseException) -> Self:
        detail = error.detail if isinstance(error, PicoflowError) else ""
        text = f"{error}{DETAIL_MARK}{detail}" if detail else message_of(error)
        code = error.code if isinstance(error, PicoflowError) else None
        return cls(
            type=type(error).__name__,
            message=truncate(replace_surrogates(text), 2000),
            code=code,
            where=_where(error),
        )

    def __str__(self) -> str:
        return f"{self.type}: {self.message}" if self.message else self.type


def message_of(error: BaseException) -> str:
    """An exception's message. A mistake in its own `__str__` must not hide it."""
    with suppress(Exception):
        return str(error)
    return "(its __str__ raised)"


def _where(error: BaseException) -> str | None:
    libraries = (
        str(Path(__file__).parents[1]) + os.sep,
        os.path.dirname(os.__file__),
        os.path.dirname(pydantic.__path__[0]),
    )
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if not frame.f_code.co_filename.startswith(libraries):
            return replace_surrogates(
                f"{Path(frame.f_code.co_filename).name}:{line} in {frame.f_code.co_name}"
            )
    return None


def prompt_key(text: str) -> str:
    """What a prompt is stored under, and what a `ModelCall` names it by."""
    return digest(text)[:16]


class ModelCall(Record):
    """One question to a model. Unless it failed or was discarded, the answer is a message by "model"."""

    step: str
    model: str
    prompt: str
    """The prompt's hash. Its text is in `prompts`, in the first entry that used it."""
    usage: Usage
    started_ms: float
    latency_ms: float
    branch: str = ""
    params: Json = None
    retries: tuple[str, ...] = ()
    error: Failure | None = None
    discarded: bool = False
    """Paid for by a run of the turn that was not saved."""


class RouteRecord(Record):
    kind: Literal["goto", "say", "finish"]
    step: str | None = None
    text: str = ""
    data: Json = None


class Proposal(Record):
    """A tool's `ctx.propose`, or with no name its `ctx.cancel`, after the state changes made before it."""

    name: str | None
    args: JsonObject
    patch: JsonPatch = []


class ToolCall(Record):
    """One run of a tool. When a model asked for it, the result is the message with its `call_id`.

    When it raised, `result` holds the exception's simple attributes, which flow code may have read.
    """

    name: str
    step: str
    args: JsonObject
    started_ms: float
    latency_ms: float
    branch: str = ""
    call_id: str | None = None
    pure: bool = False
    result: Json = None
    route: RouteRecord | None = None
    proposals: tuple[Proposal, ...] = ()
    patch: Json = None
    error: Failure | None = None


class Reading(Record):
    """What flow code was given by `ctx.now()` or `ctx.new_id()`."""

    of: Literal["clock", "id"]
    value: str
    branch: str = ""


class JournalEntry(Record):
    """Why a revision exists, what crossed into the flow on the way, and what it changed."""

    revision: int
    commit_id: str
    at: AwareDatetime
    kind: Kind
    input: Json = None
    actor: Actor | None = None
    request_id: str | None = None
    follows: int | None = None
    """The revision whose call this commit carries on."""
    result: Literal["answered", "continuing", "failed", "interrupted"] | None = None
    """How a turn ended. "continuing" waits for an effect; "interrupted" is a failure from outside it."""
    error: Failure | None = None
    dispatch: Literal["inline", "worker"] = "inline"
    model_calls: tuple[ModelCall, ...] = ()
    tool_calls: tuple[ToolCall, ...] = ()
    readings: tuple[Reading, ...] = ()
    prompts: dict[str, str] | None = None
    trace_id: str | None = None
    patch: JsonPatch

    @property
    def failed(self) -> bool:
        return self.result in ("failed", "interrupted")


class CommitRecords(Record):
    """What one or more commits append."""

    journal: tuple[JournalEntry, ...] = ()
    messages: tuple[Message, ...] = ()
    sequence: tuple[Visit, ...] = ()
    logs: tuple[LogRecord, ...] = ()
