"""Running one turn and saving it. If another process commits first, the turn runs again on top of that."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field

from picoflow.backoff import AFTER_LOST_RACE
from picoflow.document.draft import Draft
from picoflow.document.head import Head
from picoflow.document.journal import ModelCall
from picoflow.document.snapshot import Snapshot, size_of
from picoflow.errors import (
    FlowError,
    LimitExceeded,
    PicoflowError,
    RequestMismatch,
    SessionConflict,
    TurnCancelled,
)
from picoflow.flow.flow import Flow
from picoflow.models.protocol import Identity
from picoflow.runtime.call import EngineCall
from picoflow.runtime.live_io import LiveIO
from picoflow.runtime.locks import CancelToken
from picoflow.runtime.services import Services
from picoflow.runtime.trace_links import remember_span, spans_behind
from picoflow.runtime.validation import check_caller_identity
from picoflow.sessions.compatibility import identity_of
from picoflow.sessions.size import check_running, check_size, fits_in_reserve
from picoflow.sessions.upgrade import upgrade_and_expire
from picoflow.tracing import attributes_for, current_span, span
from picoflow.turn import failure
from picoflow.turn.branch import Turn
from picoflow.turn.run import run_turn
from picoflow.turn.triggers import DeliveryTrigger, Trigger, trigger_of


@dataclass
class TurnRunner:
    """Turns one trigger into one commit. What a failure leaves behind is decided in `turn/failure.py`."""

    services: Services
    call: EngineCall
    trigger: Trigger
    began: bool = False
    """Set once nothing has refused the trigger. From then on, `run` records any failure itself."""
    _saving: Head | None = None
    """The head of the latest commit that was sent to the store."""
    _model_calls: list[ModelCall] = field(default_factory=list)
    """The model calls of every run so far. They were paid for, so the commit that lands includes them."""
    _prompts: dict[str, str] = field(default_factory=dict)

    async def run(self, snapshot: Snapshot, token: CancelToken) -> Snapshot:
        """Return the session after the turn's commit. A turn that fails is committed too, and then raises."""
        repository, limits = self.services.repository, self.services.config.limits
        is_delivery = isinstance(self.trigger, DeliveryTrigger)
        try:
            for losses in range(limits.reruns + 1):
                snapshot = await self._prepare(snapshot, token)
                if self._find_earlier_commit(snapshot):
                    return await self._record_discarded_usage(snapshot)
                if not is_delivery:
                    check_running(snapshot.head)
                self.began = True
                check_size(snapshot, 0, limits, uses_reserve=is_delivery)
                if losses and self.call.stream:
                    self.call.stream.restart()

                draft = Draft(snapshot, self.trigger.kind, repository.now())
                self._fill_metadata(draft)
                error = await self._run_flow(draft, token)
                change = draft.build_commit()
                growth = size_of(change.rows[0]) + size_of(change.head_json) - snapshot.head_bytes
                check_size(snapshot, growth, limits, uses_reserve=is_delivery)

                self._saving = change.head
                if committed := await repository.try_commit(snapshot, change):
                    self.call.first_revision = self.call.first_revision or committed.revision
                    if error:
                        actions = self.call.reply(committed).actions
                        raise failure.error_for_caller(error, committed.head, actions) from error
                    return committed
                await AFTER_LOST_RACE.wait(losses)
                snapshot = await repository.reload(snapshot)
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

    async def record_unheard_message(self, flow: Flow, caller: Identity) -> None:
        """Record that the caller left before its turn began, if the failure policy wants that."""
        with suppress(PicoflowError):
            snapshot = await self.services.repository.load(caller.session_id)
            check_caller_identity(snapshot.head, flow, caller)
            if failure.unheard_message_matters(snapshot, self.trigger) and not self._find_earlier_commit(
                snapshot
            ):
                await self._commit_failure(snapshot, failure.CallerLeft())

    async def _prepare(self, snapshot: Snapshot, token: CancelToken) -> Snapshot:
        """Refuse a stale or cancelled call, and bring the session up to date."""
        expected = None if self.call.first_revision else self.call.expected_revision
        if expected not in (None, snapshot.revision) and not self._find_earlier_commit(snapshot):
            raise SessionConflict(f"The session is at revision {snapshot.revision}, not {expected}.")
        flow = self.services.config.flow_of(snapshot.head)
        snapshot = await upgrade_and_expire(self.services.repository, flow, snapshot)
        token.update_from(snapshot)
        token.raise_if_cancelled()
        return snapshot

    def _find_earlier_commit(self, snapshot: Snapshot) -> bool:
        """Return whether another process, or an earlier request with the same id, has taken this turn.

        An earlier request's commit becomes the first of this call. Raises `RequestMismatch` if that request
        had other content.
        """
        call = self.call
        if isinstance(self.trigger, DeliveryTrigger):
            if action := snapshot.actions.get(self.trigger.action_id):
                return action.deliver_at is None
            return not (call.first_revision and call.is_unanswered(snapshot))
        entry = snapshot.entry_for_request(call.request_id) if call.request_id else None
        if entry is None:
            return False
        if trigger_of(snapshot.records_at(entry.revision)) != self.trigger:
            raise RequestMismatch("This request id was already used with other content. Use a new one.")
        if not entry.failed:
            call.repeated, call.first_revision = True, entry.revision
        return call.repeated

    def _fill_metadata(self, draft: Draft) -> None:
        draft.input, draft.request_id = self.trigger.input, self.call.request_id
        draft.dispatch = self.services.config.dispatch
        if isinstance(self.trigger, DeliveryTrigger):
            draft.mark_continuation_of(self.call.first_revision)
        draft.model_calls = [each.model_copy(update={"discarded": True}) for each in self._model_calls]
        draft.prompts = {key: text for key, text in self._prompts.items() if not draft.base.has_prompt(key)}

    async def _run_flow(self, draft: Draft, token: CancelToken) -> Exception | None:
        """Run the flow on the draft. If it fails, the draft becomes the record of that, and the error is
        returned.
        """
        config = self.services.config
        flow, identity, limits = config.flow_of(draft.head), identity_of(draft.head), config.limits
        self._model_calls, self._prompts = draft.model_calls, draft.prompts
        attributes = attributes_for("AGENT", flow.name, identity.session_id)
        links = (
            spans_behind(draft.base, self.trigger.action_id)
            if isinstance(self.trigger, DeliveryTrigger)
            else ()
        )
        deadline = None
        try:
            with span(f"invoke_agent {flow.name}", attributes, links=links):
                turn_span = current_span()
                draft.trace_id = turn_span.trace_id if turn_span else None
                async with (
                    token.interruptible(limits.turn_seconds) as deadline,
                    config.open_deps(flow, identity) as deps,
                ):
                    io = LiveIO(config.now, limits, config.model, deps, self.services.tool_threads)
                    await run_turn(Turn(flow, draft, io, limits, identity, self.call.stream), self.trigger)
                if draft.result is None or draft.result == "failed":
                    raise FlowError("The turn raised, and deps_factory hid the exception.")
                if deadline.expired():  # The flow's code caught the cancellation, and carried on.
                    raise TimeoutError
                if draft.new_actions():
                    remember_span(draft, turn_span)
        except Exception as raised:
            token.raise_if_cancelled()
            error = raised
            if deadline and deadline.expired():
                error = LimitExceeded(f"The turn took over {limits.turn_seconds:g} s (Limits.turn_seconds).")
            if draft.result != "failed":
                failure.record_interrupted_turn(draft, flow, self.trigger, error)
            return error
        token.raise_if_cancelled()
        return None

    async def _commit_failure(self, snapshot: Snapshot, error: PicoflowError) -> None:
        """Record a turn whose own draft could not be committed: what it spent, and that its trigger went
        unheard.
        """

        def edit(draft: Draft) -> None:
            if self._saving and draft.base.includes(self._saving.revision, self._saving.commit_id):
                return  # The caller left during the turn's own save, and that save landed.
            self._fill_metadata(draft)
            failure.record_interrupted_turn(
                draft, self.services.config.flow_of(draft.head), self.trigger, error
            )

        repository = self.services.repository
        with suppress(PicoflowError):  # The caller is better served by the first error.
            snapshot = await repository.reload(snapshot)
            if failure.leaves_only_its_usage(self.trigger, error):
                await self._record_discarded_usage(snapshot)
            else:
                snapshot, _ = await repository.commit_with_retry(snapshot, self.trigger.kind, edit)
        if isinstance(error, TurnCancelled):
            error.actions = EngineCall(self.call.first_revision or snapshot.revision).reply(snapshot).actions

    async def _record_discarded_usage(self, snapshot: Snapshot) -> Snapshot:
        """Count the tokens of a run that leaves nothing else behind."""

        def edit(draft: Draft) -> None:
            self._fill_metadata(draft)
            draft.input = draft.request_id = draft.follows = None

        prompt_bytes = sum(map(len, self._prompts.values()))
        if self._model_calls and fits_in_reserve(snapshot, prompt_bytes, self.services.config.limits):
            snapshot, _ = await self.services.repository.commit_with_retry(snapshot, "spend", edit)
        return snapshot
