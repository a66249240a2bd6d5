"""The three things that begin a turn: a user's message, an event from a system, and an action's outcome."""

from dataclasses import dataclass
from typing import Any, ClassVar

from picoflow.document.journal import CommitRecords, TurnKind
from picoflow.document.records import Attachment


@dataclass(frozen=True)
class UserMessage:
    """A message from the user. With no text, the flow speaks first."""

    kind: ClassVar[TurnKind] = "message"
    text: str | None
    attachments: tuple[Attachment, ...] = ()
    input = None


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
class DeliveryTrigger:
    """The delivery of an action's outcome.

    With no action, it only lets the model answer a turn that stopped for an effect which then did not run.
    """

    kind: ClassVar[TurnKind] = "delivery"
    action_id: str | None

    @property
    def input(self) -> Any:
        return {"action_id": self.action_id}


Trigger = UserMessage | SystemEvent | DeliveryTrigger


def trigger_of(commit: CommitRecords) -> Trigger:
    """The trigger that began a recorded turn."""
    entry = commit.journal[0]
    if entry.kind == "event":
        return SystemEvent(entry.input["event"], entry.input["data"])
    if entry.kind == "delivery":
        return DeliveryTrigger(entry.input["action_id"])
    message = next((m for m in commit.messages if m.role == "user" and not m.branch), None)
    return UserMessage(message.content, message.attachments) if message else UserMessage(None)
