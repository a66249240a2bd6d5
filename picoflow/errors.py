"""Every error that picoflow raises.

Each has a stable `code` for programs to test. No message holds what a user wrote, so messages are safe to
log.
"""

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
    "RewindRefused",
    "SessionConflict",
    "SessionEnded",
    "SessionFull",
    "SessionNotFound",
    "StaleDecision",
    "StoreUnavailable",
    "ToolServerUnavailable",
    "TurnCancelled",
    "TurnFailed",
    "UnsettledEffect",
]


class PicoflowError(Exception):
    """The base of every error that picoflow raises."""

    code = "picoflow_error"
    """A name for this kind of error that does not change between releases."""
    detail = ""
    """What a provider or a validator said. It may quote the user, so it is kept out of the message."""


class InvalidInput(PicoflowError, ValueError):
    """An argument cannot be used. Nothing was saved."""

    code = "invalid_input"


class LimitExceeded(PicoflowError):
    """A size, a count or a duration is over one of the engine's `Limits`."""

    code = "limit_exceeded"


class FlowError(PicoflowError):
    """There is a mistake in a flow's declarations, or in how its code uses the engine."""

    code = "flow_error"


class MissingExtra(PicoflowError, ImportError):
    """An optional dependency is needed and is not installed. `extra` names the extra that has it."""

    code = "missing_extra"

    def __init__(self, extra: str) -> None:
        super().__init__(
            f'This needs the "{extra}" extra. In a picoflow checkout: pip install ".[{extra}]". '
            f'From git: pip install "picoflow-engine[{extra}] @ git+URL". '
            f'From a wheel: pip install "FILE.whl[{extra}]".'
        )


class InvalidDocument(PicoflowError):
    """A session's document is damaged and cannot be read. The message says where."""

    code = "invalid_document"


class IncompatibleSession(PicoflowError):
    """A stored session is in a newer format, or no longer fits the flow's code. It was left untouched.

    Upgrade picoflow for the first, and declare a `Flow.migrate` function for the second.
    """

    code = "incompatible_session"


class SessionNotFound(PicoflowError):
    """There is no such session, or it was deleted during the call."""

    code = "session_not_found"

    def __init__(self, session_id: str) -> None:
        super().__init__(f'Session "{session_id}" does not exist.')


class SessionConflict(PicoflowError):
    """The session is not at `expected_revision`, or other writers saved first at every attempt."""

    code = "session_conflict"


class SessionEnded(PicoflowError):
    """The session has ended, and takes no more messages."""

    code = "session_ended"


class SessionFull(PicoflowError):
    """The session's document is too near `Limits.document_bytes` to take another turn.

    It can still be read and cancelled, and its approvals can still be decided.
    """

    code = "session_full"


class RequestInProgress(PicoflowError):
    """An effect of this request is running elsewhere. Call again later, with the same `request_id`."""

    code = "request_in_progress"


class RequestMismatch(PicoflowError):
    """The `request_id` was already used for a request with other content."""

    code = "request_mismatch"


class NotAuthorized(PicoflowError):
    """The caller has no authority over this session or approval."""

    code = "not_authorized"


class StaleDecision(PicoflowError):
    """The decision came too late, was already made, or is about something that the session lacks."""

    code = "stale_decision"


class RewindRefused(PicoflowError):
    """Something that cannot be taken back has happened since that revision. The message names it."""

    code = "rewind_refused"


class UnsettledEffect(PicoflowError):
    """The session has an effect that is running or unknown, and deleting it would lose that record."""

    code = "unsettled_effect"


class StoreUnavailable(PicoflowError):
    """The store did not answer.

    A write may or may not have been saved. It is safe to repeat the call with the same `request_id`.
    """

    code = "store_unavailable"


class ModelError(PicoflowError):
    """A request to a model failed. Raise this from your own `Model`.

    Args:
        message: What went wrong. It must not quote the user.
        retryable: Whether the engine should ask the same model again before it asks the fallback.
        retry_after: How many seconds the provider asked callers to wait, if it said.
        detail: The provider's own words, which may quote the user.
    """

    code = "model_error"

    def __init__(
        self, message: str, *, retryable: bool = False, retry_after: float | None = None, detail: str = ""
    ) -> None:
        super().__init__(message)
        self.retryable, self.retry_after, self.detail = retryable, retry_after, detail


class TurnFailed(PicoflowError):
    """A turn failed, and its changes to the flow's state were rolled back."""

    code = "turn_failed"
    session_id: str = ""
    """The id of the session, which a caller that gave none has no other way to learn."""
    actions: Sequence[Any] = ()
    """The `Action` records that show what did happen, since an effect may have run before the failure."""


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
    """The last model that was asked kept giving unreadable replies, such as a broken tool call."""

    code = "reply_malformed"


class ToolServerUnavailable(TurnFailed):
    """An MCP server that the step needs could not be used, even over a new connection."""

    code = "tool_server_unavailable"


class BudgetExceeded(TurnFailed):
    """The session has spent its `Budget`, so no model was asked."""

    code = "budget_exceeded"


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a sentence to end an error about an unknown `name`: the nearest known one, or all of them."""
    from difflib import get_close_matches

    names = sorted(known)
    if close := get_close_matches(name, names, n=1):
        return f'Did you mean "{close[0]}"?'
    return f"There are: {', '.join(names)}." if names else "There are none."
