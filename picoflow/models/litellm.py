"""Hosted and local models, through LiteLLM."""

import copy
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

from picoflow.concurrency import in_thread
from picoflow.document.records import Usage
from picoflow.errors import MissingExtra, ModelError
from picoflow.models.chat_format import add_cache_marks, wire_request
from picoflow.models.failures import model_error
from picoflow.models.protocol import Model, ModelReply, ModelRequest
from picoflow.models.raw import RawResponse, recording_client
from picoflow.models.replies import MALFORMED, model_reply
from picoflow.models.target import Target, Wire

_ENVIRONMENT = {
    "LITELLM_OFFLINE_MODE": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_MODE": "PRODUCTION",
    "MAX_IMAGE_URL_DOWNLOAD_SIZE_MB": "0",
}
"""These settings make LiteLLM contact nothing but the model, and read no stray .env file."""


@cache
def _import_litellm() -> Any:
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    try:
        import litellm
    except ImportError:
        raise MissingExtra("litellm") from None
    litellm.suppress_debug_info = True
    return litellm


class LiteLLM:
    """A `Model` that is reached through LiteLLM. A model that is given as a string becomes one of these.

        local = LiteLLM("openai/qwen3", api_base="http://localhost:8000/v1", api_key="none")

    Args:
        name: LiteLLM's name for the model, such as "openai/gpt-5-mini".
        **options: Arguments for LiteLLM's `acompletion`, such as `api_base` and `api_key`. They are never
            stored. One is picoflow's own: `cache_marks=False` stops it from marking requests for Claude's
            prompt cache.
    """

    def __init__(self, name: str, **options: Any) -> None:
        self.name = name
        self._options = options

    @staticmethod
    async def load() -> None:
        """Import LiteLLM in a thread. That takes seconds, so call this at start-up to spare the first user.

        Raises:
            MissingExtra: LiteLLM is not installed.
        """
        if not _import_litellm.cache_info().currsize:
            await in_thread(_import_litellm)

    async def reply(self, request: ModelRequest) -> ModelReply:
        """Send `request` to the provider exactly once, and return its reply.

        Raises:
            ModelError: The request failed. The provider's own words are in `detail`.
            MissingExtra: LiteLLM is not installed.
        """
        await self.load()
        litellm = _import_litellm()
        options = {**self._options, **request.params, "model": self.name, "num_retries": 0, "max_retries": 0}
        try:
            return await _reply(litellm, request, options)
        except ModelError:
            raise
        except Exception as error:
            # LiteLLM does not raise its own class for every refusal, so the provider's code is read too.
            by_code = getattr(error, "code", None) == "content_policy_violation"
            if by_code or isinstance(error, litellm.ContentPolicyViolationError):
                return ModelReply(refused=True, usage=Usage(calls=1))  # A refused request costs nothing.
            raise model_error(error, self.name, options.get("api_key")) from None


def provider_of(model: Model) -> str | None:
    """Return LiteLLM's name for the provider. For another class of model, read it from "provider/model"."""
    if isinstance(model, LiteLLM):
        with suppress(Exception):  # If LiteLLM does not know the name, the request will say so.
            return Target.of(
                _import_litellm(), model.name, model._options.get("custom_llm_provider")
            ).provider
    return model.name.partition("/")[0] if "/" in model.name else None


async def _reply(litellm: Any, request: ModelRequest, options: Wire) -> ModelReply:
    target = Target.of(litellm, options["model"], options.get("custom_llm_provider"))
    sent = wire_request(request, target, options)
    options = options | copy.deepcopy(sent.body)  # LiteLLM changes what it is given.
    # Claude takes at most four marks, so ours give way to any that the application has asked for.
    own_marks = options.get("cache_control_injection_points") or options.get("cache_control")
    if options.pop("cache_marks", True) and target.needs_cache_marks and not own_marks:
        add_cache_marks(options["messages"])
    options["client"] = options.get("client") or recording_client(target, options)

    raw = RawResponse()
    try:
        with raw.recording():
            if request.on_text:
                response = await _stream(litellm, options, raw, request.on_text)
            else:
                response = await litellm.acompletion(**options)
    except Exception:
        if raw.stop_reason not in MALFORMED:
            raise
        # LiteLLM reports some malformed replies as server errors, and so drops their tokens.
        response = litellm.ModelResponse(model=target.model, usage=raw.gemini_usage)
        if not response.usage.prompt_tokens:
            return ModelReply(malformed=True, usage=Usage(calls=1))
    cost = _cost(litellm, response, options["model"])
    return model_reply(response.model_dump(warnings=False), raw, sent, target, cost)


async def _stream(litellm: Any, options: Wire, raw: RawResponse, on_text: Callable[[str], None]) -> Any:
    stream = await litellm.acompletion(**options, stream=True, stream_options={"include_usage": True})
    raw.watch_chunks(stream)
    chunks = []
    try:
        async for chunk in stream:
            chunks.append(chunk)
            for call in (chunk.choices and chunk.choices[0].delta.tool_calls) or ():
                if call.function.name and not call.id:
                    call.id = f"call_{call.index}"  # LiteLLM drops a call that has no id.
            if chunk.choices and (text := chunk.choices[0].delta.content):
                on_text(text)
    finally:
        await stream.aclose()
    # For some providers LiteLLM makes up an ordinary ending when the connection closes early.
    if not (stream.received_finish_reason or stream.received_any_finish_reason):
        raise ConnectionError("The stream ended before the reply did.")
    return litellm.stream_chunk_builder(chunks, messages=options["messages"])


def _cost(litellm: Any, response: Any, name: str) -> float | None:
    with suppress(Exception):  # LiteLLM raises a bare Exception for a model that it has no price for.
        return float(litellm.completion_cost(response, model=name)) or None
    return None
