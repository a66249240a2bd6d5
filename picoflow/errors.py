"""Every error that picoflow raises. Each has a stable `code`, and no message holds user content."""

from collections.abc import Iterable, Sequence
from typing import Any

__all__ = [
    "BudgetExceeded",
    "FlowError",
    "IncompatibleSession",
    "InvalidDocument",
    "InvalidInput",
    "LimitExceeded",
    "MissingExtra",
    "ModelError",
    "ModelRefused",
    "NotAuthorized",
    "PicoflowError",
    "ReplyCutShort",
    "ReplyMalformed",
    "RequestInProgress",
    "RequestMismatch",
    "SessionConflict",
    "SessionEnded",
    "SessionFull",
    "SessionNotFound",
    "StaleDecision",
    "StoreUnavailable",
    "TurnCancelled",
    "TurnFailed",
    "UnsettledEffect",
]


class PicoflowError(Exception):
    """The base of every error that picoflow raises."""

    code = "picoflow_error"
    detail = ""
    """Another's words on the cause, such as a provider's. They may quote the user, so they are kept apart."""


class InvalidInput(PicoflowError, ValueError):
    """An argument cannot be used. Nothing was saved."""

    code = "invalid_input"


class LimitExceeded(PicoflowError):
    """Something is past one of the engine's `Limits`."""

    code = "limit_exceeded"


class FlowError(PicoflowError):
    """A mistake in a flow's declarations, or in how its code uses the engine."""

    code = "flow_error"


class MissingExtra(PicoflowError, ImportError):
    """An optional dependency is needed and is not installed."""

    code = "missing_extra"

    def __init__(self, extra: str) -> None:
        super().__init__(f'This needs the "{extra}" extra. In a picoflow checkout: pip install ".[{extra}]"')


class InvalidDocument(PicoflowError):
    """A session document cannot be read. The message names the place."""

    code = "invalid_document"


class IncompatibleSession(PicoflowError):
    """A session is in a newer format, or does not fit today's flow. It was left untouched."""

    code = "incompatible_session"


class SessionNotFound(PicoflowError):
    """There is no such session, or it was deleted during the call."""

    code = "session_not_found"

    def __init__(self, session_id: str) -> None:
        super().__init__(f'Session "{session_id}" does not exist.')


class SessionConflict(PicoflowError):
    """The session is not at the expected revision, or other writers kept winning."""

    code = "session_conflict"


class SessionEnded(PicoflowError):
    """The session takes no more messages."""

    code = "session_ended"


class SessionFull(PicoflowError):
    """The document has no room for another turn. It can still be read, decided on and cancelled."""

    code = "session_full"


class RequestInProgress(PicoflowError):
    """This request's effect is running elsewhere. Ask again later, with the same request id."""

    code = "request_in_progress"


class RequestMismatch(PicoflowError):
    """The request id was already used with other content."""

    code = "request_mismatch"


class NotAuthorized(PicoflowError):
    """The caller has no authority over this session or approval."""

    code = "not_authorized"


class StaleDecision(PicoflowError):
    """The decision is late, repeated, or for something that this session does not have."""

    code = "stale_decision"


class UnsettledEffect(PicoflowError):
    """The session has an effect that is running or unknown, and deleting it would lose that record."""

    code = "unsettled_effect"


class StoreUnavailable(PicoflowError):
    """The store did not answer. A write may or may not have landed: repeat it with its request id."""

    code = "store_unavailable"


class ModelError(PicoflowError):
    """A model call failed. The engine asks again if it is `retryable`."""

    code = "model_error"

    def __init__(
        self, message: str, *, retryable: bool = False, retry_after: float | None = None, detail: str = ""
    ) -> None:
        super().__init__(message)
        self.retryable, self.retry_after, self.detail = retryable, retry_after, detail


class TurnFailed(PicoflowError):
    """A turn failed and changed no state. `actions` holds the `Action`s that tell what did happen."""

    code = "turn_failed"
    session_id: str = ""
    actions: Sequence[Any] = ()


class TurnCancelled(TurnFailed):
    """The session was cancelled while this turn waited or ran."""

    code = "turn_cancelled"


class ModelRefused(TurnFailed):
    """The provider declined to answer, and so did the fallback model if there is one."""

    code = "model_refused"


class ReplyCutShort(TurnFailed):
    """The last model that was asked reached a limit, such as `max_tokens`, before the end of its reply."""

    code = "reply_cut_short"


class ReplyMalformed(TurnFailed):
    """The last model that was asked kept writing what its provider could not read, such as a broken call."""

    code = "reply_malformed"


class BudgetExceeded(TurnFailed):
    """The session has spent its `Budget`, so no model was asked."""

    code = "budget_exceeded"


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of an error about an unknown name: the nearest known one, or else all of them."""
    from difflib import get_close_matches

    names = sorted(known)
    if close := get_close_matches(name, names, n=1):
        return f'Did you mean "{close[0]}"?'
    return f"There are: {', '.join(names)}." if names else "There are none."
