"""What can begin a turn: a user's message, an event from a system, a timer, and an action's outcome."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, TypeGuard

from picoflow.document.journal import CommitRecords, TurnKind
from picoflow.document.json_values import canonical, digest
from picoflow.document.records import Attachment


@dataclass(frozen=True)
class UserMessage:
    """A message from the user. With no text, the flow speaks first."""

    kind: ClassVar[TurnKind] = "message"
    text: str | None
    attachments: tuple[Attachment, ...] = ()
    arrived_at: int | None = field(default=None, compare=False)
    """The session's revision when it arrived. It is set only if that decides what the message may confirm."""
    stored_text: Literal["rewritten", "withheld"] | None = None
    """Set if `text` is not what was sent, because `on_message` gave other text or did not return."""
    fingerprint: str | None = None
    """For such a message with a request id, what is left to tell it from another with the same id."""
    merges: Literal[True] | None = field(default=None, compare=False)
    """Set if its turn only stores it, so that a later turn can answer it together with any others."""

    @property
    def input(self) -> Any:
        if self.arrived_at is None and self.stored_text is None and self.merges is None:
            return None
        return {name: value for name in _IN_JOURNAL if (value := getattr(self, name)) is not None}

    def stored_as(self, text: str, request_id: str | None) -> "UserMessage":
        """Return the message with other text in place of what was sent."""
        fingerprint = self._fingerprint(request_id) if request_id else None
        return replace(self, text=text, stored_text="rewritten", fingerprint=fingerprint)

    def _fingerprint(self, request_id: str) -> str:
        # A whole hash would let someone find a masked card number by trying them all. Sixteen bits leave
        # millions that fit, and still catch a client that uses one id for two messages.
        return digest(
            canonical([request_id, self.text, [each.data or each.url for each in self.attachments]])
        )[:4]


_IN_JOURNAL = ("arrived_at", "stored_text", "fingerprint", "merges")


@dataclass(frozen=True)
class SystemEvent:
    """An event from `Engine.send`, for the flow's `on_event`."""

    kind: ClassVar[TurnKind] = "event"
    name: str
    data: Any

    @property
    def input(self) -> Any:
        return {"event": self.name, "data": self.data}


@dataclass(frozen=True)
class TimerTrigger(SystemEvent):
    """The event of a timer that is due."""

    kind: ClassVar[TurnKind] = "timer"
    timer_id: str
    overdue_streak: int = 0
    """The timer's `overdue_streak`, which the turns that follow from it read from the journal."""

    @property
    def input(self) -> Any:
        return {
            "event": self.name,
            "data": self.data,
            "timer_id": self.timer_id,
            "overdue_streak": self.overdue_streak,
        }


@dataclass(frozen=True)
class DeliveryTrigger:
    """The delivery of an action's outcome.

    With no action, it only lets the model answer a turn that stopped for an effect which then did not run.
    """

    kind: ClassVar[TurnKind] = "delivery"
    action_id: str | None

    @property
    def input(self) -> Any:
        return {"action_id": self.action_id}


@dataclass(frozen=True)
class AnswerTrigger:
    """The turn that answers all the messages which were stored for merging."""

    kind: ClassVar[TurnKind] = "answer"
    input: ClassVar[None] = None


Trigger = UserMessage | SystemEvent | DeliveryTrigger | AnswerTrigger


def is_users_text(trigger: Trigger | None) -> TypeGuard[UserMessage]:
    """Return whether the user wrote something, as opposed to the flow being asked to speak first."""
    return isinstance(trigger, UserMessage) and trigger.text is not None


def is_withheld(trigger: Trigger | None) -> bool:
    """Return whether this is a message whose text may not be stored, as `on_message` has not returned."""
    return isinstance(trigger, UserMessage) and trigger.stored_text == "withheld"


def trigger_of(commit: CommitRecords) -> Trigger:
    """The trigger that began a recorded turn."""
    entry = commit.journal[0]
    if entry.kind == "event":
        return SystemEvent(entry.input["event"], entry.input["data"])
    if entry.kind == "answer":
        return AnswerTrigger()
    if entry.kind == "timer":
        return TimerTrigger(
            entry.input["event"], entry.input["data"], entry.input["timer_id"], entry.input["overdue_streak"]
        )
    if entry.kind == "delivery":
        return DeliveryTrigger(entry.input["action_id"])
    message = next((m for m in commit.messages if m.role == "user" and not m.branch), None)
    noted = {name: value for name, value in (entry.input or {}).items() if name in _IN_JOURNAL}
    return UserMessage(message.content, message.attachments, **noted) if message else UserMessage(None)


def is_repeat(sent: Trigger, recorded: Trigger, request_id: str) -> bool:
    """Return whether a request has the content that an earlier one with its id had."""
    if isinstance(sent, UserMessage) and isinstance(recorded, UserMessage) and recorded.stored_text:
        return sent._fingerprint(request_id) == recorded.fingerprint
    return sent == recorded
