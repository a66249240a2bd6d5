"""Work that outlives its caller, and what closing the engine does about it."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from picoflow.exception_log import log_background_error

T = TypeVar("T")


class BackgroundTasks:
    """Closing waits for every task that was spawned here. It first cancels those marked `cancel_on_close`."""

    def __init__(self) -> None:
        self.closing = False
        self._running: set[asyncio.Task[Any]] = set()
        self._to_cancel: set[asyncio.Task[Any]] = set()

    def spawn(self, work: Coroutine[Any, Any, T], session_id: str | None = None) -> asyncio.Task[T]:
        """Start a task. With `session_id` its failure is logged, and without it the caller must see to
        that.
        """

        def on_done(task: asyncio.Task[T]) -> None:
            self._running.discard(task)
            self._to_cancel.discard(task)
            if not task.cancelled() and (error := task.exception()) and session_id:
                log_background_error(session_id, error)

        task = asyncio.ensure_future(work)
        self._running.add(task)
        task.add_done_callback(on_done)
        return task

    def cancel_on_close(self, task: asyncio.Task[Any]) -> None:
        """Mark a task that is not worth waiting for: a job, or an effect that has outlived its timeout."""
        if task in self._running:
            self._to_cancel.add(task)

    def finish_on_close(self, task: asyncio.Task[Any]) -> None:
        """Undo `cancel_on_close`, because the task now has something to save."""
        self._to_cancel.discard(task)

    async def run_shielded(self, work: Coroutine[Any, Any, T]) -> T:
        """Await work that goes on even if the caller is cancelled."""
        return await asyncio.shield(self.spawn(work))

    async def finish_despite_cancellation(self, work: Coroutine[Any, Any, None]) -> None:
        """Await work to its end, in a task that is already being cancelled.

        asyncio cancels a task once, but anyio, and so Starlette, cancels each of its later awaits too.
        """
        import anyio

        with anyio.CancelScope(shield=True):
            await self.run_shielded(work)

    async def close(self) -> None:
        self.closing = True
        while self._running:
            while self._to_cancel:
                self._to_cancel.pop().cancel()
            await asyncio.wait(self._running, return_when=asyncio.FIRST_COMPLETED)
