"""Setting, removing and retrying timers. A timer is a record in the head, and so is saved with its turn."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

from picoflow.actions.lifecycle import retry_time
from picoflow.document.draft import Draft
from picoflow.document.journal import TimerCall
from picoflow.document.waiting import Timer
from picoflow.errors import InvalidInput, LimitExceeded, StaleDecision

MOST_TIMERS = 100
_MOST_FAILURES = 3
_MOST_OVERDUE = 10
"""How many timers in a row may each set the next for a time that has passed."""


def set_timer(draft: Draft, call: TimerCall, scope: str | None, overdue_before: int | None) -> None:
    """Do what a call of `ctx.schedule` or `ctx.unschedule` asked for.

    `overdue_before` is the `overdue_streak` of the timer that led to this turn, or None if none did.
    """
    remove(draft, lambda timer: (timer.scope, timer.key) == (scope, call.key))
    if call.event is None or call.at is None or draft.head.status != "running":
        return
    if len(draft.head.timers) >= MOST_TIMERS:
        raise LimitExceeded(f"A session can have {MOST_TIMERS} timers at most.")
    times = [draft.now, *[datetime.fromisoformat(r.value) for r in draft.readings if r.of == "clock"]]
    overdue = overdue_before + 1 if overdue_before is not None and call.at <= max(times) else 0
    if parks := overdue > _MOST_OVERDUE:
        draft.head.errors += 1
        draft.log_engine_event(
            "error", f'A timer for "{call.event}" kept being set for the past, and is parked.'
        )
    timer = Timer(
        id=draft.derive_id(f"timer/{scope}/{call.key}")[:16],
        key=call.key,
        event=call.event,
        data=call.data,
        at=call.at,
        due_at=None if parks else call.at,
        revision=draft.revision,
        unless_user_writes=call.unless_user_writes,
        overdue_streak=overdue,
        scope=scope,
    )
    draft.head.timers = [*draft.head.timers, timer]


def postpone_event(draft: Draft, name: str, data: Any) -> None:
    """Keep an event as a timer that is already due. It is no sub-flow's, so it is not lost if one is left."""
    set_timer(
        draft, TimerCall(key=_key_of_event(draft.revision), event=name, at=draft.now, data=data), None, None
    )


def is_postponed_event(timer: Timer) -> bool:
    return timer.key == _key_of_event(timer.revision)


def _key_of_event(revision: int) -> str:
    return f"event at revision {revision}"


def remove(draft: Draft, unwanted: Callable[[Timer], object]) -> None:
    if any(map(unwanted, draft.head.timers)):
        draft.head.timers = [timer for timer in draft.head.timers if not unwanted(timer)]


def user_has_written(draft: Draft) -> None:
    remove(draft, lambda timer: timer.unless_user_writes)


def fire_later_or_park(draft: Draft, timer_id: str, *, hopeless: bool) -> None:
    """Count a turn that failed while firing a timer."""
    if timer := find(draft, timer_id):
        failures = timer.failures + 1
        parks = hopeless or failures >= _MOST_FAILURES
        _update(draft, timer, failures=failures, due_at=None if parks else retry_time(draft, failures))


def resolve(draft: Draft, timer: Timer, resolution: str) -> None:
    """Fire a parked timer again, or drop it, on an operator's word."""
    if not timer.parked:
        raise StaleDecision(f'Timer "{timer.id}" is not parked.')
    if resolution == "succeeded":
        raise InvalidInput('A parked timer takes "redeliver" to fire it again, or "failed" to drop it.')
    if resolution == "failed":
        remove(draft, lambda each: each is timer)
    else:
        _update(draft, timer, failures=0, overdue_streak=0, due_at=draft.now)


def find(draft: Draft, timer_id: str) -> Timer | None:
    return next((timer for timer in draft.head.timers if timer.id == timer_id), None)


def _update(draft: Draft, timer: Timer, **fields: Any) -> None:
    draft.head.timers = [
        each.model_copy(update=fields) if each is timer else each for each in draft.head.timers
    ]
