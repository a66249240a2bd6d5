"""Choosing what happens after a commit: which effect runs, which outcome is delivered, and which jobs
start.
"""

import asyncio
from contextlib import suppress
from datetime import datetime

from picoflow.actions.lifecycle import predates_stop_or_copy
from picoflow.document.actions import Action
from picoflow.document.schedule import ScheduledWork, WorkKind, due_actions, due_work, scheduled_work
from picoflow.document.snapshot import Snapshot
from picoflow.errors import RequestInProgress, SessionConflict, SessionFull, TurnFailed
from picoflow.runtime import merging
from picoflow.runtime.action_runner import ActionRunner
from picoflow.runtime.call import EngineCall
from picoflow.runtime.cancel_token import CancelToken
from picoflow.runtime.services import Services
from picoflow.runtime.turn_runner import TurnRunner
from picoflow.sessions.upgrade import upgrade_and_expire
from picoflow.store import Summary
from picoflow.turn.failure import cancelled_error
from picoflow.turn.triggers import AnswerTrigger, DeliveryTrigger, TimerTrigger, Trigger

_MOST_IN_A_PASS = 100
"""How many effects, outcomes and timers a worker handles in one session before it moves on to others."""
_CLAIM_POLL_SECONDS = 0.05
_WORKERS_ORDER: tuple[WorkKind, ...] = ("answer", "run action", "deliver outcome", "fire timer")


class Dispatcher:
    """Serves a caller that waits for its effects, and a worker that has found a session with work due."""

    def __init__(self, services: Services) -> None:
        self._services, self._repository = services, services.repository
        self._running_jobs: dict[tuple[str, str], asyncio.Task[int]] = {}
        self._job_slots = asyncio.Semaphore(services.config.limits.concurrency)
        self._waiting: dict[str, tuple[str, datetime | None]] = {}
        """For each session with a job in line here: its commit id then, and when its other work is due."""

    async def run_awaited_effects(
        self, call: EngineCall, snapshot: Snapshot, token: CancelToken | None = None
    ) -> Snapshot:
        """Run the effects that a call has made ready and deliver their outcomes, until it has its whole
        reply.

        A caller that holds the session's lock passes its `token`.
        """
        while True:  # `Limits.actions` bounds the call's effects, and so this loop.
            if call.stream:
                so_far = await self._repository.read(snapshot, call.reply)
                call.stream.mark_saved(so_far.text, so_far.cards)
            if self._services.config.dispatch == "inline":
                self._start_jobs(snapshot, [])
            awaited = await self._repository.read(snapshot, call.awaited_actions)
            if not awaited or snapshot.head.handover:
                return snapshot
            unanswered = await self._repository.read(snapshot, call.is_unanswered)
            if token:
                token.update_from(snapshot)
            # A request that was cancelled, and is then sent again, must not carry on from where it stopped.
            if (token and token.cancelled) or (
                unanswered and any(predates_stop_or_copy(snapshot.head, a) for a in awaited)
            ):
                reply = await self._repository.read(snapshot, call.reply)
                raise cancelled_error(snapshot.head.id, reply.actions)

            due = due_actions(snapshot.head, self._repository.now(), "run action")
            ended = next((action.id for action in awaited if action.deliver_at), None)
            if ready := next((a for a in due if a.status == "queued" and a in awaited), None):
                snapshot = await ActionRunner(self._services, snapshot, ready).run_effect()
            elif any(action.status == "running" for action in awaited):
                if call.repeated:
                    raise RequestInProgress("This request's effect is still running. Ask again later.")
                # Another process won the claim. The claim's deadline bounds this wait.
                await asyncio.sleep(_CLAIM_POLL_SECONDS)
                snapshot = await self._up_to_date(await self._repository.reload(snapshot))
            elif ended or unanswered:
                try:
                    snapshot = await self._run_turn(
                        TurnRunner(self._services, call, DeliveryTrigger(ended)), snapshot, token
                    )
                except (SessionFull, SessionConflict):
                    # The effect has run, and either error would invite the caller to ask for it again.
                    return await self._repository.reload(snapshot)
            else:
                return snapshot

    async def run_due_work(self, session_id: str, jobs: list[asyncio.Task[int]]) -> int:
        """Do all that is due in one session, and count it. Its jobs are only started, and added to `jobs`."""
        loaded = await self._repository.load(session_id)
        snapshot = await self._up_to_date(loaded)
        done = int(snapshot is not loaded)
        tried: set[object] = set()  # Nothing is tried twice in one pass.
        while done < _MOST_IN_A_PASS:
            self._start_jobs(snapshot, jobs)
            due = due_work(snapshot.head, self._repository.now(), *_WORKERS_ORDER)
            untried = [each for each in due if _attempt_at(each) not in tried and not _is_job_to_start(each)]
            if not untried:
                break
            work = min(untried, key=_place_in_line)
            tried.add(_attempt_at(work))
            if work.kind == "run action" and work.action:
                snapshot = await ActionRunner(self._services, snapshot, work.action).run_effect()
                tried.add((work.kind, work.action.id, "unknown"))  # The vendor gets until the next pass.
                done += 1
            else:
                snapshot, has_committed = await self._take_due_turn(work, snapshot)
                done += has_committed
        return done

    async def _take_due_turn(self, work: ScheduledWork, snapshot: Snapshot) -> tuple[Snapshot, bool]:
        """Run the turn that is due. Return the session afterwards, and False if someone else had run it."""
        trigger: Trigger
        if timer := work.timer:
            call, trigger = (
                EngineCall(),
                TimerTrigger(timer.event, timer.data, timer.id, timer.overdue_streak),
            )
        elif action := work.action:
            call, trigger = EngineCall(action.awaited_by or 0), DeliveryTrigger(action.id)
        else:
            claimed, overdue = await merging.claim_overdue(self._services, snapshot)
            if overdue is None:
                return claimed, claimed.revision > snapshot.revision
            snapshot, call, trigger = claimed, overdue, AnswerTrigger()
        runner = TurnRunner(self._services, call, trigger)
        # A failure is in the document, with when to try again. A stop has taken the work away.
        with suppress(TurnFailed, SessionFull):
            snapshot = await self._run_turn(runner, snapshot, None)
        return await self._repository.reload(snapshot), not runner.was_taken

    def has_jobs_in_line(self, session_id: str) -> bool:
        return session_id in self._waiting

    def only_waits_for_job_slots(self, found: Summary) -> bool:
        """Return whether all that is due in a session is jobs which this process has in line already.

        A job stays due until it gets a slot and is claimed. Loading its session again would change nothing.
        """
        commit_id, other_work_at = self._waiting.get(found.id, (None, None))
        return commit_id == found.commit_id and not (
            other_work_at and other_work_at <= self._repository.now()
        )

    async def _up_to_date(self, snapshot: Snapshot) -> Snapshot:
        return await upgrade_and_expire(
            self._repository, self._services.config.flow_of(snapshot.head), snapshot
        )

    async def _run_turn(self, runner: TurnRunner, snapshot: Snapshot, token: CancelToken | None) -> Snapshot:
        """A turn needs the session's lock. A caller that holds it already passes its token."""
        if token:
            return await runner.run(snapshot, token)
        async with self._services.locks.acquire(snapshot.head.id) as token:
            return await runner.run(await self._repository.reload(snapshot, messages=True), token)

    def _start_jobs(self, snapshot: Snapshot, jobs: list[asyncio.Task[int]]) -> None:
        """Start each queued job that this process is not already running. A queued job is always due."""
        tasks, session_id = self._services.tasks, snapshot.head.id
        queued, other_times = list[Action](), list[datetime]()
        for work in scheduled_work(snapshot.head):
            if _is_job_to_start(work) and work.action:
                queued.append(work.action)
            else:
                other_times.append(work.at)
        for job in queued:
            self._waiting[session_id] = snapshot.head.commit_id, min(other_times, default=None)
            if (session_id, job.id) not in self._running_jobs:
                task = tasks.spawn(self._run_job(snapshot, job, jobs), session_id)
                self._running_jobs[session_id, job.id] = task
                tasks.cancel_on_close(task)
                jobs.append(task)

    async def _run_job(self, snapshot: Snapshot, job: Action, jobs: list[asyncio.Task[int]]) -> int:
        try:
            async with self._job_slots:
                await ActionRunner(self._services, snapshot, job).run_job()
        finally:
            self._waiting.pop(snapshot.head.id, None)
            self._services.tasks.finish_on_close(self._running_jobs.pop((snapshot.head.id, job.id)))
        return 1 + await self.run_due_work(snapshot.head.id, jobs)


def _is_job_to_start(work: ScheduledWork) -> bool:
    return work.kind == "run action" and work.action is not None and work.action.kind == "job"


def _place_in_line(work: ScheduledWork) -> tuple[int, datetime | None]:
    """Timers fire in the order of their times. Actions stay in the order in which they were proposed."""
    return _WORKERS_ORDER.index(work.kind), work.timer.at if work.timer else None


def _attempt_at(work: ScheduledWork) -> object:
    """What tells one try from another. A timer that is set again for the past counts as a new one."""
    if timer := work.timer:
        return work.kind, timer.scope, timer.key, timer.overdue_streak
    return work.kind, work.action and work.action.id, work.action and work.action.status
