"""One call to the engine, which may make several commits before it has its reply."""

import copy
from dataclasses import dataclass
from typing import Any

from picoflow.document import keys
from picoflow.document.action_index import ActionIndex
from picoflow.document.actions import Action, ApprovalRequest
from picoflow.document.journal import JournalEntry
from picoflow.document.records import Status, Usage, assistant_replies
from picoflow.document.snapshot import Snapshot
from picoflow.events import Reply
from picoflow.turn.reply_stream import ReplyStream, join_texts


@dataclass
class EngineCall:
    """One `run`, `stream`, `send`, `decide` or `resolve`, from its first commit to its reply.

    A message that leads to an effect takes four commits: its turn, the claim, the outcome, and the turn that
    answers. The document ties them together by the revision of the first. Each later journal entry has it as
    `follows`, and each action that the call waits for has it as `awaited_by`. So the reply can be read off
    the document, and a request that is sent again gets the same one, from any process.
    """

    first_revision: int = 0
    """It is 0 until the call has made its first commit, or has found it already stored."""
    request_id: str | None = None
    expected_revision: int | None = None
    stream: ReplyStream | None = None
    """Set when the caller is listening for events."""
    deps: Any = None
    """What the call's tools get in place of the engine's deps, if anything."""
    repeated: bool = False
    """Whether an earlier call with the same request id made the first commit."""

    @property
    def keys(self) -> list[str]:
        """The keys that find the commits of an earlier call with the same request id."""
        return [keys.for_request(self.request_id)] if self.request_id else []

    def is_unanswered(self, snapshot: Snapshot) -> bool:
        """Whether the call's last turn stopped to wait for an effect, so that the user is still owed a
        reply.
        """
        results = [commit.journal[0].result for commit in snapshot.records_of_call(self.first_revision)]
        return [result for result in results if result in ("answered", "continuing")][-1:] == ["continuing"]

    def awaited_actions(self, snapshot: Snapshot) -> list[Action]:
        """Return the actions whose outcomes belong in the reply. Closed ones matter only while it is owed."""
        index, first = snapshot.actions, self.first_revision
        actions = index.in_head()
        if index.action_count > len(actions) and self.is_unanswered(snapshot):
            actions += [action for action in index.changed_since(first) if action not in actions]
        return [action for action in actions if action.awaited_by == first]

    def reply(self, snapshot: Snapshot) -> Reply:
        """The reply as of the call's last commit, whatever has been committed by others since.

        Like `is_unanswered`, it reads the history, and so is called through `SessionRepository.read`.
        """
        commits = snapshot.records_of_call(self.first_revision)
        entries = [commit.journal[0] for commit in commits]
        step, status, approvals, actions = _standing_after(snapshot, entries)
        said = [message for commit in commits for message in assistant_replies(commit.messages)]
        return Reply(
            text=join_texts(*[message.content for message in said]),
            data=copy.deepcopy(next((m.data for m in reversed(said) if m.data is not None), None)),
            session_id=snapshot.head.id,
            revision=entries[-1].revision,
            step=step,
            status=status,
            usage=Usage.total([each.usage for entry in entries for each in entry.model_calls]),
            approvals=[approval.model_copy(deep=True) for approval in approvals],
            actions=[action.model_copy(deep=True) for action in actions],
            cards=[copy.deepcopy(message.card) for message in said if message.card is not None],
        )


def _standing_after(
    snapshot: Snapshot, entries: list[JournalEntry]
) -> tuple[str, Status, list[ApprovalRequest], list[Action]]:
    """Return the step, the status, the pending approvals and the call's actions, as of its last commit."""
    # The commit that follows a profile's update changes none of these.
    last = next(entry for entry in reversed(entries) if entry.kind != "profile" or entry is entries[0])
    is_latest = entries[-1].revision == snapshot.revision
    if not is_latest and last.archive and (standing := last.archive.standing):
        snapshot.require_keys(map(keys.for_archived, [*standing.approvals, *standing.actions]))
        approvals, actions = (
            [found.record for each in ids if (found := snapshot.archived(each, last.revision))]
            for ids in (standing.approvals, standing.actions)
        )
        return standing.step, standing.status, approvals, actions
    if is_latest:
        head, index = snapshot.head, snapshot.actions
    else:  # The call has no request id or was cut short, or its commit was imported or made in format 1.
        index = ActionIndex(head := snapshot.head_at(last.revision))
    revisions = {entry.revision for entry in entries}
    return head.step, head.status, index.pending_approvals(), index.open_or_changed_in(revisions)
