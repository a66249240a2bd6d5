"""What a flow declares for sessions that grow and age: a budget, memories' windows, and migrations."""

from dataclasses import dataclass, field
from typing import Any

from picoflow.flow.step import ModelChoice, Step


@dataclass(frozen=True, kw_only=True)
class Budget:
    """The most that one session may spend on models.

    It is checked before each model call, so the last call may overshoot. Once it is spent, a turn that needs
    a model raises `BudgetExceeded`.
    """

    tokens: int | None = None
    """The most tokens, input and output together. None sets no limit."""
    cost: float | None = None
    """The most US dollars, or None for no limit. A session whose cost is unknown counts as over it."""


@dataclass
class Migration:
    """A stored session's step and state, as plain JSON. A `Flow.migrate` function changes it in place."""

    step: str
    """The name of the step that the session is at."""
    state: dict[str, Any]
    """The flow's state."""
    step_states: dict[str, Any]
    """Each step's own state, by the step's name."""


@dataclass(frozen=True)
class MemoryPolicy:
    """What `Flow.memory` declared. `summariser` is the hidden step that writes summaries, if any."""

    window: int
    summarize: bool | str
    model: ModelChoice | None
    summariser: Step | None = field(compare=False)
