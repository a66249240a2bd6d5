"""The attributes of a model call's span, by the GenAI conventions and by OpenInference. None is content."""

from picoflow.models.litellm import provider_of
from picoflow.models.protocol import Model, ModelReply, ModelRequest
from picoflow.tracing import Attributes

_PROVIDERS = {  # LiteLLM's name, where the GenAI conventions or OpenInference have another
    "azure": ("azure.ai.openai", "azure"),
    "azure_ai": ("azure.ai.inference", "azure"),
    "bedrock": ("aws.bedrock", "aws"),
    "cohere_chat": ("cohere", "cohere"),
    "gemini": ("gcp.gemini", "google"),
    "mistral": ("mistral_ai", "mistralai"),
    "vertex_ai": ("gcp.vertex_ai", "google"),
    "watsonx": ("ibm.watsonx.ai", "watsonx"),
    "xai": ("x_ai", "xai"),
}


def request_attributes(model: Model, request: ModelRequest) -> Attributes:
    provider = provider_of(model) or "custom"
    gen_ai_name, open_inference_name = _PROVIDERS.get(provider, (provider, provider))
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": gen_ai_name,
        "gen_ai.request.model": model.name,
        "gen_ai.conversation.id": request.session_id,
        "openinference.span.kind": "LLM",
        "llm.provider": open_inference_name,
        "llm.model_name": model.name,
        "session.id": request.session_id,
    }


def reply_attributes(reply: ModelReply) -> Attributes:
    usage = reply.usage
    return {
        "gen_ai.response.finish_reasons": [_finish_reason(reply)],
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens,
        "llm.token_count.prompt": usage.input_tokens,
        "llm.token_count.completion": usage.output_tokens,
        "llm.token_count.total": usage.total_tokens,
        "llm.token_count.prompt_details.cache_read": usage.cached_tokens,
        "llm.token_count.completion_details.reasoning": usage.reasoning_tokens,
    }


def _finish_reason(reply: ModelReply) -> str:
    if reply.refused:
        return "content_filter"
    if reply.cut_short:
        return "length"
    if reply.malformed:
        return "error"
    return "tool_calls" if reply.calls else "stop"
