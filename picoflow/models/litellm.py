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

_ENVIRONMENT = {  # so that LiteLLM contacts nothing but the model, and reads no stray .env file
    "LITELLM_OFFLINE_MODE": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_MODE": "PRODUCTION",
    "MAX_IMAGE_URL_DOWNLOAD_SIZE_MB": "0",
}


@cache
def _import() -> Any:
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    try:
        import litellm
    except ImportError:
        raise MissingExtra("litellm") from None
    litellm.suppress_debug_info = True
    return litellm


class LiteLLM:
    """A model by its LiteLLM name. `options`, such as `api_base` and `api_key`, are never stored.

    They go to LiteLLM's `acompletion`, except for `cache_marks=False`, which turns off the marks that make
    Claude cache a request.
    """

    def __init__(self, name: str, **options: Any) -> None:
        self.name = name
        self._options = options

    @staticmethod
    async def load() -> None:
        """Import LiteLLM, off the event loop. It takes seconds, and happens at the first call otherwise."""
        if not _import.cache_info().currsize:
            await in_thread(_import)

    async def reply(self, request: ModelRequest) -> ModelReply:
        """Make exactly one request to the provider."""
        await self.load()
        litellm = _import()
        options = {**self._options, **request.params, "model": self.name, "num_retries": 0, "max_retries": 0}
        try:
            return await _reply(litellm, request, options)
        except ModelError:
            raise
        except Exception as error:
            by_code = getattr(error, "code", None) == "content_policy_violation"  # LiteLLM misses some
            if by_code or isinstance(error, litellm.ContentPolicyViolationError):
                return ModelReply(refused=True, usage=Usage(calls=1))  # a request that is turned away is free
            raise model_error(error, self.name, options.get("api_key")) from None


def provider_of(model: Model) -> str | None:
    """LiteLLM's name for a model's provider. A model of another class can give it as "provider/model"."""
    if isinstance(model, LiteLLM):
        with suppress(Exception):  # the request will report a name that LiteLLM does not know
            return Target.of(_import(), model.name, model._options.get("custom_llm_provider")).provider
    return model.name.partition("/")[0] if "/" in model.name else None


async def _reply(litellm: Any, request: ModelRequest, options: Wire) -> ModelReply:
    target = Target.of(litellm, options["model"], options.get("custom_llm_provider"))
    sent = wire_request(request, target, options)
    options = options | copy.deepcopy(sent.body)  # LiteLLM changes what it is given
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
                    call.id = f"call_{call.index}"  # or LiteLLM would drop the call
            if chunk.choices and (text := chunk.choices[0].delta.content):
                on_text(text)
    finally:
        await stream.aclose()
    # For some providers LiteLLM makes up an ordinary ending when the connection closes early.
    if not (stream.received_finish_reason or stream.received_any_finish_reason):
        raise ConnectionError("The stream ended before the reply did.")
    return litellm.stream_chunk_builder(chunks, messages=options["messages"])


def _cost(litellm: Any, response: Any, name: str) -> float | None:
    with suppress(Exception):  # it raises a bare Exception for a model that it has no price for
        return float(litellm.completion_cost(response, model=name)) or None
    return None
