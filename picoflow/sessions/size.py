"""Whether a session can take more.

The last sixteenth of `Limits.document_bytes` is a *reserve*. Messages stop short of it, so that each open
action can still be decided, recorded and cancelled.
"""

from picoflow.document.head import Head
from picoflow.document.snapshot import Snapshot
from picoflow.errors import SessionEnded, SessionFull
from picoflow.limits import Limits

_PER_OPEN_ACTION = 4_000


def check_running(head: Head) -> None:
    if head.status != "running":
        raise SessionEnded(f'Session "{head.id}" is {head.status}. Start a new one.')


def check_size(snapshot: Snapshot, more: int, limits: Limits, *, uses_reserve: bool = False) -> None:
    """Raise `SessionFull` if `more` bytes would reach into the reserve.

    The turn that announces an outcome sets `uses_reserve`, and may take up to half of it.
    """
    reserved = limits.document_bytes // (32 if uses_reserve else 16)
    reserved += _PER_OPEN_ACTION * len(snapshot.actions.open())
    if snapshot.size + more + reserved > limits.document_bytes:
        raise SessionFull(f'Session "{snapshot.head.id}" is full (Limits.document_bytes). Start a new one.')


def fits_in_reserve(snapshot: Snapshot, more: int, limits: Limits) -> bool:
    """Whether there is room for something that can be done without, such as a result. It may use half the
    reserve.
    """
    return snapshot.size + more < limits.document_bytes - limits.document_bytes // 32
