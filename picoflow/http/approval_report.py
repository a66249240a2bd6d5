"""What became of a request for approval, told without anything of its conversation."""

from datetime import datetime

from picoflow.actions.approvals import has_authority
from picoflow.document.actions import Action, ActionStatus, ApprovalRequest, Transition
from picoflow.document.records import Actor, Record
from picoflow.document.snapshot import Snapshot
from picoflow.errors import InvalidDocument
from picoflow.http.views import ActionView, ApprovalView


class ApprovalReport(Record):
    """An approval as it is now, and its action, whose status says whether the effect ran.

    `decided_by` and `note` are shown only to those whom it asks. `replaced_by` is the id of the approval that
    took its place, because a reviewer `corrected` it or because the request changed.
    """

    approval: ApprovalView
    action: ActionView
    decided_by: str | None
    decided_at: datetime | None
    note: str
    corrected: bool
    replaced_by: str | None

    @classmethod
    def of(
        cls, snapshot: Snapshot, approval: ApprovalRequest, actor: Actor, now: datetime
    ) -> "ApprovalReport":
        owner, action = snapshot.head.owner, snapshot.actions.get(approval.action_id)
        if action is None:
            raise InvalidDocument(f'Approval "{approval.id}" refers to an action that its session lacks.')
        if approval.live and now >= approval.expires_at:  # No worker has recorded that yet.
            approval = approval.model_copy(update={"status": "expired"})
            action = action.model_copy(update={"status": "expired"}) if action.unclaimed else action
        ended_in = _superseded_in(action) if approval.status == "superseded" else None
        replacement = _replacement_of(action, ended_in, snapshot) if ended_in else None
        person = approval.decided_by.id if approval.decided_by else None
        at, note = approval.decided_at, approval.note
        if revoked := _line_of(action, "revoked"):  # The approval still names whoever had approved it.
            person, at, note = revoked.actor, revoked.at, revoked.reason
        is_asked = has_authority(owner, approval, actor)
        return cls(
            approval=ApprovalView.of(approval, owner, actor, [action]),
            action=ActionView.of(action),
            decided_by=person if is_asked else None,
            decided_at=at,
            note=note if is_asked else "",
            corrected=ended_in is not None and snapshot.entry_at(ended_in).kind == "decision",
            replaced_by=replacement.approval_id if replacement else None,
        )


def _line_of(action: Action, status: ActionStatus) -> Transition | None:
    return next((line for line in action.trail if line.status == status), None)


def _superseded_in(action: Action) -> int | None:
    return line.revision if (line := _line_of(action, "superseded")) else None


def _replacement_of(action: Action, revision: int, snapshot: Snapshot) -> Action | None:
    """Return the proposal that followed an action which was superseded in this revision, if there is one yet.

    The document does not link the two. An exclusive key tells which belong together. Without one, those that
    were superseded together are paired, in order, with the proposals of the same effect that came next.
    """
    alike = [
        each
        for each in snapshot.actions.changed_since(revision)
        if (each.name, each.scope) == (action.name, action.scope)
    ]
    ended = [each for each in alike if _superseded_in(each) == revision]
    later = [each for each in alike if each.trail[0].revision >= revision and each not in ended]
    if action.exclusive_key is not None:
        if rival := next((each for each in later if each.exclusive_key == action.exclusive_key), None):
            return rival
        # The key itself may be what changed. A proposal with another's key is that other's replacement.
        shared = [
            old.exclusive_key for old in ended if any(n.exclusive_key == old.exclusive_key for n in later)
        ]
        ended, later = (
            [each for each in side if each.exclusive_key not in shared] for side in (ended, later)
        )
    return next((new for old, new in zip(ended, later, strict=False) if old.id == action.id), None)
