"""Calling the application's functions, whether they are sync or async."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Future
from contextlib import AsyncContextDecorator, ContextDecorator, asynccontextmanager, suppress
from functools import partial
from types import AsyncGeneratorType, GeneratorType
from typing import Any, TypeVar

from picoflow.errors import FlowError

T = TypeVar("T")

_UNFINISHED = (GeneratorType, AsyncGeneratorType, ContextDecorator, AsyncContextDecorator)
"""A function that returns one of these has not run its body yet."""


class ControlSignal(BaseException):
    """The base of the engine's own signals, which pass through the application's code and are never
    wrapped.
    """


async def call_on_loop(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function on the event loop, and return its result once its body has run to the end.

    However the function fails, the caller gets an `Exception`, unless the caller's own task was cancelled. So
    a library that calls `sys.exit` fails one turn, and not the process.
    """
    try:
        result = fn(*args, **kwargs)
        # It takes more than one round when an async function returns a call that it did not await.
        while inspect.isawaitable(awaited := result):
            if (result := await awaited) is awaited:  # As some ORMs' rows do.
                break
        return _finished(result) if isinstance(result, _UNFINISHED) else result
    except (Exception, KeyboardInterrupt, GeneratorExit, ControlSignal):
        raise
    except BaseException as error:
        if signal := _signal_in(error):
            raise signal from None
        task = asyncio.current_task()
        if task and task.cancelling():
            if isinstance(error, asyncio.CancelledError):
                raise
            if isinstance(error, BaseExceptionGroup) and error.subgroup(asyncio.CancelledError):
                raise asyncio.CancelledError from error
        if isinstance(error, asyncio.CancelledError):
            raise RuntimeError("It awaited something that had been cancelled.") from error
        raise RuntimeError(f"It raised {type(error).__name__}.") from error


def _finished(result: object) -> list[Any]:
    if isinstance(result, GeneratorType):
        return list(result)
    if isinstance(result, AsyncGeneratorType):
        raise FlowError(f'"{result.__name__}" is an async generator, so its body never ran. Use return.')
    raise FlowError("It returned a context manager, whose body never ran. Enter it, and use return.")


def _signal_in(error: BaseException) -> ControlSignal | None:
    """Return the engine's signal, if a task group of the application's has wrapped one."""
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, map(_signal_in, error.exceptions)), None)
    return error if isinstance(error, ControlSignal) else None


def _run_to_end(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    result = fn(*args, **kwargs)
    return list(result) if inspect.isgenerator(result) and not inspect.isawaitable(result) else result


def is_async(fn: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(type(fn).__call__)


class ThreadLimiter:
    """Runs sync functions off the event loop, at most `limit` at once.

    A thread cannot be interrupted. One whose caller gave up still counts until it ends.
    """

    def __init__(self, limit: int) -> None:
        self._free = asyncio.Semaphore(limit)

    async def call(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Like `call_on_loop`, for a function that may block unless it is async."""
        if is_async(fn):
            return await call_on_loop(fn, *args, **kwargs)
        async with self.reserve(fn) as call:
            return await call(*args, **kwargs)

    @asynccontextmanager
    async def reserve(self, fn: Callable[..., Any]) -> AsyncIterator[Callable[..., Awaitable[Any]]]:
        """Wait until `fn` can start at once, and give a function that calls it. That may be used once."""
        if is_async(fn):
            yield partial(call_on_loop, fn)
            return
        loop, started = asyncio.get_running_loop(), False

        def release(_: object) -> None:
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(self._free.release)

        def start(*args: Any, **kwargs: Any) -> Awaitable[Any]:
            nonlocal started
            future = _start_thread(partial(_run_to_end, fn, *args, **kwargs))
            started = True
            future.add_done_callback(release)
            return _result_of(future)

        await self._free.acquire()
        try:
            yield partial(call_on_loop, start)
        finally:
            if not started:
                self._free.release()


async def in_thread(fn: Callable[[], T]) -> T:
    """Run one of the engine's own blocking calls on a thread of its own."""
    return await _result_of(_start_thread(fn))


def _start_thread(fn: Callable[[], T]) -> Future[Callable[[], T]]:
    """The thread is a daemon, unlike an executor's, so one that is stuck cannot keep the process alive.

    The future holds a function that returns or raises as `fn` did, since asyncio cannot carry every
    exception.
    """
    future: Future[Callable[[], T]] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            result = fn()
        except BaseException as error:
            future.set_result(partial(_raise, error))
        else:
            future.set_result(lambda: result)

    threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
    return future


async def _result_of(future: Future[Callable[[], T]]) -> T:
    waiter = asyncio.wrap_future(future)
    # What the thread has sent to the loop, such as a card, must run before its result is used. On a newer
    # Python the waiter may be done already, and awaiting it would then give the loop no turn.
    if waiter.done():
        await asyncio.sleep(0)
    return (await waiter)()


def _raise(error: BaseException) -> Any:
    raise error
