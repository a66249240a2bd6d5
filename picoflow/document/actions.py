"""Effects, jobs and approvals as the document stores them, and the index through which the engine reaches
them.
"""

from collections.abc import Collection
from typing import Literal, Protocol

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


class HoldsActions(Protocol):
    """A head, or a whole session."""

    actions: list[Action]
    approvals: list[ApprovalRequest]


class ActionIndex:
    """The engine's only way to a session's actions and approvals: `snapshot.actions` and `draft.actions`.

    Today the head lists every action that the session ever had. The engine asks here for just the ones that
    it needs, so that a format which keeps closed actions elsewhere changes this class and not its callers.
    Lists are new ones, oldest first. Only a draft's index may be written to.
    """

    __slots__ = ("_head",)

    def __init__(self, head: HoldsActions) -> None:
        self._head = head

    # What is in play. Every turn reads these.

    def in_play(self) -> list[Action]:
        """The actions that something may still happen to, or that the model has yet to hear about."""
        backing = {approval.action_id for approval in self._head.approvals if approval.live}
        return [
            each
            for each in self._head.actions
            if each.told != each.status
            or each.open
            or each.held
            or each.deliver_at
            or each.parked
            or each.id in backing
        ]

    def open(self) -> list[Action]:
        return [each for each in self._head.actions if each.open]

    def live_approvals(self) -> list[ApprovalRequest]:
        """The approvals that are pending, or approved and not yet used."""
        return [each for each in self._head.approvals if each.live]

    def pending_approvals(self) -> list[ApprovalRequest]:
        return [each for each in self._head.approvals if each.status == "pending"]

    @property
    def action_count(self) -> int:
        """How many actions the session has ever had. Ids and idempotency keys derive from it."""
        return len(self._head.actions)

    @property
    def approval_count(self) -> int:
        return len(self._head.approvals)

    # Look-ups, which may reach a closed action of any age.

    def get(self, action_id: str | None) -> Action | None:
        return next((each for each in reversed(self._head.actions) if each.id == action_id), None)

    def approval(self, approval_id: str | None) -> ApprovalRequest | None:
        return next((each for each in reversed(self._head.approvals) if each.id == approval_id), None)

    def added_since(self, count: int) -> list[Action]:
        """The actions that were proposed after the session had `count` of them."""
        return self._head.actions[count:]

    def changed_since(self, revision: int) -> list[Action]:
        """The actions whose trail has a line from this revision or a later one."""
        return [each for each in self._head.actions if each.trail[-1].revision >= revision]

    def open_or_changed_in(self, revisions: Collection[int]) -> list[Action]:
        """The open actions, and those whose trail has a line from one of these revisions."""
        actions = self._head.actions
        return [
            each for each in actions if each.open or any(line.revision in revisions for line in each.trail)
        ]

    def awaited_by(self, first_revision: int) -> list[Action]:
        """The actions whose outcomes belong in the reply of the call that began at this revision."""
        return [each for each in self._head.actions if each.awaited_by == first_revision]

    def latest_success(self, name: str) -> Action | None:
        found = (each for each in reversed(self._head.actions) if each.name == name)
        return next((each for each in found if each.status == "succeeded"), None)

    # The whole history. Its cost grows with the session, so only what a user asks for may read it.

    def all(self) -> list[Action]:
        return list(self._head.actions)

    def all_approvals(self) -> list[ApprovalRequest]:
        return list(self._head.approvals)

    # Writing. Each assigns a new list, because the old one is shared with the snapshot under the draft.

    def add(self, action: Action) -> None:
        self._head.actions = [*self._head.actions, action]

    def replace(self, action: Action) -> None:
        self._head.actions = [action if each.id == action.id else each for each in self._head.actions]

    def add_approval(self, approval: ApprovalRequest) -> None:
        self._head.approvals = [*self._head.approvals, approval]

    def replace_approval(self, approval: ApprovalRequest) -> None:
        self._head.approvals = [approval if each.id == approval.id else each for each in self._head.approvals]
