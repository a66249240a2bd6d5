"""Effects, jobs and approvals as the document stores them, and the index through which the engine reaches
them.
"""

from typing import Literal

from pydantic import AwareDatetime

from picoflow.document.records import Actor, Json, JsonObject, Record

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
