"""The same turn on LangGraph, on Burr, and with no engine. SQLite is in WAL with synchronous=FULL for all."""

import json
import operator
import os
import uuid
from typing import Annotated, Any, TypedDict

os.environ.update(LANGSMITH_TRACING="false", BURR_TELEMETRY_ENABLED="false")

import aiosqlite
import pymongo
from burr.core import ApplicationBuilder, action
from burr.core.persistence import SQLitePersister
from burr.integrations.persisters.b_pymongo import MongoDBBasePersister
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.checkpoint.mongodb import MongoDBSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, StateGraph, add_messages

from benchmarks.workload import ANSWER, MESSAGE, RESULT

DURABLE = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"


def plain_turn() -> list[dict[str, Any]]:
    call = {"id": uuid.uuid4().hex, "name": "lookup", "args": {"query": "q"}}
    return [
        {"role": "user", "content": MESSAGE},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": json.dumps(RESULT), "tool_call_id": call["id"]},
        {"role": "assistant", "content": ANSWER},
    ]


def mongo_client(url: str) -> "pymongo.MongoClient[Any]":
    return pymongo.MongoClient(url, w="majority", journal=True)


class DefaultState(TypedDict):
    messages: Annotated[list[Any], add_messages]


class TunedState(TypedDict):
    messages: Annotated[list[Any], operator.add]


class LangGraph:
    """Default: message objects and `add_messages`. Tuned: plain dicts, `operator.add`, durability="exit"."""

    seen = 0

    def __init__(self, url: str, *, tuned: bool = False) -> None:
        self._url, self._tuned = url, tuned
        self._graph: Any = None

    def _message(self, plain: dict[str, Any]) -> Any:
        kind = {"user": HumanMessage, "assistant": AIMessage, "tool": ToolMessage}[plain["role"]]
        return plain if self._tuned else kind(**{key: value for key, value in plain.items() if key != "role"})

    def _last(self, state: Any, field: str) -> Any:
        last = state["messages"][-1]
        return last.get(field) if self._tuned else getattr(last, field, None)

    async def _open(self) -> Any:
        async def model(state: Any) -> dict[str, Any]:
            self.seen = len(state["messages"])
            return {"messages": [self._message(plain_turn()[3 if self._last(state, "tool_call_id") else 1])]}

        async def tool(state: Any) -> dict[str, Any]:
            result = {
                "role": "tool",
                "content": json.dumps(RESULT),
                "tool_call_id": self._last(state, "tool_calls")[0]["id"],
            }
            return {"messages": [self._message(result)]}

        async def after_model(state: Any) -> Any:
            return "tool" if self._last(state, "tool_calls") else END

        if self._graph is None:
            if self._url.startswith("mongodb"):
                saver = MongoDBSaver(mongo_client(self._url), f"langgraph{self._tuned}")
            else:
                saver = AsyncSqliteSaver(await aiosqlite.connect(self._url.removeprefix("sqlite:///")))
                await saver.conn.executescript(DURABLE)
            graph = StateGraph(TunedState if self._tuned else DefaultState).add_node(model).add_node(tool)
            graph.add_edge(START, "model").add_edge("tool", "model").add_conditional_edges(
                "model", after_model
            )
            self._graph, self._saver = graph.compile(checkpointer=saver), saver
        return self._graph

    async def seed(self, session_id: str, turns: int) -> None:
        messages = [self._message(plain) for _ in range(turns) for plain in plain_turn()]
        config = {"configurable": {"thread_id": session_id}}
        await (await self._open()).aupdate_state(config, {"messages": messages}, as_node="model")

    async def turn(self, session_id: str) -> None:
        options = {"durability": "exit"} if self._tuned else {}
        given = {"messages": [self._message({"role": "user", "content": MESSAGE})]}
        await (await self._open()).ainvoke(given, {"configurable": {"thread_id": session_id}}, **options)

    async def close(self) -> None:
        if self._url.startswith("mongodb"):
            self._saver.close()
        else:
            await self._saver.conn.close()


class Burr:
    """Tuned: one action for the whole turn, on its synchronous persister."""

    seen = 0

    def __init__(self, url: str) -> None:
        if url.startswith("mongodb"):
            self._connection: Any = mongo_client(url)
            self._persister = MongoDBBasePersister(self._connection, "burr")
            self._persister.collection.create_index([("app_id", 1), ("sequence_id", -1)])
        else:
            self._persister = SQLitePersister(url.removeprefix("sqlite:///"))
            self._connection = self._persister.connection
            self._connection.executescript(DURABLE)
            self._persister.initialize()

        def take(state: Any, turns: int) -> Any:
            messages = state["messages"] + [plain for _ in range(turns) for plain in plain_turn()]
            self.seen = len(messages) - 1
            return state.update(messages=messages)

        self._take = action(reads=["messages"], writes=["messages"])(take)

    async def seed(self, session_id: str, turns: int) -> None:
        builder = ApplicationBuilder().with_actions(take=self._take).with_transitions(("take", "take"))
        builder = builder.initialize_from(self._persister, True, {"messages": []}, "take")
        builder = builder.with_state_persister(self._persister).with_identifiers(app_id=session_id)
        builder.build().step(inputs={"turns": turns})

    async def turn(self, session_id: str) -> None:
        await self.seed(session_id, 1)

    async def close(self) -> None:
        self._connection.close()


class Floor:
    """No engine: check a cached history's revision, and append a row, through aiosqlite."""

    seen = 0

    def __init__(self, url: str) -> None:
        self._path, self._histories = url.removeprefix("sqlite:///"), dict[str, list[Any]]()
        self._database: aiosqlite.Connection | None = None

    async def seed(self, session_id: str, turns: int) -> None:
        if self._database is None:
            self._database = await aiosqlite.connect(self._path, isolation_level=None)
            await self._database.executescript(
                f"{DURABLE} CREATE TABLE turns (id, n, added, PRIMARY KEY (id, n))"
            )
        await self._database.execute_fetchall("SELECT max(n) FROM turns WHERE id = ?", (session_id,))
        messages, added = (
            self._histories.setdefault(session_id, []),
            [m for _ in range(turns) for m in plain_turn()],
        )
        messages += added
        self.seen = len(messages) - 1
        row = (session_id, len(messages), json.dumps(added))
        await self._database.execute_fetchall("INSERT INTO turns VALUES (?, ?, ?)", row)

    async def turn(self, session_id: str) -> None:
        await self.seed(session_id, 1)

    async def close(self) -> None:
        if self._database:
            await self._database.close()
