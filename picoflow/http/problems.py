"""Errors as problems, the JSON error bodies of RFC 9457. Every protocol reports errors through here."""

import logging
from http import HTTPStatus

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response

from picoflow.document.actions import Action
from picoflow.document.json_values import replace_surrogates
from picoflow.document.records import Record
from picoflow.errors import PicoflowError, TurnFailed
from picoflow.exception_log import log_exception
from picoflow.http.views import ActionView

logger = logging.getLogger("picoflow")

_STATUS_BY_CODE = {
    "not_authorized": 403,
    "session_not_found": 404,
    **dict.fromkeys(("session_conflict", "session_ended", "session_full", "incompatible_session"), 409),
    **dict.fromkeys(("stale_decision", "unsettled_effect", "request_in_progress", "rewind_refused"), 409),
    **dict.fromkeys(("turn_cancelled", "budget_exceeded"), 409),
    "limit_exceeded": 413,
    **dict.fromkeys(("invalid_input", "request_mismatch", "model_refused"), 422),
    "missing_extra": 501,
    **dict.fromkeys(("turn_failed", "reply_cut_short", "reply_malformed", "tool_server_unavailable"), 502),
    "store_unavailable": 503,
}
# These replace error messages that could reveal the flow's insides or the store's address.
_SAFE_DETAIL_BY_CODE = {
    "incompatible_session": "This session does not fit the running code.",
    "budget_exceeded": "This session has spent its budget.",
    "model_refused": "The model declined to answer.",
    "reply_cut_short": "The model's reply was cut short. The session goes on.",
    "reply_malformed": "The model's reply was malformed. The session goes on.",
    "tool_server_unavailable": "A service that the assistant needs is unavailable. The session goes on.",
    "turn_failed": "The turn failed, and changed no state. The session goes on.",
    "store_unavailable": "The store is unavailable. Repeat the request with the same Idempotency-Key.",
}
_WHAT_BECAME_OF_IT = {
    "queued": "has not run yet",
    "running": "is running",
    "succeeded": "ran and succeeded",
    "failed": "was tried and failed",
    "unknown": "was started, and its outcome is unknown",
}


class Problem(Record):
    """An error, as RFC 9457 describes it. `code` is stable, and `detail` is for people to read."""

    type: str = "about:blank"
    title: str
    status: int
    code: str
    detail: str
    session_id: str | None = None
    actions: list[ActionView] = []
    """If a turn failed or was cancelled, these tell what happened all the same."""

    @classmethod
    def of(cls, error: Exception) -> "Problem":
        """Describe an error in words that a client may see, and log what is kept from the client."""
        if isinstance(error, ClientDisconnect):
            error = HTTPException(400, "The request was cut short.")
        if isinstance(error, HTTPException):
            status, code, detail = error.status_code, HTTPStatus(error.status_code).name.lower(), error.detail
        elif isinstance(error, PicoflowError) and error.code in _STATUS_BY_CODE:
            status, code = _STATUS_BY_CODE[error.code], error.code
            detail = _SAFE_DETAIL_BY_CODE.get(code, str(error))
            if code in _SAFE_DETAIL_BY_CODE:
                logger.warning(
                    "%s", f"session {error.session_id}: {code}" if isinstance(error, TurnFailed) else error
                )
        else:
            status, code, detail = 500, "internal_error", "Something went wrong on the server."
            log_exception("A request failed.", error)
        failed = error if isinstance(error, TurnFailed) else TurnFailed()
        if stands := " ".join(filter(None, map(_what_stands, failed.actions))):
            detail = f"{stands} {'The turn that was to reply failed.' if code == 'turn_failed' else detail}"
        return cls(
            title=HTTPStatus(status).phrase,
            status=status,
            code=code,
            detail=replace_surrogates(detail),
            session_id=failed.session_id or None,
            actions=[ActionView.of(action) for action in failed.actions],
        )


def _what_stands(action: Action) -> str | None:
    """Say what a failed turn has not undone, if this is an effect that was decided or started before it."""
    statuses = {line.status for line in action.trail}
    what = _WHAT_BECAME_OF_IT.get(action.status, f"was {action.status}, and did not run")
    if action.approval_id and statuses & {"queued", "rejected", "revoked"}:
        return f'The decision stands: "{action.name}" {what}.'
    return f'"{action.name}" {what}.' if action.kind == "effect" and "running" in statuses else None


def problem_response(error: Exception) -> Response:
    problem = Problem.of(error)
    headers = dict(error.headers or {}) if isinstance(error, HTTPException) else {}
    if problem.code in ("request_in_progress", "store_unavailable"):
        headers["Retry-After"] = "1"
    return Response(problem.model_dump_json(), problem.status, headers, "application/problem+json")
