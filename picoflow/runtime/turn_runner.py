"""Running a turn until it commits: the revision check, the bounded rerun, and what a failure leaves."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field

from picoflow.document.draft import Draft
from picoflow.document.head import Head
from picoflow.document.records import ModelCall
from picoflow.document.snapshot import Snapshot, size_of
from picoflow.errors import (
    FlowError,
    LimitExceeded,
    PicoflowError,
    RequestMismatch,
    SessionConflict,
    SessionEnded,
    SessionFull,
    TurnCancelled,
    TurnFailed,
)
from picoflow.flow.flow import Flow
from picoflow.models.protocol import Identity
from picoflow.runtime.core import Core
from picoflow.runtime.live_io import LiveIO
from picoflow.runtime.locks import CancelToken
from picoflow.runtime.reply import commits_of, reply_to
from picoflow.runtime.trace_links import remember_span, spans_behind
from picoflow.runtime.validation import check_claimed_identity
from picoflow.sessions.compatibility import identity_of
from picoflow.sessions.repository import jitter
from picoflow.sessions.size import check_running, check_size, fits_in_reserve
from picoflow.tracing import attributes_for, current_span, span
from picoflow.turn.branch import Turn
from picoflow.turn.reply_stream import ReplyStream
from picoflow.turn.run import run_turn
from picoflow.turn.triggers import CallerLeft, OutcomeTrigger, Trigger, UserMessage, fail, trigger_of


@dataclass
class TurnRunner:
    """One trigger, on its way to being one commit."""

    core: Core
    trigger: Trigger
    watch: CancelToken
    stream: ReplyStream | None = None
    request_id: str | None = None
    expected_revision: int | None = None
    follows: int | None = None
    repeated: bool = False
    """Set when the document turned out to hold this turn already."""
    begun: bool = False
    """Set once the turn has been accepted. From then on, it records its own failure."""
    _saving: Head | None = None
    _spent: list[ModelCall] = field(default_factory=list)
    _prompts: dict[str, str] = field(default_factory=dict)

    async def commit(self, snapshot: Snapshot) -> tuple[Snapshot, int]:
        """The session afterwards, and the revision at which the call that this turn belongs to began."""
        repository, limits = self.core.repository, self.core.limits
        uses_reserve = isinstance(self.trigger, OutcomeTrigger)
        try:
            for attempt in range(limits.reruns + 1):
                self._check_revision(snapshot)
                snapshot = await self.core.prepare(snapshot)
                self.watch.see(snapshot)
                self.watch.check()
                if self._is_done(snapshot):
                    return await self._keep_spending(snapshot), self._opening(snapshot)
                if not isinstance(self.trigger, OutcomeTrigger):
                    check_running(snapshot.head)
                self.begun = True
                check_size(snapshot, 0, limits, uses_reserve=uses_reserve)
                if attempt and self.stream:
                    self.stream.restart()
                draft = self._draft(snapshot)
                error = await self._run(draft)
                change = draft.build_commit()
                growth = size_of(change.rows[0]) + size_of(change.head_json) - snapshot.head_bytes
                check_size(snapshot, growth, limits, uses_reserve=uses_reserve)
                self._saving = change.head
                if committed := await repository.try_commit(snapshot, change):
                    if error:
                        raise _failed(error, committed, self.follows or committed.revision) from error
                    return committed, self.follows or committed.revision
                await jitter(attempt)
                snapshot = await repository.reload(snapshot)
            self.watch.see(snapshot)
            self.watch.check()
            raise SessionConflict(f'Other turns on session "{snapshot.head.id}" kept winning. Try again.')
        except (TurnCancelled, SessionConflict, SessionFull, SessionEnded) as error:
            if self.begun:
                await self._abandon(snapshot, error)
            raise
        except asyncio.CancelledError:
            if self.begun:
                await self.core.finish_despite_cancellation(self._abandon(snapshot, CallerLeft()))
            raise

    async def record_unheard(self, flow: Flow, claimed: Identity) -> None:
        """The caller left before the turn began. Its message may have been "change it", so hold the
        effects.
        """
        with suppress(PicoflowError):
            snapshot = await self.core.repository.load(claimed.session_id)
            check_claimed_identity(snapshot.head, flow, claimed)
            waiting = any(action.kind == "effect" and action.open for action in snapshot.head.actions)
            if waiting and snapshot.head.status == "running" and not self._is_done(snapshot):
                await self._abandon(snapshot, CallerLeft())

    def _opening(self, snapshot: Snapshot) -> int:
        entry = snapshot.request(self.request_id) if self.request_id else None
        return entry.revision if entry and not entry.failed else self.follows or snapshot.revision

    def _is_done(self, snapshot: Snapshot) -> bool:
        if isinstance(self.trigger, OutcomeTrigger):
            if action := snapshot.head.action(self.trigger.action_id):
                return action.deliver_at is None
            return self.follows is None or not unanswered(snapshot, self.follows)
        entry = snapshot.request(self.request_id) if self.request_id else None
        if entry is None:
            return False
        earlier = trigger_of(snapshot.records_at(entry.revision))
        if earlier != self.trigger:
            raise RequestMismatch("This request id was already used with other content. Use a new one.")
        self.repeated = not entry.failed
        return self.repeated

    def _check_revision(self, snapshot: Snapshot) -> None:
        if self.expected_revision not in (None, snapshot.revision) and not self._is_done(snapshot):
            raise SessionConflict(
                f"The session is at revision {snapshot.revision}, not {self.expected_revision}."
            )

    def _draft(self, snapshot: Snapshot) -> Draft:
        draft = Draft(snapshot, self.trigger.kind, self.core.repository.now())
        self._mark(draft)
        return draft

    def _mark(self, draft: Draft) -> None:
        draft.input, draft.request_id = self.trigger.input, self.request_id
        draft.dispatch = self.core.dispatch
        draft.mark_continuation_of(self.follows)
        draft.model_calls = [call.model_copy(update={"discarded": True}) for call in self._spent]
        draft.prompts = {key: text for key, text in self._prompts.items() if not draft.base.has_prompt(key)}

    async def _run(self, draft: Draft) -> Exception | None:
        """Run the flow on the draft, and return what it failed with."""
        core, flow, identity = self.core, self.core.flow_of(draft.head), identity_of(draft.head)
        self._spent, self._prompts = draft.model_calls, draft.prompts
        attributes = attributes_for("AGENT", flow.name, identity.session_id)
        links = (
            spans_behind(draft.base, self.trigger.action_id)
            if isinstance(self.trigger, OutcomeTrigger)
            else ()
        )
        guard = None
        try:
            with span(f"invoke_agent {flow.name}", attributes, links=links):
                turn_span = current_span()
                draft.trace_id = turn_span.trace_id if turn_span else None
                async with (
                    self.watch.interruptible(core.limits.turn_seconds) as guard,
                    core.open_deps(flow, identity) as deps,
                ):
                    io = LiveIO(core.repository.now, core.limits, core.model, deps, core.tool_threads)
                    await run_turn(Turn(flow, draft, io, core.limits, identity, self.stream), self.trigger)
                if draft.result is None or draft.result == "failed":
                    raise FlowError("The turn raised, and deps_factory hid the exception.")
                if guard.expired():  # The flow's code caught the cancellation, and carried on.
                    raise TimeoutError
                if len(draft.head.actions) > len(draft.base.head.actions):
                    remember_span(draft, turn_span)
        except Exception as raised:
            self.watch.check()
            late = LimitExceeded(f"The turn took over {core.limits.turn_seconds:g} s (Limits.turn_seconds).")
            error = late if guard and guard.expired() else raised
            if draft.result != "failed":
                self._interrupt(draft, error)
            return error
        self.watch.check()
        return None

    def _interrupt(self, draft: Draft, error: Exception) -> None:
        flow = self.core.flow_of(draft.head)
        if isinstance(self.trigger, UserMessage) and self.trigger.text is not None and not draft.messages:
            step, author = flow.require_step(draft.head.step, "the session"), draft.head.owner or "user"
            draft.add_message("user", self.trigger.text, author, step.memory, self.trigger.attachments)
        fail(draft, flow, self.trigger, error, inside=False)

    async def _abandon(self, snapshot: Snapshot, error: PicoflowError) -> None:
        """Record a turn that could not commit: what it spent, and that its trigger went unheard."""

        def record(draft: Draft) -> None:
            if self._saving and draft.base.includes(self._saving.revision, self._saving.commit_id):
                return  # The caller left during the turn's own save, and that save landed.
            self._mark(draft)
            self._interrupt(draft, error)

        repository = self.core.repository
        with suppress(PicoflowError):  # the caller is better served by the first error
            snapshot = await repository.reload(snapshot)
            # No message can follow these two, so holding the effects would hold them for good.
            refused = isinstance(error, SessionFull | SessionEnded) and not isinstance(
                self.trigger, OutcomeTrigger
            )
            if refused:
                await self._keep_spending(snapshot)
            else:
                snapshot, _ = await repository.commit_with_retry(snapshot, self.trigger.kind, record)
        if isinstance(error, TurnCancelled):
            error.actions = reply_to(snapshot, self.follows or snapshot.revision).actions

    async def _keep_spending(self, snapshot: Snapshot) -> Snapshot:
        """Count the tokens of a run that leaves nothing else behind."""

        def record(draft: Draft) -> None:
            self._mark(draft)
            draft.input = draft.request_id = draft.follows = None

        if self._spent and fits_in_reserve(snapshot, sum(map(len, self._prompts.values())), self.core.limits):
            snapshot, _ = await self.core.repository.commit_with_retry(snapshot, "spend", record)
        return snapshot


def unanswered(snapshot: Snapshot, opening: int) -> bool:
    """Whether the call that began at `opening` paused for an effect, and has said nothing since."""
    results = [commit.journal[0].result for commit in commits_of(snapshot, opening)]
    return [result for result in results if result in ("answered", "continuing")][-1:] == ["continuing"]


def _failed(error: Exception, snapshot: Snapshot, opening: int) -> TurnFailed:
    cause = str(error) if isinstance(error, PicoflowError) else f"{type(error).__name__} was raised."
    kind = (
        type(error) if isinstance(error, TurnFailed) and not isinstance(error, TurnCancelled) else TurnFailed
    )
    failure = kind(
        f'The turn failed at revision {snapshot.revision} of session "{snapshot.head.id}". {cause}'
    )
    failure.session_id, failure.actions = snapshot.head.id, reply_to(snapshot, opening).actions
    return failure
