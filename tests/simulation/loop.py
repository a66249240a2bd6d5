"""An event loop with no real time and no I/O, which can stop one simulated process between any two steps."""

import asyncio
import heapq
import itertools
import os
import random
import time
from collections import deque
from contextlib import contextmanager
from contextvars import Context, ContextVar, copy_context
from unittest.mock import patch

from picoflow.turn.branch import Turn

PROCESS = ContextVar("process", default=None)
"""The process that the running code belongs to. Its tasks and callbacks inherit it."""
_MOST_STEPS = 1_000_000


class Step:
    """One callback. For a task, that is its code from one `await` that suspends it to the next."""

    __slots__ = ("args", "callback", "context", "is_cancelled")

    def __init__(self, callback, args, context):
        self.callback, self.args, self.is_cancelled = callback, args, False
        self.context = copy_context() if context is None else context

    def cancel(self):
        self.is_cancelled = True


class NumberedTask(asyncio.Task):
    """A set of these has the same order in every run. An ordinary task is hashed by its address."""

    def __init__(self, work, loop, context):
        self._number = len(loop.tasks)
        super().__init__(work, loop=loop, context=context)

    def __hash__(self):
        return self._number


class VirtualLoop(asyncio.AbstractEventLoop):
    """When nothing is ready, its time jumps to the next timer. It cannot be woken by a thread or a socket."""

    def __init__(self):
        self.now, self.ready = 0.0, deque()
        self.tasks = []
        """All that it ever ran. If a dead process's were collected, their `finally` blocks would run."""
        self._timers, self._order, self._outside = [], itertools.count(), Context()

    def run(self, work, should_stop=lambda: False):
        """Run a coroutine to its end, or until `should_stop()`."""
        with self._running():
            main, ready = self.create_task(work), self.ready
            for _ in range(_MOST_STEPS):
                if not ready:
                    if main.done() or should_stop():
                        return main.result() if main.done() else None
                    self._advance()
                step = ready.popleft()
                process = step.context.get(PROCESS)
                if not step.is_cancelled and (process is None or process.may_take(step)):
                    step.context.run(step.callback, *step.args)
        raise AssertionError(f"the episode had not ended after {_MOST_STEPS:,} steps")

    def _advance(self):
        assert self._timers, "every task waits for another"
        when, _, step = heapq.heappop(self._timers)
        self.now = max(self.now, when)
        self.ready.append(step)

    def close(self):
        """Cancel every task until it ends. No timer fires, so no request reaches the store or the vendor."""
        with self._running():
            while self.ready or any([task.cancel() for task in self.tasks]):  # noqa: C419 (it cancels all)
                while self.ready:
                    if not (step := self.ready.popleft()).is_cancelled:
                        step.context.run(step.callback, *step.args)

    @contextmanager
    def _running(self):
        asyncio._set_running_loop(self)
        try:
            yield
        finally:
            asyncio._set_running_loop(None)

    def outside(self, delay, callback, *args):
        """Call back later in no process, as a request arrives even if its sender has died meanwhile."""
        return self.call_at(self.now + delay, callback, *args, context=self._outside)

    # What asyncio asks of a loop

    def time(self):
        return self.now

    def call_soon(self, callback, *args, context=None):
        self.ready.append(step := Step(callback, args, context))
        return step

    def call_later(self, delay, callback, *args, context=None):
        return self.call_at(self.now + delay, callback, *args, context=context)

    def call_at(self, when, callback, *args, context=None):
        heapq.heappush(self._timers, (when, next(self._order), step := Step(callback, args, context)))
        return step

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coro, *, name=None, context=None):
        self.tasks.append(task := NumberedTask(coro, self, context))
        return task

    def is_running(self):
        return True

    def get_debug(self):
        return False

    def call_exception_handler(self, context):
        """Only the garbage collector calls this, at no fixed time. The audit looks at the tasks instead."""


@contextmanager
def seeded(seed, loop):
    """Replace every source of chance and of real time that the engine reads."""
    state = random.getstate()
    random.seed(f"jitter {seed}")
    with (
        patch.object(os, "urandom", random.Random(f"ids {seed}").randbytes),
        patch.object(time, "monotonic", loop.time),
        patch.object(Turn, "elapsed_ms", lambda turn, since=0: 0.0),  # Its digits count towards size limits.
    ):
        try:
            yield
        finally:
            random.setstate(state)
