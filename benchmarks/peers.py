"""The same turn on LangGraph, on Burr, and with no engine.

All are as durable as picoflow: SQLite in WAL with synchronous=FULL, journalled majority writes on MongoDB,
and PostgreSQL's defaults. Each stores a session's earlier turns in one write, which spares it the checkpoints
that they would have left. With `window`, each keeps the whole history and shows its model the end of it.
"""

import json
import operator
import os
import uuid
from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import Annotated, Any, TypedDict

os.environ.update(LANGSMITH_TRACING="false", BURR_TELEMETRY_ENABLED="false")

import aiosqlite
import psycopg2
import pymongo
from burr.core import ApplicationBuilder, action
from burr.core.persistence import SQLitePersister
from burr.integrations.persisters.b_psycopg2 import PostgreSQLPersister
from burr.integrations.persisters.b_pymongo import MongoDBBasePersister
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.mongodb import MongoDBSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, StateGraph, add_messages
from langgraph.graph.message import _messages_delta_reducer

from benchmarks.workload import ANSWER, MESSAGE, RESULT, WINDOW

DURABLE = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"


def plain_turn() -> list[dict[str, Any]]:
    """The key is not "role", because a `DeltaChannel` would then make slower message objects of them."""
    call = {"id": uuid.uuid4().hex, "name": "lookup", "args": {"query": "q"}}
    return [
        {"from": "user", "content": MESSAGE},
        {"from": "assistant", "content": "", "tool_calls": [call]},
        {"from": "tool", "content": json.dumps(RESULT), "tool_call_id": call["id"]},
        {"from": "assistant", "content": ANSWER},
    ]


def mongo_client(url: str) -> "pymongo.MongoClient[Any]":
    return pymongo.MongoClient(url, w="majority", journal=True)


def extend(messages: list[Any], writes: Sequence[list[Any]]) -> list[Any]:
    return messages + [message for write in writes for message in write]


class DefaultState(TypedDict):
    messages: Annotated[list[Any], add_messages]


class TunedState(TypedDict):
    messages: Annotated[list[Any], operator.add]


class DeltaState(TypedDict):
    messages: Annotated[list[Any], DeltaChannel(_messages_delta_reducer)]


class TunedDeltaState(TypedDict):
    messages: Annotated[list[Any], DeltaChannel(extend)]


class LangGraph:
    """Default: message objects and `add_messages`. Tuned: plain dicts, `operator.add`, durability="exit".

    With `delta`, either keeps its messages in a `DeltaChannel`, which stores only what was added.
    """

    seen = 0

    def __init__(self, url: str, *, tuned: bool = False, delta: bool = False, window: bool = False) -> None:
        self._url, self._tuned, self._window = url, tuned, window
        default_state, tuned_state = (DeltaState, TunedDeltaState) if delta else (DefaultState, TunedState)
        self._state = tuned_state if tuned else default_state
        self._connections = AsyncExitStack()
        self._graph: Any = None

    def _message(self, plain: dict[str, Any]) -> Any:
        kind = {"user": HumanMessage, "assistant": AIMessage, "tool": ToolMessage}[plain["from"]]
        return plain if self._tuned else kind(**{key: value for key, value in plain.items() if key != "from"})

    def _last(self, state: Any, field: str) -> Any:
        last = state["messages"][-1]
        return last.get(field) if self._tuned else getattr(last, field, None)

    async def _open(self) -> Any:
        async def model(state: Any) -> dict[str, Any]:
            self.seen = len(state["messages"][-WINDOW:] if self._window else state["messages"])
            return {"messages": [self._message(plain_turn()[3 if self._last(state, "tool_call_id") else 1])]}

        async def tool(state: Any) -> dict[str, Any]:
            result = {
                "from": "tool",
                "content": json.dumps(RESULT),
                "tool_call_id": self._last(state, "tool_calls")[0]["id"],
            }
            return {"messages": [self._message(result)]}

        async def after_model(state: Any) -> Any:
            return "tool" if self._last(state, "tool_calls") else END

        if self._graph is None:
            graph = StateGraph(self._state).add_node(model).add_node(tool)
            graph.add_edge(START, "model").add_edge("tool", "model").add_conditional_edges(
                "model", after_model
            )
            self._graph = graph.compile(checkpointer=await self._saver())
        return self._graph

    async def _saver(self) -> Any:
        if self._url.startswith("mongodb"):
            client = self._connections.enter_context(mongo_client(self._url))
            return MongoDBSaver(client, client.get_default_database().name)
        if self._url.startswith("postgresql"):
            saver = await self._connections.enter_async_context(
                AsyncPostgresSaver.from_conn_string(self._url)
            )
            await saver.setup()
            return saver
        path = self._url.removeprefix("sqlite:///")
        connection = await self._connections.enter_async_context(aiosqlite.connect(path))
        await connection.executescript(DURABLE)
        return AsyncSqliteSaver(connection)

    async def seed(self, session_id: str, turns: int) -> None:
        messages = [self._message(plain) for _ in range(turns) for plain in plain_turn()]
        config = {"configurable": {"thread_id": session_id}}
        await (await self._open()).aupdate_state(config, {"messages": messages}, as_node="model")

    async def turn(self, session_id: str) -> None:
        options = {"durability": "exit"} if self._tuned else {}
        given = {"messages": [self._message({"from": "user", "content": MESSAGE})]}
        await (await self._open()).ainvoke(given, {"configurable": {"thread_id": session_id}}, **options)

    async def close(self) -> None:
        await self._connections.aclose()


class Burr:
    """Tuned: one action for the whole turn, on its synchronous persister."""

    seen = 0

    def __init__(self, url: str, *, window: bool = False) -> None:
        if url.startswith("mongodb"):
            self._connection: Any = mongo_client(url)
            self._persister = MongoDBBasePersister(
                self._connection, self._connection.get_default_database().name
            )
            self._persister.collection.create_index([("app_id", 1), ("sequence_id", -1)])
        elif url.startswith("postgresql"):
            self._connection = psycopg2.connect(url)
            self._persister = PostgreSQLPersister(self._connection)
            self._persister.initialize()
        else:
            self._persister = SQLitePersister(url.removeprefix("sqlite:///"))
            self._connection = self._persister.connection
            self._connection.executescript(DURABLE)
            self._persister.initialize()

        def take(state: Any, turns: int) -> Any:
            messages = state["messages"] + [plain for _ in range(turns) for plain in plain_turn()]
            self.seen = min(len(messages) - 1, WINDOW) if window else len(messages) - 1
            return state.update(messages=messages)

        self._take = action(reads=["messages"], writes=["messages"])(take)

    async def seed(self, session_id: str, turns: int) -> None:
        builder = ApplicationBuilder().with_actions(take=self._take).with_transitions(("take", "take"))
        builder = builder.initialize_from(self._persister, True, {"messages": []}, "take")
        builder = builder.with_state_persister(self._persister)
        builder = builder.with_identifiers(app_id=session_id, partition_key="bench")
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
