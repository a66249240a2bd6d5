"""Running cases side by side, each in a sandbox that it has to itself meanwhile.

A case that hangs, crashes or breaks the sandbox's rules therefore takes no other with it. Each sandbox is
driven by a thread, and all threads share one event loop for their models and checks.
"""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import TypeVar

from picoflow.errors import InvalidInput
from picoflow.replay.evals.case import Case
from picoflow.replay.evals.checks import Checks
from picoflow.replay.plan import Task, TaskResult
from picoflow.replay.real_models import RealModels
from picoflow.replay.sandbox import Sandbox
from picoflow.runtime.portal import Portal

T = TypeVar("T")


@dataclass(frozen=True)
class Job:
    """One run of one case."""

    case: Case
    """The case before anything has been found out."""
    position: int
    """Its position among the cases of its session."""
    document: str


class Scheduler:
    """Starts sandboxes as they are needed, up to `concurrency`. `close` ends them, even in mid-case."""

    def __init__(
        self,
        start: Callable[[], AbstractContextManager[Sandbox]],
        models: RealModels,
        checks: Checks,
        concurrency: int,
        seconds: float,
    ) -> None:
        self._start, self._models, self._checks = start, models, checks
        self._concurrency, self._seconds = concurrency, seconds
        self._threads, self._portal = ThreadPoolExecutor(concurrency, "picoflow-eval"), Portal()
        self._lock, self._closed, self._stack = threading.Lock(), False, ExitStack()
        self._started: list[Sandbox] = []
        self._idle: list[Sandbox] = []

    @property
    def isolation(self) -> str:
        return self._started[0].isolation

    def load_app(self) -> TaskResult:
        """Import the app in a first sandbox, so that a mistake in it is found once and before any cost."""
        return self._in_sandbox(Task(kind="load"), "")

    def run(self, jobs: Iterable[Job]) -> Iterator[Case]:
        """Yield the result of each job as it ends. Jobs are taken only as there is room for them."""
        waiting, running = iter(jobs), set[Future[Case]]()
        while True:
            room = self._concurrency - len(running)
            running |= {self._threads.submit(self._run_job, job) for job in islice(waiting, room)}
            if not running:
                return
            ended, running = wait(running, return_when=FIRST_COMPLETED)
            yield from (future.result() for future in ended)

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for sandbox in self._started:
            sandbox.process.kill()
        self._portal.blocking(_cancel_other_tasks)()
        self._threads.shutdown()
        self._portal.stop()
        self._stack.close()

    def _run_job(self, job: Job) -> Case:
        result = self._in_sandbox(Task(kind="eval", case=job.position), job.document)
        if result.problem is None:
            case = Case.model_validate(result.value | {"source": job.case.source})
        else:
            case = job.case.model_copy(update={"reason": "It could not be run", "notes": [result.problem]})
        case.violations = result.violations
        if case.verdict != "inconclusive":
            self._on_loop(self._checks.run, case)
        return case

    def _in_sandbox(self, task: Task, document: str) -> TaskResult:
        sandbox = self._take_sandbox()
        try:
            result = sandbox.run(task, document, self._seconds, partial(self._on_loop, self._models.answer))
        except InvalidInput as error:  # The process has ended, so the next case gets a new one.
            return TaskResult(problem=str(error))
        self._idle.append(sandbox)
        return result

    def _take_sandbox(self) -> Sandbox:
        with self._lock:
            if self._closed:
                raise asyncio.CancelledError
            if self._idle:
                return self._idle.pop()
            self._started.append(self._stack.enter_context(self._start()))
            return self._started[-1]

    def _on_loop(self, function: Callable[..., Awaitable[T]], argument: object) -> T:
        async def unless_closed() -> T:
            if self._closed:
                raise asyncio.CancelledError
            return await function(argument)

        return self._portal.blocking(unless_closed)()


async def _cancel_other_tasks() -> None:
    if others := asyncio.all_tasks() - {asyncio.current_task()}:
        for task in others:
            task.cancel()
        await asyncio.wait(others, timeout=5)
