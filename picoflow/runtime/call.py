"""One call to the engine, which may make several commits before it has its reply."""

import copy
from dataclasses import dataclass

from picoflow.document.actions import ActionIndex
from picoflow.document.records import Usage, assistant_replies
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
    repeated: bool = False
    """Whether an earlier call with the same request id made the first commit."""

    def is_unanswered(self, snapshot: Snapshot) -> bool:
        """Whether the call's last turn stopped to wait for an effect, so that the user is still owed a
        reply.
        """
        results = [commit.journal[0].result for commit in snapshot.records_of_call(self.first_revision)]
        return [result for result in results if result in ("answered", "continuing")][-1:] == ["continuing"]

    def reply(self, snapshot: Snapshot) -> Reply:
        """The reply as of the call's last commit, whatever has been committed by others since."""
        commits = snapshot.records_of_call(self.first_revision)
        entries = [commit.journal[0] for commit in commits]
        revisions = {entry.revision for entry in entries}
        head = snapshot.head_at(entries[-1].revision)
        index = ActionIndex(head)
        said = [message for commit in commits for message in assistant_replies(commit.messages)]
        return Reply(
            text=join_texts(*[message.content for message in said]),
            data=copy.deepcopy(next((m.data for m in reversed(said) if m.data is not None), None)),
            session_id=head.id,
            revision=head.revision,
            step=head.step,
            status=head.status,
            usage=Usage.total([each.usage for entry in entries for each in entry.model_calls]),
            approvals=[approval.model_copy(deep=True) for approval in index.pending_approvals()],
            actions=[action.model_copy(deep=True) for action in index.open_or_changed_in(revisions)],
        )
