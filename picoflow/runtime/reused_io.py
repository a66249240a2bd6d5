"""Running a turn again without paying for its model calls again.

Flow code reads `ctx.actions` without `await`. If the closed actions are not loaded then, the run is dropped,
they are loaded, and the turn runs again. That happens at most once in a session's life, because the head
remembers it.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any, TypeVar

from picoflow.document.draft import Draft
from picoflow.document.journal import ModelCall
from picoflow.flow.servers import ToolServer
from picoflow.flow.step import Step
from picoflow.models.protocol import Identity, ModelRequest
from picoflow.turn.io import ModelResult, ToolInvocation, TurnIO

T = TypeVar("T")

Answers = list[tuple[object, Any]]
"""What a run asked of the outside world, and each answer."""


@contextmanager
def reusing(live: TurnIO, draft: Draft, answers: Answers) -> Iterator[TurnIO]:
    """Give one run of a turn the `answers` of the run before, and note its own there for the next."""
    if draft.base.is_whole and not answers:  # This run cannot be dropped.
        yield live
        return
    # A call that is used again must count once toward the budget, so the earlier ones are set aside. Those
    # that turn out not to be used go back, as discarded.
    set_aside = draft.model_calls[:] if answers else []
    del draft.model_calls[: len(set_aside)]
    try:
        yield _ReusingIO(live, answers, set_aside)
    finally:
        draft.model_calls[:0] = set_aside


class _ReusingIO:
    """Notes in `answers` what `live` answers. A question that an earlier run noted there gets its answer."""

    def __init__(self, live: TurnIO, answers: Answers, unused: list[ModelCall]) -> None:
        self.live, self.answers, self.earlier, self.unused = live, answers, list(answers), unused
        answers.clear()

    @property
    def deps(self) -> Any:
        return self.live.deps

    def now(self, branch: str) -> datetime:
        return self._noted(("now", branch), self._reuse(("now", branch)) or self.live.now(branch))

    def new_id(self, branch: str) -> str:
        return self._noted(("id", branch), self._reuse(("id", branch)) or self.live.new_id(branch))

    def profile(self) -> dict[str, Any]:
        return self.live.profile()

    async def call_model(
        self, branch: str, step: Step, request: ModelRequest, retract: Callable[[], None]
    ) -> ModelResult:
        question = branch, step.name, request.prompt, request.tools, request.messages
        result: ModelResult | None = self._reuse(question)
        if result is None:
            return self._noted(question, await self.live.call_model(branch, step, request, retract))
        # It is about to be recorded as part of this run. Of records that are alike, any one may go.
        for call in reversed(self.unused):
            if (call.branch, call.step, call.usage) == (branch, step.name, result.usage):
                self.unused.remove(call)
                break
        return self._noted(question, result)

    async def list_tools(self, branch: str, server: ToolServer, identity: Identity) -> str:
        return await self.live.list_tools(branch, server, identity)

    async def call_tool(self, invocation: ToolInvocation) -> Any:
        return await self.live.call_tool(invocation)

    def _reuse(self, question: object) -> Any:
        index = next((i for i, (asked, _) in enumerate(self.earlier) if asked == question), None)
        return None if index is None else self.earlier.pop(index)[1]

    def _noted(self, question: object, answer: T) -> T:
        self.answers.append((question, answer))
        return answer
