"""The form of a session in MongoDB.

The engine's fields are stored natively. The application's payloads are stored as JSON text, because they may
hold keys and numbers that MongoDB does not allow. This is here, and not with the store, because
`Session.from_json` reads what `mongoexport` writes.
"""

import json
from collections.abc import Callable
from functools import cache
from typing import Any, get_args, get_origin

from pydantic import BaseModel
from pydantic_core import from_json, to_json

from picoflow.document.records import PAYLOAD

Convert = Callable[[Any], Any]


def pack(model: type[BaseModel], data: dict[str, Any]) -> dict[str, Any]:
    """Turn the payloads in a dump of `model` into text, in place."""
    _converter(model, _encode)(data)
    return data


def unpack(model: type[BaseModel], data: dict[str, Any]) -> dict[str, Any]:
    """Undo `pack`, in place, and drop the store's own keys."""
    data.pop("_id", None)
    data.pop("_search", None)
    _converter(model, _decode)(data)
    return data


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
