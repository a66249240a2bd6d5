"""Comparing the arguments of two calls as the function would get them, and not as they were written."""

from dataclasses import dataclass
from typing import Any, Self

from pydantic import TypeAdapter

from picoflow.document.json_values import first_difference
from picoflow.errors import InvalidInput
from picoflow.flow.signature import Signature

_ANY = TypeAdapter[Any](Any)


@dataclass(frozen=True, eq=False)
class Arguments:
    """The arguments of one call. Two are equal if the function would get equal values from them."""

    as_json: Any
    """They have today's defaults and conversions, or are as they were written if they are not valid."""
    values: dict[str, Any] | None = None
    """What the function would get, or None if it is gone or refuses them."""

    @classmethod
    def of(cls, signature: Signature | None, written: Any) -> Self:
        if signature is None or not isinstance(written, dict):
            return cls(written)
        try:
            values = signature.validate(written)
            return cls(signature.to_stored(values), values)
        except InvalidInput:
            return cls(written)

    @property
    def are_valid(self) -> bool:
        return self.values is not None

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Arguments):
            return NotImplemented
        if _are_same(self.as_json, other.as_json):
            return True
        # Equal values may be stored as different text, as the Decimals 30.5 and 30.50 are. But to Python
        # True equals 1 as well, which the last test rules out.
        return (
            self.are_valid
            and self.values == other.values
            and _are_same(_ANY.dump_python(self.values), _ANY.dump_python(other.values))
        )


def _are_same(one: Any, other: Any) -> bool:
    return first_difference(one, other, "arguments") is None
