"""Every kind of callable, in every place that takes one, either works or is refused by name."""

from __future__ import annotations

from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache, partial, update_wrapper, wraps

import pytest
from pydantic import BaseModel

from picoflow import Approval, Engine, Flow, finish, goto
from picoflow.errors import FlowError, IncompatibleSession, TurnFailed
from picoflow.testing import FunctionModel, call

TAKES = {
    **dict.fromkeys(["tool", "effect", "job", "check", "reconcile", "when"], "ctx, item"),
    **dict.fromkeys(["on_outcome", "on_reply", "on_event", "on_error"], "ctx, item"),
    **dict.fromkeys(["on_enter", "on_exit", "prompt", "logic"], "ctx"),
    **dict.fromkeys(["migrate", "depends_on", "exclusive"], "item"),
}
SYNC_ONLY = ["depends_on", "exclusive", "when", "migrate"]
NEEDS_HASHING = ["effect", "job", "check", "reconcile", "on_outcome", "migrate", "depends_on"]
RETURNS = {"prompt": "Help.", "when": False}


def passing_on(fn):
    @wraps(fn)
    def wrapper(*args, **kwargs):
        return fn(*args, **kwargs)

    return wrapper


DECORATORS = {
    each.__name__: each
    for each in (
        asynccontextmanager,
        contextmanager,
        dataclass,
        lru_cache,
        partial,
        passing_on,
        update_wrapper,
    )
} | {"__name__": __name__}


def define(source, place, ran=None):
    """The callable that `source` calls `it`, written with the arguments of this place."""
    scope = {**DECORATORS, "body": lambda: (ran.append(place), RETURNS.get(place))[1]}
    exec(source.replace("ARGS", TAKES[place]), scope)
    return scope["it"]


def flow_with(place, fn):
    """A flow that calls "send" for each message, with `fn` in one place."""

    def reply(request):
        return call("send", item="a") if request.messages[-1].role == "user" else "Done."

    def send(ctx, item):
        if place == "reconcile":
            raise ConnectionError

    flow = Flow("f", model=FunctionModel(reply), version=2)
    step = flow.step("first", prompt=fn if place == "prompt" else "")
    if place in ("tool", "effect", "job"):
        getattr(step, place)(name="send")(fn)
        return flow
    options = {place: fn} if place in ("depends_on", "exclusive") else {}
    if place == "when":
        options = {"approval": Approval(role="boss", when=fn), "depends_on": None}
    effect = step.effect(**options)(send)
    declare = {
        "on_event": flow.on_event("paid"),
        "migrate": flow.migrate(1),
        "logic": flow.logic(name="last"),
    }
    for owner in (effect, step, flow):
        if place.startswith(("on_", "check", "reconcile")) and hasattr(owner, place):
            declare.setdefault(place, getattr(owner, place))
    declare.get(place, id)(fn)
    return flow


async def exercise(engines, place, flow):
    """Take the flow through its place, and return the session."""
    engine = engines(flow)
    if place == "migrate":
        old = Flow("f", model=FunctionModel(lambda request: "Hello."))
        old.step("first")
        await engines(old, store=engine.store).run("f", "hi", session_id="s")
    routes = {
        "on_exit": lambda ctx: finish(),
        "logic": lambda ctx: goto("last"),
        "on_error": lambda ctx: 1 / 0,
    }
    if place in routes:
        flow.steps[0].on_enter(routes[place])
    with suppress(*([TurnFailed] if place == "on_error" else [])):
        await engine.run("f", "go", session_id="s")
    if place == "on_event":
        await engine.send("s", "paid", "a")
    await engine.work()
    return await engine.get("s")


SYNC = {
    "lambda": "it = lambda ARGS: body()",
    "method": "class A:\n def run(self, ARGS): return body()\nit = A().run",
    "classmethod": "class A:\n @classmethod\n def run(cls, ARGS): return body()\nit = A.run",
    "object": "@dataclass\nclass A:\n schema: int = 1\n def __call__(self, ARGS): return body()\nit = A()",
    "partial": "def f(db, ARGS, shop): return body()\nit = partial(f, 1, shop=2)",
    "named partial": "def f(db, ARGS): return body()\nit = update_wrapper(partial(f, 1), f)",
    "wrapped": "@passing_on\ndef it(ARGS): return body()",
}
ASYNC = {
    "function": "async def it(ARGS): return body()",
    "method": "class A:\n async def it(self, ARGS): return body()\nit = A().it",
    "object": "class it:\n async def __call__(self, ARGS): return body()\nit = it()",
    "partial": "async def it(ARGS, shop): return body()\nit = partial(it, shop=2)",
}
NEVER_RUN = {
    "generator": "def it(ARGS): yield",
    "async generator": "async def it(ARGS): yield",
    "partial generator": "def it(ARGS, shop): yield\nit = partial(it, shop=2)",
    "generator object": "class it:\n def __call__(self, ARGS): yield\nit = it()",
    "context manager": "@contextmanager\ndef it(ARGS): yield",
    "async context manager": "@asynccontextmanager\nasync def it(ARGS): yield",
}


def kinds(sources):
    return pytest.mark.parametrize("source", sources.values(), ids=sources)


@kinds(SYNC)
@pytest.mark.parametrize("place", TAKES)
async def test_a_sync_callable_runs(engines, place, source):
    ran = []
    await exercise(engines, place, flow_with(place, define(source, place, ran)))
    assert place in ran


@kinds(ASYNC)
@pytest.mark.parametrize("place", TAKES)
async def test_an_async_callable_runs_or_is_refused_where_nothing_awaits(engines, place, source):
    ran = []
    flow = flow_with(place, define(source, place, ran))
    if place in SYNC_ONLY:
        with pytest.raises(FlowError, match=rf'{place}.*"it"\) is async'):
            Engine([flow])
    else:
        await exercise(engines, place, flow)
        assert place in ran


@kinds(NEVER_RUN)
def test_a_callable_whose_body_a_call_would_not_run_is_refused(source):
    for place in TAKES:
        with pytest.raises(FlowError, match=r'"it"\) is a (generator|context manager)'):
            Engine([flow_with(place, define(source, place))])


def test_a_class_is_refused_where_its_instance_would_do_nothing():
    for place in set(TAKES) - {"depends_on", "exclusive"}:
        with pytest.raises(FlowError, match=r'"it"\) is a class'):
            Engine([flow_with(place, define("class it:\n def __init__(self, ARGS): ...", place))])


@pytest.mark.parametrize("source", ["def it(): ...", "def it(ARGS, other, /): ..."])
def test_the_wrong_number_of_arguments_is_refused(source):
    for place in set(TAKES) - {"exclusive"}:  # That one may take any of the arguments, or none.
        with pytest.raises(FlowError, match=r'"(it|send)"'):
            Engine([flow_with(place, define(source, place))])


@pytest.mark.parametrize("place", TAKES)
async def test_a_cached_function_runs_unless_its_arguments_cannot_be_hashed(engines, place):
    ran = []
    flow = flow_with(place, define("@lru_cache\ndef it(ARGS): return body()", place, ran))
    if place in NEEDS_HASHING:
        with pytest.raises(FlowError, match="is cached"):
            Engine([flow])
    else:
        await exercise(engines, place, flow)
        assert place in ran


def test_a_cached_tool_that_takes_a_list_is_refused():
    @lru_cache
    def look(ctx, items: list[str]): ...

    with pytest.raises(FlowError, match="is cached"):
        Engine([flow_with("tool", look)])


@kinds(NEVER_RUN)
@pytest.mark.parametrize("place", ["effect", "job", "check"])
async def test_a_hidden_generator_never_counts_as_done_without_running(engines, place, source):
    ran = []
    hidden = define(source.replace("yield", "yield bool(body())"), place, ran)
    session = await exercise(engines, place, flow_with(place, lambda ctx, item: hidden(ctx, item)))
    assert session.actions[0].status != "succeeded" or (ran and place != "check")


@pytest.mark.parametrize("source", [ASYNC["function"], NEVER_RUN["generator"]])
@pytest.mark.parametrize("place", SYNC_ONLY)
async def test_a_hidden_async_function_fails_where_nothing_awaits(engines, place, source):
    with pytest.raises((FlowError, TurnFailed, IncompatibleSession)) as caught:
        await exercise(engines, place, flow_with(place, passing_on(define(source, place))))
    assert "its body never ran" in f"{caught.value} {caught.value.__cause__}"


async def test_a_decorator_may_supply_an_argument_of_a_hook(engines):
    seen = []

    def greet(ctx, db):
        seen.append(db)

    hook = wraps(greet)(lambda *args, **kwargs: greet(*args, db="ours", **kwargs))
    await exercise(engines, "on_enter", flow_with("on_enter", hook))
    assert seen == ["ours"]


def test_an_effect_cannot_be_handed_to_another_declaration():
    @Flow("other").effect(approval=Approval(), depends_on=None)
    def pay(ctx, item): ...

    for place in TAKES:
        for handed in (pay, partial(pay), passing_on(pay)):
            with pytest.raises(FlowError, match='"pay"'):
                Engine([flow_with(place, handed)])


def test_a_tool_cannot_be_declared_an_effect_as_well():
    with pytest.raises(FlowError, match="also declared as the tool"):
        Engine([flow_with("effect", Flow("other").tool(lambda ctx, item: None))])


class Order(BaseModel):
    number: int


def orders(ctx, shop: str, order: Order | None = None, **rest):
    """List the orders.

    Args:
        shop: Always ours.
    """
    return shop


def typed_orders(ctx, shop: str, order: Order | None = None):
    return shop


typed_orders.__doc__ = orders.__doc__


@pytest.mark.parametrize("kind", ["tool", "effect"])
@pytest.mark.parametrize("wrap", [lambda fn: fn, passing_on, partial])
@pytest.mark.parametrize(("fn", "schema"), [(typed_orders, None), (orders, {"properties": {"order": {}}})])
async def test_what_a_partial_binds_is_neither_offered_nor_overridden(engines, kind, wrap, fn, schema):
    replies, requests = [call("orders", shop="theirs"), call("orders"), "Done."], []
    flow = Flow("f", model=FunctionModel(lambda request: requests.append(request) or replies.pop(0)))
    getattr(flow.step("first"), kind)(name="orders", schema=schema)(wrap(partial(fn, shop="ours")))
    reply = await engines(flow).run("f", "go")
    (spec,) = requests[0].tools
    assert (spec.description, list(spec.parameters["properties"])) == ("List the orders.", ["order"])
    assert requests[1].messages[-1].content.startswith("Error: nothing was run")
    assert (reply.actions[0].result if reply.actions else requests[2].messages[-1].content) == "ours"


def test_a_partial_and_an_object_are_named_and_described_by_what_they_call():
    @dataclass
    class Lookup:
        key: str = "secret"

        def __call__(self, ctx, order: Order):
            """Find an order."""

    step = Flow("f").step("first")
    step.tool(partial(typed_orders, shop="ours"))
    step.tool(Lookup())
    assert [(spec.name, spec.description) for spec in (each.signature.spec for each in step.functions)] == [
        ("typed_orders", "List the orders."),
        ("Lookup", "Find an order."),
    ]
