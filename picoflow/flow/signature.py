"""Describes a function's arguments to a model, and converts its arguments and result to and from JSON."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Annotated, Any, Optional

from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic_core import to_json

from picoflow.document.codec import Codec
from picoflow.document.frozen import frozen
from picoflow.document.json_values import first_difference, safe_error_summary, validator_messages
from picoflow.errors import FlowError, InvalidInput
from picoflow.flow.callables import inspect_callable
from picoflow.models.protocol import ToolSpec

_UNTYPED = Codec(Any)


class Signature:
    """The arguments after `ctx` and the result of a function, as its annotations and docstring give them."""

    def __init__(self, fn: Callable[..., Any], name: str, description: str | None = None) -> None:
        self._fn, self._name = fn, name
        self._types: dict[str, Any] = {}
        self._inspected = found = inspect_callable(fn, name)
        if not isinstance(description, str | None):
            raise FlowError(f'the description of "{name}" must be a string.')
        schema = self._describe_arguments(found.parameters, found.notes)
        self.spec = ToolSpec(name, found.description if description is None else description, frozen(schema))

    def _describe_arguments(self, parameters: list[inspect.Parameter], notes: Mapping[str, Any]) -> Any:
        """Prepare to validate these arguments, and return their JSON Schema."""
        self.names = [parameter.name for parameter in parameters]
        self._types = {parameter.name: self._type_of(parameter) for parameter in parameters}
        # The fields go by alias, so that an argument may be called "schema" or "copy".
        fields: dict[str, Any] = {}
        for index, each in enumerate(parameters):
            note: dict[str, Any] = {"description": notes[each.name]} if each.name in notes else {}
            default = ... if each.default is each.empty else each.default
            fields[f"arg{index}"] = (
                Annotated[self._types[each.name], Field(alias=each.name, **note)],
                default,
            )
        try:
            config = ConfigDict(extra="forbid", allow_inf_nan=False, validate_default=False)
            self._model = create_model(self._name, __config__=config, **fields)
            schema = self._model.model_json_schema()
        except PydanticUserError as error:
            raise FlowError(
                f'"{self._name}" has an argument whose type has no JSON form. {error.message}'
            ) from None
        del schema["title"]
        return schema

    @property
    def always_given(self) -> Sequence[str]:
        """The names of the arguments that every call has. Defaults are filled in, so that is all of them."""
        return self.names

    def _type_of(self, parameter: inspect.Parameter) -> Any:
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise FlowError(f'"{self._name}" cannot take {parameter}: name each argument.')
        try:
            kind = self._inspected.resolve(parameter.annotation)
            return Optional[kind] if parameter.default is None else kind  # noqa: UP045 (not always a class)
        except NameError as error:
            raise FlowError(
                f'"{self._name}": the type of "{parameter.name}" cannot be found: {error}.'
            ) from None

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any], depth: int = 64) -> dict[str, Any]:
        """Convert the arguments of a call from code to JSON, by name.

        Raises `InvalidInput` if there are too many, or if one would not be equal when it is read back.
        """
        if len(args) > len(self.names):
            raise InvalidInput(f'"{self._name}" takes {len(self.names)} arguments, not {len(args)}.')
        named = dict(zip(self.names, args, strict=False), **kwargs)
        return {
            name: self._codec(name).encode(value, f"{self._name}.{name}", depth)
            for name, value in named.items()
        }

    def to_stored(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Convert arguments that `validate` returned to the JSON that is stored for them."""
        return {
            name: self._codec(name).encode(value, f"{self._name}.{name}", validated=True)
            for name, value in values.items()
        }

    def first_changed_path(self, args: Mapping[str, Any]) -> str | None:
        """Return the path of the first value that changes when stored arguments are validated again, if any.

        A new default or validator can cause this. The function would then get something that nobody approved.
        """
        return first_difference(dict(args), self.to_stored(self.validate(args)), self._name)

    def to_display(self, args: Mapping[str, Any]) -> dict[str, Any]:
        """Convert stored arguments to the form that a model is shown."""
        return {name: self._codec(name).display_stored(value) for name, value in args.items()}

    def _codec(self, name: str) -> Codec:
        return self._codecs.get(name, _UNTYPED)

    @cached_property
    def _codecs(self) -> dict[str, Codec]:
        return {name: Codec(kind) for name, kind in self._types.items()}

    def validate(self, args: Mapping[str, Any]) -> dict[str, Any]:
        """Return new, typed arguments for JSON ones, with defaults filled in, or raise `InvalidInput`."""
        try:
            values = vars(self._model.model_validate_json(to_json(args), by_name=True))
        except ValidationError as error:
            wrong = InvalidInput(f'The arguments of "{self._name}" are wrong. {safe_error_summary(error)}')
            wrong.detail = validator_messages(error)
            raise wrong from None
        return dict(zip(self.names, values.values(), strict=True))

    def validate_data(self, data: Any, what: str) -> Any:
        """Return the typed value for a hook's one argument, or raise `InvalidInput` that names `what`."""
        try:
            (value,) = self.validate({self.names[0]: data}).values()
        except InvalidInput as error:
            wrong = InvalidInput(f"{what} does not fit its hook. {error}")
            wrong.detail = error.detail
            raise wrong from None
        return value

    def validate_one(self, name: str, value: Any) -> Any:
        """Return the typed value for the JSON of the argument `name`, or raise `InvalidInput`."""
        try:
            return self._codec(name).decode(value)
        except ValidationError as error:
            raise InvalidInput(
                f'That is no value for "{name}" of "{self._name}". {safe_error_summary(error)}'
            ) from None

    def may_return_none(self) -> bool:
        """Say whether the function's return annotation allows None."""
        with suppress(FlowError):
            return self.typed_result(None) is None
        return False

    def typed_result(self, result: Any) -> Any:
        """Convert a JSON result to the declared return type, in live runs and in replay alike."""
        try:
            return self.result.decode(result)
        except ValidationError as error:
            raise FlowError(
                f'"{self._name}" did not return what it declares. {safe_error_summary(error)}'
            ) from None

    @cached_property
    def result(self) -> Codec:
        """The codec that converts the function's result to JSON and back."""
        with suppress(NameError, PydanticUserError):
            return Codec(self._inspected.resolve(self._inspected.returns))
        return _UNTYPED
