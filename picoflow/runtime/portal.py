"""Making an engine's async calls from code that has no event loop, such as a Django or Flask view."""

import functools
import os
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator
from contextlib import ExitStack
from typing import Any, ParamSpec, TypeVar

from picoflow.errors import PicoflowError

P = ParamSpec("P")
T = TypeVar("T")


class Portal:
    """An event loop on a thread of its own, from anyio. It starts at the first call, so a server may fork
    before.
    """

    def __init__(self) -> None:
        self._lock, self._running = threading.Lock(), ExitStack()
        self._portal: Any = None
        self._pid = self._thread_id = 0

    def blocking(self, fn: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
        """A function that runs `fn` on the loop, and waits for its result."""

        @functools.wraps(fn)
        def call(*args: P.args, **kwargs: P.kwargs) -> T:
            result: T = self._started().call(functools.partial(fn, *args, **kwargs))
            return result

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
            running, self._portal = self._running.pop_all(), None
        running.close()

    def _started(self) -> Any:
        from anyio.from_thread import start_blocking_portal

        with self._lock:
            if self._portal is None:
                self._portal = self._running.enter_context(start_blocking_portal(name="picoflow"))
                self._pid, self._thread_id = os.getpid(), self._portal.call(threading.get_ident)
            if self._pid != os.getpid():
                raise PicoflowError(
                    "engine.sync was used before this process forked. Build the engine after."
                )
            if threading.get_ident() == self._thread_id:
                raise PicoflowError(
                    "engine.sync cannot be called from the engine's own loop. Await the call."
                )
            return self._portal
