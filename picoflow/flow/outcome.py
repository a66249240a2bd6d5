"""How an action ended, as its `on_outcome` hook is told."""

from dataclasses import dataclass
from typing import Generic, Literal, TypeAlias, TypeVar

from picoflow.document.actions import Action

T = TypeVar("T", covariant=True)


@dataclass(frozen=True)
class Succeeded(Generic[T]):
    """The outcome of an effect or a job that returned a result."""

    action: Action
    """The action's record, which has its arguments."""
    result: T
    """What the function returned, as the type that it is annotated to return."""
    status: Literal["succeeded"] = "succeeded"


@dataclass(frozen=True)
class Unsuccessful:
    """The outcome of an effect or a job that did not succeed, or is not known to have.

    With the status "unknown" the effect may have happened, and a second outcome follows once that is known.
    With any other status, nothing happened.
    """

    action: Action
    """The action's record, which has its arguments."""
    reason: str
    """Why it ended so, such as the message of `EffectFailed` or a reviewer's note."""
    status: Literal["failed", "unknown", "blocked", "rejected", "revoked", "expired"]


Outcome: TypeAlias = Succeeded[T] | Unsuccessful
"""What `on_outcome` is given. Test `outcome.status == "succeeded"` before reading `outcome.result`."""
