"""A step's `output`, of any type, with and without tools."""

import json
from decimal import Decimal

import pytest
from pydantic import BaseModel

from picoflow import Flow
from picoflow.models.output import OutputPlan
from tests.providers import Says
from tests.providers.kit import NAMES, THROUGH_LITELLM, model_at

pytestmark = THROUGH_LITELLM

OLDER = ["gemini/gemini-2.5-flash", "anthropic/claude-opus-4-20250514", "bedrock/us.amazon.nova-pro-v1:0"]


class Verdict(BaseModel):
    urgent: bool


class Price(BaseModel):
    value: Decimal


class Tree(BaseModel):
    name: str
    children: list["Tree"] = []


OUTPUTS = [
    (Verdict, {"urgent": True}),
    (Price, {"value": "1.10"}),
    (list[str], ["a", "b"]),
    (bool, False),
    (Verdict | Price, {"value": "2"}),
    (list[Verdict], [{"urgent": False}]),
    (dict[str, int], {"a": 1}),
    (Tree, {"name": "a", "children": [{"name": "b", "children": []}]}),
]


def answer_with(output, value):
    """Answers as a model would: to the schema that is enforced, or else to the one in the prompt."""

    def answer(request):
        schema = request.conversation.schema
        wrapped = schema and output is not Price and list(schema.get("properties", ())) == ["value"]
        return Says(json.dumps({"value": value} if wrapped else value), thinking="Let me see")

    return answer


@pytest.mark.parametrize("name", [*NAMES, *OLDER])
@pytest.mark.parametrize("with_tools", [False, True])
async def test_the_step_gets_the_plain_value(engines, provider, name, with_tools):
    """A step with an output never streams its model, so there is no streamed case."""
    seen = []
    for output, value in OUTPUTS:
        seen.clear()
        flow = Flow("f", model=model_at(provider, name))
        step = flow.step("only", prompt="Decide.", output=output)
        if with_tools:
            step.tool(name="look")(lambda ctx: seen.append("look"))
            provider.script.append(Says(calls=[("a", "look", "{}")]))
        provider.script.append(answer_with(output, value))
        reply = await engines(flow).run("f", "go")
        assert (reply.data, json.loads(reply.text), seen) == (value, value, ["look"] * with_tools), output
        asked = provider.received[-1].conversation
        told = asked.prompt.startswith("Decide.\n\nGive your final answer as JSON")
        assert asked.schema or told or "json_tool_call" in asked.tools


@pytest.mark.parametrize(
    ("name", "with_tools"), [(name, tools) for name in NAMES for tools in (False, True) if name != "bedrock"]
)
async def test_the_provider_enforces_the_schema_where_it_can(engines, provider, name, with_tools):
    flow = Flow("f", model=model_at(provider, name))
    step = flow.step("only", prompt="Decide.", output=Verdict)
    if with_tools:
        step.tool(name="look")(lambda ctx: None)
    provider.script.append(Says('{"urgent": true}'))
    await engines(flow).run("f", "go")
    asked = provider.received[0].conversation
    assert (asked.schema["required"], asked.prompt) == (["urgent"], "Decide.")


async def test_claude_is_not_held_to_a_schema_that_would_empty_a_dict(engines, provider):
    flow = Flow("f", model=model_at(provider, "anthropic"))
    flow.step("only", output=dict[str, int])
    provider.script.append(Says('{"a": 1}'))
    await engines(flow).run("f", "go")
    asked = provider.received[0].conversation
    assert (asked.schema, '"additionalProperties":{"type":"integer"}' in asked.prompt) == (None, True)


async def test_a_wrong_value_is_asked_for_again(engines, provider, kind):
    flow = Flow("f", model=model_at(provider, kind))
    flow.step("only", output=list[int])
    provider.script += [answer_with(list, ["one"]), answer_with(list, [1])]
    assert (await engines(flow).run("f", "go")).data == [1]


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ('{"value": 0.12345678901234567890123}', "0.12345678901234567890123"),
        ('```json\n{ "value" : [{"value": 1}] }\n```', '[{"value": 1}]'),
        ('{"value": 1, "more": 2}', None),
        ('{"value": [1}', None),
        ("[1]", None),
    ],
)
def test_only_a_whole_wrapper_is_taken_off(text, plain):
    assert OutputPlan(wrapped=True).unwrap(text) == (plain or text)
