"""Changing a state to equal another without replacing its parts, which flow code may be holding."""

from collections import defaultdict, deque
from typing import Any

from pydantic import BaseModel


def update_in_place(old: Any, new: Any) -> Any:
    """`old`, changed in place to equal `new`; or `new` itself, if `old` cannot be changed."""
    if type(old) is not type(new):
        return new
    if isinstance(old, list):
        old[:] = _updated_items(old, new)
    elif isinstance(old, dict | set):
        items = (
            {key: update_in_place(old.get(key), item) for key, item in new.items()}
            if isinstance(old, dict)
            else new
        )
        old.clear()
        old.update(items)
    elif isinstance(old, BaseModel) and not old.model_config.get("frozen"):
        update_in_place(vars(old), vars(new))
        update_in_place(old.model_extra, new.model_extra)
    else:
        return new
    return old


def _updated_items(old: list[Any], new: list[Any]) -> list[Any]:
    """An item that only moved is found by its value. Any other is the one that was in its place."""
    places: dict[str, deque[int]] = defaultdict(deque)
    for index, item in enumerate(old):
        places[repr(item)].append(index)
    sources = [same.popleft() if (same := places[repr(item)]) else None for item in new]
    unused = set(range(len(old))).difference(sources)
    sources = [
        index if source is None and index in unused else source for index, source in enumerate(sources)
    ]
    return [
        item if at is None else update_in_place(old[at], item) for at, item in zip(sources, new, strict=True)
    ]
