"""JSON Patch (RFC 6902) between two values.

The order of an object's keys is part of its value. A key that is added goes last, and so does one that is
moved to its own path. To any other reader of JSON Patch, such a move changes nothing.

A patch is never larger than the one operation that writes the new value whole, except as `_NEVER_WHOLE` says.
"""

import copy
import re
from itertools import compress, count
from operator import is_not
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json, to_jsonable_python

from picoflow.document.alignment import common_runs

Patch = list[dict[str, Any]]

_MISSING_PATH_ERRORS = (LookupError, TypeError, ValueError)
_NEVER_WHOLE = re.compile("(/step_states)?(/[^/]*)?")
"""The root, its members and each step's state. Readers of patches tell by path which field has changed."""


def diff(old: Any, new: Any, path: str = "", *, slack: int = 0) -> Patch:
    """Return the patch from `old` to `new`. Parts that they share are skipped, so small changes are cheap.

    `path` is where the two values are in the document that the patch will be applied to. A list or an object
    is written whole if its changes would take more bytes than that, by more than `slack`.
    """
    return _diff(old, new, path, "replace", slack)


def same(old: Any, new: Any) -> bool:
    """Return whether two values are the same JSON. To `==`, 1 is 1.0 and True, and keys have no order."""
    return old is new or (old == new and to_json(old) == to_json(new))


def _diff(old: Any, new: Any, path: str, op: str, slack: int) -> Patch:
    if type(old) is not type(new):
        return [_operation(op, path, new)]
    if isinstance(new, BaseModel):
        changes = _diff_objects(vars(old), vars(new), path, slack)
    elif type(new) is dict:
        changes = _diff_objects(old, new, path, slack)
    elif type(new) is list:
        changes = _diff_lists(old, new, path, slack)
    else:
        return [] if old == new else [_operation(op, path, new)]
    if not changes or _NEVER_WHOLE.fullmatch(path):
        return changes
    room = len(to_json(changes)) - len(to_json([_operation(op, path, 0)])) + len("0") - slack
    if not _is_smaller(new, room):
        return changes
    whole = _operation(op, path, new)
    if any(is_reordering(each) or holds_reordering(each) for each in changes):
        whole["op"] = whole.pop("op")
    return [whole]


def _diff_objects(old: dict[str, Any], new: dict[str, Any], path: str, slack: int) -> Patch:
    patch: Patch = []
    # Each `in` test consumes this iterator, so it finds only the keys that have kept their order.
    remaining = iter(old)
    for key, value in new.items():
        in_order = key in remaining
        if key not in old:
            patch.append(_operation("add", _child_path(path, key), value))
            continue
        if old[key] is not value and not same(old[key], value):
            patch += _diff(old[key], value, _child_path(path, key), "add", slack)
        if not in_order:
            patch.append({"op": "move", "from": _child_path(path, key), "path": _child_path(path, key)})
    return patch + [{"op": "remove", "path": _child_path(path, key)} for key in old if key not in new]


def _diff_lists(old: list[Any], new: list[Any], path: str, slack: int) -> Patch:
    """Work from the start, so that the items before each operation are already those of `new`."""
    patch: Patch = []
    at_old = at_new = 0
    for run in common_runs(old, new):
        removed, added = old[at_old : run.old], new[at_new : run.new]
        patch += _diff_pairs(removed, added, path, at_new, slack)
        patch += [
            _operation("add", f"{path}/{at_new + i}", added[i]) for i in range(len(removed), len(added))
        ]
        patch += [
            {"op": "remove", "path": f"{path}/{at_new + i}"}
            for i in reversed(range(len(added), len(removed)))
        ]
        at_old, at_new = run.old + run.length, run.new + run.length
        patch += _diff_pairs(old[run.old : at_old], new[run.new : at_new], path, run.new, slack)
    return patch


def _diff_pairs(old: list[Any], new: list[Any], path: str, start: int, slack: int) -> Patch:
    """Compare the items that are at the same place in two stretches of a list."""
    distinct = list(compress(count(), map(is_not, old, new)))
    if not distinct or same([old[i] for i in distinct], [new[i] for i in distinct]):
        return []
    changed = [i for i in distinct if not same(old[i], new[i])]
    return [each for i in changed for each in _diff(old[i], new[i], f"{path}/{start + i}", "replace", slack)]


def _is_smaller(value: Any, limit: int) -> bool:
    """Return whether the value's JSON is under `limit` bytes, without writing out one that is far larger."""
    at_least, unread = 0, [value]
    while unread and at_least < limit:
        part = unread.pop()
        if type(part) in (str, list, dict):
            at_least += len(part)
            if type(part) is not str and at_least < limit:
                unread += part.values() if type(part) is dict else part
    return at_least < limit and len(to_json(value)) < limit


def _operation(op: str, path: str, value: Any) -> dict[str, Any]:
    return {"op": op, "path": path, "value": value if type(value) is int else to_jsonable_python(value)}


def _child_path(path: str, key: str) -> str:
    return f"{path}/{key.replace('~', '~0').replace('/', '~1')}"


def is_reordering(operation: dict[str, Any]) -> bool:
    """Return whether this operation only sends a key to the end of its object."""
    return bool(operation["op"] == "move" and operation["from"] == operation["path"])


def holds_reordering(operation: dict[str, Any]) -> bool:
    """Return whether this operation writes a value whole in place of changes that reordered keys within it.

    The mark of that is that `op` is its last member. An editor that sorts keys destroys the order in the
    value, and so it is right that it also destroys the mark.
    """
    return "value" in operation and next(reversed(operation)) == "op"


def apply(value: Any, patch: Patch) -> Any:
    """Return the value after the patch, or raise `ValueError` if the patch does not fit it.

    Neither argument is changed. The result shares with `value` the parts that the patch left alone.
    """
    import jsonpatch

    copies: dict[int, Any] = {}
    for index, operation in enumerate(to_jsonable_python(patch)):
        try:
            for pointer in operation.keys() & {"path", "from"}:
                value = _copied_along(value, jsonpatch.JsonPointer(operation[pointer]).parts, copies)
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


def _copied_along(value: Any, path: list[str], copies: dict[int, Any]) -> Any:
    """Copy each container on the way to `path`, so that changing them leaves the original as it was.

    `copies` holds the copies made so far, by their ids, so that a long patch copies each container once.
    """
    if id(value) not in copies:
        value = copy.copy(value)
        copies[id(value)] = value
    if len(path) > 1:
        key = int(path[0]) if isinstance(value, list) else path[0]
        value[key] = _copied_along(value[key], path[1:], copies)
    return value
