"""Telling whether a value has been changed in place, at a fraction of the cost of writing it as JSON.

A watch remembers which objects each container holds, and compares them by identity. So it sees what JSON
hides, such as another class with the same fields. It reads all the containers of one class and depth in one
pass, so that no Python code runs for each item.
"""

import dataclasses
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from itertools import chain, compress, filterfalse, repeat
from operator import attrgetter, is_
from pathlib import PurePath
from typing import Any
from uuid import UUID

from pydantic import AnyUrl, BaseModel

_SCALARS = {str, int, float, bool, type(None), bytes, Decimal, UUID, date, datetime, time, timedelta}
_SCALAR_BASES = (Enum, PurePath, AnyUrl, type)
_RESIZABLE = (list, dict, set, deque)
_MODEL_PARTS = attrgetter("__dict__", "__pydantic_extra__", "__pydantic_private__", "__class__")

Reader = Callable[[list[Any]], Iterable[Any]]
"""Given containers of one class, gives what they hold."""


def is_scalar(kind: type) -> bool:
    """Return whether values of this class have no parts that code could change."""
    return kind in _SCALARS or issubclass(kind, _SCALAR_BASES)


def of_class(kind: type, values: list[Any]) -> list[Any]:
    return list(compress(values, map(is_, map(type, values), repeat(kind))))


class Watch:
    """Remembers all that can be reached from some values."""

    def __init__(self, values: list[Any], shallow: Sequence[Any] = ()) -> None:
        """Of the containers in `shallow`, it remembers which items they hold, but not what is in those."""
        self._sizes: list[tuple[list[Any], list[int]]] = []
        self._contents: list[tuple[list[Any], Reader, list[Any]]] = []
        self._sees_all = True
        for container in shallow:
            self._remember(type(container), [container])
        seen, unread = set(map(id, shallow)), [values]
        while unread:
            parts = unread.pop()
            kinds = set(map(type, parts))
            for kind in filterfalse(is_scalar, kinds):
                found = parts if len(kinds) == 1 else of_class(kind, parts)
                if not seen.isdisjoint(ids := list(map(id, found))):  # A value may contain itself.
                    found = [each for each in found if id(each) not in seen]
                seen.update(ids)
                unread.append(self._remember(kind, found))

    def _remember(self, kind: type, containers: list[Any]) -> list[Any]:
        """Note what some containers of one class hold, and return it."""
        if (read := _reader(kind)) is None:
            self._sees_all = False
            return []
        if issubclass(kind, _RESIZABLE):
            self._sizes.append((containers, list(map(len, containers))))
        if issubclass(kind, dict):  # A key can be replaced, but not changed.
            self._contents.append((containers, chain.from_iterable, list(chain.from_iterable(containers))))
        self._contents.append((containers, read, held := list(read(containers))))
        return held

    def is_unchanged(self) -> bool:
        """Return whether nothing has changed. With an object of an unknown kind, the answer is always no."""
        return (
            self._sees_all
            and all(list(map(len, containers)) == sizes for containers, sizes in self._sizes)
            and all(all(map(is_, read(containers), held)) for containers, read, held in self._contents)
        )


@lru_cache(maxsize=1024)
def _reader(kind: type) -> Reader | None:
    if kind in (dict, defaultdict, Counter, OrderedDict):
        return _flattened(dict.values)
    if kind in (list, set, deque) or issubclass(kind, tuple | frozenset):
        return chain.from_iterable
    if issubclass(kind, BaseModel):
        return _flattened(_MODEL_PARTS)
    if dataclasses.is_dataclass(kind):
        names = ["__class__", *[field.name for field in dataclasses.fields(kind)]]
        return _flattened(lambda each: [getattr(each, name, None) for name in names])
    return None


def _flattened(parts_of: Callable[[Any], Iterable[Any]]) -> Reader:
    return lambda containers: chain.from_iterable(map(parts_of, containers))
