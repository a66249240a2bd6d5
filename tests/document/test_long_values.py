"""A long list is written in bulk, by the same rules as a short one."""

import json
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from picoflow.document.json_values import to_json_value
from picoflow.errors import InvalidInput
from tests.document import kinds as k

NOON = datetime(2030, 1, 2, 12, tzinfo=UTC)


def outcome(write, *args):
    try:
        return json.dumps(write(*args))
    except InvalidInput as refusal:
        return f"refused: {refusal}"


@pytest.mark.parametrize(
    "item",
    [
        *[1.0, 2**70, 10**5000, float("inf"), "\ud800", NOON, Decimal("1.10"), k.Size.SMALL, k.Colour.RED],
        *[{2, 1}, {1: 1, "1": 2}, {"\ud800": 1}, b"\xff", [[[1]]], [[[[1]]]], {"a": {"b": {"c": {}}}}],
    ],
    ids=lambda item: type(item).__name__,
)
def test_an_item_of_a_long_list_is_written_or_refused_as_that_of_a_short_one(item):
    short, long = (outcome(lambda it: to_json_value(it, "it", 4)[0], [item] * n) for n in (1, 40))
    assert short == long
