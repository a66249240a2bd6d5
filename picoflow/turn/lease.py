"""How long the application's code may use a `ctx`."""

import threading

from picoflow.errors import FlowError


class Lease:
    """Permission to change a turn's draft, which ends with the turn or with one tool call in it.

    A thread or a task that the application started can outlive both. Each use is a `with` block, and closing
    waits for a block that another thread is in, so nothing can be half done or done late.
    """

    def __init__(self, parent: "Lease | None" = None) -> None:
        self._parent, self.is_open = parent, True
        self._lock: threading.RLock = parent._lock if parent else threading.RLock()

    def check(self) -> None:
        if not self.is_open:
            what = "tool call" if self._parent else "turn"
            raise FlowError(
                f"This ctx is closed, because its {what} has ended. For work that goes on, use a job."
            )
        if self._parent:
            self._parent.check()

    def close(self) -> None:
        with self._lock:
            self.is_open = False

    def __enter__(self) -> None:
        self._lock.acquire()
        try:
            self.check()
        except FlowError:
            self._lock.release()
            raise

    def __exit__(self, *exception: object) -> None:
        self._lock.release()
