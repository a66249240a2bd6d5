"""Running one case, through all the commits of its call. This runs inside the sandbox."""

from picoflow.actions.claims import AttemptResult
from picoflow.document.actions import Action
from picoflow.document.draft import Draft
from picoflow.document.head import Head
from picoflow.document.json_values import as_text
from picoflow.document.snapshot import Snapshot
from picoflow.errors import BudgetExceeded, LimitExceeded
from picoflow.flow.flow import Flow
from picoflow.limits import Limits
from picoflow.replay.evals import sides, verdict
from picoflow.replay.evals.case import Case, Finding
from picoflow.replay.evals.eval_io import CannotGoOn, EvalIO
from picoflow.replay.evals.library import Library, recorded_calls
from picoflow.replay.evals.recording import RecordedTurn, Recording
from picoflow.replay.replayed_session import PASSED, ReplayedSession
from picoflow.replay.report import Report
from picoflow.replay.substitutes import Substitutes
from picoflow.runtime.call import EngineCall
from picoflow.sessions import compatibility
from picoflow.turn.triggers import DeliveryTrigger, Trigger, UserMessage, is_withheld, trigger_of

RECORD_FAILED = "The recorded turn failed"
_LIMITS = (LimitExceeded.code, BudgetExceeded.code)


class CaseRunner:
    """Starts from the session as it was before one message, and answers that with today's flow and model."""

    def __init__(
        self, flow: Flow, limits: Limits, substitutes: Substitutes, recording: Recording, turn: RecordedTurn
    ) -> None:
        self._flow, self._recording, self._turn = flow, recording, turn
        self._library = Library(recorded_calls(recording, flow), turn)
        self._io = EvalIO(recording, turn, self._library, substitutes)
        self._session = ReplayedSession(flow, limits, substitutes, Report(), recording.before(turn), {})
        self._draft: Draft | None = None
        """The turn that is under way, or that failed."""
        self._before_failure: list[sides.Proposal] = []
        """What that turn had proposed when it last asked its model. A failure takes this out of the draft."""

    async def run(self) -> Case:
        """Return the case with its verdict. Raises `IncompatibleSession` if today's flow cannot open it."""
        case, start = self._recording.new_case(self._turn), self._session.snapshot.head
        recorded = self._recorded(start)
        self._session.migrate()
        before, stopped = self._session.snapshot, None
        try:
            await self._answer()
        except CannotGoOn as signal:
            stopped = signal
        replayed = self._replayed(start, before)
        if not (finished := self._draft is None and not stopped):
            replayed.side.step = replayed.side.status = None
        case.recorded, case.replayed = recorded.side, replayed.side
        case.findings = verdict.findings(recorded, replayed, finished=finished)
        case.findings += self._new_failures(recorded, replayed)
        stopped = stopped or self._doubt(recorded, replayed)
        case.notes = [*self._io.notes, *_withdrawals("The record", recorded), *_withdrawals("It", replayed)]
        if stopped and stopped.detail:
            case.notes.append(stopped.detail)
        if case.findings:
            case.verdict = "differed"
        elif stopped:
            case.reason = stopped.reason
        else:
            case.verdict = "agreed"
        return case

    def _new_failures(self, recorded: sides.Decisions, replayed: sides.Decisions) -> list[Finding]:
        """List what flow code raised, unless `on_error` answered it and the record has the same."""
        ended_the_call = self._draft.error if self._draft and self._draft.result == "failed" else None
        known = {error.type for error in recorded.errors}
        return [
            Finding(kind="failed", replayed=f"{error} (at {error.where})" if error.where else str(error))
            for error in replayed.errors
            if not self._turn.failed and error.code not in _LIMITS
            if error.type not in known or error == ended_the_call
        ]

    def _doubt(self, recorded: sides.Decisions, replayed: sides.Decisions) -> CannotGoOn | None:
        """Say why a run that was not stopped cannot count as agreeing, if it cannot."""
        if overrun := next((error for error in replayed.errors if error.code in _LIMITS), None):
            return CannotGoOn("The turn went past a limit", overrun.message)
        # An answer from `on_error` is a sound record only for a turn that raises the same again.
        raised_again = {error.type for error in replayed.errors}
        if self._turn.failed or any(error.type not in raised_again for error in recorded.errors):
            return CannotGoOn(RECORD_FAILED, " ".join(f"It raised {error}" for error in recorded.errors))
        return None

    async def _answer(self) -> None:
        """Run the message's turn and then, as the engine does, its effects and their outcomes' turns."""
        session, (draft, trigger) = self._session, self._first_turn()
        call = EngineCall(draft.follows or draft.revision)
        while await self._run_turn(draft, trigger):
            while ready := [a for a in call.awaited_actions(session.snapshot) if self._can_run(a)]:
                await self._serve_effect(ready[0])
            awaited = call.awaited_actions(session.snapshot)
            ended = next((action.id for action in awaited if action.deliver_at), None)
            if session.snapshot.head.handover or not (
                ended or (awaited and call.is_unanswered(session.snapshot))
            ):
                return
            trigger = DeliveryTrigger(ended)
            draft = Draft(session.snapshot, trigger.kind, self._io.at)
            draft.mark_continuation_of(call.first_revision)

    def _first_turn(self) -> tuple[Draft, Trigger]:
        snapshot = self._session.snapshot
        if self._turn.is_transcript:
            message = self._turn.asked[-1]
            return Draft(snapshot, "message", self._io.at), UserMessage(message.content, message.attachments)
        entry, trigger = self._turn.commits[0].journal[0], trigger_of(self._turn.commits[0])
        if is_withheld(trigger):
            raise CannotGoOn(RECORD_FAILED, "on_message did not return, so the message's text is not stored.")
        draft = Draft(snapshot, entry.kind, entry.at, entry.commit_id)
        draft.request_id, draft.follows, draft.dispatch = entry.request_id, entry.follows, entry.dispatch
        return draft, trigger

    async def _run_turn(self, draft: Draft, trigger: Trigger) -> bool:
        """Run a turn, and commit it and return True unless it failed."""

        def note_proposals() -> None:
            effects = [action for action in draft.new_actions() if action.kind == "effect"]
            self._before_failure = [sides.Proposal.of(self._flow, action) for action in effects]

        self._draft, self._before_failure, self._io.before_model_call = draft, [], note_proposals
        await self._session.play(draft, trigger, self._io)
        if draft.result == "failed":
            return False
        if draft.error:
            self._io.notes.append(f"on_error handled {draft.error}")
        self._session.commit(draft)
        self._draft = None
        return True

    def _can_run(self, action: Action) -> bool:
        return action.status == "queued" and not action.held and not self._session.snapshot.head.handover

    async def _serve_effect(self, action: Action) -> None:
        """Give an effect the outcome of its stub or of a recorded call. Its own function is never called."""
        session, function = self._session, self._flow.definition_of(action)
        if action.name in session.substitutes.stubs:
            await session.attempt(action, session.call_stub)
        elif function and (write := self._library.write(action.name, function.signature, action.args)):

            async def recorded(_: Action) -> AttemptResult:
                return write.result

            await session.attempt(action, recorded, write.result if write.blocked else PASSED)
        else:
            raise CannotGoOn(
                f"An outcome of {action.name} was never recorded",
                f"It stopped at {action.name} {as_text(action.args)}, whose outcome was never recorded.",
            )
        if (ended := session.snapshot.actions.get(action.id)) and ended.status in ("succeeded", "unknown"):
            self._library.note_write()
            if ended.status == "unknown":  # As it also is when a stub has a bug.
                self._io.notes.append(f"The outcome of {action.name} was unknown: {ended.reason}")

    def _recorded(self, start: Head) -> sides.Decisions:
        if self._turn.is_transcript:
            return sides.of_transcript(self._flow, self._turn.answer)
        last = self._turn.revisions[-1]
        end = self._recording.head_at(last)
        if compatibility.needs_migration(end, self._flow):  # A step may have been renamed since.
            compatibility.migrate(
                draft := Draft(self._recording.snapshot_at(last), "migration", self._io.at), self._flow
            )
            end = draft.head
        return sides.of_commits(self._flow, start, self._turn.commits, end)

    def _replayed(self, start: Head, before: Snapshot) -> sides.Decisions:
        """Describe all that the case did, with the turn that it did not finish, if there is one."""
        snapshot, draft = self._session.snapshot, self._draft
        head, commits = snapshot.head, list(snapshot.records_after(before.revision))
        if draft:
            draft.result = draft.result or "interrupted"
            unfinished = draft.build_whole_commit()
            head, commits = unfinished.head, [*commits, *unfinished.commits]
        replayed = sides.of_commits(self._flow, start, commits, head)
        side = replayed.side
        side.usage, side.seconds = self._io.usage, self._io.seconds
        # A record that failed too has lost some of its own proposals, so it cannot be said to lack these.
        if draft and draft.result == "failed" and not self._turn.failed:
            replayed.proposals += self._before_failure
            side.proposals += [each.call for each in self._before_failure]
        return replayed


def _withdrawals(subject: str, decisions: sides.Decisions) -> list[str]:
    return [
        f"{subject} proposed {each.name} {as_text(each.call.args)}, and that was {each.withdrawn} at once."
        for each in decisions.proposals
        if each.withdrawn
    ]
