"""One turn: restore by id, a message, one tool call, an answer, save. The model gets the whole history."""

from typing import Any, Protocol

from picoflow import Context, Engine, Flow, Limits
from picoflow.models import Call, ModelRequest
from picoflow.store import Change
from picoflow.testing import FunctionModel, call

MESSAGE = "m" * 200
RESULT = {"found": "r" * 488}  # 500 bytes of JSON
ANSWER = "a" * 300


class Contender(Protocol):
    seen: int
    """How many messages its model was last handed, which shows that it restored the history."""

    async def seed(self, session_id: str, turns: int) -> None: ...
    async def turn(self, session_id: str) -> None: ...
    async def close(self) -> None: ...


def reply(request: ModelRequest) -> str | Call:
    Picoflow.seen = len(request.messages)
    return call("lookup", query="q") if request.messages[-1].role == "user" else ANSWER


flow = Flow("bench", model=FunctionModel(reply))
step = flow.step("agent", prompt="Answer with the tool's help.")


@step.tool
async def lookup(ctx: Context, query: str) -> dict[str, str]:
    """Look something up."""
    return RESULT


_histories: dict[int, Change] = {}


async def history(turns: int) -> Change:
    """A session that really took this many turns."""
    if turns not in _histories:
        engine = Engine([flow])
        for _ in range(turns):
            await engine.run("bench", MESSAGE, session_id="s")
        _histories[turns] = await engine.store.load("s") or _histories[turns]
    return _histories[turns]


def renamed(whole: Change, session_id: str, **fields: Any) -> Change:
    return Change(whole.head.model_copy(update={"id": session_id, **fields}), whole.commits)


class Picoflow:
    seen = 0

    def __init__(self, url: str, *, cold: bool = False) -> None:
        self.engine = Engine([flow], store=url, limits=Limits(cache_bytes=0) if cold else Limits())

    async def seed(self, session_id: str, turns: int) -> None:
        await self.engine.store.save(renamed(await history(turns), session_id), expected=None)

    async def turn(self, session_id: str) -> None:
        await self.engine.run("bench", MESSAGE, session_id=session_id)

    async def close(self) -> None:
        await self.engine.close()
        await self.engine.store.close()
