"""Making an engine's async calls from code that has no event loop, such as a Django or Flask view."""

import asyncio
import functools
import os
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator
from typing import Any, ParamSpec, TypeVar

from picoflow.errors import PicoflowError

P = ParamSpec("P")
T = TypeVar("T")


class Portal:
    """An event loop on a daemon thread. It starts at the first call, so a server may fork before that.

    anyio has a portal too. But one that is never stopped hangs the interpreter at exit, and an application
    need not close its engine.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._pid = os.getpid()

    def blocking(self, fn: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
        """A function that runs `fn` on the loop, and waits for its result."""

        @functools.wraps(fn)
        def call(*args: P.args, **kwargs: P.kwargs) -> T:
            loop = self._started()
            return asyncio.run_coroutine_threadsafe(fn(*args, **kwargs), loop).result()

        return call

    def iterating(self, fn: Callable[P, AsyncGenerator[T, None]]) -> Callable[P, Iterator[T]]:
        """A generator function that runs `fn` on the loop, an item at a time."""

        @functools.wraps(fn)
        def call(*args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
            items = fn(*args, **kwargs)

            async def next_or_nothing() -> list[T]:
                async for item in items:
                    return [item]
                return []

            while found := self.blocking(next_or_nothing)():
                yield found[0]

        return call

    def stop(self) -> None:
        """End the loop and its thread. A later call starts another."""
        with self._lock:
            loop, self._loop = self._loop, None
        if loop:
            loop.call_soon_threadsafe(loop.stop)
            self._thread.join()
            loop.close()

    def _started(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self._loop is None:
                self._loop, self._pid = asyncio.new_event_loop(), os.getpid()
                self._thread = threading.Thread(target=self._loop.run_forever, name="picoflow", daemon=True)
                self._thread.start()
            if self._pid != os.getpid():
                raise PicoflowError(
                    "engine.sync was used before this process forked. Build the engine after."
                )
            if threading.current_thread() is self._thread:
                raise PicoflowError(
                    "engine.sync cannot be called from the engine's own loop. Await the call."
                )
            return self._loop
