"""What an engine's calls give back: a `Reply`, or the events of a stream that ends in one."""

from dataclasses import dataclass
from typing import Any, Literal

from picoflow.document.actions import Action, ApprovalRequest
from picoflow.document.records import Record, Status, Usage


class Reply(Record):
    """The result of one call: what was said, and where the session stood afterwards."""

    text: str
    """All that the call said to the user, with a blank line between messages."""
    data: Any
    """The data from `say` or `finish`, or a step's `output`, as plain JSON. It is None if there was none."""
    session_id: str
    revision: int
    """The revision of the call's last commit. Pass it as `expected_revision` to refuse a stale message."""
    step: str
    status: Status
    usage: Usage
    """What this call spent. The session's total is `Session.usage`."""
    approvals: list[ApprovalRequest]
    """The approvals that wait for a decision."""
    actions: list[Action]
    """The effects and jobs that are still open, and those whose status this call changed."""


@dataclass(frozen=True)
class TextDelta:
    """More of the reply's text. It is provisional until the final event."""

    text: str
    type: Literal["text"] = "text"


@dataclass(frozen=True)
class Restart:
    """A model call or the whole turn is being run again. Replace all the text so far with `text`."""

    text: str = ""
    type: Literal["restart"] = "restart"


@dataclass(frozen=True)
class StepEntered:
    """The conversation has moved to the step with this name."""

    step: str
    type: Literal["step"] = "step"


@dataclass(frozen=True)
class ToolStarted:
    """The tool with this name has been called."""

    name: str
    type: Literal["tool"] = "tool"


@dataclass(frozen=True)
class Done:
    """A stream's final event when the turn was saved. It holds what `Engine.run` would have returned."""

    reply: Reply
    type: Literal["done"] = "done"


@dataclass(frozen=True)
class Failed:
    """A stream's final event when the call failed. It holds what `Engine.run` would have raised."""

    error: Exception
    type: Literal["failed"] = "failed"


Progress = TextDelta | Restart | StepEntered | ToolStarted
"""The events that come while a turn runs."""

Event = Progress | Done | Failed
"""Anything that `Engine.stream` yields. Tell them apart by `type`."""
