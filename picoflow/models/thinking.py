"""What a provider attached to its reply, and when that may go back to it.

Reasoning and signatures go back only to the model that made them. Claude's signed thinking is also bound to
its *prefix*: the prompt, the tools and every message before it. A request that has such a block under another
prefix is refused, on every try. So each reply is stored with a digest of its prefix, and its thinking is left
out whenever the request's own prefix at that place is different.
"""

import hashlib
import json
from typing import Any

from picoflow.document.records import Message
from picoflow.models.target import Target, Wire

_RETURNED_FIELDS = ("thinking_blocks", "reasoning_content", "reasoning_items", "provider_specific_fields")


class Prefix:
    """A digest of all that a request holds so far."""

    def __init__(self) -> None:
        self._hash = hashlib.sha256()

    def add(self, part: Any) -> None:
        self._hash.update(json.dumps(part, sort_keys=True, default=str).encode())

    @property
    def digest(self) -> str:
        return self._hash.hexdigest()[:32]


def provider_data(message: Wire, target: Target, prefix: str, thinking_first: bool | None) -> Wire | None:
    """Return what to store with LiteLLM's `message`. `thinking_first` is None if the order is unknown."""
    fields = {name: message[name] for name in _RETURNED_FIELDS if message.get(name)}
    if not any(fields.get("provider_specific_fields", {}).values()):
        fields.pop("provider_specific_fields", None)
    if not fields and not message.get("tool_calls"):
        return None
    data: Wire = {"provider": target.provider, "model": target.model, "fields": fields}
    # LiteLLM sends thinking back ahead of text and calls. If it came after them, that changes its prefix, so
    # no prefix is stored and the thinking is never sent back.
    if _is_bound_to_prefix(fields) and (
        len(fields["thinking_blocks"]) == 1 if thinking_first is None else thinking_first
    ):
        data["prefix"] = prefix
    return data


def is_from(message: Message, target: Target) -> bool:
    """Say whether `target` wrote the message. Older sessions record the provider and not the model."""
    data = message.provider_data
    if not isinstance(data, dict) or data.get("provider") != target.provider:
        return False
    if "model" in data:
        return bool(data["model"] == target.model)
    return target.format == "responses" or "reasoning_items" not in data.get("fields", {})


def returned_fields(message: Message, target: Target, prefix: Prefix) -> Wire:
    """Return the stored fields that may be sent back with this message, after this `prefix`."""
    fields: Wire = message.provider_data.get("fields", {}) if is_from(message, target) else {}
    return (
        {} if _is_bound_to_prefix(fields) and message.provider_data.get("prefix") != prefix.digest else fields
    )


def _is_bound_to_prefix(fields: Wire) -> bool:
    # Gemini's blocks can have signatures too. LiteLLM lists those apart, and they are bound to no prefix.
    from_gemini = "thought_signatures" in fields.get("provider_specific_fields", {})
    blocks = fields.get("thinking_blocks", ())
    return not from_gemini and any(block.get("signature") or block.get("data") for block in blocks)
