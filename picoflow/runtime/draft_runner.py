"""Running the flow's code for one trigger, as often as it takes, to get a draft that can be committed."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from picoflow.document.change import Change
from picoflow.document.draft import Draft
from picoflow.document.history import NotLoaded
from picoflow.document.journal import ModelCall
from picoflow.document.snapshot import Snapshot
from picoflow.document.tracked_state import UnusedStates
from picoflow.errors import FlowError, LimitExceeded
from picoflow.runtime.call import EngineCall
from picoflow.runtime.cancel_token import CancelToken
from picoflow.runtime.live_io import LiveIO
from picoflow.runtime.reused_io import Answers, reusing
from picoflow.runtime.services import Services
from picoflow.runtime.trace_links import remember_span, spans_behind
from picoflow.sessions.compatibility import identity_of
from picoflow.sessions.profiles import load_profile
from picoflow.tracing import SpanId, attributes_for, current_span, span
from picoflow.turn import failure
from picoflow.turn.allowance import Allowance, allowance_for_delivery
from picoflow.turn.branch import Turn
from picoflow.turn.run import run_turn
from picoflow.turn.screening import before_screening
from picoflow.turn.triggers import AnswerTrigger, DeliveryTrigger, Trigger, UserMessage


@dataclass
class DraftRunner:
    """Holds what outlasts one run of a turn. It saves nothing: `TurnRunner` does."""

    services: Services
    call: EngineCall
    trigger: Trigger
    arrived_at: int = 0
    """The revision that the session was at when the trigger arrived, or an earlier one."""
    model_calls: list[ModelCall] = field(default_factory=list)
    """The model calls of every run so far. They were paid for, so the commit that lands includes them."""
    prompts: dict[str, str] = field(default_factory=dict)
    unused_states: UnusedStates = field(default_factory=dict)
    _latest: Turn | None = None
    _profile: dict[str, Any] = field(default_factory=dict)

    async def run(self, snapshot: Snapshot, token: CancelToken) -> tuple[Change, Exception | None]:
        """Run the flow, and return the commit to save with the error that failed the turn, if one did."""
        repository, answers, head = self.services.repository, Answers(), snapshot.head
        if head.owner is not None and self.services.config.flow_of(head).profile_model():
            profile = await load_profile(repository.store, head.owner, head.tenant)
            self._profile = profile.state if profile else {}
        while True:
            draft = Draft(snapshot, self.trigger.kind, repository.now())
            try:
                self.fill_metadata(draft)
                error = await self._run_flow(draft, token, answers)
                return await repository.build(draft), error
            except NotLoaded as missing:  # See `reused_io.py`.
                await repository.fetch(snapshot, missing)
                if self.call.stream:
                    self.call.stream.restart()

    def fill_metadata(self, draft: Draft) -> None:
        draft.input, draft.request_id = self.trigger.input, self.call.request_id
        draft.dispatch = self.services.config.dispatch
        if isinstance(self.trigger, DeliveryTrigger):
            draft.mark_continuation_of(self.call.first_revision)
        elif isinstance(self.trigger, AnswerTrigger) and draft.head.unanswered:
            draft.mark_continuation_of(draft.head.unanswered.revisions[-1])
        draft.model_calls = [each.model_copy(update={"discarded": True}) for each in self.model_calls]
        draft.prompts = dict(self.prompts)

    def record_interruption(self, draft: Draft, error: Exception) -> None:
        """Make the draft the record of a turn that something outside the flow ended."""
        flow = self.services.config.flow_of(draft.head)
        if self._latest and self._latest.trigger:
            storable = self._latest.trigger
        else:
            storable = before_screening(flow, draft, self.trigger)
        trigger = self._with_arrival(storable, draft.base)
        draft.input = trigger.input
        failure.record_interrupted_turn(draft, flow, trigger, error)

    def _with_arrival(self, trigger: Trigger, base: Snapshot) -> Trigger:
        """Note when a message arrived, if it had to wait and might be taken for an answer to an approval."""
        if (
            isinstance(trigger, UserMessage)
            and self.arrived_at < base.revision
            and base.actions.asked_in_chat()
        ):
            return replace(trigger, arrived_at=self.arrived_at)
        return trigger

    async def _run_flow(self, draft: Draft, token: CancelToken, answers: Answers) -> Exception | None:
        """Run the flow on the draft. If it fails, the draft records that, and the error is returned."""
        config, repository = self.services.config, self.services.repository
        flow, identity, limits = config.flow_of(draft.head), identity_of(draft.head), config.limits
        self.model_calls, self.prompts = draft.model_calls, draft.prompts
        attributes = attributes_for("AGENT", flow.name, identity.session_id)
        links: Sequence[SpanId] = ()
        allowance, deadline, own_deps = Allowance(), None, self.call.deps
        if isinstance(self.trigger, DeliveryTrigger):
            action_id = self.trigger.action_id
            links = await spans_behind(repository, draft.base, action_id)
            spent = partial(allowance_for_delivery, action_id=action_id, follows=draft.follows)
            allowance = await repository.read(draft.base, spent)
        try:
            with span(f"invoke_agent {flow.name}", attributes, links=links):
                turn_span = current_span()
                draft.trace_id = turn_span.trace_id if turn_span else None
                async with (
                    token.interruptible(limits.turn_seconds, draft.base.head) as deadline,
                    config.open_deps(flow, identity) if own_deps is None else nullcontext(own_deps) as deps,
                ):
                    live = LiveIO(
                        config.now, limits, config.model, deps, self.services.tool_threads, self._profile
                    )
                    with reusing(live, draft, answers) as io:
                        stream, states = self.call.stream, self.unused_states
                        self._latest = Turn(flow, draft, io, limits, identity, stream, allowance, states)
                        await run_turn(self._latest, self._with_arrival(self.trigger, draft.base))
                draft.raise_if_incomplete()
                if draft.result is None or draft.result == "failed":
                    raise FlowError("The turn raised, and deps_factory hid the exception.")
                if deadline.expired():  # The flow's code caught the cancellation, and carried on.
                    raise TimeoutError
                if draft.new_actions():
                    remember_span(draft, turn_span)
        except Exception as raised:
            token.raise_if_cancelled()
            token.raise_if_overtaken()
            draft.raise_if_incomplete()
            error = raised
            if deadline and deadline.expired():
                error = LimitExceeded(f"The turn took over {limits.turn_seconds:g} s (Limits.turn_seconds).")
            if draft.result != "failed":
                self.record_interruption(draft, error)
            return error
        token.raise_if_cancelled()
        return None
