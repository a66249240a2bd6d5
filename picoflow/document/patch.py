"""JSON Patch (RFC 6902) between two values.

The order of an object's keys is part of its value. A key that is added goes last, and so does one that is
moved to its own path. To any other reader of JSON Patch, such a move changes nothing.
"""

import copy
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

Patch = list[dict[str, Any]]

_MISSING_PATH_ERRORS = (LookupError, TypeError, ValueError)


def diff(old: Any, new: Any, path: str = "") -> Patch:
    """Return the patch from `old` to `new`. Parts that they share are skipped, so small changes are cheap.

    `path` is where the two values are in the document that the patch will be applied to.
    """
    patch: Patch = []
    _diff(old, new, path, "replace", patch)
    return patch


def _diff(old: Any, new: Any, path: str, op: str, patch: Patch) -> None:
    if type(old) is not type(new):
        patch.append(_operation(op, path, new))
    elif type(new) is dict:
        # Each `in` test consumes this iterator, so it finds only the keys that have kept their order.
        remaining = iter(old)
        for key, value in new.items():
            in_order = key in remaining
            if key not in old:
                patch.append(_operation("add", _child_path(path, key), value))
                continue
            if old[key] is not value:
                _diff(old[key], value, _child_path(path, key), "add", patch)
            if not in_order:
                patch.append({"op": "move", "from": _child_path(path, key), "path": _child_path(path, key)})
        patch.extend({"op": "remove", "path": _child_path(path, key)} for key in old if key not in new)
    elif type(new) is list:
        for index, (before, after) in enumerate(zip(old, new, strict=False)):
            if before is not after:
                _diff(before, after, f"{path}/{index}", "replace", patch)
        patch.extend(_operation("add", f"{path}/{index}", new[index]) for index in range(len(old), len(new)))
        patch.extend({"op": "remove", "path": f"{path}/{i}"} for i in reversed(range(len(new), len(old))))
    elif isinstance(new, BaseModel):
        _diff(vars(old), vars(new), path, op, patch)
    elif old != new:
        patch.append(_operation(op, path, new))


def _operation(op: str, path: str, value: Any) -> dict[str, Any]:
    return {"op": op, "path": path, "value": value if type(value) is int else to_jsonable_python(value)}


def _child_path(path: str, key: str) -> str:
    return f"{path}/{key.replace('~', '~0').replace('/', '~1')}"


def is_reordering(operation: dict[str, Any]) -> bool:
    """Return whether this operation only sends a key to the end of its object."""
    return bool(operation["op"] == "move" and operation["from"] == operation["path"])


def apply(value: Any, patch: Patch) -> Any:
    """Return the value after the patch, or raise `ValueError` if the patch does not fit it.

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
        except (jsonpatch.JsonPatchException, jsonpatch.JsonPointerException, *_MISSING_PATH_ERRORS) as error:
            raise ValueError(
                f"operation {index} has an unknown `op`, or a `path` that is not there"
            ) from error
    return value


def _copied_along(value: Any, path: list[str]) -> Any:
    """Copy each container on the way to `path`, so that changing them leaves the original as it was."""
    value = copy.copy(value)
    if len(path) > 1:
        key = int(path[0]) if isinstance(value, list) else path[0]
        value[key] = _copied_along(value[key], path[1:])
    return value
