"""Validating the arguments of `ctx.schedule`."""

from datetime import UTC, datetime, timedelta
from typing import Any

from picoflow.document.journal import TimerCall
from picoflow.document.json_values import as_text, check_name, size_of
from picoflow.errors import InvalidInput, LimitExceeded, suggest
from picoflow.turn.branch import Branch


def timer_call(
    branch: Branch,
    event: str,
    after: object,
    at: object,
    data: Any,
    key: str | None,
    unless_user_writes: bool,
) -> TimerCall:
    """Return the call as it is recorded. A mistake fails this turn, not the one in which it would fire."""
    events, limits = branch.flow.events, branch.turn.limits
    if (hook := events.get(check_name(event, "The event of ctx.schedule"))) is None:
        raise branch.flow_error(f'ctx.schedule needs @flow.on_event("{event}"). {suggest(event, events)}')
    (stored,) = hook.signature.bind([data], {}, limits.json_depth).values()
    if size_of(as_text(stored)) > limits.result_bytes:
        raise LimitExceeded(f"The timer's data is over {limits.result_bytes} bytes (Limits.result_bytes).")
    hook.signature.validate_data(stored, f'The data of the timer for "{event}"')
    return TimerCall(
        key=event if key is None else check_name(key, "The key of ctx.schedule"),
        event=event,
        at=_time(branch.turn.draft.now, after, at),
        data=stored,
        unless_user_writes=bool(unless_user_writes),
    )


def _time(now: datetime, after: object, at: object) -> datetime:
    try:
        if isinstance(after, timedelta) and at is None:
            return now + after
        if isinstance(at, datetime) and at.utcoffset() is not None and after is None:
            return datetime.fromisoformat(at.isoformat()).astimezone(UTC)  # `at` may be of a subclass.
    except OverflowError:
        raise InvalidInput("The time of ctx.schedule is outside the years 1 to 9999.") from None
    raise InvalidInput("ctx.schedule takes either after=, a timedelta, or at=, a datetime with a time zone.")
