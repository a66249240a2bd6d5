"""Replaying a session's record, one revision at a time. This runs inside the sandbox.

A turn is run again and compared with its record. Any other commit, such as a decision or a claim, came from
outside the flow, and so is copied from the record.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from picoflow.actions.lifecycle import update_action
from picoflow.document import patch
from picoflow.document.action_index import ActionIndex
from picoflow.document.change import Change
from picoflow.document.draft import Draft
from picoflow.document.head import Head
from picoflow.document.journal import CommitRecords
from picoflow.document.session import Session, head_after_each
from picoflow.document.snapshot import Snapshot
from picoflow.errors import IncompatibleSession
from picoflow.flow.flow import Flow
from picoflow.limits import Limits
from picoflow.operations.timeline import error_name
from picoflow.replay.branching import send_message
from picoflow.replay.diff import compare, proposals
from picoflow.replay.replay_io import ReplayIO
from picoflow.replay.replayed_session import ReplayedSession
from picoflow.replay.report import Difference, Report, tally
from picoflow.replay.substitutes import Substitutes
from picoflow.sessions.compatibility import needs_migration
from picoflow.turn.triggers import is_withheld, trigger_of


@dataclass
class Replayer:
    """Replays one session, and writes what it finds into `report`."""

    flow: Flow
    limits: Limits
    substitutes: Substitutes
    report: Report
    branching: bool = False
    """Whether the record has been left behind, and new messages are being sent."""
    _replayed: ReplayedSession = field(init=False)

    async def play(self, session: Session, from_revision: int | None, say: Sequence[str]) -> None:
        """Run the turns after `from_revision` again, or with `say`, send those messages instead.

        Raises `InvalidInput` if there is no such revision, and `IncompatibleSession` if no turn can be
        compared.
        """
        history = session.by_commit()
        prompts = {key: text for entry in session.journal for key, text in (entry.prompts or {}).items()}
        if from_revision is not None:
            # This raises if the session has no such revision.
            session.at(from_revision)
        start = from_revision or (session.revision if say else 1)
        for commit, stored in zip(history, head_after_each(session.journal), strict=True):
            recorded = Head.model_validate(stored)
            if recorded.revision == 1:
                first = Snapshot.of(Change(recorded, [commit]))
                self._replayed = ReplayedSession(
                    self.flow, self.limits, self.substitutes, self.report, first, prompts
                )
                self._check_start(recorded, from_revision is None and not say)
            elif recorded.revision <= start:
                self._copy(commit)
            elif say or not await self._replay_if_it_applies(commit, recorded):
                break
        self.branching = True
        for text in say:
            if not await send_message(self._replayed, text, history):
                break
        if self.report.not_compared and not (self.report.compared or self.report.divergence or say):
            raise IncompatibleSession("No turn of this session could be compared with today's flow.")
        self.report.document = self._replayed.snapshot.session().to_json()

    def _check_start(self, recorded: Head, compare: bool) -> None:
        """Report a divergence if the flow now starts at another step."""
        entry = self.flow.steps[0].name
        if compare and recorded.flow_version == self.flow.version and recorded.step != entry:
            self._replayed.note_divergence(
                1, None, [Difference(path="entry step", recorded=recorded.step, replayed=entry)]
            )

    async def _replay_if_it_applies(self, commit: CommitRecords, recorded: Head) -> bool:
        """Replay one commit, and return False if the rest of the record no longer applies."""
        try:
            return await self._replay(commit, recorded)
        except (ValueError, IncompatibleSession):
            if self.report.divergence is None:
                raise
            return False  # The record's changes do not fit a session that has already gone another way.

    async def _replay(self, commit: CommitRecords, recorded: Head) -> bool:
        entry, report = commit.journal[0], self.report
        if entry.result is None:
            report.taken_from_record.append(entry.revision)
            await self._copy_with_stubbed_outcome(commit, recorded)
            return True
        if reason := self._why_not_compared(commit, recorded):
            report.not_compared[entry.revision] = reason
            self._copy(commit)
            return True
        draft = Draft(self._replayed.snapshot, entry.kind, entry.at, entry.commit_id, entry.input)
        draft.request_id, draft.follows, draft.dispatch = entry.request_id, entry.follows, entry.dispatch
        draft.model_calls = [call for call in entry.model_calls if call.discarded]
        io = ReplayIO(self.substitutes, report, entry.at, commit, prompts=self._replayed.prompts)
        if not await self._replayed.run_turn(draft, trigger_of(commit), io):
            return False
        report.compared.append(entry.revision)
        if draft.error:
            report.failures[entry.revision] = error_name(draft.error)
        replayed = self._replayed.snapshot.head, self._replayed.snapshot.records_at(entry.revision)
        if found := compare(self.flow, (recorded, commit), replayed):
            if draft.error and not entry.error:
                found[0].replayed = str(draft.error)
            self._replayed.note_divergence(entry.revision, trigger_of(commit), found)
        return proposals(recorded) == proposals(self._replayed.snapshot.head)

    def _why_not_compared(self, commit: CommitRecords, recorded: Head) -> str | None:
        if recorded.flow_version != self.flow.version:
            return f"flow version {recorded.flow_version}"
        if needs_migration(recorded, self.flow) or needs_migration(self._replayed.snapshot.head, self.flow):
            return "another version of a sub-flow"
        if commit.journal[0].result == "interrupted":
            return "interrupted from outside"
        if is_withheld(trigger_of(commit)):
            return "on_message did not return, so the text is not stored"
        return None

    def _draft_from_record(self, commit: CommitRecords) -> Draft:
        """Return a draft that repeats a recorded commit on top of the replayed session."""
        entry, head = commit.journal[0], self._replayed.snapshot.head
        draft = Draft(
            self._replayed.snapshot, entry.kind, entry.at, entry.commit_id, entry.input, entry.actor
        )
        draft.request_id, draft.follows, draft.dispatch = entry.request_id, entry.follows, entry.dispatch
        draft.result, draft.error, draft.prompts = entry.result, entry.error, dict(entry.prompts or {})
        changes = [change for change in entry.patch if not change["path"].startswith("/usage")]
        draft.head = Head.model_validate(patch.apply(head.model_dump(mode="json"), changes))
        draft.messages = [
            m.model_copy(update={"number": self._replayed.snapshot.next_message_number + i})
            for i, m in enumerate(commit.messages)
        ]
        draft.sequence, draft.logs = list(commit.sequence), list(commit.logs)
        draft.model_calls, draft.tool_calls = list(entry.model_calls), list(entry.tool_calls)
        draft.readings, draft.closed = list(entry.readings), entry.closed
        return draft

    def _copy(self, commit: CommitRecords) -> None:
        self._replayed.commit(self._draft_from_record(commit))

    async def _copy_with_stubbed_outcome(self, commit: CommitRecords, recorded: Head) -> None:
        """Copy a commit that is not a turn. If it is an outcome with a stub, use the stub's result."""
        draft = self._draft_from_record(commit)
        action = ActionIndex(recorded).get(draft.input["action_id"]) if draft.kind == "outcome" else None
        if (
            action
            and action.name in self.substitutes.stubs
            and action.status in ("succeeded", "failed", "unknown")
        ):
            answer = await self._replayed.call_stub(action)
            status = {"succeeded": "succeeded", "failed": "failed"}.get(answer.kind, "unknown")
            transition = action.trail[-1].model_copy(update={"status": status, "reason": answer.reason})
            update_action(
                draft, action, status=status, result=answer.result, trail=[*action.trail[:-1], transition]
            )
        elif action:
            tally(self.report.stubbed, f"{action.kind} {action.name}")
        self._replayed.commit(draft)
