import subprocess
from datetime import timedelta
from functools import partial

import pytest

from picoflow import Approval, Budget, Engine, Flow
from picoflow.errors import FlowError
from picoflow.testing import ScriptedModel


def no_context(city: str): ...
def untyped_rest(ctx, **rest): ...
def unknown_type(ctx, when: "Missing"): ...  # noqa: F821
def no_json(ctx, process: subprocess.Popen): ...
def book(ctx, day: str): ...
def any_day(ctx, day="today"): ...


OPTIONAL_DAY = {"properties": {"day": {"type": "string"}}}


def approved(**rule):
    return lambda flow, step: step.effect(approval=Approval(**rule), depends_on=None)(book)


def option(**given):
    return lambda flow, step: vars(flow).update(given)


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
        (approved(role=["a", "b"]), '`role` of effect "book"'),
        (approved(role=""), "`role`"),
        (approved(editable="day"), r'list of names: \["day"\]'),
        (approved(editable=None), "`editable`"),
        (approved(expires=timedelta(hours=-1)), "`expires`"),
        (approved(expires=timedelta.max), "`expires`"),
        (approved(when=True), "`when`.* must be a function"),
        (approved(when=lambda ctx, amt: True), "`when`.* same arguments"),
        (option(version="2"), "version="),
        (option(budget=1000), "budget="),
        (option(budget=Budget(tokens="many")), "`tokens`"),
        (option(budget=Budget(cost=float("nan"))), "`cost`"),
        (option(idle_ttl=timedelta(0)), "idle_ttl"),
        (option(abort_on_error="no"), "abort_on_error"),
        (option(sensitive=[1]), "sensitive"),
        (option(fallback=["a", "b"]), "fallback="),
        (lambda flow, step: flow.step("b", model=3), "or a Model"),
        (lambda flow, step: flow.step("b", model=lambda: "openai/x"), "model=.* one argument"),
        (lambda flow, step: flow.step("b", model=ScriptedModel), "an instance"),
        (lambda flow, step: flow.step("b", memory=["main"]), "memory name"),
        (lambda flow, step: flow.step("b", tools=flow.tool(book)), "tools= must be a list"),
        (lambda flow, step: flow.step("b", tools=iter([flow.tool(book)])), "tools= must be a list"),
        (lambda flow, step: flow.step("b", output={"type": "object"}), "its output"),
        (lambda flow, step: flow.step("b", output="json"), "its output"),
        (lambda flow, step: flow.step("b", output=Budget()), "its output"),
        (lambda flow, step: flow.memory(window="9"), "window"),
        (lambda flow, step: flow.memory(window=9, summarize=book), "`summarize`"),
        (lambda flow, step: flow.memory(window=9, summarize=True, model=3), "model of memory"),
        (lambda flow, step: step.on_enter(step), 'is the step "first"'),
        (lambda flow, step: step.tool(lambda ctx: None), "Pass name="),
        (lambda flow, step: step.tool(pure="no")(book), "`pure`"),
        (lambda flow, step: step.tool(partial(untyped_rest, "ours")), "context first"),
        (lambda flow, step: step.effect(idempotent="no")(book), "`idempotent`"),
        (lambda flow, step: step.job(exclusive="day")(book), "`exclusive`"),
        (lambda flow, step: step.job(depends_on=["day"])(book), "`depends_on`"),
        (lambda flow, step: step.effect(book).check(partial(book, day="today")), 'binds "day"'),
        (lambda flow, step: step.tool(schema=OPTIONAL_DAY)(partial(book, day="x")), '"day" is fixed'),
        (lambda flow, step: step.effect(schema=OPTIONAL_DAY)(any_day).check(book), "`check`"),
        (lambda flow, step: step.effect(schema=OPTIONAL_DAY)(any_day).reconcile(book), "`reconcile`"),
        (
            lambda flow, step: step.effect(schema=OPTIONAL_DAY, approval=Approval(when=book))(any_day),
            "`when`",
        ),
    ],
)
def test_a_mistake_fails_when_the_engine_is_built_and_names_the_fix(mistake, advice):
    flow = Flow("f", model="any")
    mistake(flow, flow.step("first"))
    with pytest.raises(FlowError, match=f'^Flow "f".*{advice}'):
        Engine([flow])


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda flow: flow.on_event(book), "needs a name"),
        (lambda flow: flow.migrate(book), "whole number"),
        (lambda flow: flow.tool("book"), "pass name="),
        (lambda flow: flow.logic("book"), "pass name="),
        (lambda flow: flow.step("b", params=["temperature"]), "params="),
        (lambda flow: Engine([flow], model=book), "engine's model"),
        (lambda flow: Engine([flow.step("b")]), "list of flows"),
    ],
)
def test_a_call_that_could_declare_nothing_fails_at_once(mistake, advice):
    with pytest.raises(FlowError, match=advice):
        mistake(Flow("f"))
