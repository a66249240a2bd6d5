"""A model or a caller is given a value's own JSON form."""

import json
from typing import Any

import pytest
from hypothesis import given
from pydantic import BaseModel, SecretStr, computed_field, create_model

from picoflow import Flow, finish, goto, say
from picoflow.document.json_form import to_display_json
from picoflow.document.json_values import canonical
from picoflow.testing import FunctionModel, call
from tests.document import kinds as k
from tests.document.test_keeping import SAFE, typed_values
from tests.kit import replay_here

CARD = k.Card(number=k.NUMBER)
SHOWN = {"number": k.MASKED, "brand": "visa"}
OWN_FORMS = [
    (k.Card, CARD),
    (list[k.Card], [CARD]),
    (dict[str, k.Card], {"a": CARD}),
    (k.Wallet, k.Wallet(CARD)),
    (k.Slip, k.Slip(k.NUMBER)),
    (k.Stub, k.Stub(k.NUMBER)),
]
DECLARED_FORMS = [(k.CardNumber, k.NUMBER), (list[k.Row], [{"number": k.NUMBER}])]
UNDECLARED = [(Any, [CARD]), (dict[str, Any], {"a": CARD}), (tuple[k.Card, Any], (CARD, CARD)), (int, CARD)]


def unordered(value):
    if isinstance(value, dict):
        return {key: unordered(item) for key, item in value.items()}
    return sorted(map(unordered, value), key=canonical) if isinstance(value, list) else value


@given(typed_values(SAFE))
def test_a_model_is_shown_as_its_own_dump_has_it(typed):
    value = create_model("Result", it=(typed[0], ...)).model_construct(it=typed[1])
    assert unordered(to_display_json([value], "it")) == [unordered(json.loads(value.model_dump_json()))]


def test_sets_are_in_a_stable_order_and_secrets_are_asterisks():
    blob = k.Blob(data=b"\xff", tags=set("hgfedcba"))
    assert to_display_json([blob, SecretStr("x")], "it") == [
        {"data": "_w==", "tags": list("abcdefgh")},
        "*" * 10,
    ]


def test_a_lone_surrogate_in_a_model_is_replaced():
    assert to_display_json(k.Open(loose="a\ud800"), "it") == {"loose": "a\ufffd"}
    assert to_display_json(k.Tip.model_construct(amount=1, waiter="\ud800"), "it")["waiter"] == "\ufffd"


def listening(first_call=None):
    """A flow with one model step, and everything that its model is sent."""
    heard = []

    def reply(request):
        heard[:] = [message.content for message in request.messages]
        return call(first_call) if first_call and len(heard) == 1 else "ok"

    flow = Flow("f", model=FunctionModel(reply))
    return flow, heard


def assert_masked(heard):
    assert k.MASKED in str(heard)
    assert k.NUMBER not in str(heard)


@pytest.mark.parametrize("role", ["tool", "effect"])
@pytest.mark.parametrize(("kind", "value"), OWN_FORMS + DECLARED_FORMS + UNDECLARED)
async def test_a_result_reaches_the_model_masked(engines, kind, value, role):
    flow, heard = listening("look")

    def look(ctx) -> kind:
        return value

    getattr(flow.step("only"), role)(look)
    engine = engines(flow)
    await engine.run("f", "hi", session_id="s")
    assert_masked(heard)
    assert (await replay_here(flow, await engine.get("s"))).status == "same"


@pytest.mark.parametrize(("kind", "value"), OWN_FORMS + DECLARED_FORMS)
async def test_an_effect_and_its_hook_get_the_number_that_notices_mask(engines, kind, value):
    (flow, heard), got = listening(), []
    step = flow.step("only")

    @flow.effect
    def charge(ctx, card: kind) -> kind:
        got.append(card)
        return card

    charge.on_outcome(lambda ctx, outcome: got.append(outcome.result))
    step.on_enter(lambda ctx: ctx.propose(charge, value) and None)
    await engines(flow).run("f", "hi")
    assert got == [value, value]
    assert "Result: " in heard[-1]
    assert_masked(heard)


@pytest.mark.parametrize("route", ["goto", "run"])
@pytest.mark.parametrize("value", [value for _, value in OWN_FORMS])
async def test_what_flow_code_hands_to_a_step_is_masked(engines, value, route):
    flow, heard = listening()

    @flow.logic
    async def first(ctx):
        return goto(second, value) if route == "goto" else say(await ctx.run(second, value))

    second = flow.step("second")
    await engines(flow).run("f", "hi")
    assert_masked(heard)


@pytest.mark.parametrize("route", [say, finish])
async def test_a_caller_gets_computed_fields_and_masks(engines, route):
    flow = Flow("f")

    @flow.logic
    def only(ctx):
        return route("here", data=CARD)

    assert (await engines(flow).run("f", "hi")).data == SHOWN


async def test_a_steps_output_is_masked_for_the_caller(engines):
    flow = Flow("f", model=FunctionModel(lambda request: json.dumps({"number": k.NUMBER})))
    flow.step("only", output=k.Card)
    assert (await engines(flow).run("f", "hi")).data == SHOWN


async def test_an_effect_whose_result_cannot_be_serialised_has_still_succeeded(engines):
    class Broken(BaseModel):
        @computed_field
        def total(self) -> int:
            raise KeyError("total")

    flow, _ = listening("look")
    flow.step("only").effect(name="look")(lambda ctx: Broken())
    engine = engines(flow)
    await engine.run("f", "hi", session_id="s")
    (action,) = (await engine.get("s")).actions
    assert (action.status, action.result, action.result_whole) == ("succeeded", None, False)
