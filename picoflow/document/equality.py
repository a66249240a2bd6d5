"""Finding where a value that was read back from JSON differs from the one that was written.

Pydantic does all the writing and reading, and this module only compares. `==` would not do, because it names
no path, takes a named tuple for a tuple, and cannot tell a class that was lost from one that was never
declared. Throughout, `sent` is the value that was written and `back` is the one that was read.
"""

import dataclasses
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import lru_cache
from operator import is_
from types import UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    NotRequired,
    Required,
    TypeVar,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

from pydantic import BaseModel, RootModel

from picoflow.document.json_values import canonical, has_fields, key_text, to_json_value
from picoflow.document.watch import is_scalar

Place = tuple[str | int, ...]
"""The keys and indexes that lead from the top of a value to one of its parts."""
_SEQUENCES = (list, tuple, deque)
_SETS = (set, frozenset)


@dataclasses.dataclass(frozen=True)
class Mismatch:
    """One part of a value that did not come back as it was sent."""

    place: Place
    sent: Any
    back: Any
    kind: Literal["class", "key", "converted", "value"]
    """How it differs.

    - "class": its declared class was lost.
    - "key": its key was dropped.
    - "converted": it became the declared type, or plain JSON where no type is declared.
    - "value": its class is the same and its value is not.
    """
    in_model: bool
    """Whether it is inside a model or a dataclass, whose validators may have seen it once already."""


def mismatches(sent: Any, back: Any, declared: Any) -> Iterator[Mismatch]:
    """Yield every place at which `back` differs from `sent` in value or in class."""
    if not _plainly_same(sent, back):
        yield from _compare(sent, back, _alternatives(declared), (), False)


def _plainly_same(sent: Any, back: Any) -> bool:
    """Test the commonest values quickly, because every turn's state comes this way. False proves nothing."""
    kind = type(sent)
    if kind is not type(back):
        return False
    if is_scalar(kind):
        return bool(sent == back)
    if kind is list or kind is tuple:
        return len(sent) == len(back) and all(map(_plainly_same, sent, back))
    if kind is not dict:
        if not isinstance(sent, BaseModel) or sent.__pydantic_private__ or sent.__pydantic_extra__:
            return False
        sent, back = vars(sent), vars(back)
    if len(sent) != len(back):
        return False
    if not (all(map(is_, sent, back)) or all(map(_plainly_same, sent, back))):
        return False
    return all(map(_plainly_same, sent.values(), back.values()))


def _compare(sent: Any, back: Any, declared: list[Any], place: Place, in_model: bool) -> Iterator[Mismatch]:
    if _plainly_same(sent, back):
        return
    if declared == [Any] and not has_fields(back):
        if not _equal(sent, back):
            yield Mismatch(place, sent, back, "converted", in_model)
        return
    same_class = _class_of(sent) is _class_of(back)
    if not same_class and _class_is_lost(sent, back, declared):
        yield Mismatch(place, sent, back, "class", in_model)
        return
    parts = _paired(sent, back, declared)
    if parts is None:
        if not _equal(sent, back) or not same_class:
            yield Mismatch(place, sent, back, "value" if same_class else "converted", in_model)
        return
    if not same_class or (isinstance(sent, Mapping) and sent.keys() != back.keys()):
        yield Mismatch(place, sent, back, "converted", in_model)
    in_model = in_model or has_fields(sent)
    for step, one, other, kinds in parts:
        inside = place if step is None else (*place, step)
        if other is ...:
            yield Mismatch(inside, one, other, "key", in_model)
        else:
            yield from _compare(one, other, kinds, inside, in_model)


def _equal(sent: Any, back: Any) -> bool:
    equals: Any = type(sent).__eq__
    if type(sent) is type(back) and equals is object.__eq__ and not isinstance(sent, Enum):
        # Such an object, a lock for one, is equal only to itself, so all that can be compared is its content.
        sent, back = getattr(sent, "__dict__", None), getattr(back, "__dict__", None)
    with suppress(ValueError, TypeError):  # An array has no truth value.
        return bool(sent == back)
    return repr(sent) == repr(back)


def _class_of(value: Any) -> Any:
    """Return the value's class. `Page[int]` counts as `Page`, as it does for pydantic's own `==`."""
    return getattr(type(value), "__pydantic_generic_metadata__", {}).get("origin") or type(value)


def _class_is_lost(sent: Any, back: Any, declared: list[Any]) -> bool:
    """Return whether the class of `sent` should have been kept, rather than coerced to the declared one."""
    if has_fields(sent) and has_fields(back):
        return True
    classes = [kind for each in declared if isinstance(kind := get_origin(each) or each, type)]
    if type(sent) in classes:
        return True
    # A subclass may come back as the built-in type that was declared, such as a `defaultdict` as a `dict`.
    bases = [kind for kind in classes if kind in type(sent).__mro__]
    is_container = isinstance(sent, (Mapping, *_SEQUENCES, *_SETS))
    return bool(bases) and not (type(back) in bases and (is_container or _equal(sent, back)))


Part = tuple[str | int | None, Any, Any, list[Any]]
"""One part of a container: its key or index, its value as sent and as read back, and its declared types."""


def _paired(sent: Any, back: Any, declared: list[Any]) -> list[Part] | None:
    """Pair each part of `sent` with the same part of `back`, or return None if they do not pair up."""
    if has_fields(back) and (has_fields(sent) or isinstance(sent, Mapping)):
        ours, theirs, hints = _contents(sent), _contents(back), _hints(back.__class__)
        root = "root" if isinstance(back, RootModel) else None
        return [
            (None if name == root else name, item, theirs.get(name, ...), hints.get(name, [Any]))
            for name, item in ours.items()
            if name in theirs or has_fields(sent)
        ]
    if isinstance(sent, Mapping) and isinstance(back, Mapping):
        return _paired_items(sent, back, declared)
    if isinstance(sent, _SETS) and isinstance(back, _SETS):
        sent, back = (
            sorted(each, key=lambda item: canonical(to_json_value(item, ""))) for each in (sent, back)
        )
    if not (isinstance(sent, _SEQUENCES) and isinstance(back, _SEQUENCES)) or len(sent) != len(back):
        return None
    if isinstance(back, tuple):
        hints, names = _hints(back.__class__), getattr(back, "_fields", ())
        kinds = [hints.get(name, [Any]) for name in names] or [
            _item_types(declared, i) for i in range(len(back))
        ]
    else:
        kinds = [_item_types(declared, 0)] * len(back)
    return list(zip(range(len(sent)), sent, back, kinds, strict=True))


def _paired_items(sent: Mapping[Any, Any], back: Mapping[Any, Any], declared: list[Any]) -> list[Part] | None:
    typed_dicts = [
        _hints(kind) for each in declared if hasattr(kind := get_origin(each) or each, "__total__")
    ]
    if typed_dicts and all(type(key) is str for key in sent):
        return [
            (key, item, back.get(key, ...), [kind for hints in typed_dicts for kind in hints.get(key, ())])
            for key, item in sent.items()
        ]
    if len(sent) != len(back):
        return None
    keys, values = _item_types(declared, 0), _item_types(declared, 1)
    parts: list[Part] = []
    for (key, item), (key_back, item_back) in zip(sent.items(), back.items(), strict=True):
        name = key_text(key, "")
        if not (type(key) is type(key_back) and key == key_back):
            if type(key) is not type(key_back) and _class_is_lost(key, key_back, keys):
                return [(name, key, key_back, keys)]
            item_back = back.get(key, item_back)  # A validator may have put the keys in another order.
        parts.append((name, item, item_back, values))
    return parts


def _contents(value: Any) -> Mapping[str, Any]:
    if isinstance(value, BaseModel):
        fields = {name: item for name, item in vars(value).items() if name in type(value).model_fields}
        return fields | (value.model_extra or {}) | (value.__pydantic_private__ or {})
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    mapping: Mapping[str, Any] = value
    return mapping


@lru_cache(maxsize=1024)
def _hints(kind: Any) -> dict[str, list[Any]]:
    """Return the declared types of each field of a model, a dataclass, a named tuple or a typed dict."""
    if hasattr(kind, "__pydantic_fields__"):
        hints = {name: field.annotation for name, field in kind.__pydantic_fields__.items()}
    else:
        try:
            hints = get_type_hints(kind)
        except (NameError, TypeError):
            hints = getattr(kind, "__annotations__", {})
    return {name: _alternatives(hint) for name, hint in hints.items()}


def _item_types(declared: list[Any], index: int) -> list[Any]:
    """Return the types that a container's type argument number `index` declares for its items."""
    found = []
    for each in declared:
        if arguments := [argument for argument in get_args(each) if argument is not ...]:
            found += _alternatives(arguments[min(index, len(arguments) - 1)])
    return found


def _alternatives(hint: Any) -> list[Any]:
    """Return the members of a union, or the one type, without aliases and annotations."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return [each for argument in arguments for each in _alternatives(argument)]
    if origin in (Annotated, Required, NotRequired):
        return _alternatives(arguments[0])
    if origin is Literal:
        return [type(argument) for argument in arguments]
    if isinstance(hint, TypeVar):
        return [
            each for bound in hint.__constraints__ or [hint.__bound__ or Any] for each in _alternatives(bound)
        ]
    if aliased := getattr(hint, "__value__", None) or getattr(hint, "__supertype__", None):
        return _alternatives(aliased)
    return [Any if hint is object else hint]
