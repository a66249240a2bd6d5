"""Reads the provider's own response, for the few facts that LiteLLM drops when it translates one.

Those are some of the reasons why a reply ended, OpenAI's refusals, the order of Claude's blocks, and the
tokens of a malformed Gemini reply. LiteLLM still makes the request and parses the reply.
"""

import json
import struct
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cached_property
from typing import Any

from picoflow.models.target import Target, Wire

_current: ContextVar["RawResponse"] = ContextVar("picoflow_raw_response")


class RawResponse:
    """The response to one request. Read its properties only once that has ended."""

    def __init__(self) -> None:
        self.body = bytearray()
        self.content_type = ""
        self.refusal_streamed = False
        self._error_streamed = False

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Within this block, copy into `body` what the client from `recording_client` receives."""
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def watch_chunks(self, stream: Any) -> None:
        """Inspect each chunk before LiteLLM does, because it drops a refusal and raises on "error"."""
        create = stream.chunk_creator

        def watch(chunk: Any) -> Any:
            for choice in getattr(chunk, "choices", None) or ():
                self.refusal_streamed |= bool(getattr(getattr(choice, "delta", None), "refusal", None))
                self._error_streamed |= getattr(choice, "finish_reason", None) == "error"
            return create(chunk=chunk)

        stream.chunk_creator = watch

    @property
    def stop_reason(self) -> str | None:
        """Why the reply ended, in the provider's own word, if that was seen."""
        paths = ("stop_reason", "delta.stop_reason", "stopReason", "candidates.finishReason")
        return "error" if self._error_streamed else next(_find(self._events[::-1], *paths), None)

    @property
    def thinking_first(self) -> bool | None:
        """Whether all of Claude's thinking came before its text and calls, or None if no block was seen."""
        thinks = []
        for event in self._events:
            if "contentBlockIndex" in event:  # This is a piece of a block in Bedrock's stream.
                thinks += ["reasoningContent" in piece for piece in _find(event, "start", "delta")]
            for block in _find(event, "content", "content_block", "output.message.content"):
                thinks.append("reasoningContent" in block or "thinking" in block.get("type", ""))
        return thinks == sorted(thinks, reverse=True) if thinks else None

    @property
    def gemini_usage(self) -> Wire:
        """Gemini's token counts, under LiteLLM's names. They are zero for any other provider."""
        counts: Wire = next(_find(self._events[::-1], "usageMetadata"), {})
        thoughts = counts.get("thoughtsTokenCount", 0)
        return {
            "prompt_tokens": counts.get("promptTokenCount", 0),
            "completion_tokens": counts.get("candidatesTokenCount", 0) + thoughts,
            "prompt_tokens_details": {"cached_tokens": counts.get("cachedContentTokenCount", 0)},
            "completion_tokens_details": {"reasoning_tokens": thoughts},
        }

    @cached_property
    def _events(self) -> list[Wire]:
        """Each event of a stream, or the whole reply as one."""
        body, events = bytes(self.body), []
        if "amazon.eventstream" in self.content_type:
            payloads = list(_aws_payloads(body))
        elif "event-stream" in self.content_type:
            payloads = [line[5:] for line in body.splitlines() if line.startswith(b"data:")]
        else:
            payloads = [body]
        for payload in payloads:
            with suppress(ValueError, RecursionError):
                events.append(json.loads(payload))
        return [event for event in events if isinstance(event, dict)]


def recording_client(target: Target, options: Wire) -> Any:
    """An HTTP client from LiteLLM's own pool, which copies each response to the current `RawResponse`.

    It is None for OpenAI's two formats, where LiteLLM does not use a client of this kind.
    """
    from litellm.llms.custom_httpx.http_handler import get_async_httpx_client

    if target.format in ("chat", "responses"):
        return None
    settings = {"event_hooks": {"response": [_copy_body]}, "ssl_verify": options.get("ssl_verify")}
    return get_async_httpx_client(target.provider, settings, options.get("shared_session"))


async def _copy_body(response: Any) -> None:
    if (raw := _current.get(None)) is None:
        return
    read = response.aiter_bytes  # Every way of reading an httpx response goes through this.
    raw.body, raw.content_type = bytearray(), response.headers.get("content-type", "")

    async def copy(*args: Any, **options: Any) -> AsyncIterator[bytes]:
        async for data in read(*args, **options):
            raw.body += data
            yield data

    response.aiter_bytes = copy


def _aws_payloads(body: bytes) -> Iterator[bytes]:
    """Yield the payloads of an AWS event stream. Each follows 12 bytes and headers, before a checksum."""
    start = 0
    while start + 12 <= len(body):
        size, headers = struct.unpack_from(">II", body, start)
        yield body[start + 12 + headers : start + size - 4]
        start += max(size, 12)


def _find(value: Any, *paths: str) -> Iterator[Any]:
    """Yield the value at each dotted path that has one. A list on the way stands for each of its items."""
    for path in paths:
        key, _, rest = path.partition(".")
        if isinstance(value, list):
            for item in value:
                yield from _find(item, path)
        elif not key and value is not None:
            yield value
        elif isinstance(value, dict):
            yield from _find(value.get(key), rest)
