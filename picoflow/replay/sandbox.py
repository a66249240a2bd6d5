"""Starting the sandboxed child, feeding it sessions, and asking a real model on its behalf."""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypedDict, Unpack

from pydantic import TypeAdapter

import picoflow
from picoflow.document.session import Session
from picoflow.errors import InvalidInput, PicoflowError
from picoflow.flow.step import Step
from picoflow.limits import Limits
from picoflow.models.protocol import ModelReply, ModelRequest
from picoflow.operations.copies import read_session, record_manual_edit
from picoflow.replay.isolation import Isolation, wrapper
from picoflow.replay.report import Plan, Report
from picoflow.runtime.live_io import LiveIO

Source = Session | str | os.PathLike[str]


class ReplayOptions(TypedDict, total=False):
    stubs: str | None
    """`module:attr` of a mapping from the names of tools, effects and jobs to functions."""
    live: Sequence[str]
    """Tools to run for real, inside the sandbox, with `deps` (`module:attr`)."""
    deps: str | None
    model: str | None
    """A real model to ask in place of the record."""
    from_revision: int | None
    say: Sequence[str] | str
    """Messages to branch off with, after `from_revision` or at the end."""
    env: Mapping[str, str]
    isolation: Isolation
    timeout: float
    """Seconds for each session. The default is 600."""


def replay(source: Source, *, app: str, **options: Unpack[ReplayOptions]) -> Report:
    """Replay one session or exported file. `app` is a bundled flow's name, or `module:attr`."""
    return _replay_all([source], app, options)[0]


def replay_folder(
    folder: str | os.PathLike[str], *, app: str, **options: Unpack[ReplayOptions]
) -> list[Report]:
    """Replay every `.json` file in a folder, in one sandbox."""
    files = sorted(path for path in Path(folder).iterdir() if path.suffix.lower() == ".json")
    if not files:
        raise InvalidInput(f"{folder} has no .json files.")
    return _replay_all(files, app, options)


def _replay_all(sources: Sequence[Source], app: str, options: ReplayOptions) -> list[Report]:
    given: dict[str, Any] = dict(options)
    if unknown := given.keys() - ReplayOptions.__optional_keys__:
        raise TypeError(f"replay() has no option {unknown.pop()!r}")
    env, wanted, seconds = given.pop("env", {}), given.pop("isolation", "auto"), given.pop("timeout", 600)
    say = given.pop("say", [])
    plan = Plan(app=app, folder=os.getcwd(), say=[say] if isinstance(say, str) else say, **given)
    reports, child = [], None
    with ExitStack() as stack:
        runner = stack.enter_context(closing(asyncio.Runner()))  # it makes a loop only if a model is asked
        for source in sources:
            try:
                session = (
                    record_manual_edit(source) if isinstance(source, Session) else read_session(Path(source))
                )
                if child is None or child.process.poll() is not None:
                    child = stack.enter_context(_sandbox(plan, env, wanted))
                report = child.play(session, seconds, runner)
            except PicoflowError as error:
                report = Report(status="unusable", problem=str(error))
            report.source = source.id if isinstance(source, Session) else os.fspath(source)
            reports.append(report)
    return reports


class _Sandbox:
    def __init__(self, process: "subprocess.Popen[bytes]", plan: Plan, isolation: str, log: Path) -> None:
        self.process, self._plan, self._isolation, self._log = process, plan, isolation, log
        self._send(plan.model_dump_json().encode())

    def play(self, session: Session, seconds: float, runner: asyncio.Runner) -> Report:
        timer = threading.Timer(seconds, self.process.kill)
        timer.start()
        try:
            self._send(session.to_json().encode())
            for line in self.process.stdout or ():
                message = json.loads(line)
                if "report" in message:
                    return Report.model_validate(message["report"] | {"isolation": self._isolation})
                self._send(TypeAdapter(ModelReply).dump_json(runner.run(self._ask(message["ask"]))))
            if timer.finished.is_set() or not timer.is_alive():
                raise InvalidInput(f"The replay ran for over {seconds:g} s.")
            said = self._log.read_text(errors="replace")[-2000:]
            raise InvalidInput(f"The replay's process ended early. {said}")
        except BaseException:
            self.process.kill()
            self.process.wait()
            raise
        finally:
            timer.cancel()

    async def _ask(self, asked: Any) -> ModelReply:
        request = TypeAdapter(ModelRequest).validate_python(asked)
        io = LiveIO(lambda: datetime.now(UTC), Limits(), self._plan.model)
        outcome = (await io.call_model("", Step(request.step), request, lambda: None)).outcome
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _send(self, line: bytes) -> None:
        with suppress(BrokenPipeError):  # reading from it will say that it has ended
            if self.process.stdin:
                self.process.stdin.write(line + b"\n")
                self.process.stdin.flush()


@contextmanager
def _sandbox(plan: Plan, env: Mapping[str, str], wanted: Isolation) -> Iterator[_Sandbox]:
    with tempfile.TemporaryDirectory(prefix="picoflow-replay-") as folder:
        scratch = os.path.realpath(folder)
        paths = [os.path.abspath(path) for path in sys.path]
        needed = [*paths, plan.folder, sys.prefix, sys.base_prefix, str(Path(picoflow.__file__).parents[1])]
        command, isolation = wrapper(wanted, scratch, needed)
        cleared = {
            "PYTHONPATH": os.pathsep.join(paths),
            "HOME": scratch,
            "TMPDIR": scratch,
            "PYTHONUTF8": "1",
        }
        cleared |= {
            name: os.environ[name] for name in ("SYSTEMROOT",) if name in os.environ
        }  # Windows needs it
        log = Path(scratch, "output.log")
        with (
            log.open("wb") as output,
            suppress(BrokenPipeError),
            subprocess.Popen(
                [*command, sys.executable, "-B", "-m", "picoflow.replay.sandbox_main"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=output,
                cwd=scratch,
                env=cleared | dict(env),
            ) as process,
        ):
            try:
                yield _Sandbox(process, plan, isolation, log)
            finally:
                process.kill()
