"""Models whose replies a test decides."""

import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from picoflow.concurrency import call_on_loop
from picoflow.document.records import Call, Usage
from picoflow.errors import ModelError
from picoflow.models.protocol import ModelReply, ModelRequest

Scripted = str | Call | Sequence[Call] | ModelReply | Exception


def call(name: str, /, **args: Any) -> Call:
    """A model's call of a tool, an effect or a job."""
    return Call(name=name, args=args)


class FunctionModel:
    """A model that is a function of the request. A sync one runs on the event loop, so it must not block.

    A reply is a text, a `call`, a list of calls, a whole `ModelReply`, or an exception to raise. Tokens are
    rough counts of the last message and of the reply, and cost nothing.
    """

    offline = True

    def __init__(
        self, fn: Callable[[ModelRequest], Scripted | Awaitable[Scripted]], *, name: str = "function"
    ) -> None:
        self.name, self._fn = name, fn

    async def reply(self, request: ModelRequest) -> ModelReply:
        answer = await call_on_loop(self._fn, request)
        if isinstance(answer, Exception):
            raise answer
        if not isinstance(answer, ModelReply):
            text, calls = (
                (answer, [])
                if isinstance(answer, str)
                else ("", [answer] if isinstance(answer, Call) else answer)
            )
            heard = len(request.messages[-1].content) if request.messages else 0
            usage = Usage(input_tokens=heard // 4 + 1, output_tokens=len(text) // 4 + 1, calls=1)
            answer = ModelReply(text=text, calls=calls, usage=usage)
        if request.on_text:
            for piece in re.findall(r"\s*\S+|\s+", answer.text):
                request.on_text(piece)
        reply: ModelReply = answer
        return reply


class ScriptedModel(FunctionModel):
    """A model that gives these replies in order, and fails when it runs out. `requests` holds what it got."""

    def __init__(self, *replies: Scripted) -> None:
        if any(isinstance(reply, list) and not all(isinstance(c, Call) for c in reply) for reply in replies):
            raise TypeError(
                'A list is one reply of several calls. Give replies one by one: ScriptedModel("a", "b").'
            )
        super().__init__(self._next, name="scripted")
        self.requests: list[ModelRequest] = []
        self._replies = replies

    def _next(self, request: ModelRequest) -> Scripted:
        self.requests.append(request)
        if len(self.requests) > len(self._replies):
            raise ModelError(
                f'The script has only {len(self._replies)} replies, and step "{request.step}" wants more.'
            )
        return self._replies[len(self.requests) - 1]
