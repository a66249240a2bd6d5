"""The models and the flow that the provider tests share."""

import pytest

from picoflow import Flow, goto
from picoflow.models import LiteLLM

NAMES = {
    "chat": "openai/gpt-4o-mini",
    "responses": "openai/responses/gpt-5-mini",
    "anthropic": "anthropic/claude-sonnet-5-5",
    "gemini": "gemini/gemini-3.5-flash",
    "bedrock": "bedrock/us.anthropic.claude-sonnet-5-5",
}
"""A model for each wire format."""

THROUGH_LITELLM = [
    pytest.mark.xdist_group("litellm"),  # one worker pays for importing it
    pytest.mark.filterwarnings("ignore:Items? .* on TypedDict class:UserWarning"),  # both are LiteLLM's own
    pytest.mark.filterwarnings("ignore::pydantic.PydanticDeprecatedSince211"),
]


def model_at(provider, name, **options):
    """A model that the mock serves, by its wire format or its LiteLLM name, with dummy credentials."""
    name = NAMES.get(name, name)
    if name.startswith("bedrock/"):
        options |= {"aws_access_key_id": "id", "aws_secret_access_key": "key", "aws_region_name": "us-east-1"}
    return LiteLLM(name, api_base=provider.url, api_key="sk-test", **options)


def flow_with(model, **options):
    """A flow named "f", and the list in which its tools note that they ran."""
    flow, ran = Flow("f", model=model, **options), []
    step = flow.step("first", prompt="Help.")
    flow.step("bare", prompt="No tools here.")
    step.tool(name="ping")(lambda ctx: ran.append("ping"))
    step.tool(name="blank")(lambda ctx: "")
    step.tool(name="leave")(lambda ctx: goto("bare", "left"))

    @step.tool
    def double(ctx, number: int):
        ran.append(number)
        return number * 2

    @step.effect
    def book(ctx):
        return "B-1"

    return flow, ran


def extends(earlier, later):
    """Whether a request has the prompt and tools of an earlier one, and begins with its whole history."""
    first, second = earlier.conversation, later.conversation
    same_start = second.items[: len(first.items)] == first.items
    return same_start and (first.prompt, first.tools) == (second.prompt, second.tools)
