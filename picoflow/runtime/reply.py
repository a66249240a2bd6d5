"""What a call returns. It is read off the document, so a repeated request gets the same one."""

import copy

from picoflow.document.records import CommitRecords, Usage, answers_in
from picoflow.document.session import head_after
from picoflow.document.snapshot import Snapshot
from picoflow.events import Reply
from picoflow.turn.reply_stream import join_texts


def commits_of(snapshot: Snapshot, opening: int) -> list[CommitRecords]:
    """The commits of the call that began at revision `opening`."""
    later = [commit for commit in snapshot.commits(opening) if commit.journal[0].follows == opening]
    return [snapshot.records_at(opening), *later]


def reply_to(snapshot: Snapshot, opening: int) -> Reply:
    commits = commits_of(snapshot, opening)
    entries = [commit.journal[0] for commit in commits]
    revisions = {entry.revision for entry in entries}
    head, last = snapshot.head, entries[-1].revision
    if last != snapshot.revision:
        head = head_after(snapshot.entry(revision) for revision in range(1, last + 1))
    said = [message for commit in commits for message in answers_in(commit.messages)]
    touched = [a for a in head.actions if a.open or any(line.revision in revisions for line in a.trail)]
    return Reply(
        text=join_texts(*[message.content for message in said]),
        data=copy.deepcopy(next((m.data for m in reversed(said) if m.data is not None), None)),
        session_id=head.id,
        revision=last,
        step=head.step,
        status=head.status,
        usage=Usage.total([call.usage for entry in entries for call in entry.model_calls]),
        approvals=[each.model_copy(deep=True) for each in head.approvals if each.status == "pending"],
        actions=[action.model_copy(deep=True) for action in touched],
    )
