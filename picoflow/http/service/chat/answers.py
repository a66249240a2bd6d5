"""What an answer to an approval changes, and whether the session has had that very answer already."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from picoflow.document.actions import Action, ActionStatus, ApprovalRequest
from picoflow.document.json_values import canonical, first_difference
from picoflow.document.snapshot import Snapshot
from picoflow.errors import InvalidInput
from picoflow.flow.flow import Flow
from picoflow.http.service.chat.history import ChatMessage, replies_since, reply_id_of
from picoflow.http.service.chat.requests import Answer


@dataclass(frozen=True)
class Verdict:
    """How an approval stands. If it was corrected, `approval` and `action` are those that replaced it."""

    asked: ApprovalRequest
    approval: ApprovalRequest
    action: Action

    @property
    def is_approved(self) -> bool:
        return self.approval.decided_by is not None and self.approval.status not in ("rejected", "revoked")

    @property
    def status(self) -> ActionStatus:
        return self.action.status


def verdict_on(approval_id: str, snapshot: Snapshot) -> Verdict | None:
    """Return how an approval stands, or None if the session has no such approval."""
    index = snapshot.actions
    asked = index.approval(approval_id)
    action = index.get(asked.action_id) if asked else None
    if asked is None or action is None:
        return None
    ended = next((line.revision for line in action.trail if line.status == "superseded"), None)
    if ended and snapshot.entry_at(ended).input == {"approval_id": asked.id, "decision": "approve"}:
        for other in index.changed_since(ended):  # A correction proposes its action in that same commit.
            if other.trail[0].revision == ended and (replacement := index.approval(other.approval_id)):
                return Verdict(asked, replacement, other)
    return Verdict(asked, asked, action)


def corrections_in(answer: Answer, asked: ApprovalRequest) -> dict[str, Any]:
    """Return the arguments that the user changed.

    JavaScript rounds a long integer as it reads it, and sends that back. This is not the user's change.
    """
    return {
        name: value
        for name, value in (answer.args or {}).items()
        if name not in asked.args or _in_javascript(value) != _in_javascript(asked.args[name])
    }


def _in_javascript(value: Any) -> str:
    return canonical(json.loads(canonical(value), parse_int=float))


def is_satisfied(answer: Answer, verdict: Verdict, flow: Flow) -> bool:
    """Return whether an approval that can no longer be decided stands as this answer would have it."""
    if answer.choice != "approve":
        return not verdict.is_approved
    wanted = verdict.asked.args | corrections_in(answer, verdict.asked)
    return verdict.is_approved and _are_same_args(wanted, verdict, flow)


def _are_same_args(wanted: Mapping[str, Any], verdict: Verdict, flow: Flow) -> bool:
    if not first_difference(wanted, verdict.approval.args, ""):
        return True
    function = flow.definition_of(verdict.action)
    try:  # The correction was stored as the function's types gave it, so "3" may have become 3.
        stored = function and function.signature.to_stored(function.signature.validate(wanted))
    except InvalidInput:
        return False
    return not first_difference(stored, verdict.approval.args, "")


def reply_to(verdict: Verdict, snapshot: Snapshot) -> list[ChatMessage]:
    """Return what the flow said in the call that decided the approval, unless a message decided it."""
    decided = next((line for line in verdict.action.trail if line.status in ("queued", "rejected")), None)
    if decided is None or (entry := snapshot.entry_at(decided.revision)).kind != "decision":
        return []
    reply_id = reply_id_of(snapshot, entry)
    return [each for each in replies_since(snapshot, entry.revision) if each.reply_id == reply_id]
