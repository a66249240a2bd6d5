"""The head, which is the part of a session that each commit replaces."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict

from picoflow.document.action_index import ActionIndex
from picoflow.document.actions import Action, ApprovalRequest, Stop
from picoflow.document.outline import Outline
from picoflow.document.records import (
    PAYLOAD,
    UNLESS_NONE,
    Json,
    JsonObject,
    Record,
    Status,
    Usage,
    unless_default,
)
from picoflow.document.schedule import scheduled_work
from picoflow.document.subflows import SubFlowEntry
from picoflow.document.undone import Undone
from picoflow.document.waiting import Handover, ProfileChange, Timer, Unanswered

SCHEMA_VERSION = 2
"""The version of the stored format that this release writes, and the newest that it reads."""

COMMIT_FIELDS = ("revision", "commit_id", "updated_at")
"""The fields of the head that every commit sets. A journal entry holds them itself, not in its patch."""

OPTIONAL_FIELDS = frozenset(
    {"timers", "handover", "unanswered", "undone", "subflows", "before_entry", "profile_change"}
)
"""The fields that are left out of the JSON, and so of the journal's patches, while they are empty."""


class Request(Record):
    """What the user is asking of one effect or job: the latest value of its `depends_on` function.

    Each action and approval notes the version that it was made for. When the value changes, those that have
    not been used are superseded. This has nothing to do with a request id or an HTTP request.
    """

    version: int
    """How many values there have been. It starts at 1, and rises whenever `value` changes."""
    value: Json
    """What `depends_on` last returned, or None if the function declares none."""


class Origin(Record):
    """The mark of a session that is a copy. The actions that it inherited can never run."""

    kind: Literal["import", "fork"]
    """Whether it was imported from a file or forked from a stored session."""
    session_id: str
    """The id of the original."""
    revision: int
    """The last revision that was taken from the original."""
    at: AwareDatetime
    """When the copy was made."""


class Window(Record):
    """The part of a memory that a model is shown: the summary, then the messages from `start` on."""

    start: int = 0
    """The `number` from which messages are shown. Earlier ones stay in the document."""
    summary: str | None = None
    """The text that stands in for the earlier messages, if they were summarised."""


WHOLE_MEMORY = Window.model_construct()
"""The window that every memory starts with."""


class SessionFields(BaseModel):
    """The fields that a `Head` and a whole `Session` share."""

    model_config = ConfigDict(extra="forbid", defer_build=True)

    schema_version: int = SCHEMA_VERSION
    """The version of the stored format."""
    id: str
    """The session's id, which is unique in its store."""
    flow: str
    """The name of the flow that it runs."""
    flow_version: int = 1
    """The version of the flow that the step and the state belong to."""
    owner: str | None = None
    """The id of the user whose conversation this is, if it has one."""
    tenant: str | None = None
    """The organisation that it belongs to, if any."""
    revision: int
    """How many commits it has had."""
    commit_id: str
    """The random id of the latest commit."""
    created_at: AwareDatetime
    """The time of the first commit."""
    updated_at: AwareDatetime
    """The time of the latest commit."""
    expires_at: AwareDatetime | None = None
    """When it expires if it stays idle, or None if it never does."""
    origin: Origin | None = None
    """Where it was copied from, or None if it is not a copy."""
    status: Status = "running"
    """Whether it is "running", and so takes messages, or else how it ended."""
    status_reason: str | None = None
    """Why it ended, if a reason was given."""
    step: str
    """The name of the step that the conversation is at."""
    state: JsonObject = {}
    """The flow's state, as plain JSON."""
    step_states: JsonObject = {}
    """The state of each step that has its own, by the step's name."""
    context: JsonObject = {}
    """The application's data about the session, which was given when it was created."""
    sensitive: list[str] = []
    """The names of the fields whose values `redact` replaces."""
    usage: Usage
    """The tokens and the cost of all its model calls."""
    errors: int = 0
    """How many turns have failed, plus other exceptions in the application's code."""
    held: bool = False
    """Whether the last message failed, so that effects wait until a later one succeeds."""
    actions: list[Action] = []
    """Every effect and job that was ever proposed, oldest first."""
    approvals: list[ApprovalRequest] = []
    """Every approval that was ever asked for, oldest first."""
    requests: dict[str, Request] = {}
    """The latest value of `depends_on`, by the name of each effect or job that was proposed."""
    stops: list[Stop] = []
    """The records of calls to `engine.cancel`, oldest first."""
    timers: Annotated[list[Timer], PAYLOAD] = unless_default([])
    """The timers that have not fired yet."""
    handover: Handover | None = UNLESS_NONE
    """Who the session is with or is waiting for, or None if the flow has it."""
    unanswered: Annotated[Unanswered | None, PAYLOAD] = UNLESS_NONE
    """The messages that wait to be answered together, if there are any."""
    undone: Annotated[list[Undone], PAYLOAD] = unless_default([])
    """The stretches of the conversation that were rewound or never answered, oldest first."""
    subflows: Annotated[list[SubFlowEntry], PAYLOAD] = unless_default([])
    """The sub-flows that the conversation is in, outermost first, and any left with actions still open."""
    before_entry: bool = unless_default(False)
    """Whether the first step has still to be entered although `sequence` is not empty, as after a rewind."""
    profile_change: Annotated[ProfileChange | None, PAYLOAD] = UNLESS_NONE
    """What the latest turn changed in the owner's profile, until the profile has it."""

    @property
    def stop_count(self) -> int:
        """How many cancellations the session has recorded, counting repeats."""
        return sum([stop.times for stop in self.stops])

    @property
    def due_at(self) -> datetime | None:
        """When `Engine.work` next has something to do for this session, or None if it never will."""
        return min((work.at for work in scheduled_work(self)), default=None)

    def action(self, action_id: str | None) -> Action | None:
        """Return the effect or job whose id is `action_id`, or None if there is none."""
        return ActionIndex(self).get(action_id)

    def approval(self, approval_id: str | None) -> ApprovalRequest | None:
        """Return the approval whose id is `approval_id`, or None if there is none."""
        return ActionIndex(self).approval(approval_id)


class Head(SessionFields):
    """A session without the lists that only grow, which are its messages, sequence, logs and journal.

    A head with an `outline` keeps only the actions, approvals and stops that are in play. That is how format
    2 is stored. A head without one is *whole*: it is in format 1, or was rebuilt from a journal.
    """

    memories: dict[str, Window] = {}
    """The part of each memory that a model is shown, by the memory's name."""
    outline: Annotated[Outline | None, PAYLOAD] = UNLESS_NONE
    """What a turn needs to know of the session's history. It is no part of the journal's patches."""

    @property
    def stop_count(self) -> int:
        """How many cancellations the session has recorded, counting repeats."""
        earlier = self.outline.earlier_stop_count if self.outline else 0
        return earlier + sum([stop.times for stop in self.stops])


def window_starts(head: Head) -> dict[str, int]:
    """Return the number of the first message that a model may see, for each memory that outlasts a turn."""
    return {name: window.start for name, window in head.memories.items() if not name.startswith("nested:")}


def entered_subflows(head: SessionFields) -> list[SubFlowEntry]:
    """Return the sub-flows that the conversation is in, outermost first."""
    return [entry for entry in head.subflows if not entry.left]


def needs_operator(head: SessionFields) -> bool:
    """Return whether there is an effect whose outcome is unknown, or a parked outcome or timer."""
    return ActionIndex(head).needs_operator() or any(timer.parked for timer in head.timers)
