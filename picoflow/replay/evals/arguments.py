"""Comparing the arguments of two calls as the function would get them, and not as they were written."""

from collections.abc import Mapping
from typing import Any

from picoflow.document.json_values import first_difference
from picoflow.document.records import Call
from picoflow.errors import InvalidInput
from picoflow.flow.signature import Signature


def validated(signature: Signature, args: Any) -> dict[str, Any] | None:
    """Return the arguments with today's defaults and conversions, or None if the function refuses them."""
    if not isinstance(args, Mapping):
        return None
    try:
        return signature.to_stored(signature.validate(args))
    except InvalidInput:
        return None


def as_today(signature: Signature | None, args: Any) -> Any:
    """Return the arguments as `validated` does, or else as they are."""
    found = validated(signature, args) if signature else None
    return args if found is None else found


def are_same(one: Any, other: Any) -> bool:
    return first_difference(one, other, "arguments") is None


def without(calls: list[Call], others: list[Call]) -> list[Call]:
    """Return the calls that are left when each of `others` has cancelled out one that is the same."""
    left = list(calls)
    for other in others:
        same = [
            i for i, call in enumerate(left) if call.name == other.name and are_same(call.args, other.args)
        ]
        if same:
            del left[same[0]]
    return left
