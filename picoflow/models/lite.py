"""Hosted and local models, through LiteLLM."""

import copy
import json
import os
from contextlib import suppress
from functools import cache
from typing import Any

from picoflow.document.records import Call, Usage
from picoflow.errors import MissingExtra, ModelError
from picoflow.models.protocol import ModelReply, ModelRequest
from picoflow.models.wire import Wire, wire_request
from picoflow.threads import in_thread

_ENVIRONMENT = {  # so that LiteLLM contacts nothing but the model, and reads no stray .env file
    "LITELLM_OFFLINE_MODE": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_MODE": "PRODUCTION",
    "MAX_IMAGE_URL_DOWNLOAD_SIZE_MB": "0",
}
_RETURNED_FIELDS = ("thinking_blocks", "reasoning_content", "reasoning_items", "provider_specific_fields")
_HINTS = {401: " Check the API key.", 403: " Check the API key.", 404: " Check the model's name."}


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
    """A model by its LiteLLM name. `options`, such as `api_base` and `api_key`, are never stored."""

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
            provider = litellm.get_llm_provider(self.name, options.get("custom_llm_provider"))[1]
            options |= copy.deepcopy(wire_request(request, provider))  # LiteLLM changes what it is given
            if request.on_text:
                response = await self._stream(litellm, options, request)
            else:
                response = await litellm.acompletion(**options)
        except litellm.ContentPolicyViolationError:
            return ModelReply(refused=True)
        except Exception as error:
            raise self._failure(error, options.get("api_key")) from None
        return _reply(response.model_dump(warnings=False), provider, _cost(litellm, response, self.name))

    async def _stream(self, litellm: Any, options: Wire, request: ModelRequest) -> Any:
        stream = await litellm.acompletion(**options, stream=True, stream_options={"include_usage": True})
        chunks = []
        try:
            async for chunk in stream:
                chunks.append(chunk)
                for call in (chunk.choices and chunk.choices[0].delta.tool_calls) or ():
                    if call.function.name and not call.id:
                        call.id = f"call_{call.index}"  # or LiteLLM would drop the call
                if request.on_text and chunk.choices and (text := chunk.choices[0].delta.content):
                    request.on_text(text)
        finally:
            await stream.aclose()
        if not stream.received_finish_reason:
            raise ConnectionError("The stream ended before the reply did.")
        return litellm.stream_chunk_builder(chunks, messages=options["messages"])

    def _failure(self, error: Exception, key: str | None) -> ModelError:
        status = getattr(error, "status_code", None)
        headers = getattr(error, "litellm_response_headers", None) or {}
        retry_after = None
        with suppress(ValueError):
            retry_after = float(headers.get("retry-after", ""))
        cause = f"{type(error).__name__}, status {status}" if status else type(error).__name__
        return ModelError(
            f'Model "{self.name}" failed ({cause}).{_HINTS.get(status or 0, "")}',
            retryable=status in (408, 409, 429) or (status or 0) >= 500 or isinstance(error, ConnectionError),
            retry_after=retry_after,
            detail=str(error).replace(key, "***") if key else str(error),
        )


def _cost(litellm: Any, response: Any, name: str) -> float | None:
    with suppress(Exception):  # it raises a bare Exception for a model that it has no price for
        return float(litellm.completion_cost(response, model=name)) or None
    return None


def _reply(response: Wire, provider: str, cost: float | None) -> ModelReply:
    choice, counts = response["choices"][0], response.get("usage") or {}
    message = choice["message"]
    fields = {name: message[name] for name in _RETURNED_FIELDS if message.get(name)}
    specific = fields.get("provider_specific_fields", {})
    if not any(specific.values()):
        fields.pop("provider_specific_fields", None)
    calls = [_call(call) for call in message.get("tool_calls") or ()]
    if calls and choice["finish_reason"] == "length":  # its arguments may look whole and not be
        calls[-1] = calls[-1].model_copy(update={"args": "(cut off at the output limit)"})
    return ModelReply(
        text=message.get("content") or "",
        calls=calls,
        refused=choice["finish_reason"] == "content_filter" or bool(specific.get("refusal")),
        provider_data={"provider": provider, "fields": fields} if fields or calls else None,
        usage=Usage(
            input_tokens=counts.get("prompt_tokens") or 0,
            output_tokens=counts.get("completion_tokens") or 0,
            cached_tokens=(counts.get("prompt_tokens_details") or {}).get("cached_tokens") or 0,
            reasoning_tokens=(counts.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0,
            calls=1,
            cost=cost,
        ),
    )


def _call(call: Wire) -> Call:
    args = call["function"].get("arguments") or "{}"
    with suppress(ValueError, RecursionError):  # broken JSON stays text, and the model is told
        args = json.loads(args)
    name = call["function"].get("name") or ""
    return Call(
        name=name, args=args, id=call.get("id") or "", provider_data=call.get("provider_specific_fields")
    )
