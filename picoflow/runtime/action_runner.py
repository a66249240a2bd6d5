"""Taking one action from queued to its recorded result: check, claim, call, record."""

import asyncio
import itertools
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar

from picoflow.actions import claims
from picoflow.actions.claims import AttemptResult
from picoflow.actions.expiry import expire
from picoflow.backoff import AFTER_STORE_ERROR
from picoflow.document.actions import Action
from picoflow.document.draft import Draft
from picoflow.document.journal import Kind
from picoflow.document.json_values import as_text
from picoflow.document.snapshot import Snapshot
from picoflow.errors import (
    IncompatibleSession,
    SessionConflict,
    SessionNotFound,
    StoreUnavailable,
    TurnCancelled,
)
from picoflow.flow.functions import Effect
from picoflow.runtime.invocation import Invocation, PendingRecords, Role
from picoflow.runtime.services import Services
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
class _AttemptProgress:
    """How far an attempt at an effect has come, for the task that supervises it."""

    claimed: asyncio.Future[int] = field(default_factory=asyncio.Future)
    """Its result is the attempt's number."""
    returned: asyncio.Future[None] = field(default_factory=asyncio.Future)
    store_is_down: asyncio.Future[StoreUnavailable] = field(default_factory=asyncio.Future)


class ActionRunner:
    """One process's attempt at one action. Several may try at once, and only the one whose claim commits
    calls it.

    A claim has a fixed deadline and is never renewed. Renewing would write to the session, and so force any
    turn in progress to run again. The cost is that a crashed worker is noticed only at the deadline.
    """

    def __init__(self, services: Services, snapshot: Snapshot, action: Action) -> None:
        function = services.config.flow_of(snapshot.head).definition_of(action)
        if function is None or function.kind != action.kind:
            raise IncompatibleSession(f'Flow "{snapshot.head.flow}" has no {action.kind} "{action.name}".')
        self._services, self._function, self._session_id = services, function, snapshot.head.id
        self._snapshot, self._action = snapshot, action  # Each commit brings these two up to date.
        self._pending = PendingRecords()

    async def run_effect(self) -> Snapshot:
        """Run a queued effect, or find out what became of an unknown one. Return the session afterwards."""
        effect = self._function
        if not isinstance(effect, Effect):
            return self._snapshot
        if self._action.status == "unknown" and await self._reconcile(effect) == "recorded":
            return self._snapshot
        checked = _PASSED
        for checker in effect.checkers:
            if (checked := await self._invocation(checker, "check").run()).kind != "succeeded":
                break
        # From the claim on, a caller who gives up must not cut the effect short.
        await self._services.tasks.run_shielded(self._supervise(checked))
        return self._snapshot

    async def run_job(self) -> None:
        """Run a queued job. If the engine closes meanwhile, the job is queued again for another worker."""
        locks = self._services.locks
        async with locks.acquire_uncancellable(self._session_id):
            if not await self._claim(_PASSED):
                return
        attempt, result = self._action.claims, AttemptResult("unknown", reason="it was stopped")
        try:
            with locks.cancel_token(self._session_id, self._action.stops) as token, suppress(TurnCancelled):
                async with token.interruptible():
                    result = await self._invocation(self._function.fn, "job").run()
            async with locks.acquire_uncancellable(self._session_id):
                await self._record_patiently(attempt, result)
        except asyncio.CancelledError:
            await self._commit("outcome", lambda draft, action: claims.return_job(draft, action, attempt))
            raise

    async def _supervise(self, checked: AttemptResult) -> None:
        """Wait for an attempt until its outcome is saved, its timeout has passed, or the store stays down."""
        tasks, progress, seconds = (
            self._services.tasks,
            _AttemptProgress(),
            self._function.timeout.total_seconds(),
        )
        attempt = tasks.spawn(self._attempt(checked, progress), self._session_id)

        async def wait_for(stage: asyncio.Future[Any], timeout: float | None = None) -> bool:
            done, _ = await asyncio.wait(
                [attempt, stage], timeout=timeout, return_when=asyncio.FIRST_COMPLETED
            )
            return bool(done)

        await wait_for(progress.claimed)
        if await wait_for(progress.returned, seconds):
            await wait_for(progress.store_is_down)
            if not attempt.done():
                raise progress.store_is_down.result()
            attempt.result()
        else:
            # The effect may yet return and record a late result. Until it does, closing does not wait for it.
            tasks.cancel_on_close(attempt)
            progress.returned.add_done_callback(lambda _: tasks.finish_on_close(attempt))
            timed_out = AttemptResult("unknown", reason=f"it gave no answer in {seconds:g} s")
            await self._record(progress.claimed.result(), timed_out)

    async def _attempt(self, checked: AttemptResult, progress: _AttemptProgress) -> None:
        invocation = self._invocation(self._function.fn, "effect")
        try:
            if not await self._claim(await invocation.prepare() if checked.kind == "succeeded" else checked):
                return None
            progress.claimed.set_result(self._action.claims)
            result = await invocation.call(extra_seconds=_LATE_SECONDS)
        finally:
            await invocation.close()
        progress.returned.set_result(None)
        while (
            True
        ):  # This may be the only record that the effect ran, so only closing the engine ends the tries.
            try:
                return await self._record_patiently(progress.claimed.result(), result)
            except StoreUnavailable as error:
                if self._services.tasks.closing:
                    raise
                if not progress.store_is_down.done():
                    progress.store_is_down.set_result(error)

    async def _reconcile(self, effect: Effect[..., Any]) -> Literal["recorded", "call again"]:
        """Ask the vendor about an unknown effect, and record the answer.

        If nothing is learnt and the effect is idempotent, nothing is recorded and it may be called again.
        """
        attempt, result = self._action.claims, AttemptResult("unknown", reason="it has no reconcile")
        if effect.reconciler:
            result = await self._invocation(effect.reconciler, "reconcile").run()
        if result.kind == "unknown" and effect.idempotent:
            return "call again"

        def edit(draft: Draft, action: Action) -> None:
            if result.kind != "unknown":
                claims.reconcile(draft, action, attempt, self._as_much_as_fits(draft, result))
            elif action.status == "unknown":
                claims.postpone(draft, action, effect, f"still unknown: {result.reason}")

        await self._commit("reconcile", edit)
        return "recorded"

    async def _claim(self, checked: AttemptResult) -> bool:
        seen = self._action

        def edit(draft: Draft, action: Action) -> bool:
            if (action.status, action.claims) != (seen.status, seen.claims):
                return False  # The action has changed since it was checked or reconciled.
            expire(draft)
            return claims.claim(draft, draft.actions.get(action.id) or action, self._function, checked)

        return await self._commit("claim", edit)

    async def _record(self, attempt: int, result: AttemptResult) -> None:
        def edit(draft: Draft, action: Action) -> None:
            claims.record_result(draft, action, attempt, self._as_much_as_fits(draft, result))

        await self._commit("outcome", edit)

    async def _record_patiently(self, attempt: int, result: AttemptResult) -> None:
        """Try to record a result for `_PATIENCE_SECONDS`, and then raise `StoreUnavailable`."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        for failures in itertools.count():
            try:
                return await self._record(attempt, result)
            except (StoreUnavailable, OSError, SessionConflict) as error:
                if time.monotonic() >= deadline:
                    raise StoreUnavailable(
                        f"The outcome of action {self._action.id} is not saved yet ({type(error).__name__})."
                    ) from error
            await AFTER_STORE_ERROR.wait(failures)
        return None

    async def _commit(self, kind: Kind, edit: Callable[[Draft, Action], T]) -> T:
        """Commit an edit to the action as it is now stored, along with what its functions have logged."""
        repository, pending = self._services.repository, self._pending
        logs, errors = pending.logs[:], pending.errors  # A late attempt may add more while this commits.

        def edit_with_records(draft: Draft) -> tuple[T, Action]:
            action = draft.actions.get(self._action.id)
            if action is None:
                raise SessionNotFound(draft.head.id)
            draft.input = {"action_id": action.id}
            if kind != "claim":
                remember_span(draft, pending.span)
            elif around := current_span():
                draft.trace_id = around.trace_id
            draft.mark_continuation_of(action.awaited_by)
            draft.head.errors += errors
            log_bytes = sum(len(message) + len(as_text(data)) for _, message, data in logs)
            if fits_in_reserve(draft.base, log_bytes, self._services.config.limits):
                for log in logs:
                    draft.log(*log)
            return edit(draft, action), draft.actions.get(action.id) or action

        self._snapshot, (returned, self._action) = await repository.commit_with_retry(
            self._snapshot, kind, edit_with_records, fresh=False
        )
        del pending.logs[: len(logs)]
        pending.errors = max(pending.errors - errors, 0)
        return returned

    def _invocation(self, fn: Callable[..., Any], role: Role) -> Invocation:
        return Invocation(
            self._services, self._snapshot, self._action, self._function, fn, role, self._pending
        )

    def _as_much_as_fits(self, draft: Draft, result: AttemptResult) -> AttemptResult:
        """That the effect ran is recorded even when the document has no room for what it returned."""
        size = 2 * len(as_text([result.result]).encode())  # It is stored in the head and in the patch.
        if size < 1_000 or fits_in_reserve(draft.base, size, self._services.config.limits):
            return result
        return replace(result, result=None, whole=False, reason="the document had no room for its result")
