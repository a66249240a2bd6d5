"""Playing one session again, a revision at a time. This runs inside the sandbox."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from picoflow.actions import claims
from picoflow.actions.claims import AttemptResult
from picoflow.actions.lifecycle import update_action
from picoflow.document import patch
from picoflow.document.actions import Action, ActionIndex
from picoflow.document.change import Change
from picoflow.document.draft import Draft
from picoflow.document.head import Head
from picoflow.document.journal import CommitRecords, Kind
from picoflow.document.json_form import to_display_json
from picoflow.document.notices import describe
from picoflow.document.records import assistant_replies
from picoflow.document.session import Session, head_after_each
from picoflow.document.snapshot import Snapshot
from picoflow.errors import IncompatibleSession, InvalidInput
from picoflow.flow.context import ActionContext, Log
from picoflow.flow.flow import Flow
from picoflow.flow.functions import EffectFailed
from picoflow.limits import Limits
from picoflow.operations.timeline import error_name
from picoflow.replay.diff import compare, proposals
from picoflow.replay.replay_io import NoRecord, ReplayIO, Substitutes, tally
from picoflow.replay.report import Difference, Divergence, Exchange, Report
from picoflow.sessions import compatibility
from picoflow.sessions.size import check_running
from picoflow.turn.branch import Turn
from picoflow.turn.reply_stream import join_texts
from picoflow.turn.run import run_turn
from picoflow.turn.triggers import OutcomeTrigger, Trigger, UserMessage, trigger_of


@dataclass
class Replayer:
    flow: Flow
    limits: Limits
    substitutes: Substitutes
    report: Report
    branching: bool = False
    snapshot: Snapshot = field(init=False)

    async def play(self, session: Session, from_revision: int | None, say: Sequence[str]) -> None:
        """Run the turns after `from_revision` again; or with `say`, leave the record there and say that."""
        history = session.to_change().commits
        if from_revision is not None:
            session.at(from_revision)  # refuses one that it does not have
        start = from_revision or (session.revision if say else 1)
        for commit, stored in zip(history, head_after_each(session.journal), strict=True):
            recorded = Head.model_validate(stored)
            if recorded.revision == 1:
                self.snapshot = Snapshot.of(Change(recorded, [commit]))
                self._check_start(recorded, from_revision is None and not say)
            elif recorded.revision <= start:
                self._copy(commit)
            elif say or not await self._replay_if_it_applies(commit, recorded):
                break
        self.branching = True
        for text in say:
            if not await self._branch(text, history):
                break
        if self.report.not_compared and not (self.report.compared or self.report.divergence or say):
            raise IncompatibleSession("No turn of this session could be compared with today's flow.")
        self.report.document = self.snapshot.session().to_json()

    def _check_start(self, recorded: Head, compare: bool) -> None:
        entry = self.flow.steps[0].name
        if compare and recorded.flow_version == self.flow.version and recorded.step != entry:
            self._diverge(1, None, [Difference(path="entry step", recorded=recorded.step, replayed=entry)])

    async def _replay_if_it_applies(self, commit: CommitRecords, recorded: Head) -> bool:
        """False when the rest of the record no longer applies."""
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
            await self._stub_outcome(commit, recorded)
            return True
        if entry.result == "interrupted" or recorded.flow_version != self.flow.version:
            old = recorded.flow_version != self.flow.version
            report.not_compared[entry.revision] = (
                f"flow version {recorded.flow_version}" if old else "interrupted from outside"
            )
            self._copy(commit)
            return True
        draft = Draft(self.snapshot, entry.kind, entry.at, entry.commit_id, entry.input)
        draft.request_id, draft.follows, draft.dispatch = entry.request_id, entry.follows, entry.dispatch
        draft.model_calls = [call for call in entry.model_calls if call.discarded]
        if not await self._turn(
            draft, trigger_of(commit), ReplayIO(self.substitutes, report, entry.at, commit)
        ):
            return False
        report.compared.append(entry.revision)
        if draft.error:
            report.failures[entry.revision] = error_name(draft.error)
        replayed = self.snapshot.head, self.snapshot.records_at(entry.revision)
        if found := compare(self.flow, (recorded, commit), replayed):
            if draft.error and not entry.error:
                found[0].replayed = str(draft.error)
            self._diverge(entry.revision, trigger_of(commit), found)
        return proposals(recorded) == proposals(self.snapshot.head)

    async def _turn(self, draft: Draft, trigger: Trigger, io: ReplayIO) -> bool:
        compatibility.check_compatible(draft.head, self.flow)
        try:
            with suppress(Exception):  # then the draft is the record of the failure, which is compared too
                await run_turn(
                    Turn(self.flow, draft, io, self.limits, compatibility.identity_of(draft.head)), trigger
                )
        except NoRecord as missing:
            found = Difference(
                path=f"{missing.what} with no record", recorded=missing.recorded, replayed=missing.wanted
            )
            self._diverge(draft.revision, trigger, [found])
            return False
        self._commit(draft)
        return True

    def _diverge(self, revision: int, trigger: Trigger | None, found: list[Difference]) -> None:
        if self.report.divergence is None:
            message = trigger.text if isinstance(trigger, UserMessage) else None
            self.report.status = "diverged"
            self.report.divergence = Divergence(revision=revision, message=message, differences=found)

    def _commit(self, draft: Draft) -> None:
        self.snapshot = self.snapshot.extend(draft.build_commit())

    def _copied(self, commit: CommitRecords) -> Draft:
        """A recorded commit, on top of what today's code has made of the session."""
        entry, head = commit.journal[0], self.snapshot.head
        draft = Draft(self.snapshot, entry.kind, entry.at, entry.commit_id, entry.input, entry.actor)
        draft.request_id, draft.follows, draft.dispatch = entry.request_id, entry.follows, entry.dispatch
        draft.result, draft.error, draft.prompts = entry.result, entry.error, dict(entry.prompts or {})
        changes = [change for change in entry.patch if not change["path"].startswith("/usage")]
        draft.head = Head.model_validate(patch.apply(head.model_dump(mode="json"), changes))
        draft.messages = [
            m.model_copy(update={"number": self.snapshot.next_message_number + i})
            for i, m in enumerate(commit.messages)
        ]
        draft.sequence, draft.logs = list(commit.sequence), list(commit.logs)
        draft.model_calls, draft.tool_calls = list(entry.model_calls), list(entry.tool_calls)
        draft.readings = list(entry.readings)
        return draft

    def _copy(self, commit: CommitRecords) -> None:
        self._commit(self._copied(commit))

    async def _stub_outcome(self, commit: CommitRecords, recorded: Head) -> None:
        draft = self._copied(commit)
        action = ActionIndex(recorded).get(draft.input["action_id"]) if draft.kind == "outcome" else None
        if (
            action
            and action.name in self.substitutes.stubs
            and action.status in ("succeeded", "failed", "unknown")
        ):
            answer = await self._ask_stub(action)
            status = {"succeeded": "succeeded", "failed": "failed"}.get(answer.kind, "unknown")
            line = action.trail[-1].model_copy(update={"status": status, "reason": answer.reason})
            update_action(
                draft, action, status=status, result=answer.result, trail=[*action.trail[:-1], line]
            )
        elif action:
            tally(self.report.stubbed, f"{action.kind} {action.name}")
        self._commit(draft)

    async def _ask_stub(self, action: Action) -> AttemptResult:
        tally(self.report.stubbed, f"{action.kind} {action.name} (from --stubs)")
        function = self.flow.find_action(action.name)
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

    async def _branch(self, text: str, history: Sequence[CommitRecords]) -> bool:
        """Take a new message. An action runs only if it has a stub; the rest stay as they are."""
        if self.snapshot.head.flow_version != self.flow.version:
            compatibility.migrate(draft := self._draft("migration"), self.flow)
            self._commit(draft)
        check_running(self.snapshot.head)
        before = self.snapshot
        trigger: Trigger | None = UserMessage(text)
        for _ in range(self.limits.step_moves):
            if trigger is None:
                break
            draft = self._draft(trigger.kind)
            draft.input, draft.dispatch = trigger.input, "worker"
            if not await self._turn(
                draft, trigger, ReplayIO(self.substitutes, self.report, draft.now, None, history)
            ):
                self.report.problem = (
                    "On a branch, a model needs --model, and a new tool call --stubs or --live."
                )
                return False
            if draft.result == "failed":
                raise InvalidInput(f"The turn on the branch failed with {draft.error}")
            trigger = await self._next_outcome()
        head, commits = self.snapshot.head, self.snapshot.records_after(before.revision)
        said = [message.content for commit in commits for message in assistant_replies(commit.messages)]
        changed = [
            describe(action)
            for action in self.snapshot.actions.all()
            if action != before.actions.get(action.id)
        ]
        self.report.branch.append(
            Exchange(message=text, reply=join_texts(*said), step=head.step, actions=changed)
        )
        return True

    async def _next_outcome(self) -> OutcomeTrigger | None:
        for action in self.snapshot.actions.in_play():
            function = self.flow.find_action(action.name)
            if function and action.status == "queued" and action.name in self.substitutes.stubs:
                draft = self._draft("outcome")
                draft.input = {"action_id": action.id}
                if claims.claim(draft, action, function, AttemptResult("succeeded")):
                    claimed = draft.actions.get(action.id) or action
                    claims.record_result(draft, claimed, claimed.claims, await self._ask_stub(action))
                self._commit(draft)
        return next(
            (OutcomeTrigger(action.id) for action in self.snapshot.actions.in_play() if action.deliver_at),
            None,
        )

    def _draft(self, kind: Kind) -> Draft:
        return Draft(self.snapshot, kind, self.snapshot.head.updated_at)
