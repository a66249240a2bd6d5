"""What happens after a commit: effects run, outcomes are delivered, and jobs start."""

import asyncio
from contextlib import suppress
from datetime import datetime

from picoflow.actions.lifecycle import was_cut_off
from picoflow.document.actions import Action
from picoflow.document.snapshot import Snapshot
from picoflow.errors import (
    IncompatibleSession,
    RequestInProgress,
    SessionConflict,
    SessionFull,
    TurnFailed,
)
from picoflow.flow.functions import Effect
from picoflow.runtime.action_runner import ActionRunner
from picoflow.runtime.core import Core
from picoflow.runtime.locks import CancelToken, cancelled
from picoflow.runtime.reply import reply_to
from picoflow.runtime.turn_runner import TurnRunner, unanswered
from picoflow.turn.reply_stream import ReplyStream
from picoflow.turn.triggers import OutcomeTrigger

_MOST_IN_A_PASS = 100
"""Effects and outcomes that a worker handles in one session before it gives the others a turn."""


class Dispatcher:
    def __init__(self, core: Core) -> None:
        self._core = core
        self.jobs: dict[tuple[str, str], asyncio.Task[int]] = {}
        self._job_slots = asyncio.Semaphore(core.limits.concurrency)

    async def follow(
        self,
        snapshot: Snapshot,
        opening: int,
        watch: CancelToken | None = None,
        stream: ReplyStream | None = None,
        *,
        repeated: bool = False,
    ) -> Snapshot:
        """Carry the call that began at `opening` through its effects to their outcomes.

        A caller that has its place in the session's line passes its `watch`.
        """
        core = self._core
        while True:  # The call's allowance bounds its effects, and so this loop.
            if stream:
                stream.commit(reply_to(snapshot, opening).text)
            if core.dispatch == "inline":
                self._start_jobs(snapshot, [])
            awaited = [action for action in snapshot.head.actions if action.awaited_by == opening]
            if not awaited:
                return snapshot
            paused, now = unanswered(snapshot, opening), core.repository.now()
            if watch:
                watch.see(snapshot)
            # A repeat of a request that was stopped must not carry on where it was stopped.
            if (watch and watch.stopped) or (paused and any(was_cut_off(snapshot.head, a) for a in awaited)):
                raise cancelled(snapshot.head.id, reply_to(snapshot, opening).actions)
            settled = next((action.id for action in awaited if action.deliver_at), None)
            if ready := next((a for a in awaited if a.status == "queued" and _due(a, now)), None):
                snapshot = await self._perform(snapshot, ready)
            elif any(action.status == "running" for action in awaited):
                if repeated:
                    raise RequestInProgress("This request's effect is still running. Ask again later.")
                await asyncio.sleep(0.05)  # another worker won the claim; its timeout bounds this wait
                snapshot = await core.prepare(await core.repository.reload(snapshot))
                continue
            elif settled or paused:
                try:
                    snapshot = await self._deliver(snapshot, OutcomeTrigger(settled), opening, watch, stream)
                except (SessionFull, SessionConflict):  # which would invite the caller to ask for it again
                    return await core.repository.reload(snapshot)
            else:
                return snapshot

    async def advance(self, session_id: str, jobs: list[asyncio.Task[int]]) -> int:
        """Do all that is due in one session, and count it. Its jobs are only started, and added to `jobs`."""
        core = self._core
        loaded = await core.repository.load(session_id)
        snapshot = await core.prepare(loaded)
        done, tried = int(snapshot is not loaded), set[tuple[str, str, bool]]()
        while done < _MOST_IN_A_PASS:
            self._start_jobs(snapshot, jobs)
            now, actions = core.repository.now(), snapshot.head.actions
            due = [
                (a, False) for a in actions if a.kind == "effect" and a.status != "running" and _due(a, now)
            ]
            due += [(a, True) for a in actions if a.deliver_at and a.deliver_at <= now]
            fresh = [(a, delivers) for a, delivers in due if (a.id, a.status, delivers) not in tried]
            if not fresh:
                break
            action, delivers = fresh[0]
            tried.add((action.id, action.status, delivers))
            if delivers:
                with suppress(TurnFailed, SessionFull):  # it is in the document, with when to try again
                    await self._deliver(snapshot, OutcomeTrigger(action.id), action.awaited_by, None, None)
                snapshot = await core.repository.reload(snapshot)
            else:
                snapshot = await self._perform(snapshot, action)
                if (after := snapshot.head.action(action.id)) and after.status == "unknown":
                    tried.add((action.id, "unknown", False))  # give the vendor until the next pass
            done += 1
        return done

    def _start_jobs(self, snapshot: Snapshot, jobs: list[asyncio.Task[int]]) -> None:
        for action in snapshot.head.actions:
            key = (snapshot.head.id, action.id)
            if action.kind == "job" and action.status == "queued" and key not in self.jobs:
                self.jobs[key] = self._core.spawn(self._run_job(snapshot, action, jobs), snapshot.head.id)
                jobs.append(self.jobs[key])

    async def _run_job(self, snapshot: Snapshot, action: Action, jobs: list[asyncio.Task[int]]) -> int:
        try:
            async with self._job_slots:
                await self._performance(snapshot, action).job()
        finally:
            self.jobs.pop((snapshot.head.id, action.id), None)
        return 1 + await self.advance(snapshot.head.id, jobs)

    def _performance(self, snapshot: Snapshot, action: Action) -> ActionRunner:
        function = self._core.flow_of(snapshot.head).find_action(action.name)
        if function is None or function.kind != action.kind:
            raise IncompatibleSession(f'Flow "{snapshot.head.flow}" has no {action.kind} "{action.name}".')
        return ActionRunner(self._core, snapshot, action, function)

    async def _perform(self, snapshot: Snapshot, action: Action) -> Snapshot:
        performance = self._performance(snapshot, action)
        if isinstance(performance.function, Effect):
            await performance.effect(performance.function)
        return performance.snapshot

    async def _deliver(
        self,
        snapshot: Snapshot,
        delivery: OutcomeTrigger,
        opening: int | None,
        watch: CancelToken | None,
        stream: ReplyStream | None,
    ) -> Snapshot:
        if watch is None:
            async with self._core.queue.turn(snapshot.head.id) as watch:
                return await self._deliver(
                    await self._core.repository.reload(snapshot), delivery, opening, watch, stream
                )
        snapshot, _ = await TurnRunner(self._core, delivery, watch, stream, follows=opening).commit(snapshot)
        return snapshot


def _due(action: Action, now: datetime) -> bool:
    return action.due_at is not None and action.due_at <= now and not (action.held and action.unclaimed)
