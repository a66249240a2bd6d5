"""The signature of a function that was declared with `schema=`, such as `fn(ctx, **args)`."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from operator import getitem
from typing import Any

from picoflow.document.json_values import replace_surrogates, to_json_value, truncate
from picoflow.errors import FlowError, InvalidInput
from picoflow.flow.callables import bound_keywords, docstring_of, signature_of
from picoflow.flow.docstrings import split_docstring
from picoflow.flow.signature import Signature

_FORMATS = ("date", "email", "uuid", "ipv4", "ipv6")
"""The formats that are checked. The others depend on which optional packages are installed."""


class SchemaSignature(Signature):
    """A `Signature` whose arguments are described and validated by the author's JSON Schema.

    The function gets plain JSON, and only the arguments that were given: a `default` is not filled in.
    """

    def __init__(
        self, fn: Callable[..., Any], name: str, description: str | None, schema: Mapping[str, Any]
    ) -> None:
        self._schema, self._bound, self._accepted = schema, bound_keywords(fn), signature_of(fn)
        if description is None:  # The schema is left as it is, so notes on the arguments stay in this text.
            description, _ = split_docstring(docstring_of(fn), [], {"ctx", *self._bound})
        super().__init__(fn, name, description)

    @property
    def always_given(self) -> Sequence[str]:
        return self.required

    def _describe_arguments(self, parameters: list[inspect.Parameter], notes: Mapping[str, Any]) -> Any:
        import jsonschema
        from referencing import Registry

        try:
            schema = to_json_value(self._schema, "schema")
            if not isinstance(schema, dict) or schema.setdefault("type", "object") != "object":
                raise InvalidInput('It must describe an object, as in {"type": "object", "properties": {}}.')
            kind = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
            kind.check_schema(schema)
            _check_references(schema)
        except InvalidInput as error:
            raise FlowError(f'the schema of "{self._name}" cannot be used. {error}') from None
        except jsonschema.SchemaError as error:
            raise FlowError(
                f'the schema of "{self._name}" is no JSON Schema. At {error.json_path}: {error.message}.'
            ) from None
        # With an empty registry, a reference is never fetched.
        self._validator = kind(schema, registry=Registry(), format_checker=jsonschema.FormatChecker(_FORMATS))
        parts = _included_schemas(schema)
        self.required = [name for part in parts for name in part.get("required", ())]
        described = [*(name for part in parts for name in part.get("properties", ())), *self.required]
        # Arguments given by position follow the function's own order, where it names them.
        named = [parameter.name for parameter in parameters if parameter.name in described]
        self.names = list(dict.fromkeys([*named, *described]))
        strict = kind.TYPE_CHECKER.redefine("integer", lambda _, value: type(value) is int)
        self._strict = jsonschema.validators.extend(kind, type_checker=strict)(schema, registry=Registry())
        for given in (self.names, self.required):
            if problem := self._why_call_would_fail(dict.fromkeys(given)):
                raise FlowError(f'"{self._name}" cannot take what its schema allows: {problem}.')
        return schema

    def _why_call_would_fail(self, args: Mapping[str, Any]) -> str | None:
        if overridden := sorted(self._bound.intersection(args)):
            return f'"{overridden[0]}" is fixed by the application'
        try:
            if self._accepted:
                self._accepted.bind(None, **args)
        except TypeError as error:
            return str(error)
        return None

    def validate(self, args: Mapping[str, Any]) -> dict[str, Any]:
        values: dict[str, Any] = to_json_value(args, self._name)
        self._raise_for(self._validator.iter_errors(values))
        # The schema may allow other properties that the function does not take.
        if problem := self._why_call_would_fail(values):
            wrong = InvalidInput(f'"{self._name}" was given an argument that it does not take.')
            wrong.detail = problem
            raise wrong
        # JSON Schema counts 2.0 as an integer, and some providers send it. Python code wants 2.
        for error in list(self._strict.iter_errors(values)):
            if error.validator == "type" and isinstance(error.instance, float):
                *parents, last = error.path
                reduce(getitem, parents, values)[last] = int(error.instance)
        return values

    def validate_one(self, name: str, value: Any) -> Any:
        errors = self._validator.iter_errors({name: value})
        # An error with no path is about the whole object, which lacks the other arguments on purpose.
        self._raise_for(error for error in errors if error.path)
        return value

    def _raise_for(self, errors: Iterator[Any]) -> None:
        if found := [error for error, _ in zip(errors, range(5), strict=False)]:
            places = "; ".join(
                f'{".".join(map(str, error.path)) or "the value"}: it fails "{error.validator}"'
                for error in found
            )
            wrong = InvalidInput(f'The arguments of "{self._name}" are wrong. {places}.')
            # The validator's messages quote the values, so they stay out of the error's own message.
            wrong.detail = "; ".join(truncate(replace_surrogates(error.message), 300) for error in found)
            raise wrong


def _included_schemas(schema: dict[str, Any]) -> list[dict[str, Any]]:
    """List the schema, and each schema that it includes whole with `allOf` or `$ref`."""
    parts, resolver = [schema], _resource_and_resolver(schema)[1]
    for part in parts:  # The list grows as it is read.
        included = [
            *part.get("allOf", ()),
            *([resolver.lookup(part["$ref"]).contents] if "$ref" in part else ()),
        ]
        parts += [each for each in included if isinstance(each, dict) and each not in parts]
    return parts


def _resource_and_resolver(schema: dict[str, Any]) -> tuple[Any, Any]:
    from referencing import Registry, Resource
    from referencing.jsonschema import DRAFT202012

    root = Resource.from_contents(schema, default_specification=DRAFT202012)
    return root, Registry().resolver_with_root(root)


def _check_references(schema: dict[str, Any]) -> None:
    """Refuse a `$ref` that does not point inside the schema, before any call can reach it."""
    from referencing.exceptions import Unresolvable

    pending = [_resource_and_resolver(schema)]
    for resource, resolver in pending:  # The list grows as it is read.
        if isinstance(resource.contents, dict) and (reference := resource.contents.get("$ref")):
            try:
                resolver.lookup(reference)
            except Unresolvable:
                raise InvalidInput(f'Its $ref "{reference}" is not a part of it.') from None
        pending += [(part, resolver.in_subresource(part)) for part in resource.subresources()]
