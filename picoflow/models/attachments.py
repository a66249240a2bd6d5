"""Converts an attachment to a part of a message that LiteLLM passes on without downloading anything."""

import re

from picoflow.document.records import Attachment
from picoflow.models.target import Target, Wire

_FETCHED_BY_GEMINI = re.compile(
    r"https://(generativelanguage\.googleapis\.com/v1(beta)?/files/|youtu\.be/"
    r"|(www\.|m\.)?youtube\.com/(watch\?([^#]*&)?v=|shorts/|embed/))[\w-]"
)
_PROVIDERS_WITHOUT_URLS = ("bedrock", "ollama", "ollama_chat", "snowflake")
_TYPES_IN_RESULTS = ("image/png", "image/jpeg", "image/webp", "application/pdf")
"""The types that Anthropic, Gemini and OpenAI's Responses all take inside a tool's result."""


def fits_in_result(attachment: Attachment, target: Target) -> bool:
    """Say whether a tool's attachment can go in its result. Any other needs a message of its own."""
    if target.format == "chat" or attachment.data is None or attachment.media_type not in _TYPES_IN_RESULTS:
        return False
    # Bedrock refuses two documents of one name, and LiteLLM renames a repeated one only outside a result.
    is_image = attachment.media_type.startswith("image/")
    return target.format != "bedrock" or (is_image and bool(re.search("claude|nova", target.model)))


def attachment_part(attachment: Attachment, target: Target) -> Wire | None:
    """Return the part for `attachment`, or None if it is a URL that this provider cannot be given."""
    if attachment.url:
        return _url_part(attachment.url, attachment.media_type, target)
    source = f"data:{attachment.media_type};base64,{attachment.data}"
    if attachment.media_type.startswith("image/"):
        return {"type": "image_url", "image_url": {"url": source}}
    return {"type": "file", "file": {"file_data": source, "filename": attachment.name or "file"}}


def _url_part(url: str, media_type: str, target: Target) -> Wire | None:
    """Return the part for a URL, or None where LiteLLM would download it or send it as a file's id."""
    is_image, is_secure = media_type.startswith("image/"), url.startswith("https://")
    if target.provider in _PROVIDERS_WITHOUT_URLS:
        return None
    if target.format == "gemini":
        fetched = _FETCHED_BY_GEMINI.match(url) if target.provider == "gemini" else is_secure
        return {"type": "file", "file": {"file_id": url, "format": media_type}} if fetched else None
    if target.format == "anthropic":
        if target.provider == "vertex_ai":
            return None
        if media_type == "application/pdf":
            return {"type": "document", "source": {"type": "url", "url": url}}
        # Without the format, LiteLLM asks the URL's server whether it is a PDF.
        image = {"type": "image_url", "image_url": {"url": url, "format": media_type}}
        return image if is_image and is_secure else None
    return {"type": "image_url", "image_url": {"url": url}} if is_image else None
