"""The caller's side of the sandbox: starting the process, giving it tasks, and passing on its questions.

The two processes exchange lines of JSON. This one sends a `Plan`, and then one `Task` at a time, each
followed by a line for its session. The other answers with a `TaskResult`. Before that it may send
`Question`s for a real model, each of which gets an `Answer`.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import picoflow
from picoflow.errors import InvalidInput
from picoflow.replay.exceptions import error_text
from picoflow.replay.isolation import Isolation, isolating_command
from picoflow.replay.plan import Plan, Task, TaskResult
from picoflow.replay.real_models import Answer, Question


class Sandbox:
    """A running sandbox process. `sandbox_main` is the other end of its pipes."""

    def __init__(self, process: "subprocess.Popen[bytes]", plan: Plan, isolation: str, log: Path) -> None:
        self.process, self.isolation, self._log = process, isolation, log
        self._document: str | None = None
        self._send(plan.model_dump_json())

    def run(self, task: Task, document: str, seconds: float, ask: Callable[[Question], Answer]) -> TaskResult:
        """Have a task done on a session's JSON. Raises `InvalidInput` if the process dies or overruns."""
        timer = threading.Timer(seconds, self.process.kill)
        timer.start()
        try:
            self._send(task.model_dump_json())
            self._send("" if document is self._document else document)  # It keeps the last one.
            self._document = document
            for line in self.process.stdout or ():
                if not line.endswith(b"\n"):  # It died while it was writing.
                    break
                message = json.loads(line)
                if "result" in message:
                    return TaskResult.model_validate(message["result"])
                self._send(_as_json(ask(Question.model_validate(message["question"]))))
            if timer.finished.is_set() or not timer.is_alive():
                raise InvalidInput(f"The replay ran for over {seconds:g} s.")
            output = self._log.read_text(errors="replace")[-2000:]
            raise InvalidInput(f"The replay's process ended early. {output}".strip())
        except BaseException:
            self.process.kill()
            self.process.wait()
            raise
        finally:
            timer.cancel()

    def _send(self, line: str) -> None:
        # If the process has ended, the next read from it finds that out and reports it.
        with suppress(BrokenPipeError):
            if self.process.stdin:
                self.process.stdin.write(line.encode() + b"\n")
                self.process.stdin.flush()


def _as_json(answer: Answer) -> str:
    try:
        return json.dumps(answer.model_dump(mode="json"))  # Unlike pydantic, this can write half of an emoji.
    except ValueError as error:
        return Answer(
            model=answer.model, failure=f"Its reply is not JSON. {error_text(error)}"
        ).model_dump_json()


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
                start_new_session=True,  # Ctrl-C is for the caller, which then ends this process itself.
            ) as process,
        ):
            try:
                yield Sandbox(process, plan, isolation, log)
            finally:
                process.kill()
