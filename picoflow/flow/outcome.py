"""What became of an action, as `on_outcome` gets it."""

from dataclasses import dataclass
from typing import Generic, Literal, TypeAlias, TypeVar

from picoflow.document.actions import Action

T = TypeVar("T", covariant=True)


@dataclass(frozen=True)
class Succeeded(Generic[T]):
    action: Action
    result: T
    status: Literal["succeeded"] = "succeeded"


@dataclass(frozen=True)
class Unsuccessful:
    """Nothing happened, or with "unknown", it may have: then a second outcome follows once it is known."""

    action: Action
    reason: str
    status: Literal["failed", "unknown", "blocked", "rejected", "revoked", "expired"]


Outcome: TypeAlias = Succeeded[T] | Unsuccessful
