"""Running one turn and saving it. If another process commits first, the turn runs again on top of that."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from picoflow.backoff import AFTER_LOST_RACE
from picoflow.document import keys
from picoflow.document.attachments import content_key
from picoflow.document.change import Change
from picoflow.document.draft import Draft
from picoflow.document.head import Head
from picoflow.document.history import NotLoaded
from picoflow.document.journal import ModelCall
from picoflow.document.json_values import size_of
from picoflow.document.snapshot import Snapshot
from picoflow.document.tracked_state import UnusedStates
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
from picoflow.runtime.reused_io import Answers, reusing
from picoflow.runtime.services import Services
from picoflow.runtime.trace_links import remember_span, spans_behind
from picoflow.runtime.validation import check_caller_identity
from picoflow.sessions.compatibility import identity_of
from picoflow.sessions.size import check_running, check_size, fits_in_reserve
from picoflow.sessions.upgrade import upgrade_and_expire
from picoflow.tracing import SpanId, attributes_for, current_span, span
from picoflow.turn import failure
from picoflow.turn.allowance import Allowance, allowance_for_delivery
from picoflow.turn.branch import Turn
from picoflow.turn.run import run_turn
from picoflow.turn.triggers import DeliveryTrigger, Trigger, UserMessage, trigger_of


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
    _states: UnusedStates = field(default_factory=dict)

    async def load(self, session_id: str) -> Snapshot | None:
        """Load what this turn will need of a session. A request that may be a repeat needs no messages
        yet.
        """
        wanted = [keys.for_request(self.call.request_id)] if self.call.request_id else []
        return await self.services.repository.load_or_none(session_id, messages=not wanted, keys=wanted)

    async def run(self, snapshot: Snapshot, token: CancelToken) -> Snapshot:
        """Return the session after the turn's commit. A turn that fails is committed too, and then raises."""
        repository, limits = self.services.repository, self.services.config.limits
        is_delivery = isinstance(self.trigger, DeliveryTrigger)
        try:
            for losses in range(limits.reruns + 1):
                snapshot, is_taken = await self._prepare(snapshot, token)
                if is_taken:
                    return await self._record_discarded_usage(snapshot)
                if not is_delivery:
                    check_running(snapshot.head)
                self.began = True
                size = await repository.read(snapshot, self._size_of_trigger)
                check_size(snapshot, size, limits, uses_reserve=is_delivery)
                if losses and self.call.stream:
                    self.call.stream.restart()

                change, error = await self._run_to_commit(snapshot, token)
                growth = size_of(change.rows[0]) + size_of(change.head_json) - snapshot.head_bytes
                check_size(snapshot, growth, limits, uses_reserve=is_delivery)

                self._saving = change.head
                if committed := await repository.try_commit(snapshot, change):
                    self.call.first_revision = self.call.first_revision or committed.revision
                    if error:
                        actions = (await repository.read(committed, self.call.reply)).actions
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
            matters = failure.unheard_message_matters(snapshot, self.trigger)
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
            current = await upgrade_and_expire(repository, flow, snapshot, self._states)
            token.update_from(current)
            token.raise_if_cancelled()
            if await repository.read(current, self._find_earlier_commit):
                return current, True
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
        draft.prompts = dict(self._prompts)

    def _size_of_trigger(self, snapshot: Snapshot) -> int:
        """The least that this turn will add. If that cannot fit, no model is paid to find it out."""
        if not isinstance(self.trigger, UserMessage):
            return 0
        files = [(content_key(each), len(each.data or "")) for each in self.trigger.attachments]
        new = {key: size for key, size in files if key and not snapshot.has_attachment(key)}
        return size_of(self.trigger.text or "") + sum(new.values())

    async def _run_to_commit(self, snapshot: Snapshot, token: CancelToken) -> tuple[Change, Exception | None]:
        """Run the flow, and return the commit to save with the error that failed the turn, if one did."""
        repository, answers = self.services.repository, Answers()
        while True:
            draft = Draft(snapshot, self.trigger.kind, repository.now())
            try:
                self._fill_metadata(draft)
                error = await self._run_flow(draft, token, answers)
                return await repository.build(draft), error
            except NotLoaded as missing:  # See `reused_io.py`.
                await repository.fetch(snapshot, missing)
                if self.call.stream:
                    self.call.stream.restart()

    async def _run_flow(self, draft: Draft, token: CancelToken, answers: Answers) -> Exception | None:
        """Run the flow on the draft. If it fails, the draft becomes the record of that, and the error is
        returned.
        """
        config = self.services.config
        flow, identity, limits = config.flow_of(draft.head), identity_of(draft.head), config.limits
        self._model_calls, self._prompts = draft.model_calls, draft.prompts
        attributes = attributes_for("AGENT", flow.name, identity.session_id)
        links: Sequence[SpanId] = ()
        allowance, repository = Allowance(), self.services.repository
        if isinstance(self.trigger, DeliveryTrigger):
            action_id = self.trigger.action_id
            links = await spans_behind(repository, draft.base, action_id)
            spent = partial(allowance_for_delivery, action_id=action_id, follows=draft.follows)
            allowance = await repository.read(draft.base, spent)
        deadline = None
        try:
            with span(f"invoke_agent {flow.name}", attributes, links=links):
                turn_span = current_span()
                draft.trace_id = turn_span.trace_id if turn_span else None
                async with (
                    token.interruptible(limits.turn_seconds) as deadline,
                    config.open_deps(flow, identity) as deps,
                ):
                    live = LiveIO(config.now, limits, config.model, deps, self.services.tool_threads)
                    with reusing(live, draft, answers) as io:
                        stream = self.call.stream
                        turn = Turn(flow, draft, io, limits, identity, stream, allowance, self._states)
                        await run_turn(turn, self.trigger)
                draft.raise_if_incomplete()
                if draft.result is None or draft.result == "failed":
                    raise FlowError("The turn raised, and deps_factory hid the exception.")
                if deadline.expired():  # The flow's code caught the cancellation, and carried on.
                    raise TimeoutError
                if draft.new_actions():
                    remember_span(draft, turn_span)
        except Exception as raised:
            token.raise_if_cancelled()
            draft.raise_if_incomplete()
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
            call = EngineCall(self.call.first_revision or snapshot.revision)
            with suppress(PicoflowError):
                error.actions = (await repository.read(snapshot, call.reply)).actions

    async def _record_discarded_usage(self, snapshot: Snapshot) -> Snapshot:
        """Count the tokens of a run that leaves nothing else behind."""

        def edit(draft: Draft) -> None:
            self._fill_metadata(draft)
            draft.input = draft.request_id = draft.follows = None

        prompt_bytes = sum(map(len, self._prompts.values()))
        if self._model_calls and fits_in_reserve(snapshot, prompt_bytes, self.services.config.limits):
            snapshot, _ = await self.services.repository.commit_with_retry(snapshot, "spend", edit)
        return snapshot
