"""Converts a server's result to what a tool or an effect returns. A note replaces what cannot be kept."""

import base64
import json
from contextlib import suppress
from typing import Any

from mcp import types

from picoflow.document.json_values import as_text
from picoflow.document.records import Attachment

_READABLE = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")
"""The types that providers take. Any other would stay in the history, and fail every later request."""


def value_of(result: types.CallToolResult, *, attach: bool) -> Any:
    """Return the result's one part, or a list of its parts. Without `attach`, that is plain JSON."""
    parts = [_part(block, attach) for block in result.content]
    blocks = [block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in result.content]
    # Some servers repeat the blocks themselves there, with each file in base64.
    if result.structured_content not in (None, {"content": blocks}):
        parts = _with_structured(parts, result.structured_content)
    return parts[0] if len(parts) == 1 else parts or "The result is empty."


def error_words(result: types.CallToolResult) -> str:
    if not result.content and result.structured_content is None:
        return "The server reported an error, and gave no reason."
    return as_text(value_of(result, attach=False))


def _with_structured(parts: list[Any], structured: Any) -> list[Any]:
    """Add the structured content. Most servers send it as text too, and a model need not read it twice."""
    values = [_parsed(part) for part in parts]
    if structured in values:
        return [
            structured if value == structured else part for part, value in zip(parts, values, strict=True)
        ]
    if isinstance(structured, dict) and len(structured) == 1:  # As in {"result": ...}, around a plain value.
        (wrapped,) = structured.values()
        if wrapped in (parts, values):
            return [wrapped]
        if len(parts) == 1 and wrapped in (*parts, *values):
            return parts
    return [*parts, structured]


def _parsed(part: Any) -> Any:
    with suppress(TypeError, ValueError, RecursionError):
        return json.loads(part)
    return part


def _part(block: types.ContentBlock, attach: bool) -> Any:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ImageContent | types.AudioContent):
        return _file(block.data, block.mime_type, None, attach)
    if isinstance(block, types.ResourceLink):
        return block.model_dump(mode="json", exclude_none=True, exclude={"meta", "icons", "annotations"})
    resource = block.resource
    if isinstance(resource, types.TextResourceContents):
        return {"uri": resource.uri, "text": resource.text}
    return _file(resource.blob, resource.mime_type or "application/octet-stream", resource.uri, attach)


def _file(data: str, media_type: str, uri: str | None, attach: bool) -> Any:
    media_type = media_type.partition(";")[0].strip().lower()
    what = f"{uri} ({media_type})" if uri else f"A file ({media_type})"
    try:
        content = base64.b64decode("".join(data.split()), validate=True)
    except ValueError:
        return f"[{what} is left out, because it is not valid base64.]"
    if media_type.startswith("text/") or media_type == "application/json":
        with suppress(UnicodeDecodeError):
            return {"uri": uri, "text": content.decode()}
    if attach and content and media_type in _READABLE:
        return Attachment.from_bytes(content, media_type=media_type, name=uri and uri.rpartition("/")[2])
    why = "models cannot read it" if attach else "only the result of a read can hold a file"
    return f"[{what} of {len(content):,} bytes is left out, because {why}.]"
