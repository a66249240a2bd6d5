"""The journal."""

from typing import Literal

from pydantic import AwareDatetime

from picoflow.document.failure import Failure
from picoflow.document.json_values import digest
from picoflow.document.records import (
    Actor,
    Json,
    JsonObject,
    JsonPatch,
    LogRecord,
    Message,
    Record,
    Usage,
    Visit,
)

TurnKind = Literal["message", "event", "delivery"]
Kind = (
    TurnKind
    | Literal["create", "post", "decision", "claim", "outcome", "reconcile", "resolve", "cancel"]
    | Literal["expiry", "migration", "spend", "copy", "edit"]
)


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
