"""Running the application's functions, sync or async."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


async def in_thread(fn: Callable[[], T]) -> T:
    """Run `fn` on a daemon thread. Unlike the default executor's, a stuck one blocks nothing else."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(fn())
        except StopIteration as error:  # which an asyncio future cannot carry
            future.set_exception(RuntimeError(repr(error)))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
    return await asyncio.wrap_future(future)


async def call_inline(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function that does not block."""
    try:
        result = fn(*args, **kwargs)
        return await result if inspect.isawaitable(result) else result
    except asyncio.CancelledError as error:
        task = asyncio.current_task()
        if task and task.cancelling():
            raise
        raise RuntimeError("It awaited something that had been cancelled.") from error


async def call_blocking(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function that may block unless it is async."""
    if inspect.iscoroutinefunction(fn):
        return await call_inline(fn, *args, **kwargs)
    result = await in_thread(lambda: fn(*args, **kwargs))
    return await call_inline(lambda: result)  # a sync function may return an awaitable
