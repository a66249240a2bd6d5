"""The display form of a value, which is the JSON that a model or a caller is given.

It is what `model_dump_json()` writes, so it may mask or omit things. `codec` stores values that must come
back whole.
"""

from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from pydantic import BaseModel, PydanticUserError, RootModel, TypeAdapter

from picoflow.document.json_values import DUMP_ERRORS, canonical, fields_of, has_fields, to_json_value
from picoflow.errors import InvalidInput

_HIDING = ("serialization_exclude", "serialization_exclude_if", "ser_json_bytes")
_SETTINGS = (*_HIDING, "computed_fields", "serialize_by_alias")
"""The keys in a core schema that, besides a serialiser, change how a value is written."""


class DisplayText(str):
    """Text that is already in its display form, so that no serialiser may be applied to it again."""


def to_display_json(value: Any, path: str, depth: int = 64) -> Any:
    """Return the value as plain JSON, with its computed fields, serialisers and exclusions applied.

    Raises an `InvalidInput` that names `path` if JSON cannot hold it, or if it is nested deeper than `depth`.
    """
    return to_json_value(value, path, depth, _unpack_for_display)


def _unpack_for_display(value: Any, path: str) -> Any:
    if not has_fields(value):
        return "**********"  # It is a secret, and this is how pydantic writes one.
    adapter = None if isinstance(value, BaseModel) else _dataclass_adapter(value.__class__)
    if adapter is None and not isinstance(value, BaseModel):
        return fields_of(value, path)
    return dump_as_json(value, path, adapter)


@lru_cache(maxsize=512)
def _dataclass_adapter(kind: Any) -> TypeAdapter[Any] | None:
    """Return an adapter if pydantic customises how this dataclass is written, and otherwise None."""
    with suppress(PydanticUserError, NameError):
        adapter: TypeAdapter[Any] = TypeAdapter(kind)
        adapter.rebuild()
        if hasattr(kind, "__pydantic_serializer__") or has_serialisers(adapter, in_models=False):
            return adapter
    return None


def dump_as_json(value: Any, path: str, adapter: TypeAdapter[Any] | None, **options: Any) -> Any:
    """Dump a value through `adapter`, or a model by itself if that is None. Sets come out sorted."""
    options |= {"mode": "json", "warnings": False}
    try:
        data = adapter.dump_python(value, **options) if adapter else value.model_dump(**options)
    except DUMP_ERRORS as error:
        to_json_value(value, path)  # Pydantic does not say where the fault is, and this may.
        raise InvalidInput(f"{path} could not be serialised: {type(error).__name__}.") from error
    return _with_sorted_sets(value, data)


def _with_sorted_sets(value: Any, data: Any) -> Any:
    """Return `data`, which is the dump of `value`, with each list that stands for a set sorted."""
    if not isinstance(data, list | dict):
        return data
    if isinstance(value, RootModel):
        return _with_sorted_sets(value.root, data)
    if isinstance(data, list):
        if not isinstance(value, set | frozenset | list | tuple | deque) or len(value) != len(data):
            return data
        items = list(map(_with_sorted_sets, value, data))
        return sorted(items, key=canonical) if isinstance(value, set | frozenset) else items
    if isinstance(value, Mapping) and len(value) == len(data):
        return dict(zip(data, map(_with_sorted_sets, value.values(), data.values()), strict=True))
    if not has_fields(value):
        return data
    fields = getattr(type(value), "__pydantic_fields__", {})
    names: dict[str, str] = {field.serialization_alias: name for name, field in fields.items()}
    return {
        key: _with_sorted_sets(getattr(value, names.get(key) or key, None), item)
        if isinstance(item, list | dict)
        else item
        for key, item in data.items()
    }


def has_serialisers(adapter: TypeAdapter[Any], *, in_models: bool) -> bool:
    """Return whether the application customises how any part of this type is written.

    Unless `in_models` is true, what is declared inside pydantic models does not count.
    """
    return any(map(_is_custom, schema_nodes(adapter.core_schema, in_models)))


def writes_everything(adapter: TypeAdapter[Any], own: Any) -> bool:
    """Return whether this type's JSON holds all of a value, but for the private attributes of `own`."""
    models = [node["cls"] for node in schema_nodes(adapter.core_schema, True) if node.get("type") == "model"]
    if any(model.__private_attributes__ and model is not own for model in models):
        return False
    return not any(_is_custom(node, _HIDING) for node in schema_nodes(adapter.core_schema, True))


def _is_custom(node: Mapping[str, Any], settings: tuple[str, ...] = _SETTINGS) -> bool:
    if isinstance(how := node.get("serialization"), dict) and "function" in how:
        return not (getattr(how["function"], "__module__", None) or "").startswith("pydantic._internal")
    return any(map(node.get, settings))


def schema_nodes(schema: Any, in_models: bool) -> Iterator[Mapping[str, Any]]:
    """Yield each dict in a core schema. Unless `in_models` is true, pydantic models are left out."""
    if isinstance(schema, dict):
        if not in_models and schema.get("type") == "model":
            return
        yield schema
        schema = [part for key, part in schema.items() if key != "default" or "type" not in schema]
    if isinstance(schema, list | tuple):
        for part in schema:
            yield from schema_nodes(part, in_models)
