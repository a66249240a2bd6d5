"""Finding the collections of a state: the lists and dicts whose items can be checked each by itself.

A list or a dict is a *collection* if no validator or constraint is given the whole of it. That is read from
pydantic's core schema, and whatever is not known to be harmless is taken for a rule about the whole.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel

from picoflow.document.json_form import schema_nodes

FieldPath = tuple[str, ...]
"""The names of the fields that lead from a state to one of its parts."""
Layout = dict[FieldPath, type]
"""The declared class of each collection, and of each model on the way to one. A model precedes its fields."""

_HARMLESS = {"type", "metadata", "ref", "strict", "frozen", "validation_alias", "serialization_alias"}
_HARMLESS |= {"schema", "items_schema", "keys_schema", "values_schema", "cls", "config", "generic_origin"}
_HARMLESS |= {"default", "default_factory", "validate_default"}
"""The keys in a core schema that make no rule about a value as a whole."""


def layout_of(schema: Any) -> Layout:
    """Return where a model declares collections, given its core schema."""
    definitions = {each["ref"]: each for each in schema.get("definitions", ())}
    return dict(_declared(schema["schema"] if definitions else schema, definitions, (), ()))


def _declared(
    schema: Any, definitions: Mapping[str, Any], path: FieldPath, within: tuple[type, ...]
) -> Iterator[tuple[FieldPath, type]]:
    kind = schema["type"]
    if kind == "definition-ref":
        yield from _declared(definitions[schema["schema_ref"]], definitions, path, within)
    elif any(_makes_a_rule(schema, key) for key in schema if key not in _HARMLESS):
        return
    elif kind in ("list", "dict"):
        yield path, list if kind == "list" else dict
    elif kind in ("model-field", "default", "nullable"):
        yield from _declared(schema["schema"], definitions, path, within)
    elif kind == "model" and schema["schema"]["type"] == "model-fields" and schema["cls"] not in within:
        nodes = schema_nodes([schema["schema"], *definitions.values()], in_models=False)
        if not any(map(_sees_other_fields, nodes)):
            yield path, schema["cls"]
            for name, field in schema["schema"]["fields"].items():
                yield from _declared(field, definitions, (*path, name), (*within, schema["cls"]))


def _makes_a_rule(schema: Any, key: str) -> bool:
    if key == "post_init" and schema["type"] == "model":  # Private attributes alone give a model one.
        return bool(schema["cls"].model_post_init.__name__ != "init_private_attributes")
    return schema[key] is not None and schema[key] is not False


def _sees_other_fields(node: Mapping[str, Any]) -> bool:
    return node.get("type") == "with-info" or bool(node.get("default_factory_takes_data"))


def collections_in(state: BaseModel, layout: Layout) -> dict[FieldPath, Any]:
    """Return the state's collections. A value of any class but the declared one is left out."""
    found: dict[FieldPath, Any] = {}
    for path, kind in layout.items():
        if not path:
            found[path] = state
        elif path[:-1] in found and type(value := vars(found[path[:-1]]).get(path[-1])) is kind:
            found[path] = value
    return {path: value for path, value in found.items() if type(value) in (list, dict)}
