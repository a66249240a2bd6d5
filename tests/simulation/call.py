"""An operation: one call that a user, a reviewer, an operator or a worker makes to an engine."""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any


class NoAnswer(Exception):
    """The process died, the answer was lost, or the caller stopped waiting for it."""


@dataclass
class Call:
    """One operation. The commits that it makes are known to be its own."""

    name: str
    intent: Any = None
    """What its caller means by it, for the ledger."""
    has_read: bool = False
    first_asked_model_at: int | None = None
    """The session's revision then."""


CALL = ContextVar("call", default=None)
