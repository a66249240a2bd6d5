"""The JSON rules: how an application's value becomes something that every store can hold."""

import dataclasses
import hashlib
import json
import math
import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from typing import Any

import pydantic
from pydantic_core import to_json, to_jsonable_python

from picoflow.errors import InvalidInput

_SURROGATE = re.compile("[\ud800-\udfff]")
_SECRET = re.compile(r"key|secret|password|credential|auth|header|(^|_)token$|url|api_base", re.IGNORECASE)
_OWN_WORDS = ("value_error", "assertion_error", "union_tag_invalid")
_LARGEST_INT = 10**4000  # past about this, Python refuses to parse one

Unpack = Callable[[Any, str], Any]


def replace_surrogates(text: str) -> str:
    """The text with each lone surrogate as U+FFFD."""
    if text.isascii() or not _SURROGATE.search(text):
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def fields_of(value: Any, path: str) -> Any:
    """What a model or a dataclass holds, by field name. Serialisers meant only for JSON are not applied."""
    if isinstance(value, pydantic.BaseModel):
        try:
            return value.model_dump(round_trip=True, by_alias=False, warnings=False)
        except (ValueError, TypeError) as error:
            raise InvalidInput(f"{path} could not be serialised: {type(error).__name__}.") from error
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    raise InvalidInput(f"{path} is of type {type(value).__name__}, which JSON cannot hold.")


def to_json_value(value: Any, path: str, depth: int = 64, unpack: Unpack = fields_of) -> Any:
    """A fresh copy of `value` as plain JSON, or an `InvalidInput` that names the path at fault.

    `unpack` opens each model, dataclass and secret. For a value that a model or a caller will see, use
    `showing.shown`. For one that code will get back typed, use `keeping.Codec`.
    """
    kind = type(value)
    if kind is str:
        return replace_surrogates(value)
    if value is None or kind is bool or (kind is int and abs(value) < _LARGEST_INT):
        return value
    if kind is float and math.isfinite(value):
        return value
    if kind is not dict and kind is not list:
        return _simplified(value, path, depth, unpack)
    if depth == 0:
        raise InvalidInput(f"{path} is nested deeper than Limits.json_depth, or contains itself.")
    if kind is list:
        return [
            to_json_value(item, f"{path}[{index}]", depth - 1, unpack) for index, item in enumerate(value)
        ]
    named = {
        (name := key_text(key, path)): to_json_value(item, f"{path}.{name}", depth - 1, unpack)
        for key, item in value.items()
    }
    if len(named) != len(value):
        raise InvalidInput(f"{path} has two keys that are the same as JSON text.")
    return named


def _simplified(value: Any, path: str, depth: int, unpack: Unpack) -> Any:
    if type(value) is int or (isinstance(value, float) and not math.isfinite(value)):
        raise InvalidInput(f"{path} is NaN, infinite or too large, which JSON cannot hold.")
    if isinstance(value, Enum):
        return to_json_value(value.value, path, depth, unpack)
    if has_fields(value) or hasattr(value, "get_secret_value"):
        return to_json_value(unpack(value, path), path, depth, unpack)
    if isinstance(value, Mapping):
        return to_json_value(dict(value), path, depth, unpack)
    if isinstance(value, set | frozenset):  # Its order differs between processes, and would show as a change.
        return sorted(to_json_value(list(value), path, depth, unpack), key=canonical)
    if isinstance(value, list | tuple | deque | Iterator):
        return to_json_value(list(value), path, depth, unpack)
    return _scalar(value, path)


def has_fields(value: Any) -> bool:
    """Whether this is an instance of a pydantic model or of a dataclass."""
    return isinstance(value, pydantic.BaseModel) or dataclasses.is_dataclass(type(value))


def _scalar(value: Any, path: str) -> Any:
    try:
        return to_jsonable_python(value)
    except (ValueError, TypeError):
        what = "bytes that are not UTF-8" if isinstance(value, bytes) else f"of type {type(value).__name__}"
        raise InvalidInput(f"{path} is {what}, which JSON cannot hold.") from None


def key_text(key: Any, path: str) -> str:
    """A mapping's key as JSON has it."""
    return replace_surrogates(key) if type(key) is str else str(next(iter(_scalar({key: None}, path))))


def first_difference(old: Any, new: Any, path: str) -> str | None:
    """Where two JSON values first differ. Key order does not count, and 3 is 3.0, but 1 is not True."""
    if isinstance(old, dict) and isinstance(new, dict):
        found = (first_difference(old.get(k, ...), new.get(k, ...), f"{path}.{k}") for k in old | new)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        found = (first_difference(old[i], new[i], f"{path}[{i}]") for i in range(len(old)))
    else:
        return None if old == new and isinstance(old, bool) == isinstance(new, bool) else path
    return next(filter(None, found), None)


def canonical(value: Any) -> str:
    """Plain JSON as text that is the same for the same value."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def as_text(value: Any) -> str:
    """Plain JSON as a model reads it."""
    return value if isinstance(value, str) else to_json(value).decode()


def truncate(text: str, limit: int) -> str:
    """The text within `limit` bytes, marked if anything had to go."""
    data = text.encode()
    if len(data) <= limit:
        return text
    mark = f"\n[cut: the whole was {len(data):,} bytes]"
    return data[: max(limit - len(mark), 0)].decode(errors="ignore") + mark


def names_a_secret(name: str) -> bool:
    """Whether a parameter or an attribute of this name may hold a credential, and so is never stored."""
    return _SECRET.search(name) is not None


def check_name(value: object, what: str) -> str:
    """Refuse an id that is not a short, printable string, before it can reach a query."""
    if not isinstance(value, str) or not 0 < len(value) <= 256 or not value.isprintable():
        raise InvalidInput(f"{what} must be a string of 1 to 256 printable characters.")
    return value


def safe_error_summary(error: pydantic.ValidationError) -> str:
    """Where and why validation failed. A validator's own words may quote the value, so they are left out."""
    found = [
        (each["loc"], "a validator refused it" if each["type"] in _OWN_WORDS else each["msg"])
        for each in error.errors()
    ]
    return "; ".join(f"{'.'.join(map(str, place)) or 'the value'}: {why}" for place, why in found[:5])


def validator_messages(error: pydantic.ValidationError) -> str:
    """What `safe_error_summary` leaves out, for whoever supplied the value."""
    return "; ".join(
        replace_surrogates(each["msg"]) for each in error.errors()[:5] if each["type"] in _OWN_WORDS
    )
