"""Interrupting a turn or a job that is running, when its session is cancelled or it is overtaken."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from picoflow.document.head import Head
from picoflow.document.snapshot import Snapshot
from picoflow.turn.failure import cancelled_error


class Overtaken(Exception):
    """A running turn has been made pointless by a newer message, or by a person taking the session."""


def overtakes(newer: Head, older: Head) -> bool:
    """Return whether a turn that began at `older` should start again at once, and count no loss."""
    return newer.revision > older.revision and (
        newer.unanswered != older.unanswered or bool(newer.handover) != bool(older.handover)
    )


class CancelToken:
    """Tells a turn or a job whether its session has been cancelled since the work began."""

    def __init__(self, session_id: str, stop_count: int | None) -> None:
        self._session_id, self._stop_count = session_id, stop_count
        self._first_session: str | None = None
        """The id of the first commit of the first session that it saw, or "" if there was no session."""
        self.cancelled = False
        self.arrived_at: float = math.inf
        """The latest revision that is known to be older than the work, which is the first that it saw."""
        self._deadline: asyncio.Timeout | None = None
        self._running_on: Head | None = None
        self._is_overtaken = False

    def update_from(self, snapshot: Snapshot | None) -> None:
        """Notice a new cancellation. Those in the first snapshot that the token sees came before the work.

        If that session is deleted and its id is used again, all of the next one came after the work.
        """
        session = snapshot.outline.first_commit_id if snapshot else ""
        revision, stop_count = (snapshot.revision, snapshot.head.stop_count) if snapshot else (0, 0)
        if self._first_session is None:
            self._first_session = session
        if self._stop_count is None:
            self._stop_count = stop_count
        is_first = session == self._first_session
        self.arrived_at = min(self.arrived_at, revision if is_first else 0)
        if stop_count > (self._stop_count if is_first else 0):
            self.cancel()
        if snapshot:
            self.notice(snapshot.head)

    def notice(self, head: Head) -> None:
        """Interrupt the turn that is running, if this later head has overtaken it."""
        if self._deadline and self._running_on and overtakes(head, self._running_on):
            self._is_overtaken = True
            self._interrupt()

    def cancel(self) -> None:
        self.cancelled = True
        self._interrupt()

    def _interrupt(self) -> None:
        # Moving the deadline to the past cancels the block once. An anyio cancel scope would cancel every
        # later await too, and so cut short the `finally` blocks of the application's tools and jobs.
        if self._deadline and not self._deadline.expired():
            self._deadline.reschedule(0)

    def raise_if_overtaken(self) -> None:
        if self._is_overtaken:
            raise Overtaken

    def raise_if_cancelled(self) -> None:
        if self.cancelled:
            raise cancelled_error(self._session_id)

    @asynccontextmanager
    async def interruptible(
        self, seconds: float | None = None, base: Head | None = None
    ) -> AsyncIterator[asyncio.Timeout]:
        """Raise `TurnCancelled` from the block at a cancellation, or `TimeoutError` after `seconds`.

        A turn passes the head that it runs on. It also gets a `TimeoutError` when that is overtaken.
        """
        self._running_on, self._is_overtaken = base, False
        self.raise_if_cancelled()
        try:
            async with asyncio.timeout(seconds) as self._deadline:
                yield self._deadline
        except TimeoutError:
            self.raise_if_cancelled()
            raise
        finally:
            self._deadline = None
