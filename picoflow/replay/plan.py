"""What the sandboxed process is asked to do, and what it answers."""

from typing import Any, Literal

from pydantic import BaseModel


class Plan(BaseModel):
    """The first line that is sent to the sandbox. Its fields are those of `replay` and `ReplayOptions`."""

    app: str
    folder: str
    """The caller's working directory, from which the application's modules may be imported."""
    stubs: str | None = None
    live: list[str] = []
    deps: str | None = None
    model: str | None = None
    """The name of the model that the caller will ask in place of the record's or the app's, if any."""
    from_revision: int | None = None
    say: list[str] = []


class Task(BaseModel):
    """One piece of work: to load the app, to replay a session, or to run one case of an eval."""

    kind: Literal["load", "replay", "eval"]
    case: int = 0
    """For "eval", the position of the case among those of its session."""


class TaskResult(BaseModel):
    """What came of a task."""

    value: dict[str, Any] = {}
    """The names of the app's flows, the `Report` of a replay or the `Case` of an eval, as JSON."""
    problem: str | None = None
    """Why the task could not be done."""
    violations: list[str] = []
    """What the sandbox refused meanwhile."""
