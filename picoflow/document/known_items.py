"""Writing a long collection by writing only the items that are new or changed.

No rule sees the whole of a collection (see `layout.py`). So a copy of the state that lacks the items whose
JSON is already known passes the codec's checks exactly when the state does.
"""

import copy
import math
from collections.abc import Mapping
from functools import reduce
from itertools import chain, filterfalse
from operator import getitem
from typing import Any, NamedTuple

from pydantic import BaseModel

from picoflow.document.layout import FieldPath
from picoflow.document.watch import Watch


class Group(NamedTuple):
    """Some items that have passed every check. If any of them changes, all are written again."""

    watch: Watch
    json: dict[Any, Any]
    """The JSON of each item, by the item's id. The watch keeps the item alive, so no other gets that id."""


class Collection:
    """A list or a dict as it is at one moment. An item of a dict is a key with its value."""

    def __init__(self, value: Any, known: list[Group]) -> None:
        """`known` are the earlier groups of this collection that are still unchanged."""
        self._is_dict, self._groups = type(value) is dict, known
        self._known = dict(chain.from_iterable(group.json.items() for group in known))
        items = _items_of(value)
        self._ids = [(id(key), id(item)) for key, item in items] if self._is_dict else list(map(id, items))
        by_id = dict(zip(self._ids, items, strict=True))
        self._new_ids = list(filterfalse(self._known.__contains__, by_id))
        new = list(map(by_id.__getitem__, self._new_ids))
        self.unknown = type(value)(new)
        """The collection without the items whose JSON is known."""
        # Smaller groups take longer to watch, and larger ones to write again.
        size = 2 * math.isqrt(len(items))
        self._new = [
            (self._new_ids[i : i + size], Watch(new[i : i + size])) for i in range(0, len(new), size)
        ]

    def completed(self, written: Any) -> Any:
        """Return the whole JSON, given that of `unknown`. Raises `ValueError` if they do not match."""
        json = self._known | dict(zip(self._new_ids, _items_of(written), strict=True))
        items = map(json.__getitem__, self._ids)
        whole = dict(items) if self._is_dict else list(items)
        if len(whole) != len(self._ids):
            raise ValueError("Two keys are the same as JSON text.")
        return whole

    def new_items_are_unchanged(self) -> bool:
        return all(watch.is_unchanged() for _, watch in self._new)

    def groups(self, checked: Any) -> list[Group]:
        """Return groups that hold every item, given the whole JSON once it has passed every check."""
        json = dict(zip(self._ids, _items_of(checked), strict=True))
        return self._groups + [Group(watch, {each: json[each] for each in ids}) for ids, watch in self._new]


def _items_of(value: Any) -> list[Any]:
    return list(value.items() if type(value) is dict else value)


def without_known_items(state: BaseModel, collections: Mapping[FieldPath, Collection]) -> BaseModel:
    """Return a shallow copy of the state, in which each collection has only its unknown items."""
    for path, collection in collections.items():
        state = _replaced(state, path, collection.unknown)
    return state


def with_known_items(written: Any, collections: Mapping[FieldPath, Collection]) -> Any:
    """Return the JSON of a state, given that of `without_known_items`."""
    for path, collection in collections.items():
        written = _replaced(written, path, collection.completed(part_at(written, path)))
    return written


def part_at(json: Any, path: FieldPath) -> Any:
    return reduce(getitem, path, json)


def _replaced(holder: Any, path: FieldPath, value: Any) -> Any:
    holder = copy.copy(holder)
    fields = holder if type(holder) is dict else vars(holder)
    fields[path[0]] = _replaced(fields[path[0]], path[1:], value) if len(path) > 1 else value
    return holder
