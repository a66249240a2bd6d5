"""The part of a document that each commit replaces: where the conversation and its actions stand."""

from datetime import datetime
from typing import Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict

from picoflow.document.actions import Action, ActionIndex, ApprovalRequest
from picoflow.document.records import Json, JsonObject, Record, Usage
from picoflow.document.schedule import scheduled_work

SCHEMA_VERSION = 1

Status = Literal["running", "completed", "aborted", "cancelled", "expired"]


class Request(Record):
    """What an action's `depends_on` last gave, and how many values it has had."""

    version: int
    value: Json


class Stop(Record):
    """A cancellation. Asking again with no turn in between raises `times`."""

    reason: str
    requested_at: AwareDatetime
    acknowledged_at: AwareDatetime
    revision: int
    actor: str | None = None
    times: int = 1


class Origin(Record):
    """Marks a copy. Its actions from `revision` and before can never run."""

    kind: Literal["import", "fork"]
    session_id: str
    revision: int
    at: AwareDatetime


class Window(Record):
    """What a model is shown of a memory: the summary, then the messages numbered `start` and up."""

    start: int = 0
    summary: str | None = None


class SessionFields(BaseModel):
    """The fields that a `Head` and a whole `Session` share."""

    model_config = ConfigDict(extra="forbid", defer_build=True)

    schema_version: int = SCHEMA_VERSION
    id: str
    flow: str
    flow_version: int = 1
    owner: str | None = None
    tenant: str | None = None
    revision: int
    commit_id: str
    created_at: AwareDatetime
    updated_at: AwareDatetime
    expires_at: AwareDatetime | None = None
    origin: Origin | None = None
    status: Status = "running"
    status_reason: str | None = None
    step: str
    state: JsonObject = {}
    step_states: JsonObject = {}
    context: JsonObject = {}
    sensitive: list[str] = []
    usage: Usage
    errors: int = 0
    held: bool = False
    actions: list[Action] = []
    approvals: list[ApprovalRequest] = []
    requests: dict[str, Request] = {}
    stops: list[Stop] = []

    @property
    def stop_count(self) -> int:
        return sum([stop.times for stop in self.stops])

    @property
    def due_at(self) -> datetime | None:
        """When `Engine.work` next has something to do for this session, or None if it never will."""
        return min((work.at for work in scheduled_work(self)), default=None)

    def action(self, action_id: str | None) -> Action | None:
        """The effect or job with this id, or None."""
        return ActionIndex(self).get(action_id)

    def approval(self, approval_id: str | None) -> ApprovalRequest | None:
        """The approval with this id, or None."""
        return ActionIndex(self).approval(approval_id)


class Head(SessionFields):
    """A session without the lists that only grow."""

    memories: dict[str, Window] = {}
