"""Flows made from data, so that a test can generate them and change them."""

from contextlib import suppress
from typing import Any, NamedTuple

from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict

from picoflow import EffectFailed, Flow, Retry, goto, say
from picoflow.testing import FunctionModel, call


class Box(BaseModel):
    tags: list[Any] = []


class Shared(BaseModel):
    model_config = ConfigDict(extra="allow")

    items: list[Any] = []
    rows: list[list[Any]] = [[]]
    table: dict[str, dict[str, Any]] = {"inner": {}}
    box: Box = Box()
    count: int = 0


class Own(BaseModel):
    notes: list[Any] = []
    seen: dict[str, Any] = {}


class Unavailable(Exception):
    def __init__(self, status):
        super().__init__(f"status {status}")
        self.status = status


class Op(NamedTuple):
    verb: str
    place: Any = None
    value: Any = None


class Turn(NamedTuple):
    logic: list
    """What the logic step does."""
    calls: list
    """What the model then calls: a tool's number, an effect's fate, or the ops of a pure tool."""


class Program(NamedTuple):
    tools: list
    on_outcome: list
    turns: list


LISTS = ["items", "row", "tags", "router", "talk"]
DICTS = ["inner", "extra", "router", "talk"]
FATES = ["succeeds", "fails", "is lost"]
VALUES = st.sampled_from([0, 1, True, "a", "b", [], [1], {"k": [0]}, None])
CHANGES = st.one_of(
    st.builds(Op, st.sampled_from(["append", "append", "pop", "grow"]), st.sampled_from(LISTS), VALUES),
    st.builds(Op, st.sampled_from(["put", "put", "drop"]), st.sampled_from(DICTS), VALUES),
)
PROPOSALS = st.builds(Op, st.just("propose"), st.sampled_from(FATES), VALUES)
FAILURES = st.sampled_from([Op("raise"), Op("retry"), Op("spoil")])
TOOL_NUMBERS = st.integers(0, 2)
CALLS = st.builds(Op, st.sampled_from(["call", "try", "try"]), TOOL_NUMBERS, VALUES)


def _body(ops, size):
    """Some ops, and now and then a failure after them."""
    endings = st.sampled_from([0, 0, 0, 1]).flatmap(lambda n: st.lists(FAILURES, min_size=n, max_size=n))
    return st.builds(list.__add__, st.lists(ops, min_size=1, max_size=size), endings)


FLOW_CODE = _body(st.one_of(CHANGES, CALLS, CALLS, PROPOSALS), 4)
PROGRAMS = st.builds(
    Program,
    st.lists(_body(CHANGES | PROPOSALS, 3), min_size=3, max_size=3),
    st.lists(CHANGES, max_size=2),
    st.lists(
        st.builds(Turn, FLOW_CODE, st.lists(TOOL_NUMBERS | st.sampled_from(FATES) | FLOW_CODE, max_size=3)),
        min_size=1,
        max_size=4,
    ),
)


def build(program):
    """The flow, whose messages are the numbers of the program's turns."""

    def model(request):
        asked = max(index for index, message in enumerate(request.messages) if message.role == "user")
        turn = int(request.messages[asked].content)
        if any(message.author == "model" for message in request.messages[asked:]):
            return call("back")
        calls = [
            call("read", number=each)
            if isinstance(each, int)
            else call("write", fate=each)
            if isinstance(each, str)
            else call("compute", turn=turn, number=number)
            for number, each in enumerate(program.turns[turn].calls)
        ]
        return calls or call("back")

    flow = Flow("generated", state=Shared, model=FunctionModel(model))

    @flow.logic(state=Own)
    async def router(ctx):
        results = await run(ctx, program.turns[int(ctx.message)].logic)
        return goto(talk, results)

    talk = flow.step("talk", state=Own)
    talk.tool(name="back", pure=True)(lambda ctx: say("done", goto=router))

    @talk.tool
    async def read(ctx, number: int):
        await run(ctx, program.tools[number])
        return {"from": number}

    @talk.tool(pure=True)
    async def compute(ctx, turn: int, number: int):
        return await run(ctx, program.turns[turn].calls[number])

    @talk.effect
    async def write(ctx, fate: str, value: Any = None):
        if fate != "succeeds":
            raise EffectFailed("no") if fate == "fails" else ConnectionError()
        return [value]

    @write.on_outcome
    async def note_outcome(ctx, outcome):
        ctx.state.items.append(outcome.result if outcome.status == "succeeded" else outcome.status)
        await run(ctx, program.on_outcome)

    async def run(ctx, ops):
        results, state = [], ctx.state
        # As ordinary code does, it holds on to parts of the state while it awaits a tool.
        lists = {"items": state.items, "row": state.rows[0], "tags": state.box.tags}
        dicts = {"inner": state.table["inner"], "extra": state.model_extra}
        for verb, place, value in ops:
            value = [*value] if isinstance(value, list) else {"k": [0]} if isinstance(value, dict) else value
            own = ctx.state_of(flow.find_step(place)) if place in ("router", "talk") else None
            if verb in ("append", "pop", "grow"):
                _change_list(own.notes if own else lists[place], verb, value)
            elif verb == "put":
                (own.seen if own else dicts[place])["a/b"] = value
            elif verb == "drop":
                (own.seen if own else dicts[place]).pop("a/b", None)
            elif verb == "propose":
                ctx.propose(write, place, value)
            elif verb == "call":
                results.append([await ctx.call(read, place), value])
            elif verb == "try":
                with suppress(Retry):
                    try:
                        results.append(await ctx.call(read, place))
                    except Unavailable as error:
                        results.append([error.status, value])
            elif verb == "spoil":
                state.count = "many"
            else:
                raise Unavailable(503) if verb == "raise" else Retry("again")
        return results

    return flow


def _change_list(items, verb, value):
    if verb == "append":
        items.append(value)
    elif verb == "pop":
        del items[-1:]
    elif items and isinstance(items[-1], list):
        items[-1].append(value)


def mutations(program):
    """Every program whose flow code lacks one op, or has another value in one."""

    def variants(ops):
        for index, op in enumerate(ops):
            yield [*ops[:index], *ops[index + 1 :]]
            yield [*ops[:index], op._replace(value=1 if op.value is True else True), *ops[index + 1 :]]

    def with_turn(number, **fields):
        turns = [turn._replace(**fields) if n == number else turn for n, turn in enumerate(program.turns)]
        return program._replace(turns=turns)

    yield from (program._replace(on_outcome=ops) for ops in variants(program.on_outcome))
    for number, turn in enumerate(program.turns):
        yield from (with_turn(number, logic=ops) for ops in variants(turn.logic))
        for index, each in enumerate(turn.calls):
            for ops in variants(each) if isinstance(each, list) else ():
                yield with_turn(number, calls=[*turn.calls[:index], ops, *turn.calls[index + 1 :]])
