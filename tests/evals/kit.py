"""Recording a conversation with the bank, and evaluating it in this process, which is quick."""

from datetime import UTC, datetime
from pathlib import Path

from picoflow import Engine, Limits, Session
from picoflow.errors import TurnFailed
from picoflow.replay.evals.recording import Recording
from picoflow.replay.evals.runner import CaseRunner
from picoflow.replay.substitutes import Substitutes
from picoflow.runtime.live_io import LiveIO
from picoflow.testing import call
from tests.evals import app

CURRENT, SAVINGS = call("balance", account="current"), call("balance", account="savings")
RENT, GAS = call("pay", to="landlord", amount=30), call("pay", to="gas", amount=20)


async def recorded(*turns, flow=None, session_id="s", history=None, **options):
    """Each turn is a text, or a list of calls for the model to make."""
    flow = flow or app.build()
    async with Engine([flow], store="memory://", **options) as engine:
        for turn in turns:
            text = turn if isinstance(turn, str) else app.told_to(*turn)
            try:
                await engine.run(flow.name, text, session_id=session_id, owner="ann", history=history)
            except TurnFailed:
                continue
        return await engine.get(session_id)


async def cases(session, model=None, *, flow=None, stubs=None, live=(), limits=None):
    flow, limits = flow or app.build(), limits or Limits(model_retries=0)
    recording, io = Recording(Session.from_json(session.to_json())), LiveIO(_now, limits, model)
    substitutes = Substitutes(stubs or {}, live, None, lambda *asked: io.call_model("", *asked, lambda: None))
    app.ENTERED.clear()
    found = [await CaseRunner(flow, limits, substitutes, recording, turn).run() for turn in recording.turns]
    assert set(app.ENTERED) <= set(live)
    return found


def _now():
    return datetime.now(UTC)


def instead(recorded_steps, new_steps):
    """A model that does as the record has it, except in the turn that made exactly `recorded_steps`."""
    return app.doing(lambda steps: new_steps if steps == recorded_steps else steps)


def verdicts(found):
    return [case.verdict for case in found]


def kinds(case):
    return [(finding.kind, finding.effect) for finding in case.findings]


def exported(*sessions, folder="sessions"):
    Path(folder).mkdir(exist_ok=True)
    for session in sessions:
        Path(folder, f"{session.id}.json").write_text(session.to_json(), encoding="utf-8")
    return folder
