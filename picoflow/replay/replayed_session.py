"""The session that a replay builds, one commit at a time, with today's flow code."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from picoflow.actions import claims
from picoflow.actions.claims import AttemptResult
from picoflow.document.actions import Action
from picoflow.document.draft import Draft
from picoflow.document.journal import Kind
from picoflow.document.json_form import to_display_json
from picoflow.document.snapshot import Snapshot
from picoflow.flow.context import ActionContext, Log
from picoflow.flow.flow import Flow
from picoflow.flow.functions import EffectFailed
from picoflow.limits import Limits
from picoflow.replay.replay_io import NoRecord, ReplayIO
from picoflow.replay.report import Difference, Divergence, Report, tally
from picoflow.replay.substitutes import Substitutes
from picoflow.sessions import compatibility
from picoflow.turn.allowance import allowance_for_delivery
from picoflow.turn.branch import Turn
from picoflow.turn.io import TurnIO
from picoflow.turn.run import run_turn
from picoflow.turn.triggers import DeliveryTrigger, Trigger, UserMessage

PASSED = AttemptResult("succeeded")
"""The result of an effect's checks, which reach the outside world and so never run here."""


@dataclass
class ReplayedSession:
    """The new session, and the operations that recorded turns and new messages both need."""

    flow: Flow
    limits: Limits
    substitutes: Substitutes
    report: Report
    snapshot: Snapshot
    """The session as far as it has been built. It exists only in memory."""
    prompts: Mapping[str, str]
    """Every text that the record stores by its hash."""

    async def run_turn(self, draft: Draft, trigger: Trigger, io: ReplayIO) -> bool:
        """Run a turn and commit it, even if it fails. Return False if it made a call with no record."""
        try:
            await self.play(draft, trigger, io)
        except NoRecord as missing:
            found = Difference(
                path=f"{missing.what} with no record", recorded=missing.recorded, replayed=missing.wanted
            )
            self.note_divergence(draft.revision, trigger, [found])
            return False
        self.commit(draft)
        return True

    async def play(self, draft: Draft, trigger: Trigger, io: TurnIO) -> None:
        """Run a turn on the draft. If the flow raises, the draft becomes the record of that failure."""
        compatibility.check_compatible(draft.head, self.flow)
        turn = Turn(self.flow, draft, io, self.limits, compatibility.identity_of(draft.head))
        if isinstance(trigger, DeliveryTrigger):
            turn.allowance = allowance_for_delivery(draft.base, trigger.action_id, draft.follows)
        with suppress(Exception):
            await run_turn(turn, trigger)

    def note_divergence(self, revision: int, trigger: Trigger | None, found: list[Difference]) -> None:
        """Put these differences in the report, unless it already has an earlier divergence."""
        if self.report.divergence is None:
            message = trigger.text if isinstance(trigger, UserMessage) else None
            self.report.status = "diverged"
            self.report.divergence = Divergence(revision=revision, message=message, differences=found)

    def commit(self, draft: Draft) -> None:
        self.snapshot = self.snapshot.extend(draft.build_whole_commit())

    async def attempt(
        self,
        action: Action,
        call: Callable[[Action], Awaitable[AttemptResult]],
        checked: AttemptResult = PASSED,
    ) -> None:
        """Claim a queued action and commit its outcome, which `call` gives in place of its function."""
        draft = self.new_draft("outcome")
        draft.input = {"action_id": action.id}
        function = self.flow.definition_of(action)
        if function and claims.claim(draft, action, function, checked):
            claimed = draft.actions.get(action.id) or action
            claims.record_result(draft, claimed, claimed.claims, await call(action))
        self.commit(draft)

    def new_draft(self, kind: Kind) -> Draft:
        return Draft(self.snapshot, kind, self.snapshot.head.updated_at)

    def migrate(self) -> None:
        """Bring the session to today's version of the flow, if it is at another."""
        if compatibility.needs_migration(self.snapshot.head, self.flow):
            compatibility.migrate(draft := self.new_draft("migration"), self.flow)
            self.commit(draft)

    async def call_stub(self, action: Action) -> AttemptResult:
        """Call the stub of an effect or a job, and return what became of the attempt."""
        tally(self.report.stubbed, f"{action.kind} {action.name} (from --stubs)")
        function = self.flow.definition_of(action)
        ctx = ActionContext(
            **vars(compatibility.identity_of(self.snapshot.head)),
            deps=None,
            action_id=action.id,
            idempotency_key=action.idempotency_key,
            log=Log(lambda *_: None),
        )
        args = function.signature.validate(action.args) if function else action.args
        try:
            result = await self.substitutes.threads.call(self.substitutes.stub(action.name), ctx, **args)
            write = function.signature.result.encode_result if function else to_display_json
            return AttemptResult("succeeded", write(result, "result"))
        except Exception as error:
            return AttemptResult(
                "failed" if isinstance(error, EffectFailed) else "unknown", reason=str(error)
            )
