"""The program that runs inside the sandbox. `sandbox.py` starts it, and describes their protocol."""

import asyncio
import json
import os
import sys
from collections.abc import Mapping
from typing import IO, Any

from pydantic import TypeAdapter

from picoflow.document.session import Session
from picoflow.engine import Engine
from picoflow.errors import InvalidInput, PicoflowError, suggest
from picoflow.flow.flow import Flow
from picoflow.flow.functions import ActionDefinition
from picoflow.flow.step import Step
from picoflow.flow.validation.flows import validate_flow
from picoflow.limits import Limits
from picoflow.models.protocol import ModelReply, ModelRequest
from picoflow.operations.loader import load_app, load_object
from picoflow.replay import audit
from picoflow.replay.plan import Plan
from picoflow.replay.replayer import Replayer
from picoflow.replay.report import Report
from picoflow.replay.substitutes import Substitutes
from picoflow.runtime.live_io import LiveIO
from picoflow.turn.io import ModelResult


class SandboxProcess:
    """Reads a plan and then sessions from `incoming`, and writes a report on each to `outgoing`."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        self._plan = Plan.model_validate_json(incoming.readline())

    def run(self) -> None:
        violations: list[str] = []
        # The hook must be in place before any of the application's code is imported.
        audit.install(os.getcwd(), violations)
        while line := self._incoming.readline():
            report = Report()
            try:
                asyncio.run(self._play(Session.model_validate_json(line), report))
            except Exception as error:
                cause = str(error) if isinstance(error, PicoflowError) else f"{type(error).__name__}: {error}"
                report.status, report.problem = "unusable", cause
            if violations:
                report.status, report.violations = "violation", violations[:]
                violations.clear()
            self._send({"report": report.model_dump(mode="json") | {"document": report.document}})

    async def _play(self, session: Session, report: Report) -> None:
        plan = self._plan
        app = load_app(plan.app, plan.folder)
        flows = app.flows if isinstance(app, Engine) else {app.name: app}
        if (flow := flows.get(session.flow)) is None:
            raise InvalidInput(
                f'The session is of flow "{session.flow}", and {plan.app} has {", ".join(flows)}.'
            )
        validate_flow(flow, needs_model=False)
        stubs = load_object(plan.stubs, plan.folder) if plan.stubs else {}
        _check_substitutes(flow, stubs, plan.live)

        async def ask(step: Step, request: ModelRequest) -> ModelResult | None:
            if plan.model:
                return self._ask_parent(plan.model, request)
            model: Any = step.model
            # An offline model is a set of rules or a script, so it can answer new messages without a network.
            if replayer.branching and getattr(model, "offline", False):
                io = LiveIO(lambda: session.updated_at, limits, model)
                return await io.call_model("", step, request, lambda: None)
            return None

        deps = load_object(plan.deps, plan.folder) if plan.deps else None
        limits = app.limits if isinstance(app, Engine) else Limits()
        replayer = Replayer(flow, limits, Substitutes(stubs, plan.live, deps, ask), report)
        await replayer.play(session, plan.from_revision, plan.say)

    def _ask_parent(self, model: str, request: ModelRequest) -> ModelResult:
        self._send({"ask": TypeAdapter(ModelRequest).dump_python(request, mode="json")})
        reply = TypeAdapter(ModelReply).validate_json(self._incoming.readline())
        return ModelResult(model, reply, reply.usage)

    def _send(self, message: dict[str, Any]) -> None:
        self._outgoing.write(json.dumps(message).encode() + b"\n")
        self._outgoing.flush()


def _check_substitutes(flow: Flow, stubs: Any, live: list[str]) -> None:
    """Refuse stubs and live tools that the flow lacks, or that would run a real effect or job."""
    if not isinstance(stubs, Mapping):
        raise InvalidInput("--stubs must name a mapping from names to functions.")
    flows = flow.with_inner_flows()
    functions = [function for each in flows for function in each.functions()]
    names = {function.name for function in functions}
    for name in (*stubs, *live):
        if name not in names and name not in live and any(each.servers() for each in flows):
            continue  # It may be an MCP server's tool.
        if name not in names:
            raise InvalidInput(f'Flow "{flow.name}" has nothing named "{name}". {suggest(name, names)}')
    for function in functions:  # Two flows may each have a function of one name.
        name = function.name
        if (name in stubs or name in live) and getattr(function, "pure", False):
            raise InvalidInput(f'"{name}" is a pure tool, which always runs for real.')
        real = getattr(stubs.get(name), "fn", stubs.get(name)) is function.fn
        if isinstance(function, ActionDefinition) and (name in live or real):
            raise InvalidInput(f'The {function.kind} "{name}" can never be made live. Give it a stub.')


if __name__ == "__main__":
    # The pipes get descriptors of their own, so that a print() in flow code cannot corrupt them.
    with open(os.dup(0), "rb") as incoming, open(os.dup(1), "wb") as outgoing:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(sys.stderr.fileno(), 1)
        SandboxProcess(incoming, outgoing).run()
