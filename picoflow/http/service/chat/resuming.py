"""A reply as the session has it, for a client that lost it and cannot follow its turn in this process."""

from picoflow.actions.approvals import may_decide
from picoflow.document.journal import JournalEntry
from picoflow.document.records import Actor
from picoflow.document.snapshot import Snapshot
from picoflow.errors import TurnCancelled, TurnFailed
from picoflow.events import Failed
from picoflow.http.service.chat import history
from picoflow.http.service.chat.events import Asked, Began, ChatEvent, Ended, Saved
from picoflow.http.views import ApprovalView


def is_being_answered(snapshot: Snapshot) -> bool:
    """Return whether a call has made its first commit, and is about to add to its reply."""
    return not snapshot.head.handover and (
        snapshot.head.unanswered is not None
        or any(
            each.status == "running"
            or (each.status == "queued" and not each.setbacks and not each.claims)
            or (each.deliver_at and not each.delivery_failures)
            for each in snapshot.actions.in_head()
            if each.awaited_by
        )
    )


def turn_of(message_id: str | None, snapshot: Snapshot) -> JournalEntry | None:
    """Return the turn of this message, or with None of the last one, or else the flow's opening."""
    if message_id is None:
        count = 8
        while len(last := snapshot.last_spoken_messages(count)) == count:
            if any(each.role == "user" for each in last):
                break
            count *= 4
        if written := [each for each in last if each.role == "user"]:
            return snapshot.entry_at(written[-1].revision)
    return history.current_version(snapshot, history.versions_of(snapshot, message_id or history.OPENING))


def saved_reply(snapshot: Snapshot, turn: JournalEntry, seen: int | None, actor: Actor) -> list[ChatEvent]:
    """Return all that was said and asked from this turn on, and before it since the revision `seen`."""
    after = turn.revision - 1 if seen is None else min(seen, turn.revision - 1)
    parts: list[tuple[int, ChatEvent]] = [
        (each.view.revision, Saved(each)) for each in history.replies_since(snapshot, after)
    ]
    for action in snapshot.actions.changed_since(after + 1):
        approval, proposed = snapshot.actions.approval(action.approval_id), action.trail[0].revision
        stands = proposed > after and not history.is_rewound(snapshot, proposed)
        if approval and stands and may_decide(snapshot.head, approval, actor):
            parts.append(
                (proposed, Asked(ApprovalView.of(approval, snapshot.head.owner, actor), action.status))
            )
    parts.sort(key=lambda part: part[0])
    is_cut_off = history.is_owed(snapshot, turn) and not snapshot.head.handover
    failed = history.was_never_heard(snapshot, turn) or is_cut_off
    error = TurnCancelled() if history.was_stopped(snapshot, turn) else TurnFailed()
    end = Failed(error) if failed else Ended(snapshot.revision)
    return [Began(history.reply_id_of(snapshot, turn)), *(event for _, event in parts), end]
