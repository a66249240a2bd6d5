"""The public functions that replay a session or a folder of sessions, and their options."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import zip_longest
from pathlib import Path
from typing import Any, TypedDict, Unpack

from picoflow.document.session import Session
from picoflow.errors import PicoflowError
from picoflow.operations.session_file import read_session, record_manual_edit, session_files
from picoflow.replay.isolation import Isolation
from picoflow.replay.plan import Plan, Task, TaskResult
from picoflow.replay.real_models import Answer, Question, RealModels
from picoflow.replay.report import Report
from picoflow.replay.sandbox import start_sandbox

Source = Session | str | os.PathLike[str]
"""A session, or the path of a file that one was exported to."""


class ReplayOptions(TypedDict, total=False):
    """The keyword arguments of `replay` and `replay_folder`. All of them are optional."""

    stubs: str | None
    """The `module:attr` of a mapping from the names of tools, effects and jobs to functions.

    Each function is called with the arguments, and with `ctx` if it takes that, in place of using the record.
    """
    live: Sequence[str]
    """The names of tools to run for real, inside the sandbox. An effect or a job can never be live."""
    deps: str | None
    """The `module:attr` of the object that tools get as `ctx.deps`."""
    model: str | None
    """The name of a real model to ask in place of the recorded answers."""
    from_revision: int | None
    """Take the record as it is up to this revision, and run only the turns after it."""
    say: Sequence[str] | str
    """New messages to send in place of the recorded ones, after `from_revision` or else at the end."""
    env: Mapping[str, str]
    """Environment variables to set in the sandbox, which does not inherit the caller's."""
    isolation: Isolation
    """The kind of isolation to insist on. The default, "auto", is the strongest that works here."""
    timeout: float
    """How many seconds each session may take. The default is 600."""


def replay(source: Source, *, app: str, **options: Unpack[ReplayOptions]) -> Report:
    """Run one session through today's flow code in a sandbox, and report whether it goes the same way.

    A session that cannot be read or replayed raises nothing. Its report has the status "unusable", and says
    why in `problem`.

    Args:
        source: A `Session`, or the path of a file that one was exported to.
        app: The name of a bundled flow, or the `module:attr` of a `Flow` or an `Engine`.
        **options: Stubs, live tools, and the rest of `ReplayOptions`.

    Raises:
        TypeError: An option is not one of `ReplayOptions`.
    """
    return _replay_all([source], app, options)[0]


def replay_folder(
    folder: str | os.PathLike[str], *, app: str, **options: Unpack[ReplayOptions]
) -> list[Report]:
    """Replay every `.json` file in a folder, and return their reports in the order of the files' names.

    The sessions share one sandbox, so this is much faster than calling `replay` for each.

    Args:
        folder: The folder of exported sessions. Folders inside it are not searched.
        app: The name of a bundled flow, or the `module:attr` of a `Flow` or an `Engine`.
        **options: Stubs, live tools, and the rest of `ReplayOptions`. They apply to every session.

    Raises:
        InvalidInput: The folder has no `.json` files.
        OSError: The folder cannot be listed.
        TypeError: An option is not one of `ReplayOptions`.
    """
    return _replay_all(session_files(Path(folder)), app, options)


def _replay_all(sources: Sequence[Source], app: str, options: ReplayOptions) -> list[Report]:
    given: dict[str, Any] = dict(options)
    if unknown := given.keys() - ReplayOptions.__optional_keys__:
        raise TypeError(f"replay() has no option {unknown.pop()!r}")
    env, isolation, seconds = given.pop("env", {}), given.pop("isolation", "auto"), given.pop("timeout", 600)
    say = given.pop("say", [])
    plan = Plan(app=app, folder=os.getcwd(), say=[say] if isinstance(say, str) else say, **given)
    reports, sandbox, models = [], None, RealModels(app, plan.folder, plan.model)
    with ExitStack() as stack:
        # The runner makes an event loop only if a real model is asked.
        runner = stack.enter_context(closing(asyncio.Runner()))

        def ask(question: Question) -> Answer:
            if (answer := runner.run(models.answer(question))).failure is not None:
                raise PicoflowError(answer.failure)
            return answer

        # The next file is read while the sandbox works on this one.
        reader = stack.enter_context(ThreadPoolExecutor(1, "picoflow-replay"))
        upcoming = reader.submit(_document_of, sources[0])
        for source, following in zip_longest(sources, sources[1:]):
            reading = upcoming
            if following is not None:
                upcoming = reader.submit(_document_of, following)
            try:
                document = reading.result()
                if sandbox is None or sandbox.process.poll() is not None:
                    sandbox = stack.enter_context(start_sandbox(plan, env, isolation))
                report = _report_of(sandbox.run(Task(kind="replay"), document, seconds, ask))
                report.isolation = sandbox.isolation
            except PicoflowError as error:
                report = Report(status="unusable", problem=str(error))
            report.source = source.id if isinstance(source, Session) else os.fspath(source)
            reports.append(report)
    return reports


def _document_of(source: Source) -> str:
    session = record_manual_edit(source) if isinstance(source, Session) else read_session(Path(source))
    return session.to_json()


def _report_of(result: TaskResult) -> Report:
    report = Report.model_validate(result.value)
    if result.problem is not None:
        report.status, report.problem = "unusable", result.problem
    if result.violations:
        report.status, report.violations = "violation", result.violations
    return report
