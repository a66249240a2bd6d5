"""JSON Patch (RFC 6902) between two values.

The order of an object's keys is part of its value. A key that is added goes last, and so does one that is
moved to its own path. To any other reader of JSON Patch, such a move changes nothing.
"""

import copy
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

Patch = list[dict[str, Any]]

_NOT_THERE = (LookupError, TypeError, ValueError)


def diff(old: Any, new: Any) -> Patch:
    """The patch from `old` to `new`. Shared parts are skipped unread, so a commit costs what it changed."""
    patch: Patch = []
    _diff(old, new, "", "replace", patch)
    return patch


def _diff(old: Any, new: Any, path: str, op: str, patch: Patch) -> None:
    if type(old) is not type(new):
        patch.append(_put(op, path, new))
    elif type(new) is dict:
        remaining = iter(old)  # Each search uses it up, so only keys that kept their order are found.
        for key, value in new.items():
            in_order = key in remaining
            if key not in old:
                patch.append(_put("add", _member(path, key), value))
                continue
            if old[key] is not value:
                _diff(old[key], value, _member(path, key), "add", patch)
            if not in_order:
                patch.append({"op": "move", "from": _member(path, key), "path": _member(path, key)})
        patch.extend({"op": "remove", "path": _member(path, key)} for key in old if key not in new)
    elif type(new) is list:
        for index, (before, after) in enumerate(zip(old, new, strict=False)):
            if before is not after:
                _diff(before, after, f"{path}/{index}", "replace", patch)
        patch.extend(_put("add", f"{path}/{index}", new[index]) for index in range(len(old), len(new)))
        patch.extend({"op": "remove", "path": f"{path}/{i}"} for i in reversed(range(len(new), len(old))))
    elif isinstance(new, BaseModel):
        _diff(vars(old), vars(new), path, op, patch)
    elif old != new:
        patch.append(_put(op, path, new))


def _put(op: str, path: str, value: Any) -> dict[str, Any]:
    return {"op": op, "path": path, "value": value if type(value) is int else to_jsonable_python(value)}


def _member(path: str, key: str) -> str:
    return f"{path}/{key.replace('~', '~0').replace('/', '~1')}"


def is_reordering(operation: dict[str, Any]) -> bool:
    """Whether this operation only sends a key to the end of its object."""
    return bool(operation["op"] == "move" and operation["from"] == operation["path"])


def apply(value: Any, patch: Patch) -> Any:
    """The value after the patch. Raises `ValueError` if the patch does not fit.

    Neither argument is changed. The result shares with `value` the parts that the patch left alone.
    """
    import jsonpatch

    for index, operation in enumerate(to_jsonable_python(patch)):
        try:
            for pointer in operation.keys() & {"path", "from"}:
                value = _copied_along(value, jsonpatch.JsonPointer(operation[pointer]).parts)
            value = jsonpatch.apply_patch(value, [operation], in_place=True)
            if is_reordering(operation):
                parent, key = jsonpatch.JsonPointer(operation["path"]).to_last(value)
                if isinstance(parent, dict):
                    parent[key] = parent.pop(key)
        except (jsonpatch.JsonPatchException, jsonpatch.JsonPointerException, *_NOT_THERE) as error:
            raise ValueError(
                f"operation {index} has an unknown `op`, or a `path` that is not there"
            ) from error
    return value


def _copied_along(value: Any, path: list[str]) -> Any:
    """The value with a new copy of each container that leads to `path`, so that these may be changed."""
    value = copy.copy(value)
    if len(path) > 1:
        key = int(path[0]) if isinstance(value, list) else path[0]
        value[key] = _copied_along(value[key], path[1:])
    return value
