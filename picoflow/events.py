"""What an engine's calls give back: a `Reply`, or the events of a stream that ends in one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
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
    cards: list[Any] = []
    """What the call showed with `ctx.emit`, in order, as plain JSON."""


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
    cards: Sequence[Any] = field(default=(), kw_only=True)
    """The cards that still stand. They replace all the cards so far."""


@dataclass(frozen=True)
class StepEntered:
    """The conversation has moved to the step with this name."""

    step: str
    type: Literal["step"] = "step"


@dataclass(frozen=True)
class ToolStarted:
    """The tool with this name has been called. Two of these are equal if their names are."""

    name: str
    type: Literal["tool"] = "tool"
    id: str = field(default="", kw_only=True, compare=False)
    """The id of this call, which its `ToolFinished` has too."""
    args: Mapping[str, Any] = field(default_factory=dict, kw_only=True, compare=False)
    """The arguments, as JSON."""
    visible: bool = field(default=False, kw_only=True, compare=False)
    """Whether the tool was declared `visible=True`, so that the user may be shown this."""


@dataclass(frozen=True)
class ToolFinished:
    """The call that a `ToolStarted` announced has returned, or has raised if `failed` is set."""

    name: str
    type: Literal["tool_finished"] = "tool_finished"
    id: str = field(default="", kw_only=True)
    failed: bool = field(default=False, kw_only=True)
    visible: bool = field(default=False, kw_only=True)


@dataclass(frozen=True)
class Card:
    """The flow has shown the user this JSON with `ctx.emit`. It is provisional until the final event."""

    data: Any
    type: Literal["card"] = "card"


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


Progress = TextDelta | Restart | StepEntered | ToolStarted | ToolFinished | Card
"""The events that come while a turn runs."""

Event = Progress | Done | Failed
"""Anything that `Engine.stream` yields. Tell them apart by `type`."""
