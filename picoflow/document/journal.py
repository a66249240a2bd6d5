"""The journal, which has one entry for each revision of a session.

An entry says why the revision exists and what it changed. For a turn, it also holds everything that flow code
received from outside, so that replay can run the turn again with no model and no tools.
"""

from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, NonNegativeInt

from picoflow.document.actions import Action, ApprovalRequest, Stop
from picoflow.document.failure import Failure
from picoflow.document.json_values import digest
from picoflow.document.records import (
    PAYLOAD,
    UNLESS_NONE,
    Actor,
    Attachment,
    Json,
    JsonObject,
    JsonPatch,
    LogRecord,
    Message,
    Record,
    Status,
    Usage,
    Visit,
    unless_default,
)

TurnKind = Literal["message", "event", "delivery", "timer", "answer"]
"""The kinds of commit that run flow code. A "delivery" gives the flow the outcome of an action, and an
"answer" answers the messages that were stored for merging.
"""
Kind = (
    TurnKind
    | Literal["create", "post", "decision", "claim", "outcome", "reconcile", "resolve", "cancel"]
    | Literal["expiry", "migration", "spend", "copy", "edit"]
    | Literal["takeover", "handback", "rewind", "retry", "profile"]
)
"""Why a commit was made. Those that are not turns are:

- "create": the session was created.
- "post": a person added a message without running the flow.
- "decision": an approval was decided.
- "claim" and "outcome": an action was about to be called, and its result was recorded.
- "reconcile" and "resolve": the application's code, or an operator, was asked what became of an action.
- "cancel": `engine.cancel` was called.
- "expiry": the session, an approval or a claim reached its deadline.
- "migration": the session moved to a newer version of its flow.
- "spend": the usage of a turn that could not be saved was recorded.
- "copy" and "edit": the session was imported or forked, or its exported file was changed by hand.
- "takeover" and "handback": a person took the session, or gave it back to the flow.
- "rewind": `engine.rewind` brought back an earlier revision.
- "retry": a worker was about to answer messages whose callers had gone.
- "profile": a turn's change had reached the owner's profile.
"""

TurnResult = Literal["answered", "continuing", "failed", "interrupted", "stored"]


def prompt_key(text: str) -> str:
    """Return the hash under which a prompt's text is stored, and by which a `ModelCall` refers to it."""
    return digest(text)[:16]


class ModelCall(Record):
    """One call to a model. Unless it failed or was discarded, its answer is a message by "model"."""

    step: str
    """The name of the step that made the call."""
    model: str
    """The name of the model."""
    prompt: str
    """The hash of the system prompt. Its text is in `prompts`, in the first entry that used it."""
    usage: Usage
    """The tokens and the cost of this call."""
    started_ms: float
    """When it began, in milliseconds since its turn began."""
    latency_ms: float
    """How long it took, in milliseconds."""
    branch: str = ""
    """The path of the nested step that made the call. It is empty for the conversation itself."""
    params: Json = None
    """The parameters that were sent, such as the temperature, without any credentials."""
    retries: tuple[str, ...] = ()
    """Why each earlier attempt at this call failed."""
    error: Failure | None = None
    """The exception that ended the call, if it failed."""
    discarded: bool = False
    """Whether it belongs to a run of the turn that was not saved. It was still paid for."""


class RouteRecord(Record):
    """The route that a tool returned: a move to another step, a fixed reply, or the end of the work."""

    kind: Literal["goto", "say", "finish", "hand_over"]
    """The name of the function that made the route."""
    step: str | None = None
    """For "goto", the step to move to."""
    text: str = ""
    """The text to say to the user, if any."""
    data: Json = None
    """The route's data. When that was given to a model, it is in the tool's message instead."""
    role: str | None = UNLESS_NONE
    """For "hand_over", the role of the person who is asked for."""
    scope: str | None = UNLESS_NONE
    """For a route from a sub-flow's `on_message`, the id of that `SubFlowEntry`."""


class TimerCall(Record):
    """A call to `ctx.schedule` or `ctx.unschedule`. A tool's is recorded so that replay can repeat it."""

    key: str
    event: str | None = None
    """The name of the event, or None for a call to `ctx.unschedule`."""
    at: AwareDatetime | None = None
    data: Json = None
    unless_user_writes: bool = False


class Proposal(Record):
    """A tool's call to `ctx.propose` or `ctx.cancel`, recorded so that replay can repeat it.

    This is only the record of the call. The effect or job that `ctx.propose` creates is an `Action`.
    """

    name: str | None
    """The name of the effect or job that was proposed, or None for a call to `ctx.cancel`."""
    args: JsonObject
    """The arguments of the call, by name."""
    patch: JsonPatch = []
    """The changes to the state that the tool made before this call and after any earlier one."""


class ToolCall(Record):
    """One run of a tool, with all that replay needs to repeat its work without running it."""

    name: str
    """The name of the tool."""
    step: str
    """The name of the step in which it ran."""
    args: JsonObject
    """Its arguments, by name."""
    started_ms: float
    """When it began, in milliseconds since its turn began."""
    latency_ms: float
    """How long it took, in milliseconds."""
    branch: str = ""
    """The path of the nested step that called it. It is empty for the conversation itself."""
    call_id: str | None = None
    """The id of the model's `Call`, or None if flow code called the tool."""
    pure: bool = False
    """Whether the tool is declared pure, in which case replay runs it for real."""
    result: Json = None
    """What it returned to flow code. What it returned to a model is in the message with its `call_id`.

    If an `around_tool` hook gave the model something else, this is the text that the tool itself gave. If it
    raised, this holds the exception's simple attributes instead, because flow code may have read them.
    """
    route: RouteRecord | None = None
    """The route that it returned, if it returned one."""
    proposals: tuple[Proposal, ...] = ()
    """Its calls to `ctx.propose` and `ctx.cancel`, in order."""
    patch: Json = None
    """The changes that it made to the state after the last of its `proposals`, as a JSON Patch."""
    error: Failure | None = None
    """The exception that it raised, if any."""
    cards: Annotated[tuple[Any, ...], PAYLOAD] = unless_default(())
    """What an ordinary tool showed with `ctx.emit`, in order."""
    attachments: tuple[Attachment, ...] = unless_default(())
    """The attachments that it returned, if an `around_tool` hook gave the model something else."""
    timers: tuple[TimerCall, ...] = unless_default(())
    """An ordinary tool's calls to `ctx.schedule` and `ctx.unschedule`, in order."""


class Reading(Record):
    """A time, an id, a list of tools or a profile that a turn was given. Replay gives it the same again."""

    of: Literal["clock", "id", "tools", "profile"]
    """Where it came from: `ctx.now()`, `ctx.new_id()`, an MCP server, or `ctx.profile`."""
    value: str
    """The time in ISO 8601 form, the id, or the hash under which `prompts` holds the tools or the profile.

    It is empty for a server that could not be reached.
    """
    server: str | None = UNLESS_NONE
    """For "tools", the name of the server."""
    branch: str = ""
    """The path of the nested step that asked. It is empty for the conversation itself."""


class PromptEdit(Record):
    """A prompt that is stored as its difference from an earlier one."""

    base: str
    """The hash of the earlier prompt."""
    pieces: tuple[str | tuple[NonNegativeInt, NonNegativeInt], ...]
    """The prompt, in order: new text, or the start and the end of a stretch of the earlier prompt."""


class Standing(Record):
    """Where a session stood after a call's last turn, so that a repeat of the request gets the same reply."""

    step: str
    status: Status
    actions: tuple[str, ...] = ()
    """The ids of the actions in the reply. The archives hold each as it was then."""
    approvals: tuple[str, ...] = ()
    """The ids of the pending approvals, which the archives hold in the same way."""


class Archive(Record):
    """What a commit stores so that the head need not keep it. Each item is under its position in its list.

    A later commit may archive a newer version of the same item.
    """

    actions: dict[int, Action] = {}
    approvals: dict[int, ApprovalRequest] = {}
    stops: dict[int, Stop] = {}
    standing: Standing | None = None
    """It is set for a turn that answered a request with an id."""


Closing = Literal["answered", "failed", "stopped", "ended", "handed_over"]


class Closed(Record):
    """What a commit did with the messages that were stored for merging."""

    revisions: tuple[int, ...]
    """The commits that stored them."""
    how: Closing
    """What became of them. Only after "answered" and "handed_over" do models go on seeing them."""


class JournalEntry(Record):
    """The record of one commit: why it was made, what flow code was given, and what it changed."""

    revision: int
    """The revision that the commit made. The first is 1."""
    commit_id: str
    """A random id, which tells this commit from any other with the same revision number."""
    at: AwareDatetime
    """The time of the commit, by the engine's clock."""
    kind: Kind
    """Why it was made. "message", "event", "delivery", "timer" and "answer" are turns."""
    input: Json = None
    """What the commit was about, such as an event's name and data, or the id of an action."""
    actor: Actor | None = None
    """The person who caused it, if the caller named one."""
    request_id: str | None = None
    """The caller's id for the request, by which a repeat of that request is recognised."""
    follows: int | None = None
    """If this commit continues an earlier call to the engine, the first revision of that call."""
    result: TurnResult | None = None
    """How the turn ended, or None if the commit is not a turn.

    "answered" is a turn that finished, and "continuing" one that waits for an effect. "failed" means that the
    flow's own work raised, and "interrupted" that something outside it, such as a deadline, ended the turn.
    "stored" is a message or an event that was kept for later, for merging or while a person has the session.
    """
    error: Failure | None = None
    """The exception that was raised in the turn, even if `on_error` then handled it."""
    dispatch: Literal["inline", "worker"] = "inline"
    """Whether the engine was set to run effects itself ("inline") or to leave them to a worker."""
    model_calls: tuple[ModelCall, ...] = ()
    """The calls that were made to models."""
    tool_calls: tuple[ToolCall, ...] = ()
    """The tools that were run."""
    readings: tuple[Reading, ...] = ()
    """The times and ids that flow code asked for."""
    prompts: dict[str, str] | None = None
    """Each prompt, MCP server's list of tools, and profile that no earlier entry holds, by its hash."""
    prompt_edits: dict[str, PromptEdit] | None = UNLESS_NONE
    """In stored JSON, the new prompts that are kept as edits. A `Session` has their text in `prompts`."""
    trace_id: str | None = None
    """The id of the OpenTelemetry trace in which the commit was made, if there was one."""
    patch: JsonPatch
    """The JSON Patch from the previous head to this one, without `revision`, `commit_id` and `updated_at`."""
    closed: Closed | None = UNLESS_NONE
    """It is set if messages were waiting to be answered together before this commit, and no longer are."""
    archive: Archive | None = UNLESS_NONE
    """In a store, what left the head with this commit. A `Session` has that in its own lists."""

    @property
    def failed(self) -> bool:
        """Whether this is a turn that failed or was interrupted."""
        return self.result in ("failed", "interrupted")


class CommitRecords(Record):
    """The records that a commit appends to each of the session's growing lists."""

    journal: tuple[JournalEntry, ...] = ()
    """The commit's journal entry. One commit has exactly one."""
    messages: tuple[Message, ...] = ()
    """The messages that it added, to any memory."""
    sequence: tuple[Visit, ...] = ()
    """The steps that it entered."""
    logs: tuple[LogRecord, ...] = ()
    """The lines that it logged."""
