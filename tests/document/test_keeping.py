"""A value that code gets back typed comes back equal and of its class, or is refused by its path."""

import threading
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any
from uuid import UUID

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import (
    AfterValidator,
    Base64Bytes,
    Base64Str,
    BaseModel,
    HttpUrl,
    PlainSerializer,
    PrivateAttr,
    RootModel,
    SecretStr,
    create_model,
)

from picoflow import Flow, TurnFailed, say
from picoflow.document.codec import Codec
from picoflow.errors import InvalidInput
from tests.document import kinds as k
from tests.kit import replay_here

INTS, TEXT = st.integers(-3, 2**70), st.sampled_from(["", "a", "1", "é\0"])
CHARGES, REFUNDS = st.builds(k.Charge, amount=INTS), st.builds(k.Refund, amount=INTS)
DECIMALS = st.decimals(-9, 9, places=2)

SAFE = [
    (int, INTS),
    (str, TEXT),
    (float, st.floats(allow_nan=False, allow_infinity=False)),
    (Decimal, DECIMALS),
    (UUID, st.uuids()),
    (datetime, st.datetimes(timezones=st.just(UTC))),
    (timedelta, st.timedeltas(timedelta(-9), timedelta(9))),
    (Path, st.just(Path("a/b"))),
    (HttpUrl, st.just(HttpUrl("https://example.com/a"))),
    (k.Size, st.sampled_from(k.Size)),
    (set[str], st.sets(TEXT)),
    (frozenset[k.Charge], st.frozensets(CHARGES, max_size=3)),
    (dict[int, str], st.dictionaries(INTS, TEXT, max_size=3)),
    (dict[k.Colour, int], st.dictionaries(st.sampled_from(k.Colour), INTS)),
    (k.Cat | k.Dog, st.builds(k.Cat) | st.builds(k.Dog)),
    (k.Card, st.builds(k.Card, number=st.just(k.NUMBER))),
    (k.Slip, st.builds(k.Slip, st.just(k.NUMBER))),
    (k.Aliased, st.builds(k.Aliased, firstName=TEXT)),
    (k.Pair, st.builds(k.Pair, INTS, TEXT)),
    (k.Page[int], st.builds(k.Page[int], items=st.lists(INTS, max_size=2))),
    (RootModel[list[int]], st.builds(RootModel[list[int]], st.lists(INTS, max_size=2))),
]
RISKY = [
    (k.Charge | k.Refund, CHARGES | REFUNDS),
    (k.Charge, CHARGES | st.builds(k.Tip, amount=INTS)),
    (set[k.Charge | k.Refund], st.sets(CHARGES | REFUNDS, max_size=3)),
    (k.Point, st.builds(k.Point, INTS) | st.builds(k.Spot, INTS)),
    (k.Line, st.fixed_dictionaries({"entry": CHARGES | REFUNDS})),
    (str | Decimal, TEXT | DECIMALS),
    (str | k.Colour, TEXT | st.sampled_from(k.Colour)),
    (list[int] | tuple[int, ...], st.just([1]) | st.just((1,))),
    (dict[int | str, int], st.dictionaries(INTS | TEXT, INTS, max_size=2)),
    (dict[k.Size, int], st.dictionaries(st.sampled_from(k.Size), INTS)),
    (dict[str, int] | k.Point, st.builds(k.Point, INTS) | st.just({"x": 1})),
    (k.Rounded, st.builds(k.Rounded, price=st.sampled_from([1.5, 1.55]))),
    (dict[Annotated[str, PlainSerializer(str.upper)], int], st.dictionaries(TEXT, INTS)),
    (k.Hidden, st.builds(k.Hidden, note=TEXT)),
    (k.Private, st.builds(k.Private.of, TEXT)),
    (SecretStr, st.builds(SecretStr, TEXT)),
    (bytes, st.binary(max_size=4)),
    (Base64Bytes, st.binary(max_size=4)),
    (k.Blob, st.builds(k.Blob, data=st.binary(max_size=4))),
]


def containers(inner):
    def around(pair):
        kind, values = pair
        holder = create_model("Holder", held=(kind, ...))
        return st.sampled_from(
            [
                (list[kind], st.lists(values, max_size=2)),
                (tuple[int, kind], st.tuples(INTS, values)),
                (deque[kind], st.lists(values, max_size=2).map(deque)),
                (dict[str, kind], st.dictionaries(TEXT, values, max_size=2)),
                (kind | None, values | st.none()),
                (holder, values.map(lambda value: holder.model_construct(held=value))),
            ]
        )

    return inner.flatmap(around)


def typed_values(leaves):
    kinds = st.recursive(st.sampled_from(leaves), containers, max_leaves=3)
    return kinds.flatmap(lambda pair: st.tuples(st.just(pair[0]), pair[1]))


def classes(value):
    """The class of every part, found without the code under test."""
    if isinstance(value, dict):
        return type(value), [(classes(key), classes(item)) for key, item in value.items()]
    if isinstance(value, set | frozenset):
        return type(value), {item: classes(item) for item in value}
    if isinstance(value, list | tuple | deque):
        return type(value), [classes(item) for item in value]
    return type(value), classes(vars(value)) if isinstance(value, BaseModel | k.Point) else None


WAYS = st.sampled_from(["encode", "encode_validated", "encode_result"])


@settings(max_examples=300)
@given(typed_values(SAFE), WAYS)
def test_what_json_can_hold_is_never_refused(typed, way):
    codec, value = Codec(typed[0]), typed[1]
    back = codec.decode(getattr(codec, way)(value, "it"))
    assert (back, classes(back)) == (value, classes(value))


@settings(max_examples=600)
@given(typed_values(RISKY), WAYS)
def test_anything_else_comes_back_equal_or_is_refused(typed, way):
    codec, value = Codec(typed[0]), typed[1]
    try:
        stored = getattr(codec, way)(value, "it")
    except InvalidInput as refusal:
        assert str(refusal).startswith("it")
        return
    if codec.accepts(stored):
        back = codec.decode(stored)
        assert (back, classes(back)) == (value, classes(value))


@pytest.mark.parametrize("way", ["encode", "encode_validated", "encode_result"])
@pytest.mark.parametrize(
    ("kind", "value"),
    [(Base64Bytes, b"\x00"), (Base64Bytes, b"aGk="), (Base64Str, "?!"), (list[Base64Str], ["aGk=", ""])],
)
def test_a_value_that_its_type_would_misread_as_encoded_comes_back_equal(kind, value, way):
    codec = Codec(kind)
    assert codec.decode(getattr(codec, way)(value, "it")) == value


def carrying(kind, value, route):
    """A flow that sends the value one way, and the list of what its code gets at the other end."""
    flow, got = Flow("f", state=create_model("State", it=(kind | None, None))), []

    @flow.tool
    def take(ctx, it: kind):
        got.append(it)

    @flow.tool
    def give(ctx) -> kind:
        return value

    @flow.tool
    def assign(ctx):
        ctx.state.it = value

    @flow.effect
    def post(ctx, it: kind):
        got.append(it)

    @flow.effect
    def fetch(ctx) -> kind:
        return value

    @fetch.on_outcome
    def fetched(ctx, outcome):
        got.extend([outcome.result] if outcome.action.result_whole else [])

    @flow.on_event("news")
    def news(ctx, it: kind):
        got.append(it)

    @flow.logic
    async def only(ctx):
        if ctx.message == "read":
            got.extend([] if ctx.state.it is None else [ctx.state.it])
        elif route == "state":
            ctx.state.it = value
        elif route == "state from a tool":
            await ctx.call(assign)
        elif route == "call":
            await ctx.call(take, value)
        elif route == "result":
            got.append(await ctx.call(give))
        elif route != "event":
            ctx.propose(*((post, value) if route == "propose" else (fetch,)))
        return say("ok")

    return flow, got


async def send(engine, value, route):
    await engine.run("f", "write", session_id="s")
    if route == "event":
        await engine.send("s", "news", value)
    await engine.run("f", "read", session_id="s")


ROUTES = ["state", "state from a tool", "call", "result", "propose", "event", "outcome"]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        (k.Card, k.Card(number=k.NUMBER), ...),
        (k.Blob, k.Blob(data=b"\xff\x00", tags={"b", "a"}), ...),
        (list[k.Blob], [k.Blob(data=b"abcd")], ...),
        (dict[int, k.Pair], {2: k.Pair(1, "a"), 1: k.Pair(2, "b")}, ...),
        (k.Aliased, k.Aliased(firstName="Kim"), ...),
        (set[k.Charge], {k.Charge(amount=1), k.Charge(amount=2)}, ...),
        (float, 5, 5.0),
        (k.Charge, {"amount": "5"}, k.Charge(amount=5)),
        (Annotated[str, AfterValidator(str.lower)], "Kim", "kim"),
        (dict[str, Any], {"a": (Decimal(1), k.Point(1), {2: 3})}, {"a": ["1", {"x": 1}, {"2": 3}]}),
    ],
)
async def test_a_value_arrives_by_every_route(engines, kind, value, expected, route):
    flow, got = carrying(kind, value, route)
    engine = engines(flow)
    await send(engine, value, route)
    expected = value if expected is ... else expected
    assert (got, classes(got)) == ([expected], classes([expected]))
    assert (await replay_here(flow, await engine.get("s"))).status == "same"


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("kind", "value", "place"),
    [
        (list[k.Charge | k.Refund], [k.Refund(amount=5)], "[0] is of type Refund"),
        (k.Charge, k.Tip(amount=5), " is of type Tip"),
        (k.Rounded, k.Rounded(price=1.55), ".price would not"),
        (k.Hidden, k.Hidden(note="x"), ".note would not"),
        (dict[str, bytes], {"a": b"\xff"}, ".a is bytes"),
    ],
)
async def test_a_value_that_would_change_never_arrives(engines, kind, value, place, route):
    flow, got = carrying(kind, value, route)
    engine = engines(flow)
    if route == "outcome":
        await send(engine, value, route)
        (action,) = (await engine.get("s")).actions
        assert (action.status, action.result_whole) == ("succeeded", False)
        assert place in action.reason
    else:
        with pytest.raises(InvalidInput if route == "event" else TurnFailed) as refused:
            await send(engine, value, route)
        assert place in str(refused.value)
    assert got == []
    assert (await replay_here(flow, await engine.get("s"))).status == "same"


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        (dict[str, list[int]], defaultdict(list, a=[1]), {"a": [1]}),
        (dict[str, int], OrderedDict(a=1), {"a": 1}),
        (Counter[str], Counter(a=1), Counter(a=1)),
        (str, k.Colour.RED, "red"),
        (k.Colour, "red", k.Colour.RED),
        (date, "2030-01-02", date(2030, 1, 2)),
        (Decimal, 0, Decimal(0)),
        (set[int], [2, 1, 2], {1, 2}),
        (Sequence[int], (1, 2), [1, 2]),
        (tuple[int, str], k.Pair(1, "a"), (1, "a")),
        (k.Page[int], k.Page(items=[1]), k.Page[int](items=[1])),
        (k.Open, k.Open(loose=(1,), more=date(2030, 1, 2)), k.Open(loose=[1], more="2030-01-02")),
        (dict, {"a": {1: k.Point(1)}}, {"a": {"1": {"x": 1}}}),
        (list, [(1, Decimal(2))], [[1, "2"]]),
        (dict[str, Any] | None, {"a": {1: (2,)}}, {"a": {"1": [2]}}),
        (Annotated[list[int], AfterValidator(lambda items: items[-2:])], [1, 2, 3], [2, 3]),
        (str, "a \ud800", "a \ufffd"),
    ],
)
def test_loosely_assigned_state_comes_back_as_validation_makes_it(kind, value, expected):
    model = create_model("State", it=(kind, None))
    codec = Codec(model, is_state=True)
    assert codec.decode(codec.encode_validated(model.model_construct(it=value), "state")).it == expected


def test_a_states_own_private_attributes_are_scratch_space():
    class Guarded(BaseModel):
        _lock: Any = PrivateAttr(default_factory=threading.Lock)

    class State(BaseModel):
        guarded: Guarded
        _seen: int = 0

    state = State(guarded=Guarded())
    state._seen = 3
    assert Codec(State, is_state=True).encode_validated(state, "state") == {"guarded": {}}


def test_a_value_that_its_validator_changes_on_every_reading_is_refused():
    model = create_model("Money", cents=(Annotated[int, AfterValidator(lambda amount: amount * 100)], ...))
    with pytest.raises(InvalidInput, match=r"it\.cents would change"):
        Codec(model).encode_result(model(cents=5), "it")


def test_a_key_that_a_typed_dict_lacks_is_refused_except_in_a_result():
    line = {"entry": k.Charge(amount=1), "more": 2}
    with pytest.raises(InvalidInput, match=r"it\.more is not declared"):
        Codec(k.Line).encode(line, "it")
    assert Codec(k.Line).encode_result(line, "it") == {"entry": {"amount": 1}, "more": 2}


def test_another_class_in_the_place_of_a_model_that_allows_extras_is_refused():
    state = create_model("State", it=(k.Open, k.Open()))()
    state.it = k.Point(1)
    with pytest.raises(InvalidInput, match="state could not be serialised"):
        Codec(type(state), is_state=True).encode_validated(state, "state")
