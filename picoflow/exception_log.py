"""Reporting an exception without its message, which may quote a user. Its types and frames cannot."""

import logging
import os
import traceback
from pathlib import Path

from picoflow.errors import PicoflowError

logger = logging.getLogger("picoflow")

_OWN_CODE = str(Path(__file__).parent) + os.sep
_MOST_LINES = 60


def frames_of(error: BaseException) -> list[str]:
    """Where an exception was raised, outermost first, and then the same for its causes and its members.

    The engine's own frames are left out.
    """
    lines, errors = [], [error]
    for each in errors:  # The list grows as it is read.
        frames = [
            f"{Path(frame.f_code.co_filename).name}:{line} in {frame.f_code.co_name}"
            for frame, line in traceback.walk_tb(each.__traceback__)
            if not frame.f_code.co_filename.startswith(_OWN_CODE)
        ]
        lines += [f"{'caused by ' * (each is not error)}{type(each).__name__}", *frames[-20:]]
        cause = each.__cause__ or (None if each.__suppress_context__ else each.__context__)
        members = each.exceptions if isinstance(each, BaseExceptionGroup) else ()
        errors += [other for other in (cause, *members) if other and not any(other is e for e in errors)]
        if len(lines) >= _MOST_LINES:
            break
    return [line.encode(errors="replace").decode() for line in lines]


def log_exception(what: str, error: BaseException) -> None:
    """Write an error to the "picoflow" logger. `what` must hold no user content."""
    logger.error("%s\n  %s", what, "\n  ".join(frames_of(error)))


def log_background_error(session_id: str, error: BaseException) -> None:
    """Report what nobody is waiting for. Another's exception may quote a user, so only its frames go."""
    if isinstance(error, PicoflowError):
        logger.warning("session %s: work stopped: %s", session_id, error)
        if error.__cause__ is None:
            return
    log_exception(f"session {session_id}: work stopped: {type(error).__name__}", error)
