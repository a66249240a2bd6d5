"""The span of a model call."""

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from picoflow import TurnFailed
from picoflow.models import ModelReply
from picoflow.testing import FunctionModel
from tests.providers import Says
from tests.providers.kit import NAMES, THROUGH_LITELLM, flow_with, model_at

pytestmark = THROUGH_LITELLM


@pytest.fixture
def chat_spans(monkeypatch):
    """Gives the attributes of each `chat` span so far."""
    exporter, tracers = InMemorySpanExporter(), TracerProvider()
    tracers.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", tracers)
    return lambda: [dict(s.attributes) for s in exporter.get_finished_spans() if s.name.startswith("chat ")]


@pytest.mark.parametrize(
    ("name", "gen_ai", "open_inference", "reasoning"),
    [
        ("gpt-4o-mini", "openai", "openai", 5),
        ("claude-haiku-4-5", "anthropic", "anthropic", 0),
        (NAMES["responses"], "openai", "openai", 5),
        (NAMES["gemini"], "gcp.gemini", "google", 5),
        (NAMES["bedrock"], "aws.bedrock", "aws", 0),
    ],
)
async def test_a_span_has_names_and_counts_and_no_content(
    engines, provider, ask, chat_spans, name, gen_ai, open_inference, reasoning
):
    provider.script += [Says(calls=[("a", "ping", "{}")]), Says("Private")]
    await ask(engines(flow_with(model_at(provider, name))[0]), "Private")
    first, second = chat_spans()
    assert first == second | {"gen_ai.response.finish_reasons": ("tool_calls",)}
    assert second == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": gen_ai,
        "gen_ai.request.model": name,
        "gen_ai.conversation.id": "s",
        "gen_ai.response.finish_reasons": ("stop",),
        "gen_ai.usage.input_tokens": 100,
        "gen_ai.usage.output_tokens": 20,
        "gen_ai.usage.cache_read.input_tokens": 40,
        "gen_ai.usage.reasoning.output_tokens": reasoning,
        "openinference.span.kind": "LLM",
        "session.id": "s",
        "llm.provider": open_inference,
        "llm.model_name": name,
        "llm.token_count.prompt": 100,
        "llm.token_count.completion": 20,
        "llm.token_count.total": 120,
        "llm.token_count.prompt_details.cache_read": 40,
        "llm.token_count.completion_details.reasoning": reasoning,
    }


@pytest.mark.parametrize(
    ("name", "ending", "provider_name", "reason"),
    [
        ("mine", "refused", "custom", "content_filter"),
        ("mistral/mine", "cut_short", "mistral_ai", "length"),
        ("acme/mine", "malformed", "acme", "error"),
    ],
)
async def test_a_model_of_your_own_has_a_provider_and_an_ending(
    engines, chat_spans, name, ending, provider_name, reason
):
    model = FunctionModel(lambda request: ModelReply(**{ending: True}), name=name)
    with pytest.raises(TurnFailed):
        await engines(flow_with(model)[0]).run("f", "go")
    found = chat_spans()[0]
    assert (found["gen_ai.provider.name"], found["gen_ai.response.finish_reasons"]) == (
        provider_name,
        (reason,),
    )
