"""Writing only what changed in a state gives what writing all of it gives, and refuses the same."""

import json
import random
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from typing import Annotated, Any
from uuid import uuid4

import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    PrivateAttr,
    create_model,
    field_serializer,
    field_validator,
    model_validator,
)

from picoflow.document.codec import Codec
from picoflow.document.json_values import to_json_value
from picoflow.document.tracked_state import TrackedState
from picoflow.errors import InvalidInput
from tests.document import kinds as k

NOON = datetime(2030, 1, 2, 12, tzinfo=UTC)


class Item(BaseModel):
    n: int = 1
    price: float | None = None
    exact: Decimal = Decimal("1.0")
    at: datetime = NOON
    entry: k.Charge | k.Refund = k.Charge(amount=1)
    point: k.Point = Field(default_factory=lambda: k.Point(1))
    loose: dict[str, Any] = {"a": 1, "b": [1]}
    word: Annotated[str, AfterValidator(str.lower)] = ""


class Lookalike(Item):
    pass


class Cart(BaseModel):
    items: list[Item] = Field(default_factory=lambda: [Item(n=n) for n in range(40)])


class Shop(BaseModel):
    cart: Cart = Field(default_factory=Cart)
    by_id: dict[int, list[int]] = {n: [n] for n in range(40)}
    flags: dict[str, bool] = {str(n): True for n in range(40)}
    text: str = "long"
    corner: k.Point = Field(default_factory=lambda: k.Point(1))
    _scratch: int = 0


class Untidy(Shop):
    """Its JSON does not hold everything, so reading it proves nothing about writing it."""

    hidden: list[k.Hidden] = [k.Hidden()]
    private: k.Private = k.Private()


def setting(name, value):
    return lambda shop, item: setattr(item, name, value)


CHANGES = {
    "nothing": lambda shop, item: None,
    "a number": setting("n", 99),
    "True for 1": lambda shop, item: item.loose.update(a=True),
    "a wrong type": setting("n", "many"),
    "an int for a float": setting("price", 3),
    "NaN, which pydantic writes as null": setting("price", float("nan")),
    "an equal Decimal": setting("exact", Decimal("1.00")),
    "the same instant": setting("at", NOON.astimezone(timezone(timedelta(hours=1)))),
    "a class with the same JSON": setting("entry", k.Refund(amount=1)),
    "a class changed in place": lambda shop, item: object.__setattr__(item, "__class__", Lookalike),
    "text that is tidied": setting("word", "LOUD"),
    "inside a dataclass": lambda shop, item: setattr(item.point, "x", 2),
    "deep inside": lambda shop, item: item.loose["b"].append((1, 2)),
    "the last key renamed": lambda shop, item: item.loose.update(c=item.loose.pop(list(item.loose)[-1])),
    "a sliding window": lambda shop, item: (shop.cart.items.pop(0), shop.cart.items.append(Item(n=-1))),
    "the last item removed": lambda shop, item: shop.cart.items.pop(),
    "one item twice": lambda shop, item: shop.cart.items.append(item),
    "a dict for a model": lambda shop, item: shop.cart.items.append({"n": 5}),
    "a new list": lambda shop, item: setattr(shop.cart, "items", shop.cart.items[::-1]),
    "a tuple for a list": lambda shop, item: setattr(shop, "by_id", {1: (1,)}),
    "a new holder": lambda shop, item: setattr(shop, "cart", Cart(items=[item, item])),
    "a dict's value": lambda shop, item: next(iter(shop.by_id.values())).__iadd__([0]),
    "a dict's order": lambda shop, item: shop.by_id.update({1: shop.by_id.pop(1)}),
    "a wrong key for a known value": lambda shop, item: shop.by_id.update(x=shop.by_id[1]),
    "a key that collides": lambda shop, item: shop.flags.update({1: True}),
    "a string": lambda shop, item: setattr(shop, "text", shop.text + "\ud800"),
    "an empty string": lambda shop, item: setattr(shop, "text", ""),
    "scratch space": lambda shop, item: setattr(shop, "_scratch", 1),
}
UNTIDY_CHANGES = {
    "an excluded field": lambda shop, item: setattr(shop.hidden[0], "note", "x"),
    "a private attribute": lambda shop, item: setattr(shop.private, "_account", "x"),
}


def tracked(model):
    return TrackedState(model, Codec(model, is_state=True).encode_unchecked(model(), "state"), "state")


def outcome(write, *args):
    try:
        return json.dumps(write(*args))
    except InvalidInput as refusal:
        return f"refused: {refusal}"


def agrees_with_the_whole(state, ways=("dump", "dump_storable", "dump_validated")):
    """Compare each way of dumping with the codec's, and return the last outcome."""
    codec = Codec(state.model, is_state=True)
    whole = {"dump": codec.encode_unchecked, "dump_storable": codec.encode}
    for way in ways:
        found = outcome(getattr(state, way), 12)
        assert found == outcome(whole.get(way, codec.encode_validated), state.value, "state", 12)
    return found


@pytest.mark.parametrize("change", CHANGES)
def test_each_change_is_written_or_refused_as_in_the_whole_state(change):
    state = tracked(Shop)
    CHANGES[change](state.value, state.value.cart.items[18])
    agrees_with_the_whole(state)


@pytest.mark.parametrize("checked_before", [False, True])
@pytest.mark.parametrize("change", UNTIDY_CHANGES)
def test_a_change_that_json_does_not_show_is_refused(change, checked_before):
    state = tracked(Untidy)
    if checked_before:
        state.dump_validated(64)
    UNTIDY_CHANGES[change](state.value, None)
    assert "would not come back equal" in agrees_with_the_whole(state)


def test_a_series_of_changes_and_dumps_agrees_with_the_whole_state():
    rng, accepted = random.Random(3), 0
    ways, changes = ["dump", "dump_storable", "dump_validated"], list(CHANGES)
    for _ in range(8):
        state = tracked(rng.choice([Shop, Shop, Untidy]))
        for change in rng.sample(changes, 5):
            item = rng.choice([each for each in state.value.cart.items if isinstance(each, Item)])
            try:
                CHANGES[change](state.value, item)
            except (AttributeError, LookupError):  # An earlier change took away what this one needs.
                continue
            accepted += not agrees_with_the_whole(state, [rng.choice(ways)]).startswith("refused")
    assert accepted > 15


def test_a_state_that_contains_itself_is_refused():
    state = tracked(Shop)
    loose = state.value.cart.items[0].loose
    loose.update(me=loose, again=loose)
    with pytest.raises(InvalidInput):
        state.dump_validated(6)


@pytest.mark.parametrize("way", ["dump", "dump_storable", "dump_validated"])
def test_a_state_stored_under_a_higher_limit_on_depth_is_refused_though_no_code_touched_it(way):
    assert getattr(tracked(Shop), way)(6)
    with pytest.raises(InvalidInput, match=r"items\[0\]\.loose\.b is nested deeper"):
        getattr(tracked(Shop), way)(5)


def test_a_set_that_was_stored_in_another_order_is_written_sorted():
    state = TrackedState(create_model("State", ids=(set[int], set())), {"ids": [9, 10]}, "state")
    assert state.dump_validated(64) == {"ids": to_json_value({9, 10}, "ids")} != state.stored


FORTY = list(range(40))
"""Enough items for a list to be written a few at a time, unless a rule sees all of them."""


def at_most_forty(items):
    assert len(items) <= 40
    return items


class Forty(BaseModel):
    items: list[int] = FORTY


class ByModelValidator(Forty):
    @model_validator(mode="after")
    def _check(self):
        return at_most_forty(self.items) and self


class ByPostInit(Forty):
    _scratch: int = 0

    def model_post_init(self, context):
        at_most_forty(self.items)


class ByInit(Forty):
    def __init__(self, **fields):
        super().__init__(**fields)
        at_most_forty(self.items)


class ByNeighbour(Forty):
    other: int = 0

    @field_validator("other")
    @classmethod
    def _check(cls, value, info):
        return at_most_forty(info.data["items"]) and value


class BySerialiser(Forty):
    extra: int = 0

    @field_serializer("extra")
    def _count(self, value):
        return max(0, len(self.items) - 40)


@pytest.mark.parametrize(
    "model",
    [
        create_model("ByConstraint", items=(list[int], Field(FORTY, max_length=40))),
        create_model("ByValidator", items=(Annotated[list[int], AfterValidator(at_most_forty)], FORTY)),
        ByModelValidator,
        ByPostInit,
        ByInit,
        ByNeighbour,
        BySerialiser,
    ],
)
@pytest.mark.parametrize("nested", [False, True])
def test_a_rule_about_a_whole_list_is_given_the_whole_list(model, nested):
    state = tracked(create_model("Outer", inner=(model, model())) if nested else model)
    inner = state.value.inner if nested else state.value
    state.dump_validated(64)
    inner.items.append(40)
    assert agrees_with_the_whole(state).startswith("refused")


class Stamped(BaseModel):
    _id: str = PrivateAttr(default_factory=lambda: uuid4().hex)


@pytest.mark.parametrize(
    "field",
    [
        (str, Field(default_factory=lambda: uuid4().hex, exclude=True)),
        (Stamped, Stamped()),
        (Annotated[int, AfterValidator(lambda cents: cents * 100)], 5),
    ],
)
def test_a_state_that_changes_on_every_reading_is_refused_though_no_code_touched_it(field):
    with pytest.raises(InvalidInput, match=r"state\.it"):
        tracked(create_model("State", it=field)).dump_validated(64)


def test_a_change_made_while_the_state_is_being_written_is_not_remembered(monkeypatch):
    state, real = tracked(Shop), Codec.encode_twice
    item = state.value.cart.items[0]

    def as_another_thread_might(*args):
        item.n = 7
        return real(*args)

    item.n = 5
    with monkeypatch.context() as patched:
        patched.setattr(Codec, "encode_twice", as_another_thread_might)
        state.dump_validated(64)
    item.n = 5
    assert state.dump_validated(64)["cart"]["items"][0]["n"] == 5
