"""What contention does to LangGraph and to picoflow, on SQLite: python -m benchmarks.races"""

import asyncio
import operator
import os
import tempfile
from collections import Counter
from typing import Annotated, Any, TypedDict

os.environ["LANGSMITH_TRACING"] = "false"

from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from picoflow import ActionContext, Actor, Approval, Context, Engine, Flow

TRIALS = 20
bookings: Counter[str] = Counter()


class State(TypedDict):
    heard: Annotated[list[str], operator.add]


async def take(state: State) -> None:
    if state["heard"][-1].startswith("book") and interrupt("approve?"):
        bookings[state["heard"][-1]] += 1


async def langgraph(path: str) -> int:
    lost = 0
    async with AsyncSqliteSaver.from_conn_string(path) as saver:
        graph = StateGraph(State).add_node(take).add_edge(START, "take").compile(checkpointer=saver)
        for trial in range(TRIALS):
            config: Any = {"configurable": {"thread_id": trial}}
            await asyncio.gather(*[graph.ainvoke({"heard": [str(n)]}, config) for n in range(16)])
            lost += 16 - len((await graph.aget_state(config)).values["heard"])
            await graph.ainvoke({"heard": [f"book {trial}"]}, config)
            await asyncio.gather(*[graph.ainvoke(Command(resume=True), config) for _ in range(2)])
    return lost


flow = Flow("race")


@flow.effect(approval=Approval(), depends_on=None)
async def book(ctx: ActionContext, what: str) -> None:
    bookings[what] += 1


@flow.logic
def only(ctx: Context) -> None:
    if ctx.message and ctx.message.startswith("book"):
        ctx.propose(book, ctx.message)


async def picoflow(path: str) -> int:
    lost = 0
    async with Engine([flow], store=f"sqlite:///{path}") as engine:
        for trial in map(str, range(TRIALS)):
            await asyncio.gather(
                *[engine.run("race", str(n), session_id=trial, owner="ann") for n in range(16)]
            )
            lost += 16 - len((await engine.get(trial)).messages)
            (approval,) = (await engine.run("race", f"book {trial}", session_id=trial)).approvals
            twice = [engine.decide(trial, approval.id, "approve", by=Actor("ann")) for _ in range(2)]
            await asyncio.gather(*twice, return_exceptions=True)
    return lost


if __name__ == "__main__":
    for contender in (langgraph, picoflow):
        bookings.clear()
        with tempfile.TemporaryDirectory() as folder:
            missing = asyncio.run(contender(f"{folder}/race.db"))
        print(f"{contender.__name__}: {missing} of {16 * TRIALS} acknowledged turns are missing;", end=" ")
        print(f"{TRIALS} approvals, each answered twice at once, made {bookings.total()} bookings")
