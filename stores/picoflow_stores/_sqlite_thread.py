"""A SQLite connection on a thread of its own, which commits together the writes that waited for it."""

import asyncio
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from queue import Empty, SimpleQueue
from typing import Any

_MOST_AT_ONCE = 64
"""How many jobs the thread takes from its queue at a time, and so the most rows that share a commit."""
_ANSWER_WITHIN = 0.002
"""Waking an event loop is slow, so the jobs that end within this many seconds are answered together."""
_GATHER_WITHIN = 0.02
"""The most seconds for which a job waits for the others that its event loop is about to send."""
_BRIEFLY = 0.001
"""The most seconds for which a brief job holds up its event loop."""


@dataclass(slots=True)
class _Job:
    sql: str | None
    """None closes the connection."""
    values: Sequence[Any]
    joinable: bool
    cutoff: float
    future: asyncio.Future[list[Any]]
    gathering: "threading.Lock | None" = None
    """If there is one, it is held until the event loop has run the tasks that were ready with this job's."""
    waiter: "SimpleQueue[None] | None" = None
    """If there is one, the caller is blocked on it, and is woken through it and not by the event loop."""
    outcome: list[Any] | BaseException | None = None
    """Its rows or its error. It stays None if the job was dropped before it began."""


class ConnectionThread:
    """Runs statements in the order that they were sent. It connects when the first one comes.

    Each statement is a transaction of its own, so no lock is held while the thread waits for Python's global
    lock, and none is left behind by a caller that was cancelled.
    """

    def __init__(self, connect: Callable[[], sqlite3.Connection]) -> None:
        self._jobs = SimpleQueue[_Job | None]()
        self._runner, self._sent, self._unanswered = _Runner(connect), 0, 0
        # The thread is a daemon, so that a store that was never closed cannot keep the process alive.
        threading.Thread(target=self._runner.serve, args=(self._jobs,), daemon=True).start()
        weakref.finalize(self, self._jobs.put, None).atexit = False

    @property
    def is_idle(self) -> bool:
        """Whether every job has ended, even those whose callers have left."""
        return self._sent == self._runner.ended and not self._unanswered

    async def execute(
        self,
        sql: str | None,
        values: Sequence[Any],
        cutoff: float,
        *,
        joinable: bool = False,
        brief: bool = False,
    ) -> list[Any]:
        """Run a statement and return its rows. It never begins once its caller has left.

        Args:
            sql: The statement.
            values: Its parameters.
            cutoff: When to raise `TimeoutError`, by `time.monotonic()`.
            joinable: Whether `sql` is "INSERT INTO ... VALUES", for which `values` are one row. Such rows
                that are waiting together are inserted by one statement, and so share one sync of the disk.
            brief: Whether to block for a moment in case the answer comes at once. For a small read, that is
                quicker than putting the event loop to sleep and waking it again.
        """
        loop = asyncio.get_running_loop()
        job = _Job(sql, values, joinable, cutoff, loop.create_future())
        if self._unanswered:
            # Under load, a thread that began at once would sync the disk for every second save, and take
            # Python's global lock from the event loop each time.
            job.gathering = threading.Lock()
            job.gathering.acquire()
            loop.call_soon(job.gathering.release)
        elif brief:
            job.waiter = SimpleQueue()
        self._sent += 1
        self._jobs.put(job)
        if job.waiter and _ends_at_once(job, job.waiter):
            _answer([job])
            return job.future.result()
        timer = loop.call_later(cutoff - time.monotonic(), _settle, job.future, TimeoutError)
        self._unanswered += 1
        try:
            return await job.future
        finally:
            self._unanswered -= 1
            timer.cancel()

    async def close(self, cutoff: float) -> None:
        """Close the connection after the statements that were sent. A stuck disk only delays that."""
        with suppress(TimeoutError):
            await self.execute(None, (), cutoff)


class _Runner:
    """The thread's side. It holds no reference to its `ConnectionThread`, which can thus be collected."""

    def __init__(self, connect: Callable[[], sqlite3.Connection]) -> None:
        self._connect = connect
        self._connection: sqlite3.Connection | None = None
        self.ended = 0
        """How many jobs it has run or dropped."""

    def serve(self, queue: SimpleQueue[_Job | None]) -> None:
        while self._serve_waiting(queue):
            pass
        self._disconnect()

    def _serve_waiting(self, queue: SimpleQueue[_Job | None]) -> bool:
        """Wait for a job, run it and those behind it, and return whether more can come."""
        taken = [first := queue.get()]
        if first and first.gathering:
            first.gathering.acquire(timeout=_GATHER_WITHIN)
        while len(taken) < _MOST_AT_ONCE and not queue.empty():
            taken.append(queue.get())
        jobs = [job for job in taken if job]
        ended, began = list[_Job](), time.monotonic()
        for _, group in groupby(jobs, lambda job: job.sql if job.joinable else id(job)):
            self._run(alike := list(group))
            ended += alike
            if alike[-1] is jobs[-1] or time.monotonic() > began + _ANSWER_WITHIN:
                self.ended += len(ended)
                _send_answers(ended)
                ended, began = [], time.monotonic()
        return len(jobs) == len(taken)

    def _run(self, jobs: Sequence[_Job]) -> None:
        """Run the jobs as one statement. If that fails it has written nothing, and each half is tried."""
        outcome: list[Any] | BaseException
        try:
            if (sql := jobs[0].sql) is None:
                self._disconnect()
                outcome = []
            else:
                connection = self._connection = self._connection or self._connect()
                now = time.monotonic()
                if not (jobs := [job for job in jobs if now < job.cutoff and not job.future.done()]):
                    return
                if jobs[0].joinable:
                    sql += ", ".join([f"({', '.join('?' * len(jobs[0].values))})"] * len(jobs))
                outcome = connection.execute(sql, [value for job in jobs for value in job.values]).fetchall()
        except Exception as error:
            outcome = error
        if isinstance(outcome, Exception) and len(jobs) > 1 and not is_busy(outcome):
            self._run(jobs[: len(jobs) // 2])
            self._run(jobs[len(jobs) // 2 :])
        else:
            for job in jobs:
                job.outcome = outcome

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()


def is_busy(error: Exception) -> bool:
    """Return whether a statement failed only because another connection holds a lock."""
    return getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY")


def _ends_at_once(job: _Job, waiter: SimpleQueue[None]) -> bool:
    with suppress(Empty):
        waiter.get(timeout=_BRIEFLY)
        return True
    job.waiter = None
    # The thread sets the outcome before it looks for a waiter, so one of the two sides sees the other.
    return job.outcome is not None


def _send_answers(jobs: Sequence[_Job]) -> None:
    to_loops = []
    for job in jobs:
        if waiter := job.waiter:
            waiter.put(None)
        else:
            to_loops.append(job)
    for loop, its_own in groupby(to_loops, lambda job: job.future.get_loop()):
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(_answer, list(its_own))


def _answer(jobs: Sequence[_Job]) -> None:
    for job in jobs:
        _settle(job.future, TimeoutError if job.outcome is None else job.outcome)


def _settle(future: asyncio.Future[list[Any]], outcome: list[Any] | BaseException | type[Exception]) -> None:
    if future.done():
        return
    if isinstance(outcome, list):
        future.set_result(outcome)
    else:
        future.set_exception(outcome)
