"""What a session can wait for, besides its actions: a time, a person, an answer, and a profile's update."""

from pydantic import AwareDatetime

from picoflow.document.journal import RouteRecord
from picoflow.document.records import UNLESS_NONE, Actor, Json, JsonObject, Record


class Timer(Record):
    """An event that the flow has asked to be given later, with `ctx.schedule`."""

    id: str
    """The timer's id, which `engine.resolve` takes if the timer is parked."""
    key: str
    """What `ctx.unschedule` takes. A later timer with the same key replaces this one."""
    event: str
    """The name of the event."""
    data: Json = None
    """What the event's hook gets."""
    at: AwareDatetime
    """The time that it was set for."""
    due_at: AwareDatetime | None
    """When to fire it, which is later than `at` after a failure. It is None once the timer is parked."""
    revision: int
    """The revision that set it."""
    unless_user_writes: bool = False
    """Whether the user's next message removes it."""
    failures: int = 0
    """How many turns have failed while firing it."""
    overdue_streak: int = 0
    """How many timers in a row, up to this one, each set the next for a time that had already passed."""
    scope: str | None = UNLESS_NONE
    """The id of the `SubFlowEntry` that it belongs to, or None if it is the session's own flow's."""

    @property
    def parked(self) -> bool:
        """Whether it waits for an operator, because it kept failing or kept setting itself for the past."""
        return self.due_at is None


class Handover(Record):
    """The mark of a session that is with a person, or is waiting for one."""

    role: str | None
    """The role that the flow asked for, or None if someone took the session unasked."""
    since: AwareDatetime
    """When the flow handed it over, or someone took it unasked."""
    taken_by: Actor | None = None
    """The person who has it, or None while it waits."""


class Unanswered(Record):
    """The messages that a flow with `on_busy="merge"` has stored and has not answered yet."""

    revisions: tuple[int, ...]
    """The commits that stored them, oldest first."""
    due_at: AwareDatetime
    """When a worker takes it that their callers have gone, and answers them."""
    tries: int = 0
    """How many times a worker has begun to."""
    route: RouteRecord | None = None
    """The strongest route that `on_message` gave for any of them, which the answer will follow."""


class ProfileChange(Record):
    """What a turn changed in its owner's profile. It stays in the head until the profile has it."""

    revision: int
    """The revision of the turn."""
    at: AwareDatetime
    """The time of that turn."""
    fields: JsonObject
    """The new value of each field that it changed."""
