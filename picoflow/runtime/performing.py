"""Taking one action across the boundary: check, claim, call, record."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from picoflow.actions import claiming, stopping
from picoflow.actions.claiming import Answer
from picoflow.document.draft import Draft
from picoflow.document.head import Action
from picoflow.document.records import Failure, Kind, Level
from picoflow.document.snapshot import Snapshot
from picoflow.document.values import as_text, cut, plain
from picoflow.errors import InvalidInput, SessionNotFound, StoreUnavailable, TurnCancelled
from picoflow.flow.context import ActionContext, Log
from picoflow.flow.functions import Deferred, Effect, EffectFailed
from picoflow.runtime.core import Core
from picoflow.runtime.room import has_spare_room
from picoflow.runtime.trace_links import remember_span, spans_behind
from picoflow.threads import call_blocking
from picoflow.tracing import SpanId, attributes_for, current_span, span
from picoflow.turn.fitting import identity_of

T = TypeVar("T")

_LATE_SECONDS = 600
"""How long past its timeout an effect is left running, in case it still succeeds."""
_PASSED = Answer("returned")


@dataclass
class Performance:
    """One worker's attempt at one action. `snapshot` and `action` follow its commits."""

    core: Core
    snapshot: Snapshot
    action: Action
    function: Deferred[..., Any]
    _logs: list[tuple[Level, str, Any]] = field(default_factory=list)
    _span: SpanId | None = None
    """The span of the latest call of one of the application's functions."""

    async def effect(self, effect: Effect[..., Any]) -> None:
        """Run a queued effect, or find out about an unknown one."""
        if self.action.status == "unknown" and not await self._reconcile(effect):
            return None
        seconds = effect.timeout.total_seconds()
        checked = _PASSED
        for checker in effect.checkers:
            if (checked := await self._call(checker, "check", seconds)).kind != "returned":
                break
        # From the claim on it is a task of its own: a caller who gives up must not cut it short.
        claimed = asyncio.get_running_loop().create_future()
        attempt = self.core.spawn(self._attempt(checked, claimed), self.snapshot.head.id)
        await asyncio.wait([attempt, claimed], return_when=asyncio.FIRST_COMPLETED)
        await asyncio.wait([attempt], timeout=seconds)
        if attempt.done():
            return attempt.result()
        self.core.tasks.discard(attempt)  # it may yet record a late result, but nobody waits for it
        self.core.late.add(attempt)
        attempt.add_done_callback(self.core.late.discard)
        await self._settle(claimed.result(), Answer("lost", reason=f"it gave no answer in {seconds:g} s"))
        return None

    async def _attempt(self, checked: Answer, claimed: asyncio.Future[int]) -> None:
        if await self._claim(checked):
            claimed.set_result(self.action.claims)
            seconds = self.function.timeout.total_seconds() + _LATE_SECONDS
            await self._settle(claimed.result(), await self._call(self.function.fn, "effect", seconds))

    async def _reconcile(self, effect: Effect[..., Any]) -> bool:
        """Ask the vendor. True if that settled nothing and the effect may be claimed again."""
        attempt, answer = self.action.claims, Answer("lost", reason="it has no reconcile")
        if effect.reconciler:
            answer = await self._call(effect.reconciler, "reconcile", effect.timeout.total_seconds())
        if answer.kind == "lost" and effect.idempotent:
            return True

        def record(draft: Draft, action: Action) -> None:
            if answer.kind != "lost":
                claiming.reconcile(draft, action, attempt, self._fitted(draft, answer))
            elif action.status == "unknown":
                claiming.postpone(draft, action, effect, f"still unknown: {answer.reason}")

        await self._commit("reconcile", record)
        return False

    async def job(self) -> None:
        session_id, queue = self.snapshot.head.id, self.core.queue
        async with queue.aside(session_id):
            if not await self._claim(_PASSED):
                return
        attempt, answer = self.action.claims, None
        try:
            with queue.watch(session_id, self.action.stops) as watch, suppress(TurnCancelled):
                async with watch.interruptible():
                    answer = await self._call(self.function.fn, "job", self.function.timeout.total_seconds())
            async with queue.aside(session_id):
                await self._settle(attempt, answer or Answer("lost", reason="it was stopped"))
        except asyncio.CancelledError:
            await self._commit("outcome", lambda draft, action: claiming.release(draft, action, attempt))
            raise

    async def _claim(self, checked: Answer) -> bool:
        seen = self.action

        def claim(draft: Draft, action: Action) -> bool:
            if (action.status, action.claims) != (seen.status, seen.claims):
                return False  # what was checked or reconciled is no longer what is there
            stopping.expire(draft)
            return claiming.claim(draft, draft.head.action(action.id) or action, self.function, checked)

        return await self._commit("claim", claim)

    async def _settle(self, attempt: int, answer: Answer) -> None:
        def record(draft: Draft, action: Action) -> None:
            claiming.settle(draft, action, attempt, self._fitted(draft, answer))

        for wait in (0.5, 2, 8):  # this may be the only record that the effect ran
            with suppress(StoreUnavailable):
                return await self._commit("outcome", record)
            await asyncio.sleep(wait)
        return await self._commit("outcome", record)

    async def _commit(self, kind: Kind, change: Callable[[Draft, Action], T]) -> T:
        def on_draft(draft: Draft) -> T:
            action = draft.head.action(self.action.id)
            if action is None:
                raise SessionNotFound(draft.head.id)
            draft.input = {"action_id": action.id}
            if kind != "claim":
                remember_span(draft, self._span)
            elif around := current_span():
                draft.trace_id = around.trace_id
            draft.follow(action.awaited_by)
            logged = sum(len(message) + len(as_text(data)) for _, message, data in self._logs)
            if has_spare_room(draft.base, logged, self.core.limits):
                for log in self._logs:
                    draft.log(*log)
            return change(draft, action)

        ledger = self.core.ledger
        self.snapshot, result = await ledger.update(await ledger.reload(self.snapshot), kind, on_draft)
        self.action, self._logs = self.snapshot.head.action(self.action.id) or self.action, []
        return result

    async def _call(self, fn: Callable[..., Any], role: str, seconds: float) -> Answer:
        """Call one of the application's functions on the action's arguments, and sort how it ends."""
        action, head = self.action, self.snapshot.head
        identity, answer = identity_of(head), None
        attributes = attributes_for("GUARDRAIL" if role == "check" else "TOOL", action.name, head.id)
        attributes["picoflow.action.id"] = action.id
        try:
            with span(f"{role} {action.name}", attributes, links=spans_behind(self.snapshot, action.id)):
                self._span = current_span()
                async with (
                    asyncio.timeout(seconds),
                    self.core.open_deps(self.core.flow_of(head), identity) as deps,
                ):
                    ctx = ActionContext(
                        **vars(identity),
                        deps=deps,
                        action_id=action.id,
                        idempotency_key=action.idempotency_key,
                        log=Log(lambda *line: self._logs.append(line)),
                    )
                    answer = self._returned(
                        await call_blocking(fn, ctx, **self.function.signature.validate(action.args))
                    )
        except EffectFailed as failure:
            return Answer("lost" if answer else "declined", reason=str(failure))
        except Exception as error:
            # This includes closing the deps after a return: a transaction may have failed to commit.
            return Answer("lost", reason=str(Failure.of(error)))
        return answer

    def _returned(self, result: Any) -> Answer:
        limits = self.core.limits
        try:
            value = plain(result, "its result", limits.json_depth)
        except InvalidInput as error:
            return Answer("returned", whole=False, reason=str(error))
        text = as_text(value)
        if len(text.encode()) <= limits.result_bytes:
            return Answer("returned", value)
        return Answer("returned", cut(text, limits.result_bytes), whole=False, reason="its result was cut")

    def _fitted(self, draft: Draft, answer: Answer) -> Answer:
        """That the effect ran is recorded even when the document has no room for its result."""
        size = 2 * len(as_text([answer.result]).encode())  # in the head, and in the patch
        if size < 1_000 or has_spare_room(draft.base, size, self.core.limits):
            return answer
        return replace(answer, result=None, whole=False, reason="the document had no room for its result")
