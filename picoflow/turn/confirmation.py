"""Confirmation in chat: the owner answers an approval in words.

While such an approval is pending, every reply ends with its summary. A message can answer it only if that
summary was the last thing said when the message arrived, and still is. So a "yes" is never taken for
something that its writer had not seen.
"""

import copy
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from picoflow.actions import approvals
from picoflow.actions.lifecycle import update_action, update_approval
from picoflow.document.actions import ApprovalRequest
from picoflow.document.frozen import frozen
from picoflow.document.json_values import as_text
from picoflow.document.notices import CONFIRMATION_TOOL
from picoflow.document.records import Actor
from picoflow.errors import NotAuthorized, StaleDecision
from picoflow.flow.functions import Tool
from picoflow.flow.routes import Retry
from picoflow.turn.action_notices import tell
from picoflow.turn.branch import Branch, Turn
from picoflow.turn.reply_stream import join_texts
from picoflow.turn.triggers import is_users_text


def still_shown(turn: Turn) -> set[str]:
    """Return the ids of the approvals whose summary was the last thing said before this turn's message."""
    draft = turn.draft
    stands_alone = len(turn.merged) + is_users_text(turn.trigger) <= 1
    if draft.base.head.handover or not stands_alone:
        return set()
    own_revision = turn.merged[-1].revision if turn.newest_merged else None

    def said_since(revision: int) -> bool:
        return any(
            message.spoken or (message.role == "user" and not message.branch)  # Its text may be withheld.
            for commit in draft.base.records_after(revision)
            if commit.journal[0].revision != own_revision
            # An earlier try of this very request, which failed, is no other message.
            if not (draft.request_id and commit.journal[0].request_id == draft.request_id)
            for message in commit.messages
        )

    asked = draft.base.actions.asked_in_chat()
    return {each.id for each in asked if each.shown_in and not said_since(each.shown_in)}


def show_summaries(root: Branch) -> None:
    """End the reply with the summary of each approval that is asked in chat, unless it already ends so."""
    draft = root.turn.draft
    if not (asked := draft.actions.asked_in_chat()) or draft.head.status != "running":
        return
    if draft.head.handover:  # Handing back will withdraw them.
        return
    call = draft.follows or draft.revision
    if draft.result == "continuing" or any(
        each.awaited_by == call and (each.status == "queued" or each.deliver_at)
        for each in draft.actions.in_play()
    ):
        return  # A later turn of this call ends the reply.
    has_spoken = root.turn.merged or any(message.spoken for message in root.messages)
    if all(each.id in root.turn.still_shown for each in asked) and not has_spoken:
        return
    root.add_message("assistant", join_texts(*[each.summary or "" for each in asked]), "engine")
    for each in asked:
        update_approval(draft, each, shown_in=draft.revision)


def decide_in_chat(root: Branch, approval_id: str, decision: Literal["approve", "reject"]) -> None:
    """Record this turn's message as the owner's decision. `Context.decide` lists what it raises."""
    turn, draft = root.turn, root.turn.draft
    root.supersede_stale_actions()
    approval = _answerable(root, approval_id)
    message = [m for m in (*turn.merged, *root.messages) if m.role == "user" and not m.branch][-1]
    # Only this decision is the owner's, and not all else that the turn does.
    draft.actor = owner = Actor(draft.head.owner or "", tenant=draft.head.tenant)
    try:
        approvals.decide(draft, None, approval.id, decision, by=owner)
    finally:
        draft.actor = None
    decided = draft.actions.approval(approval.id) or approval
    update_approval(draft, decided, answered_by_message=message.number)
    if decision == "reject" and (action := draft.actions.get(approval.action_id)):
        function = turn.flow.definition_of(action)
        if not (function and function.outcome_hook):  # This turn answers the refusal, so no other need.
            update_action(draft, action, deliver_at=None)
        elif draft.dispatch == "inline":
            update_action(draft, action, awaited_by=draft.follows or draft.revision)


def _answerable(root: Branch, approval_id: str) -> ApprovalRequest:
    turn, message = root.turn, root.turn.message
    approval = next((a for a in turn.draft.actions.pending_approvals() if a.id == approval_id), None)
    if approval is None:
        raise StaleDecision("No approval with that id is waiting for an answer.")
    if not approval.in_chat:
        raise NotAuthorized(f'The approval of "{approval.name}" cannot be answered in chat.')
    if message is None:
        raise NotAuthorized("Only a message of the user's can answer an approval, and none began this turn.")
    arrived_at = turn.draft.base.revision if message.arrived_at is None else message.arrived_at
    if approval.id not in turn.still_shown or (approval.shown_in or 0) > arrived_at:
        raise StaleDecision(
            "This message is no answer to that request, which was not the last thing said when it arrived. "
            "The request will be shown at the end of this reply."
        )
    return approval


def confirmation_tool(branch: Branch) -> Tool[..., Any] | None:
    """Return the tool with which a model records the user's answer, or None if there can be none."""
    asked = [each for each in branch.turn.draft.actions.asked_in_chat() if each.shown_in]
    if not asked or branch.path or branch.turn.message is None:
        return None
    tool = copy.copy(_TOOL)
    tool.fn, tool.signature = partial(_record, branch), copy.copy(_TOOL.signature)
    spec, requests = tool.signature.spec, {each.id: each.summary for each in asked}
    parameters: Any = copy.deepcopy(spec.parameters)
    parameters["properties"]["approval_id"]["enum"] = list(requests)
    description = f"{spec.description} The requests, by id, as quoted data: {as_text(requests)}"
    tool.signature.spec = replace(spec, description=description, parameters=frozen(parameters))
    return tool


def _record(root: Branch, ctx: Any, approval_id: str, agreed: bool) -> str:
    """Record the user's answer to a request for confirmation that they were shown. Call this only if their
    newest message clearly agrees to exactly that request, or clearly declines it. If they ask something else
    or want a change, do not call it. Do not repeat the request: it is added to your reply.

    Args:
        approval_id: The id of the request that they answered.
        agreed: True if they agreed, and false if they declined.
    """
    draft = root.turn.draft
    try:
        decide_in_chat(root, approval_id, "approve" if agreed else "reject")
    except (StaleDecision, NotAuthorized) as refusal:
        raise Retry(f"nothing was run. {refusal}") from None
    approval = draft.actions.approval(approval_id)
    action = draft.actions.get(approval.action_id if approval else None)
    return tell(root, action) if action else ""


_TOOL = Tool[..., Any](partial(_record, None), CONFIRMATION_TOOL)  # type: ignore[arg-type]
"""Each turn offers a copy, which is bound to its own branch. They share the work of reading the signature."""
_TOOL.pure = True
