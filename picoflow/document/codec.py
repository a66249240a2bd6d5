"""Storing values that code will get back typed, such as state, arguments and results.

A value either comes back equal, or is refused with an `InvalidInput` that names the part at fault. To be sure
of that, the codec decodes what it has just encoded and compares the two. In every method, `path` is the
value's name in errors, and `depth` is how deeply it may be nested.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from picoflow.document.equality import Mismatch, Place, mismatches
from picoflow.document.json_form import (
    DisplayText,
    dump_as_json,
    has_serialisers,
    schema_nodes,
    to_display_json,
    writes_everything,
)
from picoflow.document.json_values import (
    DUMP_ERRORS,
    first_difference,
    has_fields,
    safe_error_summary,
    to_json_value,
)
from picoflow.document.layout import Layout, layout_of
from picoflow.errors import InvalidInput

Form = Callable[[Any, str, int], Any]
"""One way to turn a value into plain JSON, given its path and the greatest depth."""
_NOT_DISPLAYABLE = "(not shown)"


class Codec:
    """Writes values of one declared type as JSON, and reads them back.

    A value need not have been validated. An int for a float, a dict for a model, or text that a validator
    tidies comes back as validation makes it. Where the type is `Any`, it comes back as plain JSON.
    """

    def __init__(self, declared: Any, *, is_state: bool = False) -> None:
        """With `is_state`, aliases are ignored, and private attributes may be lost at the end of a turn."""
        self._declared, self._by_alias = declared, False if is_state else None
        self._private_names = set(declared.__private_attributes__) if is_state else set()
        self._adapter: TypeAdapter[Any] = TypeAdapter(declared)

    @cached_property
    def has_serialisers(self) -> bool:
        return has_serialisers(self._adapter, in_models=True)

    @cached_property
    def _annotation_has_serialisers(self) -> bool:
        return has_serialisers(self._adapter, in_models=False)

    @cached_property
    def writes_everything(self) -> bool:
        return writes_everything(self._adapter, self._declared)

    @cached_property
    def layout(self) -> Layout:
        return layout_of(self._adapter.core_schema) if self.writes_everything else {}

    @cached_property
    def _has_sets(self) -> bool:
        nodes = schema_nodes(self._adapter.core_schema, in_models=True)
        return any(node.get("type") in ("set", "frozenset") for node in nodes)

    def decode(self, stored: Any) -> Any:
        """Return a fresh, typed value from its stored JSON, or raise pydantic's `ValidationError`."""
        return self.decode_text(to_json(stored))

    def decode_text(self, text: bytes) -> Any:
        return self._adapter.validate_json(text, by_name=True, by_alias=self._by_alias)

    def writes_as(self, value: Any, text: bytes) -> bool:
        """Return whether a value that was just decoded from `text` would be stored as that again.

        This is quick, and False proves nothing. Pydantic does not sort a set, so it cannot answer for one.
        """
        if self.writes_everything and not self._has_sets:
            with suppress(*DUMP_ERRORS):
                return text == self._adapter.dump_json(value, round_trip=True, by_alias=False, warnings=False)
        return False

    def encode(self, value: Any, path: str, depth: int = 64, *, validated: bool = False) -> Any:
        """Return the JSON from which `decode` gives the value again, or raise `InvalidInput`.

        `validated` says that the value has already been through its validators. A value that the type rejects
        outright is not refused here, but when it is decoded.
        """
        value = list(value) if isinstance(value, Iterator) else value
        try:
            return self._encode_in_any_form(value, path, depth, validated)[0]
        except InvalidInput:
            with suppress(InvalidInput):
                if not self.accepts(stored := to_json_value(value, path, depth)):
                    return stored
            raise

    def encode_unchecked(self, value: Any, path: str, depth: int = 64) -> Any:
        """Return the JSON that `encode` would, with no promise that it comes back. This is usually faster."""
        forms: list[Form] = (
            [self.encode, to_json_value] if self.has_serialisers else [to_json_value, self.encode]
        )
        with suppress(InvalidInput):
            return forms[0](value, path, depth)
        return forms[1](value, path, depth)

    def accepts(self, stored: Any) -> bool:
        """Return whether this JSON is valid for the declared type."""
        try:
            self.decode(stored)
        except ValidationError:
            return False
        return True

    def encode_validated(self, value: Any, path: str, depth: int = 64) -> Any:
        """Return the JSON of the value as validation makes it. A value that the type rejects is refused."""
        return self.encode_twice(value, path, depth)[1]

    def encode_twice(self, value: Any, path: str, depth: int = 64) -> tuple[Any, Any]:
        """Return the JSON before and after validation. They are one object if nothing changed."""
        return self._encode_in_any_form(value, path, depth, True)

    def encode_result(self, value: Any, path: str, depth: int = 64) -> Any:
        """Do as `encode` does, for a value that `display_stored` may later show to a model or a caller.

        The display form is stored if it comes back equal. So a part with no declared type, which nothing
        could mask later, is masked now.
        """
        value = list(value) if isinstance(value, Iterator) else value
        if self._declared is Any:
            return to_display_json(value, path, depth)
        with suppress(InvalidInput):
            return self._round_trip(to_display_json, value, path, depth, False)[0]
        stored = self.encode(value, path, depth)
        untyped = [value]
        if self.accepts(stored):
            untyped = [
                each.sent for each in self._mismatches(value, self.decode(stored)) if each.kind == "converted"
            ]
        if any(to_display_json(each, path, depth) != to_json_value(each, path, depth) for each in untyped):
            raise InvalidInput(f"{path} holds a model whose type is not the declared one. Declare its type.")
        return stored

    def display(self, value: Any, path: str, depth: int = 64) -> Any:
        """Return the value's display form. A plain value gets the serialisers of the declared type."""
        if self._annotation_has_serialisers and not (has_fields(value) or isinstance(value, DisplayText)):
            value = dump_as_json(value, path, self._adapter)
        return to_display_json(value, path, depth)

    def display_stored(self, stored: Any) -> Any:
        """Return the display form of an encoded value, or if that fails a placeholder, to leak nothing."""
        if not self.has_serialisers:
            return stored
        try:
            return self.display(self.decode(stored), "")
        except Exception:  # The type has changed since, or one of its serialisers has a mistake.
            return _NOT_DISPLAYABLE

    def _json_mode_form(self, value: Any, path: str, depth: int) -> Any:
        """Use pydantic's JSON mode, which can write what the plain form cannot, such as bytes in base64."""
        return to_json_value(
            dump_as_json(value, path, self._adapter, round_trip=True, by_alias=False), path, depth
        )

    def _encode_in_any_form(self, value: Any, path: str, depth: int, validated: bool) -> tuple[Any, Any]:
        try:
            return self._round_trip(to_json_value, value, path, depth, validated)
        except InvalidInput as refusal:
            try:
                return self._round_trip(self._json_mode_form, value, path, depth, validated)
            except InvalidInput:
                if refusal.__cause__:  # Pydantic made no plain dump, so only this refusal knows the path.
                    raise
            raise

    def _round_trip(self, form: Form, value: Any, path: str, depth: int, validated: bool) -> tuple[Any, Any]:
        """Check that the value survives this form. Return its JSON before and after validation."""
        stored = form(value, path, depth)
        back = self._decode_or_refuse(stored, path)
        found = self._mismatches(value, back)
        for each in found:
            if not _is_only_coercion(each, stored, form is to_display_json):
                raise _refusal(each, path)
            if each.kind == "value" and self._json_mode_is_exact(value, path, depth):
                raise _refusal(each, path)  # It was misread, as base64 is, and JSON mode is tried next.
        if not any(validated or each.in_model for each in found):
            return stored, stored
        # Validation may tidy a value once. One that it changes on every reading cannot be kept.
        after_validation = form(back, path, depth)
        for each in self._mismatches(back, self._decode_or_refuse(after_validation, path)):
            raise InvalidInput(
                f"{_path_of(each, path)} would change when validated again, so it cannot be kept."
            )
        return stored, after_validation

    def _json_mode_is_exact(self, value: Any, path: str, depth: int) -> bool:
        with suppress(InvalidInput):
            stored = self._json_mode_form(value, path, depth)
            return not self._mismatches(value, self._decode_or_refuse(stored, path))
        return False

    def _mismatches(self, sent: Any, back: Any) -> list[Mismatch]:
        found = mismatches(sent, back, self._declared)
        return [each for each in found if not self._private_names.intersection(each.place[:1])]

    def _decode_or_refuse(self, stored: Any, path: str) -> Any:
        try:
            return self.decode(stored)
        except ValidationError as error:
            name = getattr(self._declared, "__name__", "its type")
            raise InvalidInput(f"{path} does not fit {name}. {safe_error_summary(error)}") from None


def _is_only_coercion(mismatch: Mismatch, stored: Any, is_result: bool) -> bool:
    """Return whether the part was stored whole, and differs only by what the declared type made of it."""
    if mismatch.kind == "class":
        return False
    if isinstance(mismatch.sent, Iterator):  # Storing it used it up, so there is nothing left to compare.
        return True
    if mismatch.kind == "key":  # A return annotation may pick a few keys from a larger answer.
        return is_result and not mismatch.in_model
    converted = mismatch.kind == "converted"
    try:
        if converted and type(mismatch.sent) in (int, float) and mismatch.sent == mismatch.back:
            return True
        whole = (to_display_json if converted and is_result else to_json_value)(mismatch.sent, "")
        return first_difference(whole, _at(stored, mismatch.place), "differs") is None
    except (InvalidInput, LookupError, TypeError):
        return False


def _at(stored: Any, place: Place) -> Any:
    for step in place:
        stored = stored[step]
    return stored


def _path_of(mismatch: Mismatch, root: str) -> str:
    return root + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in mismatch.place)


def _refusal(mismatch: Mismatch, root: str) -> InvalidInput:
    path = _path_of(mismatch, root)
    if mismatch.kind == "class":
        return InvalidInput(
            f"{path} is of type {type(mismatch.sent).__name__}, and would come back from JSON as "
            f"{type(mismatch.back).__name__}. Declare its own type. In a union, give each class a Literal "
            "field that tells it from the others."
        )
    if mismatch.kind == "key":
        return InvalidInput(f"{path} is not declared by its type, and would be lost. Declare it.")
    return InvalidInput(
        f"{path} would not come back equal from JSON: it is excluded or private, or a serialiser or a "
        'validator changes it. To change only what is shown, give a serialiser when_used="json".'
    )
