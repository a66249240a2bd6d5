"""Effects, jobs, approvals and stops, as they are stored."""

from typing import Literal

from pydantic import AwareDatetime

from picoflow.document.records import UNLESS_NONE, Actor, Json, JsonObject, Record, unless_default

Withdrawal = Literal["rejected", "revoked", "expired", "superseded", "cancelled", "blocked"]
"""The statuses of an action that was ended before it was claimed, or of a job whose result is unwanted."""
ActionStatus = Literal["proposed", "queued", "running", "unknown", "succeeded", "failed"] | Withdrawal
ApprovalStatus = Literal["pending", "approved", "rejected", "revoked", "expired", "superseded", "consumed"]


class Transition(Record):
    """One entry in an action's trail, which is the history of its status.

    An entry that repeats the status before it is a note: something happened that did not change the status.
    """

    status: ActionStatus
    """The action's status from this entry on."""
    at: AwareDatetime
    """When it happened."""
    revision: int
    """The revision that recorded it."""
    actor: str | None = None
    """The id of the person who caused it, if a person did."""
    reason: str = ""
    """Why it happened. The text may come from the engine, a reviewer or the application."""
    result: Json = None
    """In a note, a result that arrived too late to be used."""


class Source(Record):
    """The tool of an MCP server that an action calls, as the server described it at the proposal."""

    server: str
    """The server's name in the flow."""
    tool: str
    """The server's own name for the tool, with no prefix."""
    parameters: str
    """The JSON Schema of its arguments, as text. If the server's has changed since, the action is blocked."""


class Action(Record):
    """One proposed effect or job, from its proposal to its outcome.

    An effect changes something outside the session, and a job is a slow read. Neither runs inside a turn. A
    process first *claims* the action in a commit, then calls its function, then commits the result. That
    outcome is then *delivered* to the flow in a turn of its own.
    """

    id: str
    """The action's id, which `engine.resolve` takes."""
    kind: Literal["effect", "job"]
    """Whether it is an effect or a job."""
    name: str
    """The name of its function in the flow."""
    args: JsonObject
    """The arguments that the function is called with, by name."""
    digest: str
    """A hash of the name and the arguments. An approval covers only the action with its digest."""
    request_version: int
    """The version of the function's `Request` at the time of the proposal."""
    idempotency_key: str
    """A key that is the same for every attempt, by which another system can ignore repeats."""
    status: ActionStatus
    """Where it stands.

    It is "proposed" while it waits for approval, "queued" until it is claimed, and then "running". It ends as
    "succeeded" or "failed", or is "unknown" while nobody can tell whether the effect happened. Any other
    status says why it was withdrawn.
    """
    trail: list[Transition]
    """Every change of its status and every note, oldest first."""
    result: Json = None
    """What the function returned, once it has succeeded."""
    result_whole: bool = True
    """False if the result was truncated, or could not be stored as its declared type."""
    approval_id: str | None = None
    """The id of the approval that it needs, or None if it needs none."""
    exclusive_key: Json = None
    """A value that it shares with its rivals. A new proposal replaces an unclaimed rival."""
    stops: int = 0
    """The session's `stop_count` at the proposal. If that is now higher, a stop came after it."""
    held: bool = False
    """Whether it must wait because a message failed. That message may have changed the request."""
    claims: int = 0
    """How many times it has been claimed, which is the number of the latest attempt."""
    setbacks: int = 0
    """How many checks and reconciliations gave no answer. The wait for the next doubles with each."""
    due_at: AwareDatetime | None = None
    """When to run it, to reconcile it or to give up on its claim, depending on its status."""
    deliver_at: AwareDatetime | None = None
    """When to deliver its outcome to the flow, or None if no delivery is planned."""
    delivery_failures: int = 0
    """How many turns have failed while delivering its present outcome."""
    told: ActionStatus | None = None
    """The status that the model was last told of, or None if it has been told nothing."""
    awaited_by: int | None = None
    """The first revision of the engine call that runs it inline and replies with its outcome."""
    source: Source | None = UNLESS_NONE
    """The server's tool that it calls, or None if the flow declares its function."""
    scope: str | None = UNLESS_NONE
    """The id of the `SubFlowEntry` that proposed it, or None if the session's own flow did."""

    @property
    def unclaimed(self) -> bool:
        """Whether it is waiting for approval or waiting to run, and so can still be withdrawn."""
        return self.status in ("proposed", "queued")

    @property
    def open(self) -> bool:
        """Whether it is still waiting, running or of unknown outcome."""
        return self.status in ("proposed", "queued", "running", "unknown")

    @property
    def unsettled(self) -> bool:
        """Whether it is an effect that was started and whose outcome is not known yet."""
        return self.kind == "effect" and self.status in ("running", "unknown")

    @property
    def parked(self) -> bool:
        """Whether delivering its outcome failed so often that it waits for an operator."""
        return self.delivery_failures > 0 and self.deliver_at is None

    @property
    def reason(self) -> str:
        """Why it came to its present status. Notes that were added afterwards do not change this."""
        first = self.trail[-1]
        for entry in reversed(self.trail):
            if entry.status != self.status:
                break
            first = entry
        return first.reason


class ApprovalRequest(Record):
    """A request for a person's permission to run one action, and the decision once it is made.

    It covers only the arguments and the version of the request that it names, unless it is approved with
    `bounds`. Decide it with `engine.decide`.
    """

    id: str
    """The approval's id, which `engine.decide` takes."""
    session_id: str
    """The id of the session that it belongs to."""
    action_id: str
    """The id of the action that it covers."""
    name: str
    """The name of that action's function."""
    args: JsonObject
    """That action's arguments, by name."""
    digest: str
    """That action's `digest`, which is checked again before the action is claimed."""
    request_version: int
    """That action's `request_version`, which is checked at the same time."""
    status: ApprovalStatus
    """Where it stands. An approved one becomes "consumed" when its action is claimed."""
    requested_at: AwareDatetime
    """When it was asked for."""
    expires_at: AwareDatetime
    """When it expires, unless its action has been claimed by then."""
    role: str | None = None
    """The role that is needed to decide it, or None if the session's owner decides."""
    editable: list[str] = []
    """The names of the arguments that the reviewer may correct."""
    bounds: Json = None
    """The reviewer's limits, by argument. A changed proposal within them needs no new approval."""
    decided_by: Actor | None = None
    """Who decided it, if anyone has."""
    decided_at: AwareDatetime | None = None
    """When it was decided, if it has been."""
    note: str = ""
    """What the reviewer wrote with the decision."""
    summary: str | None = UNLESS_NONE
    """The exact words of the request, if its `Approval` has a `summary` or is `in_chat`."""
    count: int = unless_default(1)
    """How many different people must approve it."""
    approvers: tuple[Actor, ...] = unless_default(())
    """If it needs more than one person, those who have approved it so far."""
    in_chat: bool = unless_default(False)
    """Whether the owner may also answer it in words."""
    shown_in: int | None = UNLESS_NONE
    """If it is `in_chat`, the revision whose reply last ended with its summary."""
    answered_by_message: int | None = UNLESS_NONE
    """If the owner answered it in words, the `number` of their message."""

    @property
    def live(self) -> bool:
        """Whether it is pending, or approved and not yet used."""
        return self.status in ("pending", "approved")


class Stop(Record):
    """The stored record of a call to `engine.cancel`. Actions proposed before it can no longer be started."""

    reason: str
    """The reason that the caller gave."""
    requested_at: AwareDatetime
    """When `engine.cancel` was called."""
    acknowledged_at: AwareDatetime
    """When the stop was committed, which is when it took effect."""
    revision: int
    """The revision that recorded it."""
    actor: str | None = None
    """The id of the person who cancelled, if the caller named one."""
    times: int = 1
    """How many calls it stands for. Cancelling again with no successful turn in between raises this."""
