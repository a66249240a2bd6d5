"""One turn: restore by id, a message, one tool call, an answer, save. Also, sessions that took many."""

import gc
from typing import Any, Protocol

from picoflow import Context, Engine, Flow, Limits
from picoflow.models import Call, ModelRequest
from picoflow.store import Change, Store
from picoflow.testing import FunctionModel, call

MESSAGE = "m" * 200
RESULT = {"found": "r" * 488}  # 500 bytes of JSON
ANSWER = "a" * 300
WINDOW = 40


class Contender(Protocol):
    seen: int
    """How many messages its model was last handed, which shows that it restored the history."""

    async def seed(self, session_id: str, turns: int) -> None: ...
    async def turn(self, session_id: str) -> None: ...
    async def close(self) -> None: ...


def reply(request: ModelRequest) -> str | Call:
    """Call the tool after the usual message, and after any other message the function that it names."""
    Picoflow.seen, last = len(request.messages), request.messages[-1]
    if last.role != "user":
        return ANSWER
    return call("lookup" if last.content == MESSAGE else last.content, query="q")


def new_flow(name: str, *, window: int | None = None, **options: Any) -> Flow:
    """A flow of one step, "agent". Without a window, its model is shown the whole history."""
    flow = Flow(name, model=FunctionModel(reply), **options)
    if window:
        flow.memory("main", window=window)

    @flow.step("agent", prompt="Answer with the tool's help.").tool
    async def lookup(ctx: Context, query: str) -> dict[str, str]:
        """Look something up."""
        return RESULT

    return flow


flow, windowed = new_flow("bench"), new_flow("windowed", window=WINDOW)

_histories: dict[tuple[str, int, bool], Change] = {}


async def history(flow: Flow, turns: int, *, request_ids: bool = False) -> Change:
    """A session that really took this many turns. Their request ids, if they have any, count from "0"."""
    key = (flow.name, turns, request_ids)
    if key not in _histories:
        async with Engine([flow]) as engine:
            for number in range(turns):
                request_id = str(number) if request_ids else None
                await engine.run(flow.name, MESSAGE, session_id="s", request_id=request_id)
            _histories[key] = await stored(engine.store, "s")
    return _histories[key]


async def stored(store: Store, session_id: str) -> Change:
    whole = await store.load(session_id)
    if whole is None:
        raise LookupError(f"There is no session {session_id}.")
    return whole


async def save_copy(store: Store, whole: Change, session_id: str, **fields: Any) -> None:
    """Store a whole session under a new id, in one write, with these fields of its head changed."""
    approvals = [each.model_copy(update={"session_id": session_id}) for each in whole.head.approvals]
    head = whole.head.model_copy(update={"id": session_id, "approvals": approvals, **fields})
    if not await store.save(Change(head, whole.commits), expected=None):
        raise RuntimeError(f"There is already a session {session_id}.")


def forget_the_seeding() -> None:
    """Keep the collector from charging a contender for another's imports, or for the histories kept here."""
    gc.collect()
    gc.freeze()


def new_engine(flow: Flow, store: Store | str, *, cold: bool) -> Engine:
    """A cold engine has no cache, so it meets every session as if another process had served it so far."""
    return Engine([flow], store=store, limits=Limits(cache_bytes=0) if cold else Limits())


class Picoflow:
    seen = 0

    def __init__(self, url: str, *, cold: bool = False, window: bool = False) -> None:
        self._flow = windowed if window else flow
        self._engine = new_engine(self._flow, url, cold=cold)

    async def seed(self, session_id: str, turns: int) -> None:
        await save_copy(self._engine.store, await history(self._flow, turns), session_id)

    async def turn(self, session_id: str) -> None:
        await self._engine.run(self._flow.name, MESSAGE, session_id=session_id)

    async def close(self) -> None:
        await self._engine.close()
        await self._engine.store.close()
