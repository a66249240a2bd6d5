"""The one answer to "what is due": everything that must happen to a session with nobody asking, and when.

A store indexes the earliest of these times, a worker finds the session by that index, and the dispatcher then
reads the same list to see what to do. So a new kind of timed work is a new `WorkKind` here.
"""

from collections.abc import Iterator
from datetime import datetime
from typing import Literal, NamedTuple, Protocol

from picoflow.document.action_index import ActionIndex, HoldsActions
from picoflow.document.actions import Action, ApprovalRequest
from picoflow.document.waiting import Handover, ProfileChange, Timer, Unanswered

WorkKind = (
    Literal["expire session", "expire approval", "expire claim"]
    | Literal["run action", "deliver outcome", "fire timer", "answer", "update profile"]
)

EXPIRIES: tuple[WorkKind, ...] = ("expire session", "expire approval", "expire claim")
"""The kinds that run none of the application's code. They are applied before anything else is done."""


class ScheduledWork(NamedTuple):
    """One piece of work and its time. "run action" also covers reconciling an effect of unknown outcome."""

    kind: WorkKind
    at: datetime
    action: Action | None = None
    approval: ApprovalRequest | None = None
    timer: Timer | None = None


class Schedulable(HoldsActions, Protocol):
    """Anything that has the fields which decide what is due, which is a `Head` or a whole `Session`."""

    @property
    def status(self) -> str: ...
    @property
    def expires_at(self) -> datetime | None: ...
    @property
    def timers(self) -> list[Timer]: ...
    @property
    def handover(self) -> Handover | None: ...
    @property
    def unanswered(self) -> Unanswered | None: ...
    @property
    def profile_change(self) -> ProfileChange | None: ...
    @property
    def origin(self) -> object: ...


def scheduled_work(head: Schedulable) -> Iterator[ScheduledWork]:
    """Return all of a session's timed work, whether or not its time has come."""
    every = _all_work(head)
    return filter(_goes_on_with_a_person, every) if head.handover else every


def _goes_on_with_a_person(work: ScheduledWork) -> bool:
    """Return whether this work is done while a person has the session. It must run no turn and no effect."""
    if work.kind == "run action":
        return work.action is not None and work.action.kind == "job"
    return work.kind in ("expire approval", "expire claim", "update profile")


def _all_work(head: Schedulable) -> Iterator[ScheduledWork]:
    if head.expires_at and head.status == "running":
        yield ScheduledWork("expire session", head.expires_at)
    index = ActionIndex(head)
    for approval in index.live_approvals():
        yield ScheduledWork("expire approval", approval.expires_at, approval=approval)
    for action in index.in_play():
        if action.due_at and not (action.held and action.unclaimed):
            yield ScheduledWork(
                "expire claim" if action.status == "running" else "run action", action.due_at, action
            )
        if action.deliver_at:
            yield ScheduledWork("deliver outcome", action.deliver_at, action)
    if head.profile_change and not head.origin:
        yield ScheduledWork("update profile", head.profile_change.at)
    if head.unanswered:
        yield ScheduledWork("answer", head.unanswered.due_at)
    for timer in head.timers:
        if timer.due_at:
            yield ScheduledWork("fire timer", timer.due_at, timer=timer)


def due_work(head: Schedulable, now: datetime, *kinds: WorkKind) -> list[ScheduledWork]:
    """Return the work of these kinds whose time has come."""
    return [work for work in scheduled_work(head) if work.kind in kinds and work.at <= now]


def due_actions(head: Schedulable, now: datetime, kind: WorkKind) -> list[Action]:
    """Return the actions that have work of this kind due."""
    return [work.action for work in due_work(head, now, kind) if work.action]


def due_timers(head: Schedulable, now: datetime) -> list[Timer]:
    """Return the timers whose time has come."""
    return [work.timer for work in due_work(head, now, "fire timer") if work.timer]
