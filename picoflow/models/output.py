"""Asks a provider for a step's `output` in a way that it supports, and unwraps its answer."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from picoflow.document.json_values import as_text
from picoflow.models.protocol import ModelRequest
from picoflow.models.target import Target, Wire

_WRAPPED = re.compile(r'\s*(?:```(?:json)?)?\s*(\{\s*"value"\s*:(.*)\})[\s`]*', re.DOTALL)
_OR_WORDS = "Until you can give the other kind of answer, give a string, which the user reads as your reply."


@dataclass(frozen=True)
class OutputPlan:
    """How one request asks for JSON output.

    The provider is given `schema` if it can enforce it. Otherwise `instruction` is added to the prompt.
    Either way, the engine validates the reply.
    """

    schema: Wire | None = None
    instruction: str = ""
    wrapped: bool = False
    """The value was asked for as {"value": ...}, because providers want an object at the root."""

    @classmethod
    def of(cls, request: ModelRequest, target: Target) -> "OutputPlan":
        if not request.output:
            return cls()
        schema = dict(request.output)
        or_words = _OR_WORDS if _allows_words(schema) else ""
        if (request.tools and not target.schema_with_tools) or not _can_enforce(target, schema):
            words = "Give your final answer as JSON that fits this JSON Schema, with no other text:"
            return cls(instruction=f"{words} {as_text(schema)} {or_words}".strip())
        if schema.get("type") == "object":
            return cls(schema)
        # References are relative to the root, so the definitions must move up to the wrapper.
        definitions = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
        wrapper = {"type": "object", "properties": {"value": schema}, "required": ["value"]}
        return cls(wrapper | {"additionalProperties": False} | definitions, or_words, wrapped=True)

    def unwrap(self, text: str) -> str:
        """Return the JSON of the value itself. It is cut from the text, as parsing could round a number."""
        match = _WRAPPED.fullmatch(text) if self.wrapped else None
        try:
            return match[2].strip() if match and len(json.loads(match[1])) == 1 else text
        except (ValueError, RecursionError):
            return text


def _allows_words(schema: Wire) -> bool:
    """Whether this is a union such as `Order | str`. The schema alone does not say what its string is for."""
    members = [each for each in schema.get("anyOf", ()) if each != {"type": "null"}]
    return {"type": "string"} in members and len(members) > 1


def _can_enforce(target: Target, schema: Wire) -> bool:
    if target.format in ("chat", "responses"):
        return True
    if _is_recursive(schema, schema.get("$defs", {}), ()):
        return False
    # Claude takes only closed objects and plain arrays. LiteLLM closes a dict, which leaves it always empty.
    return target.format == "gemini" or not any(
        part.get("additionalProperties") or "patternProperties" in part or "prefixItems" in part
        for part in _objects_in(schema)
    )


def _is_recursive(schema: Any, definitions: Mapping[str, Any], path: tuple[str, ...]) -> bool:
    references = [part.get("$ref") for part in _objects_in(schema)]
    names = {each.rpartition("/")[2] for each in references if isinstance(each, str)}
    return any(
        name in path or _is_recursive(definitions.get(name), definitions, (*path, name)) for name in names
    )


def _objects_in(value: Any) -> Iterator[Wire]:
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _objects_in(each)
