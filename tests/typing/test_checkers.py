"""What mypy and pyright make of an author's code, and what becomes of the mistakes that they cannot see."""

import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from picoflow import Engine, Flow, TurnFailed
from picoflow.errors import FlowError
from picoflow.testing import ScriptedModel, call
from tests.kit import ROOT
from tests.typing import good, over_time, unseen

HERE = Path(__file__).parent
PYRIGHT = HERE / "node_modules/.bin/pyright"
FILES = [
    *(HERE / f"{name}.py" for name in ("good", "over_time", "unseen")),
    *HERE.glob("mistakes_*.py"),
    *ROOT.glob("examples/*.py"),
    *ROOT.glob("flows/picoflow_flows/*/__init__.py"),
    ROOT / "flows/picoflow_flows/shop/identity.py",
]


def output_of(*command):
    done = subprocess.run([*command, *FILES], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode in (0, 1), done.stdout + done.stderr
    return done.stdout


def mypy_errors():
    lines = output_of(sys.executable, "-m", "mypy", "--strict", "--output=json").splitlines()
    found = [json.loads(line) for line in lines if line]
    return {
        (ROOT / each["file"], each["line"]): each["message"] for each in found if each["severity"] == "error"
    }


def pyright_errors():
    report = json.loads(output_of(PYRIGHT, "--outputjson", "--project", HERE, "--pythonpath", sys.executable))
    return {
        (Path(each["file"]), each["range"]["start"]["line"] + 1): each["message"]
        for each in report["generalDiagnostics"]
    }


@pytest.mark.slow
def test_mypy_and_pyright_report_each_marked_line_and_no_other():
    if not PYRIGHT.exists():
        pytest.skip("run npm install in tests/typing")
    marked = {
        (path, number): line
        for path in FILES
        for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1)
        if line.endswith("# wrong")
    }
    assert len(marked) > 85
    with ThreadPoolExecutor() as pool:
        runs = {"mypy": pool.submit(mypy_errors), "pyright": pool.submit(pyright_errors)}
    surprises = [
        f"{checker}, {path.name}:{number}: {errors.get((path, number)) or 'missed ' + marked[path, number]}"
        for checker, errors in ((checker, run.result()) for checker, run in runs.items())
        for path, number in sorted(errors.keys() ^ marked.keys())
    ]
    assert not surprises, "\n".join(surprises)


@pytest.mark.parametrize("program", [good, over_time])
def test_an_engine_accepts_the_program_that_the_checkers_accept(program):
    assert list(Engine([program.shop]).flows) == ["shop"]


def flow_with(mistake):
    flow = Flow("shop", state=unseen.Case, model=ScriptedModel(call("cancel", order_id="A-1"), "Done."))
    flow.step("desk")
    mistake(flow)
    return flow


@pytest.mark.parametrize("advice", unseen.REFUSED_BY_THE_ENGINE)
def test_building_an_engine_finds_a_mistake_in_a_declaration_that_no_checker_sees(advice):
    with pytest.raises(FlowError, match=advice):
        Engine([flow_with(unseen.REFUSED_BY_THE_ENGINE[advice])])


@pytest.mark.parametrize("cause", unseen.FAIL_THEIR_TURN)
async def test_a_mistake_inside_an_untyped_function_fails_its_turn_and_proposes_nothing(engines, cause):
    engine = engines(flow_with(unseen.FAIL_THEIR_TURN[cause]))
    with pytest.raises(TurnFailed) as failure:
        await engine.run("shop", "Cancel A-1", session_id="s", owner="guest")
    assert re.search(cause, str(failure.value.__cause__))
    assert (await engine.get("s")).actions == []
