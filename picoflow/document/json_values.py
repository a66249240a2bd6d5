"""The JSON rules: how an application's value becomes something that every store can hold."""

import dataclasses
import hashlib
import json
import math
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from itertools import chain
from typing import Any
from uuid import UUID

import pydantic
from pydantic_core import from_json, to_json, to_jsonable_python

from picoflow.document.watch import of_class
from picoflow.errors import InvalidInput

_SURROGATE = re.compile("[\ud800-\udfff]")
_SECRET = re.compile(r"key|secret|password|credential|auth|header|(^|_)token$|url|api_base", re.IGNORECASE)
_MAY_QUOTE_THE_VALUE = ("value_error", "assertion_error", "union_tag_invalid")
"""The types of pydantic error whose messages may repeat the value that was refused."""
# Python refuses to parse an integer that is much larger than this.
_LARGEST_INT = 10**4000
_ORDINARY = frozenset({str, float, bool, type(None), datetime, date, Decimal, UUID})
_ESCAPE = re.compile(rb"\\.")
_BRACES_AS_BRACKETS = bytes.maketrans(b"{}", b"[]")
_NOT_A_MARK = bytes(set(range(256)) - set(b'[]{}"'))
LONG = 32
"""A list or a dict with more items than this is long enough to repay handling them in bulk."""
DUMP_ERRORS = (ValueError, TypeError, AttributeError)
"""What pydantic raises for a value that it cannot dump. The last is for another class in a model's place."""

Unpack = Callable[[Any, str], Any]


def replace_surrogates(text: str) -> str:
    """Return the text with U+FFFD in place of each lone surrogate, which UTF-8 cannot encode."""
    if text.isascii() or not _SURROGATE.search(text):
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def fields_of(value: Any, path: str) -> Any:
    """Return the fields of a model or a dataclass by name. JSON-only serialisers are not applied."""
    if isinstance(value, pydantic.BaseModel):
        try:
            return value.model_dump(round_trip=True, by_alias=False, warnings=False)
        except DUMP_ERRORS as error:
            raise InvalidInput(f"{path} could not be serialised: {type(error).__name__}.") from error
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    raise InvalidInput(f"{path} is of type {type(value).__name__}, which JSON cannot hold.")


def to_json_value(value: Any, path: str, depth: int = 64, unpack: Unpack = fields_of) -> Any:
    """Return a fresh copy of `value` as plain JSON, or raise an `InvalidInput` that names the part at fault.

    `path` is the value's name in that error, and `depth` is how deeply it may be nested. `unpack` turns each
    model, dataclass and secret into plainer values.

    For a value that a model or a caller will see, use `json_form.to_display_json` instead. For one that code
    will get back typed, use `codec.Codec`.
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
    if len(value) > LONG and _is_ordinary([value], depth):
        with suppress(ValueError):  # It holds NaN or a lone surrogate, or is too large in some way.
            return from_json(to_json(value), allow_inf_nan=False)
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


def _is_ordinary(values: list[Any], depth: int) -> bool:
    """Return whether pydantic writes these as `to_json_value` does. No Python code runs for each item."""
    for kind in set(map(type, values)) - _ORDINARY:
        found = of_class(kind, values)
        if kind is int:
            fits = max(map(abs, found)) < _LARGEST_INT
        elif issubclass(kind, Enum):
            fits = _is_ordinary([member.value for member in _distinct(found)], depth)
        elif kind is dict and depth and {str}.issuperset(map(type, chain.from_iterable(found))):
            fits = _is_ordinary(list(chain.from_iterable(map(dict.values, _distinct(found)))), depth - 1)
        elif kind is list and depth:
            fits = _is_ordinary(list(chain.from_iterable(_distinct(found))), depth - 1)
        else:
            fits = False
        if not fits:
            return False
    return True


def _distinct(values: list[Any]) -> Iterable[Any]:
    """Leave out repeats of an object, which would multiply at each level of a value that contains itself."""
    return dict(zip(map(id, values), values, strict=True)).values()


def _simplified(value: Any, path: str, depth: int, unpack: Unpack) -> Any:
    if type(value) is int or (isinstance(value, float) and not math.isfinite(value)):
        raise InvalidInput(f"{path} is NaN, infinite or too large, which JSON cannot hold.")
    if isinstance(value, Enum):
        return to_json_value(value.value, path, depth, unpack)
    if has_fields(value) or hasattr(value, "get_secret_value"):
        return to_json_value(unpack(value, path), path, depth, unpack)
    if isinstance(value, Mapping):
        return to_json_value(dict(value), path, depth, unpack)
    # A set's order differs between processes, and unless it is sorted that would look like a change.
    if isinstance(value, set | frozenset):
        return sorted(to_json_value(list(value), path, depth, unpack), key=canonical)
    if isinstance(value, list | tuple | deque | Iterator):
        return to_json_value(list(value), path, depth, unpack)
    return _scalar(value, path)


def depth_of(text: bytes) -> int:
    """Return the least `depth` that this JSON needs. Reading the text is far quicker than walking a value."""
    marks = _ESCAPE.sub(b"", text).translate(_BRACES_AS_BRACKETS, delete=_NOT_A_MARK)
    # Most strings are now empty. Removing those first only saves time.
    brackets, depth = b"".join(marks.replace(b'""', b"").split(b'"')[::2]), 0
    while b"[]" in brackets:
        brackets, depth = brackets.replace(b"[]", b""), depth + 1
    return depth


def has_fields(value: Any) -> bool:
    """Return whether this is an instance of a pydantic model or of a dataclass."""
    return isinstance(value, pydantic.BaseModel) or dataclasses.is_dataclass(type(value))


def _scalar(value: Any, path: str) -> Any:
    try:
        return to_jsonable_python(value)
    except (ValueError, TypeError):
        what = "bytes that are not UTF-8" if isinstance(value, bytes) else f"of type {type(value).__name__}"
        raise InvalidInput(f"{path} is {what}, which JSON cannot hold.") from None


def key_text(key: Any, path: str) -> str:
    """Return a mapping's key as the string that JSON would use for it."""
    return replace_surrogates(key) if type(key) is str else str(next(iter(_scalar({key: None}, path))))


def first_difference(old: Any, new: Any, path: str) -> str | None:
    """Return the path at which two JSON values first differ, or None if they are the same.

    The order of keys does not count, and 3 is the same as 3.0, but 1 is not the same as True.
    """
    if isinstance(old, dict) and isinstance(new, dict):
        found = (first_difference(old.get(k, ...), new.get(k, ...), f"{path}.{k}") for k in old | new)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        found = (first_difference(old[i], new[i], f"{path}[{i}]") for i in range(len(old)))
    else:
        return None if old == new and isinstance(old, bool) == isinstance(new, bool) else path
    return next(filter(None, found), None)


def canonical(value: Any) -> str:
    """Return plain JSON as compact text with sorted keys, for comparing and hashing."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def as_text(value: Any) -> str:
    """Return plain JSON as text for a model to read. A string is returned as it is, without quotes."""
    return value if isinstance(value, str) else to_json(value).decode()


def truncate(text: str, limit: int) -> str:
    """Return the text cut to `limit` bytes, ending with a remark that says so if anything was removed."""
    data = text.encode()
    if len(data) <= limit:
        return text
    mark = f"\n[cut: the whole was {len(data):,} bytes]"
    return data[: max(limit - len(mark), 0)].decode(errors="ignore") + mark


def names_a_secret(name: str) -> bool:
    """Return whether a parameter or an attribute of this name may hold a credential."""
    return _SECRET.search(name) is not None


def check_name(value: object, what: str) -> str:
    """Return an id, or raise `InvalidInput` unless it is a short, printable string."""
    if not isinstance(value, str) or not 0 < len(value) <= 256 or not value.isprintable():
        raise InvalidInput(f"{what} must be a string of 1 to 256 printable characters.")
    return value


def safe_error_summary(error: pydantic.ValidationError) -> str:
    """Say where and why validation failed, leaving out validators' messages, which may quote the value."""
    found = [
        (each["loc"], "a validator refused it" if each["type"] in _MAY_QUOTE_THE_VALUE else each["msg"])
        for each in error.errors()
    ]
    return "; ".join(f"{'.'.join(map(str, place)) or 'the value'}: {why}" for place, why in found[:5])


def validator_messages(error: pydantic.ValidationError) -> str:
    """Return the messages that `safe_error_summary` leaves out, for whoever supplied the value."""
    return "; ".join(
        replace_surrogates(each["msg"]) for each in error.errors()[:5] if each["type"] in _MAY_QUOTE_THE_VALUE
    )


def size_of(text: str) -> int:
    """Return the size of the text in UTF-8, in bytes."""
    return len(text) if text.isascii() else len(text.encode())
