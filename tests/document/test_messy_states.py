"""After random edits, a tracked state is written or refused exactly as the whole state is."""

import copy
import json
import random
from collections import Counter, OrderedDict, defaultdict, deque
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from typing import Annotated, Any
from uuid import UUID

import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    RootModel,
    SecretStr,
    create_model,
)
from pydantic.alias_generators import to_camel

from picoflow.document.codec import Codec
from picoflow.document.json_values import LONG, has_fields
from picoflow.document.tracked_state import TrackedState, restore
from picoflow.errors import InvalidInput
from tests.document import kinds as k

NOON = datetime(2030, 1, 2, 12, tzinfo=UTC)
Lower = Annotated[str, AfterValidator(str.lower)]


class Tags(dict):
    pass


class Booking(BaseModel):
    guest_name: Lower = Field("kim", alias="guestName")
    nights: Annotated[int, Field(ge=0)] = 1
    price: float | None = None
    notes: dict[str, Any] = {"seen": [1]}


KINDS = [
    (int, lambda n: n),
    (float | None, lambda n: n / 2),
    (Lower, lambda n: f"word {n}"),
    (Annotated[int, BeforeValidator(lambda it: it or 0)], lambda n: n),
    (Decimal, lambda n: Decimal(n) / 4),
    (datetime, lambda n: NOON + timedelta(days=n)),
    (timedelta, lambda n: timedelta(seconds=n)),
    (UUID, lambda n: UUID(int=n)),
    (bytes, lambda n: b"text"),
    (k.Size, lambda n: k.Size.SMALL),
    (Any, lambda n: {"n": [n, None]}),
    (set[int], lambda n: {n, 10, 9}),
    (frozenset[str], lambda n: frozenset("ab")),
    (tuple[int, list[str]], lambda n: (n, ["a"])),
    (deque[int], lambda n: deque([n])),
    (defaultdict[str, list[int]], lambda n: defaultdict(list, a=[n])),
    (OrderedDict[str, int], lambda n: OrderedDict(b=n, a=1)),
    (Counter[str], lambda n: Counter("aab")),
    (Booking, lambda n: Booking(nights=n)),
    (Booking, lambda n: Booking(price=n / 2)),
    (RootModel[list[int]], lambda n: RootModel[list[int]]([n])),
    (k.Page[Booking], lambda n: k.Page[Booking](items=[Booking()] * (2 if n else LONG + 2))),
    (k.Charge | k.Refund, lambda n: k.Charge(amount=n)),
    (k.Cat | k.Dog, lambda n: k.Dog()),
    (k.Aliased, lambda n: k.Aliased(firstName="kim")),
    (k.Card, lambda n: k.Card(number=k.NUMBER)),
    (k.Rounded, lambda n: k.Rounded(price=1.5)),
    (k.Hidden, lambda n: k.Hidden()),
    (k.Private, lambda n: k.Private()),
    (k.Blob, lambda n: k.Blob(data=b"\xff")),
    (k.Open, lambda n: k.Open(more=[n])),
    (k.Point, k.Point),
    (k.Pair, lambda n: k.Pair(n, "a")),
    (k.Line, lambda n: {"entry": k.Charge(amount=n)}),
]
"""Declared types, each with a way to make its value number `n`."""
KEYS = [(str, str), (int, int), (Lower, "key {}".format), (date, lambda n: NOON.date() + timedelta(days=n))]
STRAYS = [
    *[None, True, 1, 1.0, -1, 1.25, 2**70, float("nan"), float("inf"), "1", "KEY 1", "\ud800", b"\xff"],
    *[Decimal("0.250"), NOON.astimezone(timezone(timedelta(hours=1))), NOON.replace(tzinfo=None)],
    *[(1, 2), {2, 1}, [], {}, Tags(a=[1]), OrderedDict(a=1), {"nights": 2}, {1: 1, "1": 2}],
    *[k.Refund(amount=1), k.Tip(amount=1), k.Spot(1), k.Cat(), k.Colour.RED, SecretStr("x"), bytearray()],
]
"""Values that code might put anywhere."""
CONFIGS = [{}, {}, {"alias_generator": to_camel}, {"extra": "allow"}, {"str_strip_whitespace": True}]


def random_field(rng):
    kind, make = rng.choice(KINDS)
    key, make_key = rng.choice(KEYS)
    numbers = range(rng.choice([2, LONG + 4, LONG + 4]))
    return rng.choice(
        [
            (kind, make(0)),
            (list[kind], [make(n) for n in numbers]),
            (list[kind] | None, [make(n) for n in numbers]),
            (Annotated[list[kind], Field(max_length=len(numbers))], [make(n) for n in numbers]),
            (dict[key, kind], {make_key(n): make(n) for n in numbers}),
        ]
    )


def random_state(rng):
    class Base(BaseModel):
        model_config = ConfigDict(**rng.choice(CONFIGS))
        _scratch: list[Any] = PrivateAttr(default_factory=list)

    inner = create_model("Inner", its_own=random_field(rng))
    return create_model("State", __base__=Base, first_part=random_field(rng), inner=(inner, inner()))


def holders_on_a_path(value, rng):
    """Yield the mutable containers on a random way down from the value."""
    if has_fields(value):
        for hidden in ("__pydantic_private__", "__pydantic_extra__"):
            if getattr(value, hidden, None):
                yield getattr(value, hidden)
        value = vars(value)
    if isinstance(value, list | deque | set | dict):
        yield value
    if isinstance(value, list | deque | tuple | dict) and value:
        yield from holders_on_a_path(
            rng.choice([*(value.values() if isinstance(value, dict) else value)]), rng
        )


def edit(state, rng):
    """Make one change in place, and return a function that undoes it."""
    holder = rng.choice(list(holders_on_a_path(state, rng)))
    before, stray = copy.copy(holder), copy.deepcopy(rng.choice(STRAYS))
    with suppress(IndexError, TypeError):  # The container is empty, or the value cannot be hashed.
        if isinstance(holder, set):
            holder.add(rng.choice([stray, 77]))
        elif isinstance(holder, dict):
            edit_dict(holder, stray, rng)
        else:
            edit_sequence(holder, stray, rng)

    def undo():
        holder.clear()
        (holder.update if isinstance(holder, dict | set) else holder.extend)(before)

    return undo


def edit_dict(holder, stray, rng):
    key, other = rng.choice([*holder]), rng.choice([*holder.values()])
    way = rng.randrange(4 if len(holder) > LONG else 3)
    if way == 0:
        holder[key] = holder.pop(key)
    elif way == 1:
        holder[key] = rng.choice([other, copy.copy(holder[key])])
    else:
        holder[key if way == 2 else stray] = stray if way == 2 else other


def edit_sequence(holder, stray, rng):
    other = rng.choice(holder)
    way, item = rng.randrange(4), rng.choice([stray, other, copy.deepcopy(other)])
    if way == 0:
        del holder[0]
    elif way == 1:
        holder.append(item)
    elif way == 2:
        holder.reverse()
    else:
        holder[rng.randrange(len(holder))] = item


def outcome(write, *args):
    try:
        return json.dumps(write(*args))
    except InvalidInput as refusal:
        return f"refused: {refusal}"


@pytest.mark.parametrize("seed", range(4))
def test_every_dump_of_an_edited_state_is_that_of_the_whole_state(seed):
    rng, seen = random.Random(seed), Counter()
    for _ in range(15):
        model = random_state(rng)
        codec = Codec(model, is_state=True)
        ways = [("dump", codec.encode_unchecked), ("dump_storable", codec.encode)]
        ways += [("dump_validated", codec.encode_validated)] * 2
        try:
            stored = codec.encode_validated(model(), "state")
        except InvalidInput:  # One field needs pydantic's JSON mode, which masks the other.
            continue
        text, state = json.dumps(stored), TrackedState(model, stored, "state")
        assert json.dumps(state.dump_validated(64)) == text
        assert state.value == restore(model, stored, "state")
        for _ in range(10):
            undo, (way, whole) = edit(state.value, rng), rng.choice(ways)
            found = outcome(getattr(state, way), 64)
            assert found == outcome(whole, state.value, "state")
            seen["refused" if found.startswith("refused") else "same" if found == text else "changed"] += 1
            if found.startswith("refused") or rng.random() < 0.2:
                undo()
        assert json.dumps(stored) == text
    assert min(seen["refused"], seen["changed"]) > 10
