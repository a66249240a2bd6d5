"""The JSON rules: how an application's value becomes something that every store can hold."""

import dataclasses
import hashlib
import json
import math
import re
from collections import deque
from collections.abc import Mapping
from enum import Enum
from typing import Any

import pydantic
from pydantic_core import to_json, to_jsonable_python

from picoflow.errors import InvalidInput

_SURROGATE = re.compile("[\ud800-\udfff]")
_SECRET = re.compile(r"key|secret|password|credential|auth|header|(^|_)token$|url|api_base", re.IGNORECASE)
_OWN_WORDS = ("value_error", "assertion_error", "union_tag_invalid")
_LARGEST_INT = 10**4000  # past about this, Python refuses to parse one


def clean(text: str) -> str:
    """The text with each lone surrogate as U+FFFD."""
    if text.isascii() or not _SURROGATE.search(text):
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def plain(value: Any, path: str, depth: int = 64) -> Any:
    """A fresh copy of `value` as plain JSON, or an `InvalidInput` that names the path at fault."""
    kind = type(value)
    if kind is str:
        return clean(value)
    if value is None or kind is bool or (kind is int and abs(value) < _LARGEST_INT):
        return value
    if kind is not dict and kind is not list:
        return _simplified(value, path, depth)
    if depth == 0:
        raise InvalidInput(f"{path} is nested deeper than Limits.json_depth, or contains itself.")
    if kind is list:
        return [plain(item, f"{path}[{index}]", depth - 1) for index, item in enumerate(value)]
    named = {
        (name := _key(key, path)): plain(item, f"{path}.{name}", depth - 1) for key, item in value.items()
    }
    if len(named) != len(value):
        raise InvalidInput(f"{path} has two keys that are the same as JSON text.")
    return named


def _simplified(value: Any, path: str, depth: int) -> Any:
    if isinstance(value, pydantic.BaseModel):
        return plain(value.model_dump(round_trip=True, by_alias=False, warnings=False), path, depth)
    if type(value) is int or (isinstance(value, float) and not math.isfinite(value)):
        raise InvalidInput(f"{path} is NaN, infinite or too large, which JSON cannot hold.")
    if isinstance(value, Enum):
        return plain(value.value, path, depth)
    if dataclasses.is_dataclass(value):
        return plain({f.name: getattr(value, f.name) for f in dataclasses.fields(value)}, path, depth)
    if isinstance(value, Mapping):
        return plain(dict(value), path, depth)
    if isinstance(
        value, set | frozenset
    ):  # whose order differs between processes, and would show as a change
        return sorted(plain(list(value), path, depth), key=canonical)
    return (
        plain(list(value), path, depth) if isinstance(value, list | tuple | deque) else _scalar(value, path)
    )


def _scalar(value: Any, path: str) -> Any:
    try:
        if not hasattr(value, "get_secret_value"):  # a secret would be saved as asterisks
            return to_jsonable_python(value)
    except (ValueError, TypeError):
        pass
    raise InvalidInput(f"{path} is of type {type(value).__name__}, which JSON cannot hold.")


def _key(key: Any, path: str) -> str:
    return clean(key) if type(key) is str else str(next(iter(_scalar({key: None}, path))))


def canonical(value: Any) -> str:
    """Plain JSON as text that is the same for the same value."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def as_text(value: Any) -> str:
    """Plain JSON as a model reads it."""
    return value if isinstance(value, str) else to_json(value).decode()


def cut(text: str, limit: int) -> str:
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


def problems(error: pydantic.ValidationError) -> str:
    """Where and why validation failed. A validator's own words may quote the value, so they are left out."""
    found = [
        (each["loc"], "a validator refused it" if each["type"] in _OWN_WORDS else each["msg"])
        for each in error.errors()
    ]
    return "; ".join(f"{'.'.join(map(str, place)) or 'the value'}: {why}" for place, why in found[:5])


def objections(error: pydantic.ValidationError) -> str:
    """What `problems` leaves out, for whoever supplied the value."""
    return "; ".join(clean(each["msg"]) for each in error.errors()[:5] if each["type"] in _OWN_WORDS)
