"""The form of a session in MongoDB.

The engine's fields are stored natively. The application's payloads are stored as JSON text, because they may
hold keys and numbers that MongoDB does not allow. This is here, and not with the store, because
`Session.from_json` reads what `mongoexport` writes.
"""

import json
import re
from collections.abc import Callable
from functools import cache
from typing import Any, get_args, get_origin

from pydantic import BaseModel
from pydantic_core import from_json, to_json

from picoflow.document.records import PAYLOAD
from picoflow.errors import InvalidDocument

Convert = Callable[[Any], Any]

_TO_ESCAPE, _ESCAPED = re.compile(r"[.$\0]|%(?=2E|24|00|25)"), re.compile("%(2E|24|00|25)")
_STORE_FIELDS = frozenset(
    {"_id", "_search", "_incarnation", "_keys", "_windows", "_shown", "_sealed", "_parts"}
    | {"_updated", "_due", "_tags", "_tagged", "_approvals", "_asked", "_last_asked"}
)


def pack(model: type[BaseModel], data: dict[str, Any]) -> dict[str, Any]:
    """Turn the payloads in a dump of `model` into text, in place."""
    _converter(model, _encode)(data)
    return data


def unpack(model: type[BaseModel], data: dict[str, Any]) -> dict[str, Any]:
    """Undo `pack`, in place, and drop the store's own keys."""
    for name in _STORE_FIELDS.intersection(data):
        del data[name]
    _converter(model, _decode)(data)
    return data


def unpack_export(model: type[BaseModel], exported: dict[str, Any]) -> dict[str, Any]:
    """Return the session in a document from `mongoexport`. Raises `InvalidDocument` if it is sealed."""
    if "_sealed" in exported:
        raise InvalidDocument(
            f'This MongoDB document is only the head of session "{exported["_id"]}": its older history is '
            "sealed in another collection. Use `picoflow sessions export` to get the whole session."
        )
    data = without_extended_json(exported)
    if isinstance(data.get("memories"), dict):
        data["memories"] = memories_of(data)
    return unpack(model, data)


def field_name(memory: str) -> str:
    """Return the name under which a memory is stored. MongoDB gives some characters a meaning in a path."""
    return _TO_ESCAPE.sub(lambda found: f"%{ord(found[0]):02X}", memory)


def memories_of(document: dict[str, Any]) -> dict[str, Any]:
    """Return a stored document's memories by their own names."""
    stored = document["memories"].items()
    return {_ESCAPED.sub(lambda found: chr(int(found[1], 16)), name): memory for name, memory in stored}


def without_extended_json(value: Any) -> Any:
    """Return the value with plain numbers in place of those that `mongoexport` wrapped in objects."""
    if isinstance(value, list):
        return [without_extended_json(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.keys() & {"$numberInt", "$numberLong", "$numberDouble"}:
        return json.loads(str(*value.values()))
    return {key: without_extended_json(item) for key, item in value.items()}


def _encode(payload: Any) -> str:
    return to_json(payload).decode()


def _decode(text: Any) -> Any:
    return from_json(text) if isinstance(text, str) else text


@cache
def _converter(model: type[BaseModel], convert: Convert) -> Convert:
    """Return a function that applies `convert` to each payload in a dump of `model`, at any depth."""
    fields: dict[str, Convert] = {}
    for name, field in model.model_fields.items():
        inner = [t for t in get_args(field.annotation) if isinstance(t, type) and issubclass(t, BaseModel)]
        if PAYLOAD in field.metadata:
            fields[name] = convert
        elif inner:
            fields[name] = _over_container(_converter(inner[0], convert), get_origin(field.annotation))

    def record(data: Any) -> Any:
        if isinstance(data, dict):
            for name in fields.keys() & data.keys():
                data[name] = fields[name](data[name])
        return data

    return record


def _over_container(record: Convert, container: Any) -> Convert:
    if container is dict:
        return lambda data: {k: record(v) for k, v in data.items()} if isinstance(data, dict) else data
    return lambda data: [record(item) for item in data] if isinstance(data, list) else record(data)
