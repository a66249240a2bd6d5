"""Running one turn and saving it. If another process commits first, the turn runs again on top of that."""

import asyncio
import math
from contextlib import suppress
from dataclasses import dataclass

from picoflow.backoff import AFTER_LOST_RACE
from picoflow.document.attachments import content_key
from picoflow.document.draft import Draft
from picoflow.document.head import Head
from picoflow.document.json_values import size_of
from picoflow.document.schedule import due_timers
from picoflow.document.snapshot import Snapshot
from picoflow.errors import (
    PicoflowError,
    RequestMismatch,
    SessionConflict,
    TurnCancelled,
)
from picoflow.flow.flow import Flow
from picoflow.models.protocol import Identity
from picoflow.runtime.call import EngineCall
from picoflow.runtime.cancel_token import CancelToken, Overtaken, overtakes
from picoflow.runtime.draft_runner import DraftRunner
from picoflow.runtime.services import Services
from picoflow.runtime.validation import check_caller_identity
from picoflow.sessions.profiles import apply_profile_change
from picoflow.sessions.size import check_running, check_size, fits_in_reserve
from picoflow.sessions.upgrade import upgrade_and_expire
from picoflow.turn import failure
from picoflow.turn.triggers import (
    AnswerTrigger,
    DeliveryTrigger,
    TimerTrigger,
    Trigger,
    UserMessage,
    is_repeat,
    trigger_of,
)


@dataclass
class TurnRunner:
    """Turns one trigger into one commit. What a failure leaves behind is decided in `turn/failure.py`."""

    services: Services
    call: EngineCall
    trigger: Trigger
    began: bool = False
    """Set once nothing has refused the trigger. From then on, `run` records any failure itself."""
    was_taken: bool = False
    """Set if another process, or an earlier request, turns out to have taken this turn."""
    _began_on: int | None = None
    """The revision on which the turn first ran."""
    _saving: Head | None = None
    """The head of the latest commit that was sent to the store."""
    _failed_try_arrived_at: float = math.inf
    """When this request first arrived, as a revision, if it has been tried before."""

    def __post_init__(self) -> None:
        self._drafts = DraftRunner(self.services, self.call, self.trigger)

    async def load(self, session_id: str) -> Snapshot | None:
        """Load what this turn will need of a session. A request that is a repeat needs no messages."""
        return await self.services.repository.load_or_none(session_id, messages=True, keys=self.call.keys)

    async def run(self, snapshot: Snapshot, token: CancelToken) -> Snapshot:
        """Return the session after the turn's commit. A turn that fails is committed too, and then raises."""
        repository, limits = self.services.repository, self.services.config.limits
        uses_reserve, losses = isinstance(self.trigger, DeliveryTrigger | AnswerTrigger), 0
        try:
            while losses <= limits.reruns:
                snapshot, self.was_taken = await self._prepare(snapshot, token)
                if self.was_taken:
                    return await self._record_discarded_usage(snapshot)
                if not isinstance(self.trigger, DeliveryTrigger):
                    check_running(snapshot.head)
                if self.began and self.call.stream:
                    self.call.stream.restart()
                self.began, self._began_on = True, self._began_on or snapshot.revision
                size = await repository.read(snapshot, self._size_of_trigger)
                check_size(snapshot, size, limits, uses_reserve=uses_reserve)
                with suppress(Overtaken):
                    if committed := await self._run_and_save(snapshot, token, uses_reserve=uses_reserve):
                        return committed
                    await AFTER_LOST_RACE.wait(losses)
                lost, snapshot = snapshot, await repository.reload(snapshot)
                losses += not overtakes(snapshot.head, lost.head)
            token.update_from(snapshot)
            token.raise_if_cancelled()
            raise SessionConflict(f'Other turns on session "{snapshot.head.id}" kept winning. Try again.')
        except failure.PREVENT_THE_COMMIT as error:
            if self.began:
                await self._commit_failure(snapshot, error)
            raise
        except asyncio.CancelledError:
            if self.began:
                recording = self._commit_failure(snapshot, failure.CallerLeft())
                await self.services.tasks.finish_despite_cancellation(recording)
            raise

    async def _run_and_save(
        self, snapshot: Snapshot, token: CancelToken, *, uses_reserve: bool
    ) -> Snapshot | None:
        """Run the turn once. Return the session after its commit, or None if another commit came first."""
        repository = self.services.repository
        change, error = await self._drafts.run(snapshot, token)
        growth = size_of(change.rows[0]) + size_of(change.head_json) - snapshot.head_bytes
        check_size(snapshot, growth, self.services.config.limits, uses_reserve=uses_reserve)
        self._saving = change.head
        if (committed := await repository.try_commit(snapshot, change)) is None:
            return None
        self.services.locks.note_turn(committed)
        self.call.first_revision = self.call.first_revision or committed.revision
        if error:
            actions = (await repository.read(committed, self.call.reply)).actions
            raise failure.error_for_caller(error, committed.head, actions) from error
        return (
            await apply_profile_change(repository, committed) if committed.head.profile_change else committed
        )

    async def record_unheard_message(self, flow: Flow, caller: Identity) -> None:
        """Record that the caller left before its turn began, if the failure policy wants that."""
        with suppress(PicoflowError):
            snapshot = await self.services.repository.load(caller.session_id)
            check_caller_identity(snapshot.head, flow, caller)
            matters = failure.unheard_message_matters(snapshot, flow, self.trigger)
            if matters and not await self.services.repository.read(snapshot, self._find_earlier_commit):
                await self._commit_failure(snapshot, failure.CallerLeft())

    async def _prepare(self, snapshot: Snapshot, token: CancelToken) -> tuple[Snapshot, bool]:
        """Refuse a stale or cancelled call, bring the session up to date, and load what the turn needs.

        Also return whether the turn has been taken already.
        """
        repository, flow = self.services.repository, self.services.config.flow_of(snapshot.head)
        expected = None if self.call.first_revision else self.call.expected_revision
        while True:
            is_stale = expected not in (None, snapshot.revision)
            if is_stale and not await repository.read(snapshot, self._find_earlier_commit):
                raise SessionConflict(f"The session is at revision {snapshot.revision}, not {expected}.")
            current = await upgrade_and_expire(repository, flow, snapshot, self._drafts.unused_states)
            token.update_from(current)
            token.raise_if_cancelled()
            if await repository.read(current, self._find_earlier_commit):
                return current, True
            self._drafts.arrived_at = int(min(token.arrived_at, self._failed_try_arrived_at))
            if current.windows or current.is_whole:
                return await repository.read(current, Snapshot.ready_for_turn), False
            # Loading the messages may bring newer commits, so all is checked again. The commits that were
            # just made to upgrade the session do not make the caller's revision stale.
            expected = expected and current.revision
            snapshot = await repository.reload(current, messages=True)

    def _find_earlier_commit(self, snapshot: Snapshot) -> bool:
        """Return whether another process, or an earlier request with the same id, has taken this turn.

        An earlier request's commit becomes the first of this call. Raises `RequestMismatch` if that request
        had other content.
        """
        call = self.call
        if isinstance(self.trigger, TimerTrigger):
            due = due_timers(snapshot.head, self.services.repository.now())
            return all(timer.id != self.trigger.timer_id for timer in due)
        if isinstance(self.trigger, AnswerTrigger):
            waiting = snapshot.head.unanswered
            return waiting is None or call.first_revision not in waiting.revisions
        if isinstance(self.trigger, DeliveryTrigger):
            if snapshot.head.handover:
                return True
            if action := snapshot.actions.get(self.trigger.action_id):
                return action.deliver_at is None
            return not (call.first_revision and call.is_unanswered(snapshot))
        entry = snapshot.entry_for_request(call.request_id) if call.request_id else None
        if entry is None:
            return False
        earlier = trigger_of(snapshot.records_at(entry.revision))
        if not is_repeat(self.trigger, earlier, call.request_id or ""):
            raise RequestMismatch("This request id was already used with other content. Use a new one.")
        closing = snapshot.entry_that_closed(entry.revision) if entry.result == "stored" else None
        if not (entry.failed or (closing and closing.closed and closing.closed.how in ("failed", "stopped"))):
            call.repeated, call.first_revision = True, entry.revision
        elif isinstance(earlier, UserMessage):
            self._failed_try_arrived_at = (
                entry.revision - 1 if earlier.arrived_at is None else earlier.arrived_at
            )
        return call.repeated

    def _size_of_trigger(self, snapshot: Snapshot) -> int:
        """The least that this turn will add. If that cannot fit, no model is paid to find it out."""
        if not isinstance(self.trigger, UserMessage):
            return 0
        files = [(content_key(each), len(each.data or "")) for each in self.trigger.attachments]
        new = {key: size for key, size in files if key and not snapshot.has_attachment(key)}
        return size_of(self.trigger.text or "") + sum(new.values())

    async def _commit_failure(self, snapshot: Snapshot, error: PicoflowError) -> None:
        """Record a turn whose own draft could not be committed: what it spent, and that its trigger went
        unheard.
        """

        def edit(draft: Draft) -> None:
            if self._saving and draft.base.includes(self._saving.revision, self._saving.commit_id):
                return  # The caller left during the turn's own save, and that save landed.
            self._drafts.fill_metadata(draft)
            if self._began_on and failure.was_rewound(draft.base, self.trigger, self._began_on):
                self._drafts.record_interruption(draft, failure.cancelled_error(draft.head.id))
                failure.take_back(draft)
            else:
                self._drafts.record_interruption(draft, error)

        repository = self.services.repository
        with suppress(PicoflowError):  # The caller is better served by the first error.
            snapshot = await repository.reload(snapshot)
            if failure.leaves_only_its_usage(self.trigger, error):
                await self._record_discarded_usage(snapshot)
            else:
                snapshot, _ = await repository.commit_with_retry(snapshot, self.trigger.kind, edit)
        if isinstance(error, TurnCancelled):
            call = EngineCall(self.call.first_revision or snapshot.revision)
            with suppress(PicoflowError):
                error.actions = (await repository.read(snapshot, call.reply)).actions

    async def _record_discarded_usage(self, snapshot: Snapshot) -> Snapshot:
        """Count the tokens of a run that leaves nothing else behind."""

        def edit(draft: Draft) -> None:
            self._drafts.fill_metadata(draft)
            draft.input = draft.request_id = draft.follows = None

        prompt_bytes = sum(map(len, self._drafts.prompts.values()))
        if self._drafts.model_calls and fits_in_reserve(snapshot, prompt_bytes, self.services.config.limits):
            snapshot, _ = await self.services.repository.commit_with_retry(snapshot, "spend", edit)
        return snapshot
