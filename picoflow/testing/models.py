"""Models whose replies a test decides."""

import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from picoflow.concurrency import call_on_loop
from picoflow.document.records import Call, Usage
from picoflow.errors import ModelError
from picoflow.models.protocol import ModelReply, ModelRequest

Scripted = str | Call | Sequence[Call] | ModelReply | Exception
"""One reply: a text, a `call`, a list of calls, a whole `ModelReply`, or an exception to raise."""


def call(name: str, /, **args: Any) -> Call:
    """Return a reply in which the model calls the tool, effect or job `name` with `args`.

    model = ScriptedModel(call("search", city="Lisbon"), "I found two.")
    """
    return Call(name=name, args=args)


class FunctionModel:
    """A model for tests, whose replies come from a function of the request.

    Its token counts are rough estimates from the last message and the reply, and it costs nothing.

        echo = FunctionModel(lambda request: request.messages[-1].content)

    Args:
        fn: Takes a `ModelRequest`, and returns a text, a `call`, a list of calls, a whole `ModelReply`, or an
            exception to raise. It may be async. A sync one runs on the event loop, so it must not block.
        name: The name under which the session's journal records the model.
    """

    offline = True
    """This tells replay that the model reaches no provider, so the sandbox may ask it."""

    def __init__(
        self, fn: Callable[[ModelRequest], Scripted | Awaitable[Scripted]], *, name: str = "function"
    ) -> None:
        self.name, self._fn = name, fn

    async def reply(self, request: ModelRequest) -> ModelReply:
        """Return what the function answers to `request`, and stream its text word by word if asked to."""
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
    """A model for tests, which gives `replies` in order and raises `ModelError` when they run out.

    Each reply is a text, a `call`, a list of calls, a whole `ModelReply`, or an exception to raise. The
    attribute `requests` lists each `ModelRequest` that it has been given.

        model = ScriptedModel(call("search", city="Lisbon"), "I found two.")

    Raises:
        TypeError: A reply is a list that holds anything but calls.
    """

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
