"""The part of a document that each commit replaces: where the conversation and its actions stand."""

from datetime import datetime
from typing import Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict

from picoflow.document.records import Actor, Json, JsonObject, Record, Usage

SCHEMA_VERSION = 1

Status = Literal["running", "completed", "aborted", "cancelled", "expired"]
Withdrawal = Literal["rejected", "revoked", "expired", "superseded", "cancelled", "blocked"]
ActionStatus = Literal["proposed", "queued", "running", "unknown", "succeeded", "failed"] | Withdrawal
ApprovalStatus = Literal["pending", "approved", "rejected", "revoked", "expired", "superseded", "consumed"]


class Transition(Record):
    """A line in an action's trail. One that repeats the status before it is a note."""

    status: ActionStatus
    at: AwareDatetime
    revision: int
    actor: str | None = None
    reason: str = ""
    result: Json = None


class Action(Record):
    """An effect or a job, from its proposal to its outcome."""

    id: str
    kind: Literal["effect", "job"]
    name: str
    args: JsonObject
    digest: str
    request_version: int
    idempotency_key: str
    status: ActionStatus
    trail: list[Transition]
    result: Json = None
    result_whole: bool = True
    """False when the result was cut, or could not be kept at all."""
    approval_id: str | None = None
    exclusive_key: Json = None
    stops: int = 0
    """The number of stops that the session had at the proposal."""
    held: bool = False
    """Kept from running because a message failed, and that message may have changed the request."""
    claims: int = 0
    setbacks: int = 0
    """Checks and reconciliations that gave no answer. The wait doubles with each."""
    due_at: AwareDatetime | None = None
    """When to run it, reconcile it, or give up on its claim."""
    deliver_at: AwareDatetime | None = None
    delivery_failures: int = 0
    told: ActionStatus | None = None
    """The status that the model last heard of."""
    awaited_by: int | None = None
    """The revision whose call runs it inline and replies with its outcome."""

    @property
    def unclaimed(self) -> bool:
        return self.status in ("proposed", "queued")

    @property
    def open(self) -> bool:
        return self.status in ("proposed", "queued", "running", "unknown")

    @property
    def unsettled(self) -> bool:
        """Whether this is an effect that was begun and whose outcome is not recorded."""
        return self.kind == "effect" and self.status in ("running", "unknown")

    @property
    def parked(self) -> bool:
        """Whether delivering its outcome failed so often that it waits for an operator."""
        return self.delivery_failures > 0 and self.deliver_at is None

    @property
    def reason(self) -> str:
        """Why it came to its present status."""
        first = self.trail[-1]
        for line in reversed(self.trail):
            if line.status != self.status:
                break
            first = line
        return first.reason


class ApprovalRequest(Record):
    """Permission for one action, as it was at one version of the request. With no `role`, the owner's."""

    id: str
    session_id: str
    action_id: str
    name: str
    args: JsonObject
    digest: str
    request_version: int
    status: ApprovalStatus
    requested_at: AwareDatetime
    expires_at: AwareDatetime
    role: str | None = None
    editable: list[str] = []
    bounds: Json = None
    decided_by: Actor | None = None
    decided_at: AwareDatetime | None = None
    note: str = ""

    @property
    def live(self) -> bool:
        return self.status in ("pending", "approved")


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
        """When `work()` next has something to do here."""
        times = [self.expires_at if self.status == "running" else None]
        times += [approval.expires_at for approval in self.approvals if approval.live]
        for action in self.actions:
            times += [action.deliver_at, None if action.held and action.unclaimed else action.due_at]
        return min([time for time in times if time], default=None)

    def action(self, action_id: str | None) -> Action | None:
        return next((action for action in reversed(self.actions) if action.id == action_id), None)

    def approval(self, approval_id: str | None) -> ApprovalRequest | None:
        return next((approval for approval in reversed(self.approvals) if approval.id == approval_id), None)


class Head(SessionFields):
    """A session without the lists that only grow."""

    memories: dict[str, Window] = {}
