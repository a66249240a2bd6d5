"""Taking one action across the boundary: check, claim, call, record."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from picoflow.actions import claims, expiry
from picoflow.actions.claims import AttemptResult
from picoflow.document.actions import Action
from picoflow.document.draft import Draft
from picoflow.document.json_values import as_text
from picoflow.document.records import Kind
from picoflow.document.snapshot import Snapshot
from picoflow.errors import SessionConflict, SessionNotFound, StoreUnavailable, TurnCancelled
from picoflow.flow.functions import ActionDefinition, Effect
from picoflow.runtime.core import Core
from picoflow.runtime.invocation import Invocation, PendingRecords, Role
from picoflow.runtime.trace_links import remember_span
from picoflow.sessions.size import fits_in_reserve
from picoflow.tracing import current_span

T = TypeVar("T")

_LATE_SECONDS = 600
"""How long past its timeout an effect is left running, in case it still succeeds."""
_PATIENCE_SECONDS = 10
"""How long a caller waits for a store that is down, when there is an outcome to save."""
_PASSED = AttemptResult("succeeded")


@dataclass
class ActionRunner:
    """One worker's attempt at one action. `snapshot` and `action` follow its commits."""

    core: Core
    snapshot: Snapshot
    action: Action
    function: ActionDefinition[..., Any]
    _traces: PendingRecords = field(default_factory=PendingRecords)

    async def effect(self, effect: Effect[..., Any]) -> None:
        """Run a queued effect, or find out about an unknown one."""
        if self.action.status == "unknown" and not await self._reconcile(effect):
            return
        checked = _PASSED
        for checker in effect.checkers:
            if (checked := await self._invocation(checker, "check").run()).kind != "succeeded":
                break
        # From the claim on it is a task of its own: a caller who gives up must not cut it short.
        await asyncio.shield(self.core.spawn(self._supervise(checked)))

    async def _supervise(self, checked: AttemptResult) -> None:
        """Wait for an attempt until its outcome is saved, its timeout has passed, or the store stays down."""
        core, seconds = self.core, self.function.timeout.total_seconds()
        claimed, ended, stuck = (asyncio.get_running_loop().create_future() for _ in range(3))
        attempt = core.spawn(self._attempt(checked, claimed, ended, stuck), self.snapshot.head.id)
        await asyncio.wait([attempt, claimed], return_when=asyncio.FIRST_COMPLETED)
        await asyncio.wait([attempt, ended], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        if attempt.done() or ended.done():
            await asyncio.wait([attempt, stuck], return_when=asyncio.FIRST_COMPLETED)
            if not attempt.done():
                raise stuck.result()
            return attempt.result()

        def wait_for_it_again(_: object) -> None:
            core.late.discard(attempt)
            if not attempt.done():
                core.tasks.add(attempt)

        # It may yet end and record a late result. Until it does, closing the engine does not wait for it.
        core.tasks.discard(attempt)
        core.late.add(attempt)
        for future in (ended, attempt):
            future.add_done_callback(wait_for_it_again)
        return await self._record(
            claimed.result(), AttemptResult("unknown", reason=f"it gave no answer in {seconds:g} s")
        )

    async def _attempt(
        self,
        checked: AttemptResult,
        claimed: asyncio.Future[int],
        ended: asyncio.Future[None],
        stuck: asyncio.Future[StoreUnavailable],
    ) -> None:
        invocation = self._invocation(self.function.fn, "effect")
        try:
            if not await self._claim(await invocation.prepare() if checked.kind == "succeeded" else checked):
                return None
            claimed.set_result(self.action.claims)
            answer = await invocation.call(extra_seconds=_LATE_SECONDS)
        finally:
            await invocation.close()
        ended.set_result(None)
        # This may be the only record that the effect ran, so only closing the engine ends the tries.
        while True:
            try:
                return await self._record_patiently(claimed.result(), answer)
            except StoreUnavailable as error:
                if self.core.closing.is_set():
                    raise
                if not stuck.done():
                    stuck.set_result(error)

    async def _reconcile(self, effect: Effect[..., Any]) -> bool:
        """Ask the vendor. True if that settled nothing and the effect may be claimed again."""
        attempt, answer = self.action.claims, AttemptResult("unknown", reason="it has no reconcile")
        if effect.reconciler:
            answer = await self._invocation(effect.reconciler, "reconcile").run()
        if answer.kind == "unknown" and effect.idempotent:
            return True

        def record(draft: Draft, action: Action) -> None:
            if answer.kind != "unknown":
                claims.reconcile(draft, action, attempt, self._fitted(draft, answer))
            elif action.status == "unknown":
                claims.postpone(draft, action, effect, f"still unknown: {answer.reason}")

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
                    answer = await self._invocation(self.function.fn, "job").run()
            async with queue.aside(session_id):
                await self._record_patiently(
                    attempt, answer or AttemptResult("unknown", reason="it was stopped")
                )
        except asyncio.CancelledError:
            await self._commit("outcome", lambda draft, action: claims.return_job(draft, action, attempt))
            raise

    async def _claim(self, checked: AttemptResult) -> bool:
        seen = self.action

        def claim(draft: Draft, action: Action) -> bool:
            if (action.status, action.claims) != (seen.status, seen.claims):
                return False  # what was checked or reconciled is no longer what is there
            expiry.expire(draft)
            return claims.claim(draft, draft.head.action(action.id) or action, self.function, checked)

        return await self._commit("claim", claim)

    async def _record(self, attempt: int, answer: AttemptResult) -> None:
        def record(draft: Draft, action: Action) -> None:
            claims.record_result(draft, action, attempt, self._fitted(draft, answer))

        await self._commit("outcome", record)

    async def _record_patiently(self, attempt: int, answer: AttemptResult) -> None:
        """Try for `_PATIENCE_SECONDS`, and then raise `StoreUnavailable`."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                return await self._record(attempt, answer)
            except (StoreUnavailable, OSError, SessionConflict) as error:
                if time.monotonic() >= deadline:
                    raise StoreUnavailable(
                        f'The outcome of action "{self.action.id}" is not saved yet ({type(error).__name__}).'
                    ) from error
            await asyncio.sleep(_PATIENCE_SECONDS / 20)

    async def _commit(self, kind: Kind, change: Callable[[Draft, Action], T]) -> T:
        def on_draft(draft: Draft) -> T:
            action = draft.head.action(self.action.id)
            if action is None:
                raise SessionNotFound(draft.head.id)
            draft.input = {"action_id": action.id}
            if kind != "claim":
                remember_span(draft, self._traces.span)
            elif around := current_span():
                draft.trace_id = around.trace_id
            draft.mark_continuation_of(action.awaited_by)
            draft.head.errors += errors
            logged = sum(len(message) + len(as_text(data)) for _, message, data in logs)
            if fits_in_reserve(draft.base, logged, self.core.limits):
                for log in logs:
                    draft.log(*log)
            return change(draft, action)

        repository, traces = self.core.repository, self._traces
        logs, errors = traces.logs[:], traces.errors  # A late attempt may add more while this commits.
        self.snapshot, result = await repository.commit_with_retry(
            await repository.reload(self.snapshot), kind, on_draft
        )
        self.action = self.snapshot.head.action(self.action.id) or self.action
        del traces.logs[: len(logs)]
        traces.errors = max(traces.errors - errors, 0)
        return result

    def _invocation(self, fn: Callable[..., Any], role: Role) -> Invocation:
        return Invocation(self.core, self.snapshot, self.action, self.function, fn, role, self._traces)

    def _fitted(self, draft: Draft, answer: AttemptResult) -> AttemptResult:
        """That the effect ran is recorded even when the document has no room for its result."""
        size = 2 * len(as_text([answer.result]).encode())  # in the head, and in the patch
        if size < 1_000 or fits_in_reserve(draft.base, size, self.core.limits):
            return answer
        return replace(answer, result=None, whole=False, reason="the document had no room for its result")
