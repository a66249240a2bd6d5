"""The program that runs inside the sandbox. `sandbox.py` starts it, and describes their protocol."""

import asyncio
import json
import os
import sys
from functools import cached_property, lru_cache
from typing import IO, Any

from picoflow.document.session import Session
from picoflow.errors import ModelError
from picoflow.flow.step import Step
from picoflow.models.protocol import ModelRequest
from picoflow.operations.loader import flows_of
from picoflow.replay import audit
from picoflow.replay.evals.case import Case
from picoflow.replay.evals.recording import Recording
from picoflow.replay.evals.runner import CaseRunner
from picoflow.replay.exceptions import error_text
from picoflow.replay.loaded_app import LoadedApp
from picoflow.replay.plan import Plan, Task, TaskResult
from picoflow.replay.real_models import Answer, Question, choices_of
from picoflow.replay.replayer import Replayer
from picoflow.replay.report import Report
from picoflow.replay.substitutes import Substitutes
from picoflow.runtime.live_io import LiveIO
from picoflow.turn.io import ModelResult


class SandboxProcess:
    """Reads a plan and then tasks from `incoming`, and writes the result of each to `outgoing`."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        self._plan = Plan.model_validate_json(incoming.readline())
        self._document = b""

    @cached_property
    def _loaded(self) -> LoadedApp:
        return LoadedApp(self._plan)

    def run(self) -> None:
        violations: list[str] = []
        # The hook must be in place before any of the application's code is imported.
        audit.install(os.getcwd(), violations)
        while line := self._incoming.readline():
            result, document = TaskResult(), self._incoming.readline().strip()
            try:
                self._document = document or self._document
                asyncio.run(self._do(Task.model_validate_json(line), result))
            except Exception as error:
                result.problem = error_text(error)
            result.violations = violations[:]
            violations.clear()
            self._send({"result": result.model_dump(mode="json")})

    async def _do(self, task: Task, result: TaskResult) -> None:
        if task.kind == "load":
            result.value = {"flows": [self._loaded.flow(name).name for name in flows_of(self._loaded.app)]}
        elif task.kind == "eval":
            result.value = (await self._evaluate(_recording_of(self._document), task.case)).model_dump(
                mode="json"
            )
        else:
            report = Report()
            try:
                await self._replay(Session.from_json(self._document), report)
            finally:
                result.value = report.model_dump(mode="json") | {"document": report.document}

    async def _evaluate(self, recording: Recording, case: int) -> Case:
        loaded = self._loaded
        substitutes = Substitutes(loaded.stubs, self._plan.live, loaded.deps, self._ask_caller)
        flow = loaded.flow(recording.session.flow)
        return await CaseRunner(flow, loaded.limits, substitutes, recording, recording.turns[case]).run()

    async def _replay(self, session: Session, report: Report) -> None:
        plan, loaded = self._plan, self._loaded

        async def ask(step: Step, request: ModelRequest) -> ModelResult | None:
            if plan.model:
                return await self._ask_caller(step, request)
            model: Any = step.model
            # An offline model is a set of rules or a script, so it can answer new messages without a network.
            if replayer.branching and getattr(model, "offline", False):
                io = LiveIO(lambda: session.updated_at, loaded.limits, model)
                return await io.call_model("", step, request, lambda: None)
            return None

        substitutes = Substitutes(loaded.stubs, plan.live, loaded.deps, ask)
        replayer = Replayer(loaded.flow(session.flow), loaded.limits, substitutes, report)
        await replayer.play(session, plan.from_revision, plan.say)

    async def _ask_caller(self, step: Step, request: ModelRequest) -> ModelResult:
        """Have the caller's process ask the plan's model, or else the step's own."""
        choices = [] if self._plan.model else choices_of(self._loaded.app, step)
        question = Question(request=request, limits=self._loaded.limits, choices=choices)
        self._send({"question": question.model_dump(mode="json")})
        answer = Answer.model_validate(json.loads(self._incoming.readline()))
        outcome = answer.reply or ModelError(answer.failure or "")
        return ModelResult(answer.model, outcome, answer.usage, answer.retries)

    def _send(self, message: dict[str, Any]) -> None:
        self._outgoing.write(json.dumps(message).encode() + b"\n")
        self._outgoing.flush()


@lru_cache(1)  # A session's cases come one after another.
def _recording_of(document: bytes) -> Recording:
    return Recording(Session.from_json(document))


if __name__ == "__main__":
    # The pipes get descriptors of their own, so that a print() in flow code cannot corrupt them.
    with open(os.dup(0), "rb") as incoming, open(os.dup(1), "wb") as outgoing:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(sys.stderr.fileno(), 1)
        SandboxProcess(incoming, outgoing).run()
