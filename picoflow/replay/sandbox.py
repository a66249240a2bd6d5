"""The caller's side of the sandbox: starting the process, sending it sessions, and asking models for it.

The two processes exchange lines of JSON. This one sends a `Plan`, and then one session at a time. The other
answers each with a report, before which it may ask for a real model's reply, as it has no network itself.
"""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

import picoflow
from picoflow.document.session import Session
from picoflow.errors import InvalidInput
from picoflow.flow.step import Step
from picoflow.limits import Limits
from picoflow.models.protocol import ModelReply, ModelRequest
from picoflow.replay.isolation import Isolation, isolating_command
from picoflow.replay.plan import Plan
from picoflow.replay.report import Report
from picoflow.runtime.live_io import LiveIO


class Sandbox:
    """A running sandbox process. `sandbox_main` is the other end of its pipes."""

    def __init__(self, process: "subprocess.Popen[bytes]", plan: Plan, isolation: str, log: Path) -> None:
        self.process, self._plan, self._isolation, self._log = process, plan, isolation, log
        self._send(plan.model_dump_json().encode())

    def play(self, session: Session, seconds: float, runner: asyncio.Runner) -> Report:
        """Replay one session and return its report. Raises `InvalidInput` if the process dies or overruns."""
        timer = threading.Timer(seconds, self.process.kill)
        timer.start()
        try:
            self._send(session.to_json().encode())
            for line in self.process.stdout or ():
                message = json.loads(line)
                if "report" in message:
                    return Report.model_validate(message["report"] | {"isolation": self._isolation})
                self._send(TypeAdapter(ModelReply).dump_json(runner.run(self._ask_model(message["ask"]))))
            if timer.finished.is_set() or not timer.is_alive():
                raise InvalidInput(f"The replay ran for over {seconds:g} s.")
            output = self._log.read_text(errors="replace")[-2000:]
            raise InvalidInput(f"The replay's process ended early. {output}")
        except BaseException:
            self.process.kill()
            self.process.wait()
            raise
        finally:
            timer.cancel()

    async def _ask_model(self, asked: Any) -> ModelReply:
        request = TypeAdapter(ModelRequest).validate_python(asked)
        io = LiveIO(lambda: datetime.now(UTC), Limits(), self._plan.model)
        outcome = (await io.call_model("", Step(request.step), request, lambda: None)).reply_or_error
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _send(self, line: bytes) -> None:
        # If the process has ended, the next read from it finds that out and reports it.
        with suppress(BrokenPipeError):
            if self.process.stdin:
                self.process.stdin.write(line + b"\n")
                self.process.stdin.flush()


@contextmanager
def start_sandbox(plan: Plan, env: Mapping[str, str], wanted: Isolation) -> Iterator[Sandbox]:
    """Start a sandbox with a scratch folder and a cleared environment, and kill it on leaving."""
    with tempfile.TemporaryDirectory(prefix="picoflow-replay-") as folder:
        scratch = os.path.realpath(folder)
        paths = [os.path.abspath(path) for path in sys.path]
        needed = [*paths, plan.folder, sys.prefix, sys.base_prefix, str(Path(picoflow.__file__).parents[1])]
        command, isolation = isolating_command(wanted, scratch, needed)
        base_env = {
            "PYTHONPATH": os.pathsep.join(paths),
            "HOME": scratch,
            "TMPDIR": scratch,
            "PYTHONUTF8": "1",
        }
        if "SYSTEMROOT" in os.environ:  # Python needs this on Windows.
            base_env["SYSTEMROOT"] = os.environ["SYSTEMROOT"]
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
                env=base_env | dict(env),
            ) as process,
        ):
            try:
                yield Sandbox(process, plan, isolation, log)
            finally:
                process.kill()
