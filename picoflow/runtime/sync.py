"""An engine's calls for code that has no event loop, such as a Django or Flask view."""

import asyncio
import functools
import os
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from picoflow.errors import PicoflowError

if TYPE_CHECKING:
    from picoflow.engine import Engine

P = ParamSpec("P")
T = TypeVar("T")


class SyncEngine:
    """`engine.sync`. Any number of threads may use it at once."""

    def __init__(self, engine: "Engine") -> None:
        self._thread = thread = LoopThread()
        self.run = thread.blocking(engine.run)
        self.stream = thread.iterating(engine.stream)
        self.send = thread.blocking(engine.send)
        self.post = thread.blocking(engine.post)
        self.decide = thread.blocking(engine.decide)
        self.resolve = thread.blocking(engine.resolve)
        self.cancel = thread.blocking(engine.cancel)
        self.work = thread.blocking(engine.work)
        self.get = thread.blocking(engine.get)
        self.sessions = thread.blocking(engine.sessions)
        self.approvals = thread.blocking(engine.approvals)
        self.delete = thread.blocking(engine.delete)
        self._close = thread.blocking(engine.close)

    def close(self) -> None:
        """Close the engine, and end its loop thread."""
        self._close()
        self._thread.stop()


class LoopThread:
    """An event loop on a daemon thread. It starts at the first call, so a server may fork before that."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._pid = os.getpid()

    def blocking(self, fn: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
        @functools.wraps(fn)
        def call(*args: P.args, **kwargs: P.kwargs) -> T:
            loop = self._start()
            return asyncio.run_coroutine_threadsafe(fn(*args, **kwargs), loop).result()

        return call

    def iterating(self, fn: Callable[P, AsyncGenerator[T, None]]) -> Callable[P, Iterator[T]]:
        @functools.wraps(fn)
        def call(*args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
            items = fn(*args, **kwargs)

            async def step() -> list[T]:
                async for item in items:
                    return [item]
                return []

            while found := self.blocking(step)():
                yield found[0]

        return call

    def stop(self) -> None:
        with self._lock:
            loop, self._loop = self._loop, None
        if loop:
            loop.call_soon_threadsafe(loop.stop)
            self._thread.join()
            loop.close()

    def _start(self) -> asyncio.AbstractEventLoop:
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
