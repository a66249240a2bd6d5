import subprocess
import sys

import pytest

from picoflow import Approval, Engine, Flow
from picoflow.errors import FlowError
from tests.kit import ROOT


def no_context(city: str): ...
def untyped_rest(ctx, **rest): ...
def unknown_type(ctx, when: "Missing"): ...  # noqa: F821
def no_json(ctx, process: subprocess.Popen): ...
def book(ctx, day: str): ...


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda flow, step: flow.step("first"), 'step name "first" is declared 2 times'),
        (lambda flow, step: flow.step("two words"), "letters, digits"),
        (lambda flow, step: step.tool(no_context), 'step "first": "no_context" must take the context first'),
        (lambda flow, step: step.tool(untyped_rest), "name each argument"),
        (lambda flow, step: step.tool(unknown_type), 'type of "when" cannot be found'),
        (lambda flow, step: step.tool(no_json), "no JSON form"),
        (lambda flow, step: [step.tool(book), step.tool(book)], 'tool name "book" is declared 2'),
        (lambda flow, step: [step.effect(book), flow.job(book)], 'effect or job name "book"'),
        (lambda flow, step: flow.step("b", tools=[book]), "Decorate it"),
        (lambda flow, step: step.effect(approval=Approval())(book), "depends_on=None"),
        (
            lambda flow, step: step.effect(approval=Approval(editable=["dya"]), depends_on=None)(book),
            'mean "day"',
        ),
        (lambda flow, step: step.effect(exclusive=lambda order: order)(book), 'no argument "order"'),
        (lambda flow, step: step.effect(approval=True, depends_on=None)(book), "must be Approval"),
        (lambda flow, step: setattr(flow, "idle_ttl", 60), "timedelta"),
        (lambda flow, step: step.effect(timeout=30)(book), "timedelta"),
        (lambda flow, step: step.effect(book).reconcile(lambda ctx: None), "same arguments"),
        (lambda flow, step: flow.step("b", state=dict), "pydantic model"),
        (lambda flow, step: flow.memory("mian", window=9), 'Did you mean "main"'),
        (lambda flow, step: flow.migrate(1)(print), r"Flow\(version=2\)"),
        (lambda flow, step: flow.on_event("paid")(lambda ctx: None), "two arguments"),
        (lambda flow, step: flow.logic(book).tool(book), "logic step has no model"),
        (lambda flow, step: setattr(step, "model", None), "Pass model="),
        (lambda flow, step: flow.steps.clear(), "no steps"),
    ],
)
def test_a_mistake_fails_when_the_engine_is_built_and_names_the_fix(mistake, advice):
    flow = Flow("f", model="any")
    mistake(flow, flow.step("first"))
    with pytest.raises(FlowError, match=f'^Flow "f".*{advice}'):
        Engine([flow])


def test_mypy_accepts_the_examples_and_rejects_each_planted_mistake():
    planted = ROOT / "tests/flow/planted.py"
    command = [sys.executable, "-m", "mypy", "--strict", "examples", str(planted)]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    found = {tuple(line.split(":")[:2]) for line in output.splitlines() if ": error:" in line}
    lines = enumerate(planted.read_text().splitlines(), 1)
    assert found == {("tests/flow/planted.py", str(number)) for number, line in lines if "# wrong" in line}, (
        output
    )
    assert len(found) > 10
