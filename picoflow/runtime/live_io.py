"""The turn's way to the real world: real models, with retries and a fallback, and real tools."""

import asyncio
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from picoflow.backoff import AFTER_MODEL_ERROR
from picoflow.concurrency import ThreadLimiter, call_on_loop
from picoflow.document.records import Usage
from picoflow.errors import FlowError, ModelError, ModelRefused, ReplyCutShort, ReplyMalformed
from picoflow.flow.servers import ToolServer
from picoflow.flow.step import Step
from picoflow.limits import Limits
from picoflow.models.litellm import LiteLLM
from picoflow.models.protocol import Identity, Model, ModelReply, ModelRequest, why_incomplete
from picoflow.runtime.chat_span import reply_attributes, request_attributes
from picoflow.tracing import span
from picoflow.turn.io import ModelResult, ToolInvocation

_LONGEST_WAIT = 30


@dataclass
class LiveIO:
    """The `TurnIO` of a live turn. `model`, if it is set, replaces the step's own and its fallback."""

    clock: Callable[[], datetime]
    limits: Limits
    model: Model | str | None
    deps: Any = None
    threads: ThreadLimiter = field(default_factory=lambda: ThreadLimiter(1))
    stored_profile: dict[str, Any] = field(default_factory=dict)
    """Code reads the profile without `await`, so it is loaded before the turn."""

    def now(self, branch: str) -> datetime:
        return self.clock()

    def new_id(self, branch: str) -> str:
        return str(uuid.uuid4())

    def profile(self) -> dict[str, Any]:
        return self.stored_profile

    async def call_tool(self, invocation: ToolInvocation) -> Any:
        return await self.threads.call(invocation.fn, invocation.ctx, **invocation.values)

    async def list_tools(self, branch: str, server: ToolServer, identity: Identity) -> str:
        return await server._listing(identity)

    async def call_model(
        self, branch: str, step: Step, request: ModelRequest, retract: Callable[[], None]
    ) -> ModelResult:
        failures_so_far: list[str] = []
        spent: list[Usage] = []
        unexpected_errors: list[Exception] = []
        name = ""
        failure: Exception = FlowError(f'Step "{step.name}" has no model.')
        choices: list[Any] = [self.model] if self.model else [step.model, step.fallback]
        for choice in filter(None, choices):
            model = LiteLLM(choice) if isinstance(choice, str) else choice
            name = model.name
            for attempt in range(self.limits.model_retries + 1):
                if failures_so_far:
                    retract()
                try:
                    reply = await self._request_once(model, request)
                except Exception as error:
                    failure = error
                else:
                    spent.append(reply.usage)
                    if (incomplete := why_incomplete(reply, name)) is None:
                        usage = Usage.total(spent) if spent[1:] else reply.usage
                        return ModelResult(
                            name, reply, usage, tuple(failures_so_far), tuple(unexpected_errors)
                        )
                    failure = incomplete
                known = isinstance(failure, ModelError | ModelRefused | ReplyCutShort | ReplyMalformed)
                failures_so_far.append(
                    str(failure) if known else f'Model "{name}" raised {type(failure).__name__}.'
                )
                unexpected_errors += [] if known else [failure]
                wait = _seconds_until_retry(failure, attempt)
                if wait is None or attempt == self.limits.model_retries:
                    break
                await asyncio.sleep(wait)
        return ModelResult(name, failure, Usage.total(spent), tuple(failures_so_far[:-1]))

    async def _request_once(self, model: Model, request: ModelRequest) -> ModelReply:
        if isinstance(model, LiteLLM):
            await model.load()  # The import takes seconds, which must not count against the deadline.
        with span(f"chat {model.name}", request_attributes(model, request), client=True) as attributes:
            try:
                async with asyncio.timeout(self.limits.model_seconds):
                    reply: ModelReply = await call_on_loop(model.reply, request)
            except TimeoutError:
                text = (
                    f'Model "{model.name}" took over {self.limits.model_seconds:g} s (Limits.model_seconds).'
                )
                raise ModelError(text, retryable=True) from None
            attributes.update(reply_attributes(reply))
            return reply


def _seconds_until_retry(failure: Exception, attempt: int) -> float | None:
    """Seconds until the same model is worth asking again, or None if it is not."""
    if isinstance(failure, ReplyMalformed):  # The provider works, and its next reply may be sound.
        return 0
    if not isinstance(failure, ModelError) or not failure.retryable:
        return None
    if failure.retry_after is None:
        return AFTER_MODEL_ERROR.seconds(attempt)
    return failure.retry_after if failure.retry_after <= _LONGEST_WAIT else None
