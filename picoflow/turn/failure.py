"""The failure policy: what a turn that fails leaves in the session, and what its caller is told.

A failed turn changes no state. It is still committed, with its error, its usage and its messages, which are
hidden from the model. What else happens depends on what began it:

- A failed **message** holds the session's open effects until a later message succeeds, because it may have
  said "change it". Any messages that were stored for merging fail with it.
- A failed **event** leaves nothing more.
- A failed **outcome** or **timer** is tried again later. After three failures it is parked for an operator.

A turn has *failed* when the flow's own work raised, so that replay would fail in the same way. It was
*interrupted* when the cause came from outside, such as a deadline, a cancellation or a lost race.
"""

from collections.abc import Sequence

from picoflow.actions import cancellation, timers, unanswered
from picoflow.actions.lifecycle import retry_time, transition, update_action
from picoflow.document.actions import Action
from picoflow.document.draft import Draft
from picoflow.document.failure import Failure
from picoflow.document.head import Head
from picoflow.document.records import Message
from picoflow.document.snapshot import Snapshot
from picoflow.document.undone import Undone
from picoflow.errors import (
    BudgetExceeded,
    ModelError,
    PicoflowError,
    SessionConflict,
    SessionEnded,
    SessionFull,
    TurnCancelled,
    TurnFailed,
)
from picoflow.flow.flow import Flow
from picoflow.turn.allowance import Allowance, is_overrun
from picoflow.turn.scopes import current_memory
from picoflow.turn.triggers import (
    AnswerTrigger,
    DeliveryTrigger,
    TimerTrigger,
    Trigger,
    is_users_text,
    is_withheld,
)

_MOST_DELIVERIES = 3


class CallerLeft(PicoflowError):
    """The task that ran the turn was cancelled, by a timeout for one. It is only ever recorded, never
    raised.
    """

    code = "caller_left"

    def __init__(self) -> None:
        super().__init__("The caller stopped waiting for the turn.")


PREVENT_THE_COMMIT = (TurnCancelled, SessionConflict, SessionFull, SessionEnded)
"""After one of these the turn's own draft is dropped, and a new commit records what happened."""

_NOT_THE_FLOWS_FAULT = (TurnCancelled, SessionConflict, SessionFull, BudgetExceeded, CallerLeft)
"""These never abort a session, even with `abort_on_error`."""


def goes_to_on_error(trigger: Trigger) -> bool:
    """The failure of an outcome or a timer is not given to `on_error`, because it will be tried again."""
    return not is_tried_again(trigger)


def is_tried_again(trigger: Trigger) -> bool:
    return isinstance(trigger, DeliveryTrigger | TimerTrigger)


def roll_back_for_on_error(draft: Draft, trigger: Trigger, error: Exception) -> None:
    """Undo a failed turn so that `on_error` can start afresh. The model may still see the user's message."""
    _roll_back(draft, trigger, error)
    _hide(draft.messages, keep=next((m for m in draft.messages if m.role == "user" and not m.branch), None))


def record_failed_turn(
    draft: Draft, flow: Flow, trigger: Trigger, error: Exception, allowance: Allowance
) -> None:
    """Make the draft the record of a turn in which the flow's own work raised."""
    _record(draft, flow, trigger, error)
    draft.result = "failed"
    if isinstance(trigger, DeliveryTrigger) and is_overrun(draft.error):
        _stop_chain(draft, trigger, allowance)


def record_interrupted_turn(draft: Draft, flow: Flow, trigger: Trigger, error: Exception) -> None:
    """Make the draft the record of a turn that something outside the flow ended."""
    if is_users_text(trigger) and not draft.messages:
        memory, author = current_memory(flow, draft.head), draft.head.owner or "user"
        draft.add_message("user", trigger.text or "", author, memory, trigger.attachments)
    _record(draft, flow, trigger, error)
    draft.result = "interrupted"


def was_rewound(snapshot: Snapshot, trigger: Trigger, began_on: int) -> bool:
    """Whether a rewind came while this message's turn was running, and so before the message was saved."""
    return is_users_text(trigger) and any(e.kind == "rewind" for e in snapshot.entries_since(began_on + 1))


def take_back(draft: Draft) -> None:
    """Keep the draft's message out of the transcript, as the rewind would have if it had come later."""
    draft.head.undone = [*draft.head.undone, Undone(first=draft.revision, last=draft.revision, rewound=True)]


def leaves_only_its_usage(trigger: Trigger, error: Exception) -> bool:
    """Whether a turn that could not commit is left unrecorded, but for the tokens that it spent.

    A failed message holds the open effects until a later one succeeds. A full or ended session takes no more
    messages, so they would stay held for ever.

    Messages that were stored for merging outlast their callers, and a stop has already closed them.
    """
    if isinstance(trigger, AnswerTrigger):
        return not isinstance(error, SessionFull)
    return isinstance(error, SessionFull | SessionEnded) and not is_tried_again(trigger)


def unheard_message_matters(snapshot: Snapshot, flow: Flow, trigger: Trigger) -> bool:
    """Whether to record a message whose caller left before its turn began.

    It is recorded only if there are open effects to hold, or if it could be taken for a later request's
    consent when it is sent again.
    """
    has_effects = any(action.kind == "effect" for action in snapshot.actions.open())
    matters = has_effects or flow.may_ask_in_chat()
    return is_users_text(trigger) and matters and snapshot.head.status == "running"


def error_for_caller(error: Exception, head: Head, actions: Sequence[Action]) -> TurnFailed:
    """What to raise once a failed turn is committed. An exception that is not picoflow's may quote the user,
    so only its type is given.
    """
    cause = str(error) if isinstance(error, PicoflowError) else f"{type(error).__name__} was raised."
    kind = (
        type(error) if isinstance(error, TurnFailed) and not isinstance(error, TurnCancelled) else TurnFailed
    )
    failure = kind(f'The turn failed at revision {head.revision} of session "{head.id}". {cause}')
    failure.session_id, failure.actions = head.id, actions
    return failure


def cancelled_error(session_id: str, actions: Sequence[Action] = ()) -> TurnCancelled:
    error = TurnCancelled(f'Session "{session_id}" was cancelled, so this turn changed nothing more.')
    error.session_id, error.actions = session_id, actions
    return error


def _record(draft: Draft, flow: Flow, trigger: Trigger, error: Exception) -> None:
    _roll_back(draft, trigger, error)
    _hide(draft.messages)
    if _is_for_the_user(trigger) and not isinstance(error, TurnCancelled):
        unanswered.close(draft, "failed")
    if flow.abort_on_error and not isinstance(error, _NOT_THE_FLOWS_FAULT):
        cancellation.end_session(draft, "aborted", f"a turn failed with {type(error).__name__}")


def _roll_back(draft: Draft, trigger: Trigger, error: Exception) -> None:
    """Drop a turn's changes, keep its error, and do what its kind of trigger calls for."""
    draft.reset_head()
    draft.sequence.clear()
    draft.error = Failure.of(error)
    if is_withheld(trigger):  # The error may quote it.
        is_safe = draft.error.code and not isinstance(error, ModelError)  # A user's own model words that one.
        draft.error = draft.error.model_copy(update={"message": str(error) if is_safe else ""})
    if isinstance(error, TurnCancelled):
        draft.log_engine_event("info", "The turn was cancelled.")
        return
    draft.record_exception("The turn failed", error)
    if _is_for_the_user(trigger) and draft.head.status == "running":
        cancellation.set_held(draft, True)
        timers.user_has_written(draft)
    elif isinstance(trigger, TimerTrigger):
        hopeless = isinstance(error, SessionFull) or is_overrun(draft.error)
        timers.fire_later_or_park(draft, trigger.timer_id, hopeless=hopeless)
    elif isinstance(trigger, DeliveryTrigger):
        _deliver_later_or_park(draft, trigger, error)


def _deliver_later_or_park(draft: Draft, trigger: DeliveryTrigger, error: Exception) -> None:
    action = draft.actions.get(trigger.action_id)
    if action and action.deliver_at:
        failures = action.delivery_failures + 1
        parks = failures >= _MOST_DELIVERIES or isinstance(error, SessionFull)
        update_action(
            draft,
            action,
            delivery_failures=failures,
            deliver_at=None if parks else retry_time(draft, failures),
        )


def _stop_chain(draft: Draft, trigger: DeliveryTrigger, allowance: Allowance) -> None:
    """End a chain that has spent its allowance. Its unclaimed actions never run, and this outcome is
    parked.
    """
    for action in draft.actions.in_play():
        if action.id in allowance.action_ids and action.unclaimed:
            transition(draft, action, "cancelled", "the message or event that led to it went past a limit")
        elif action.id == trigger.action_id and action.delivery_failures:
            update_action(draft, action, deliver_at=None)


def _hide(messages: list[Message], keep: Message | None = None) -> None:
    """Keep a failed turn's messages in the record, and out of the conversation."""
    messages[:] = [
        m if m is keep else m.model_copy(update={"hidden": True, "internal": m.role != "user"})
        for m in messages
    ]


def _is_for_the_user(trigger: Trigger) -> bool:
    return is_users_text(trigger) or isinstance(trigger, AnswerTrigger)
