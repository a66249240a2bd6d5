"""The three things that begin a turn, and what each leaves behind when its turn fails."""

from dataclasses import dataclass
from typing import Any, ClassVar

from picoflow.actions import cancellation
from picoflow.actions.lifecycle import back_off, transition, update_action
from picoflow.document.draft import Draft
from picoflow.document.records import Attachment, CommitRecords, Failure, Message, TurnKind
from picoflow.errors import BudgetExceeded, PicoflowError, SessionConflict, SessionFull, TurnCancelled
from picoflow.flow.flow import Flow
from picoflow.turn.allowance import Allowance

MOST_DELIVERIES = 3


class CallerLeft(PicoflowError):
    """Only ever recorded: the task that ran the turn was cancelled, by a timeout for one."""

    code = "caller_left"

    def __init__(self) -> None:
        super().__init__("The caller stopped waiting for the turn.")


_NOT_THE_FLOWS_FAULT = (TurnCancelled, SessionConflict, SessionFull, BudgetExceeded, CallerLeft)


@dataclass(frozen=True)
class UserMessage:
    """With no text, the flow speaks first."""

    kind: ClassVar[TurnKind] = "message"
    text: str | None
    attachments: tuple[Attachment, ...] = ()
    input = None


@dataclass(frozen=True)
class SystemEvent:
    kind: ClassVar[TurnKind] = "event"
    name: str
    data: Any

    @property
    def input(self) -> Any:
        return {"event": self.name, "data": self.data}


@dataclass(frozen=True)
class OutcomeTrigger:
    """An action's outcome. With no action, it only lets the model answer a turn that paused."""

    kind: ClassVar[TurnKind] = "delivery"
    action_id: str | None

    @property
    def input(self) -> Any:
        return {"action_id": self.action_id}


Trigger = UserMessage | SystemEvent | OutcomeTrigger


def trigger_of(commit: CommitRecords) -> Trigger:
    """What began a recorded turn."""
    entry = commit.journal[0]
    if entry.kind == "event":
        return SystemEvent(entry.input["event"], entry.input["data"])
    if entry.kind == "delivery":
        return OutcomeTrigger(entry.input["action_id"])
    message = next((m for m in commit.messages if m.role == "user" and not m.branch), None)
    return UserMessage(message.content, message.attachments) if message else UserMessage(None)


def hide(messages: list[Message], keep: Message | None = None) -> None:
    """Keep a failed turn's messages in the record, and out of the conversation."""
    messages[:] = [
        m if m is keep else m.model_copy(update={"hidden": True, "internal": m.role != "user"})
        for m in messages
    ]


def record_failure(draft: Draft, trigger: Trigger, error: Exception) -> None:
    """Drop a turn's changes, and keep its error."""
    draft.reset_head()
    draft.sequence.clear()
    draft.error = Failure.of(error)
    if isinstance(error, TurnCancelled):
        draft.log_engine_event("info", "The turn was cancelled.")
        return
    draft.record_exception("The turn failed", error)
    if isinstance(trigger, UserMessage) and trigger.text is not None and draft.head.status == "running":
        cancellation.set_held(draft, True)  # the message may have been "change it"
    elif (
        isinstance(trigger, OutcomeTrigger)
        and (action := draft.actions.get(trigger.action_id))
        and action.deliver_at
    ):
        failures = action.delivery_failures + 1
        retry_at = (
            back_off(draft, failures)
            if failures < MOST_DELIVERIES and not isinstance(error, SessionFull)
            else None
        )
        update_action(draft, action, delivery_failures=failures, deliver_at=retry_at)


def fail(draft: Draft, flow: Flow, trigger: Trigger, error: Exception, *, inside: bool) -> None:
    """Make a draft the record of a failed turn. `inside` says that replaying it would fail the same way."""
    record_failure(draft, trigger, error)
    hide(draft.messages)
    draft.result = "failed" if inside else "interrupted"
    if flow.abort_on_error and not isinstance(error, _NOT_THE_FLOWS_FAULT):
        cancellation.end_session(draft, "aborted", f"a turn failed with {type(error).__name__}")


def stop_chain(draft: Draft, delivery: OutcomeTrigger, allowance: Allowance) -> None:
    """End a chain that has spent its allowance. Its unclaimed actions never run, and this outcome is
    parked.
    """
    for action in draft.actions.in_play():
        if action.id in allowance.action_ids and action.unclaimed:
            transition(draft, action, "cancelled", "the message or event that led to it went past a limit")
        elif action.id == delivery.action_id and action.delivery_failures:
            update_action(draft, action, deliver_at=None)
