"""`schema=` and `description=`."""

import pytest

from picoflow import Approval, Engine, Flow, TurnFailed
from picoflow.errors import FlowError, InvalidInput
from picoflow.testing import ScriptedModel, call
from tests.kit import KIM, replay_here

SCHEMA = {
    "type": "object",
    "properties": {
        "order-id": {"type": "string"},
        "amount": {"type": "number", "minimum": 1},
        "lines": {"type": "array", "items": {"$ref": "#/$defs/line"}},
    },
    "required": ["order-id"],
    "$defs": {"line": {"properties": {"day": {"type": "string", "format": "date"}}}},
}


def declared(kind, *replies, **options):
    flow, got = Flow("f", model=(model := ScriptedModel(*replies, "ok", "ok"))), []

    @getattr(flow.step("only"), kind)(schema=SCHEMA, description="Refund an order.", **options)
    async def refund(ctx, **args):
        """Not shown."""
        got.append(args)

    return flow, model, got


@pytest.mark.parametrize("kind", ["tool", "effect", "job"])
async def test_the_model_is_shown_the_schema_and_only_what_fits_it_runs(engines, kind):
    good = {"order-id": "A", "lines": [{"day": "2030-01-02"}], "other": None}
    bad = [{}, {"order-id": 7}, {"order-id": "A", "lines": [{"day": "31 June"}]}, {"order-id": "A", "ctx": 1}]
    flow, model, got = declared(kind, [call("refund", **args) for args in (*bad, good)])
    engine = engines(flow, dispatch="worker")
    await engine.run("f", "go", session_id="s")
    await engine.work()
    (spec,) = model.requests[0].tools
    assert (spec.description, spec.parameters, got) == ("Refund an order.", SCHEMA, [good])
    errors = [message.content for message in model.requests[1].messages if message.role == "tool"][:4]
    causes = ["'order-id' is a required property", "7 is not of type 'string'", "lines.0.day", "'ctx'"]
    assert all(error.startswith("Error: nothing was run") for error in errors)
    assert [cause in error for cause, error in zip(causes, errors, strict=True)] == [True] * 4
    assert (await replay_here(flow, await engine.get("s"))).status == "same"


async def test_corrections_bounds_and_exclusion_work_with_arguments_that_may_be_left_out(engines):
    rule = Approval(role="supervisor", editable=["amount"])
    first = call("refund", **{"order-id": "A"})
    flow, _, got = declared("effect", first, approval=rule, depends_on=None, exclusive=lambda amount: amount)
    engine = engines(flow)
    (approval,) = (await engine.run("f", "go", session_id="s")).approvals

    async def approve(**options):
        await engine.decide("s", approval.id, "approve", by=KIM, **options)

    with pytest.raises(InvalidInput, match='amount: it fails "minimum"'):
        await approve(args={"amount": 0})
    with pytest.raises(InvalidInput, match="outside its bound"):
        await approve(bounds={"amount": {"max": 9}})
    with pytest.raises(InvalidInput, match='amount: it fails "type"'):
        await approve(args={"amount": 5}, bounds={"amount": {"max": "9"}})
    await approve(args={"amount": 5}, bounds={"amount": {"max": 9}})
    assert got == [{"order-id": "A", "amount": 5}]


async def test_a_call_from_code_is_validated_and_its_error_quotes_no_value(engines):
    flow = Flow("f")
    refund = flow.effect(name="refund", schema=SCHEMA)(lambda ctx, **args: None)
    flow.logic(name="only")(lambda ctx: ctx.propose(refund, "A", amount="private"))
    with pytest.raises(TurnFailed, match='amount: it fails "type"') as caught:
        await engines(flow).run("f", "go")
    assert "private" not in str(caught.value)


def test_a_description_alone_keeps_the_signature():
    step = Flow("f").step("only")
    spec = step.tool(name="find", description="Find it.")(lambda ctx, city: None).signature.spec
    assert (spec.description, spec.parameters["required"]) == ("Find it.", ["city"])


def anything(ctx, **args): ...


@pytest.mark.parametrize(
    ("schema", "fn", "advice"),
    [
        ({"type": "array"}, anything, "must describe an object"),
        ('{"type": "object"}', anything, "must describe an object"),
        ({"type": "function", "function": {}}, anything, "must describe an object"),
        ({"properties": {"a": {"type": "text"}}}, anything, r"\$.properties.a.type"),
        ({"properties": {"a": {"$ref": "#/$defs/gone"}}}, anything, "is not a part of it"),
        ({"properties": {"a": {"$ref": "other.json"}}}, anything, "is not a part of it"),
        ({"properties": {"a": {}}}, lambda ctx, b=1: None, "unexpected keyword argument 'a'"),
        ({"properties": {"a": {}}}, lambda ctx, a: None, "missing a required argument: 'a'"),
        ({"properties": {"ctx": {}}}, anything, "multiple values"),
    ],
)
def test_a_schema_that_cannot_work_is_refused_when_the_engine_is_built(schema, fn, advice):
    flow = Flow("f", model="any")
    flow.step("only").tool(name="find", schema=schema)(fn)
    with pytest.raises(FlowError, match=f'"find".*{advice}'):
        Engine([flow])


async def test_a_composed_schema_names_its_arguments_and_code_passes_them_in_the_functions_order(engines):
    counts = {"properties": {"to": {"type": "integer"}, "source": {"type": "integer"}}, "required": ["to"]}
    schema = {"allOf": [{"$ref": "#/$defs/counts"}], "$defs": {"counts": counts}}
    flow, got = Flow("f"), []
    move = flow.effect(name="move", schema=schema, exclusive=lambda **args: args)(
        lambda ctx, source=0, to=0: got.append((source, to))
    )

    @flow.logic
    def only(ctx):
        ctx.propose(move, 1, 2.0)
        ctx.propose(move, 3, 4)

    await engines(flow).run("f", "go")
    assert repr(got) == "[(1, 2), (3, 4)]"
