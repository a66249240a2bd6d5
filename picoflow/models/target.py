"""Where LiteLLM will send a request, and what that provider can take."""

from dataclasses import dataclass
from typing import Any, Literal

Wire = dict[str, Any]
"""A JSON object in the format of LiteLLM or of a provider."""

Format = Literal["chat", "responses", "anthropic", "gemini", "bedrock"]


@dataclass(frozen=True)
class Target:
    """The provider and the model that LiteLLM resolves a model's name to."""

    provider: str
    """LiteLLM's name for the provider, such as "openai" or "vertex_ai"."""
    model: str
    format: Format
    """The wire format. Any that the adapter has no rules for counts as OpenAI's "chat"."""
    schema_with_tools: bool
    """Whether the provider can enforce an output schema and still let the model call tools."""

    @classmethod
    def of(cls, litellm: Any, name: str, named_provider: str | None) -> "Target":
        model, provider = litellm.get_llm_provider(name, named_provider)[:2]
        known = litellm.model_cost.get(f"{provider}/{model}") or litellm.model_cost.get(model, {})
        wire_format = _format(provider, model, known)
        schema_with_tools = {
            "anthropic": bool(known.get("supports_native_structured_output")),
            "gemini": not model.startswith(("gemini-1", "gemini-2")),
        }.get(wire_format, provider in ("openai", "azure"))
        return cls(provider, model, wire_format, schema_with_tools)

    @property
    def needs_cache_marks(self) -> bool:
        """Whether this is Claude, which caches only up to a mark. Other providers cache without one."""
        return self.format == "anthropic" or (self.format == "bedrock" and "claude" in self.model)


def _format(provider: str, model: str, known: Wire) -> Format:
    if provider == "bedrock":
        return "bedrock"
    if provider == "anthropic" or (provider in ("vertex_ai", "azure_ai") and "claude" in model):
        return "anthropic"
    if provider == "gemini" or (provider == "vertex_ai" and "gemini" in model):
        return "gemini"
    bridged = model.startswith("responses/") or known.get("mode") == "responses"
    return "responses" if provider in ("openai", "azure") and bridged else "chat"
