"""One call of an effect, a job, a check or a reconcile, with an action's arguments."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any, Literal

from picoflow.actions.claims import AttemptResult
from picoflow.document.actions import Action
from picoflow.document.failure import Failure, message_of
from picoflow.document.json_values import as_text, truncate
from picoflow.document.records import Level
from picoflow.document.snapshot import Snapshot
from picoflow.errors import InvalidInput
from picoflow.exception_log import frames_of, log_exception
from picoflow.flow.context import Log, RunningContext
from picoflow.flow.functions import ActionDefinition, EffectFailed
from picoflow.flow.routes import Retry
from picoflow.runtime.services import Services
from picoflow.runtime.trace_links import spans_behind
from picoflow.sessions.compatibility import identity_of
from picoflow.tracing import SpanId, attributes_for, current_span, span

Role = Literal["effect", "job", "check", "reconcile"]

_RETRY_ADVICE = (
    " Retry does not say that nothing happened. To say that, raise EffectFailed. To refuse a model's "
    "arguments, validate them before the effect is proposed."
)


@dataclass
class PendingRecords:
    """The logs, the count of errors and the span that calls have left for the action's next commit to
    store.
    """

    logs: list[tuple[Level, str, Any]] = field(default_factory=list)
    errors: int = 0
    span: SpanId | None = None


@dataclass
class Invocation:
    """One call, in two steps so that a claim can come between them.

    `prepare` does all that can fail before the function is entered. So an effect that was claimed was also
    called.
    """

    services: Services
    snapshot: Snapshot
    action: Action
    function: ActionDefinition[..., Any]
    fn: Callable[..., Any]
    role: Role
    pending: PendingRecords
    _held: AsyncExitStack = field(default_factory=AsyncExitStack)
    _start: Callable[..., Awaitable[Any]] = field(init=False)
    _deps: Any = field(init=False)
    _links: Sequence[SpanId] = ()

    async def run(self) -> AttemptResult:
        """Both steps, for a function that needs no claim between them."""
        try:
            prepared = await self.prepare()
            return await self.call() if prepared.kind == "succeeded" else prepared
        finally:
            await self.close()

    async def prepare(self) -> AttemptResult:
        """Get a thread if the function needs one, and open the deps. Afterwards, `close` must be called."""
        config, head = self.services.config, self.snapshot.head
        self._links = await spans_behind(self.services.repository, self.snapshot, self.action.id)
        try:
            async with asyncio.timeout(self.function.timeout.total_seconds()):
                self._start = await self._held.enter_async_context(
                    self.services.action_threads.reserve(self.fn)
                )
                deps = config.open_deps(config.flow_of(head), identity_of(head))
                self._deps = await self._held.enter_async_context(deps)
        except Exception as error:
            return self._lost("Getting a thread and the deps for", error)
        return AttemptResult("succeeded")

    async def call(self, extra_seconds: float = 0) -> AttemptResult:
        """Call the function, close the deps, and say how that ended."""
        action, head, answer = self.action, self.snapshot.head, None
        attributes = attributes_for("GUARDRAIL" if self.role == "check" else "TOOL", action.name, head.id)
        attributes["picoflow.action.id"] = action.id
        ctx = RunningContext(
            running=(self.role, action.name),
            **vars(identity_of(head)),
            deps=self._deps,
            action_id=action.id,
            idempotency_key=action.idempotency_key,
            log=Log(lambda *line: self.pending.logs.append(line)),
        )
        try:
            with span(f"{self.role} {action.name}", attributes, links=self._links):
                self.pending.span = current_span()
                async with asyncio.timeout(self.function.timeout.total_seconds() + extra_seconds), self._held:
                    result = await self._start(ctx, **self.function.signature.validate(action.args))
                    if isinstance(result, Exception):  # It was meant to be raised, and is no success.
                        raise result
                    answer = self._returned(result)
        except EffectFailed as failure:
            return AttemptResult("unknown" if answer else "failed", reason=message_of(failure))
        except Exception as error:
            # This includes closing the deps after a return: a transaction may have failed to commit.
            return self._lost("Calling", error)
        return answer or self._lost("Calling", RuntimeError("It raised, and deps_factory hid the exception."))

    async def close(self) -> None:
        """Give back whatever `prepare` took and `call` has not."""
        try:
            async with asyncio.timeout(self.function.timeout.total_seconds()):
                await self._held.aclose()
        except Exception as error:
            self._lost("Closing the deps for", error)

    def _lost(self, doing: str, error: Exception) -> AttemptResult:
        what = f'{doing} the {self.role} "{self.action.name}" raised {type(error).__name__}.'
        what += _RETRY_ADVICE if isinstance(error, Retry) else ""
        log_exception(f"session {self.snapshot.head.id}: {what}", error)
        self.pending.logs.append(("error", what, {"frames": frames_of(error)}))
        self.pending.errors += 1
        return AttemptResult("unknown", reason=str(Failure.of(error)))

    def _returned(self, result: Any) -> AttemptResult:
        """The function has returned, and nothing that is wrong with its result may hide that."""
        codec, limits = self.function.signature.result, self.services.config.limits
        if self.role == "reconcile" and result is None and not self.function.signature.may_return_none():
            return AttemptResult(
                "unknown", reason="its reconcile returned None, which is no result of this effect"
            )
        if self.role == "check":
            # A check that returned a generator has been run to its end, and its result is what it yielded.
            refused = any(each is False for each in (result if isinstance(result, list) else [result]))
            return (
                AttemptResult("failed", reason="its check returned False")
                if refused
                else AttemptResult("succeeded")
            )
        try:
            try:
                answer = AttemptResult(
                    "succeeded", codec.encode_result(result, "its result", limits.json_depth)
                )
            except InvalidInput as error:
                answer = AttemptResult(
                    "succeeded", codec.display(result, "its result", limits.json_depth), False, str(error)
                )
        except InvalidInput as error:
            return AttemptResult("succeeded", whole=False, reason=str(error))
        except Exception as error:  # A validator or a computed field has a mistake.
            self._lost("Storing the result of", error)
            return AttemptResult(
                "succeeded", whole=False, reason=f"storing its result raised {type(error).__name__}"
            )
        if len(as_text(answer.result).encode()) <= limits.result_bytes:
            return answer
        text = as_text(codec.display_stored(answer.result) if answer.whole else answer.result)
        return AttemptResult(
            "succeeded", truncate(text, limits.result_bytes), whole=False, reason="its result was cut"
        )
