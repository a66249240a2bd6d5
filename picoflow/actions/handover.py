"""A person taking a session over from its flow, and handing it back.

While the head has a `Handover`, `document/schedule.py` holds back all the flow's work, and a turn only stores
its message.
"""

import json
from datetime import timedelta

from picoflow.actions import cancellation, unanswered
from picoflow.actions.approvals import check_tenant
from picoflow.actions.lifecycle import transition, update_action
from picoflow.document.draft import Draft
from picoflow.document.head import SessionFields
from picoflow.document.records import Actor
from picoflow.document.waiting import Handover
from picoflow.errors import NotAuthorized, SessionConflict, StaleDecision

OPERATOR = "operator"
"""Someone with this role may take, write in and hand back any session of their tenant."""


def begin(draft: Draft, role: str | None) -> None:
    """Take the session from its flow. Until someone takes it over, it waits for a person with this role."""
    draft.head.handover = Handover(role=role, since=draft.now)
    unanswered.close(draft, "handed_over")
    for action in draft.actions.in_play():
        if action.awaited_by and action.unclaimed:  # Its call returns now, and is not carried on later.
            update_action(draft, action, awaited_by=None)


def take(draft: Draft, by: Actor, memory: str) -> None:
    """Give the session to this person. Taking it again changes nothing."""
    head = draft.head
    check_may_take(head, by)
    if head.handover and head.handover.taken_by:
        if head.handover.taken_by.id != by.id:
            raise SessionConflict(f'Someone else has already taken over session "{head.id}".')
        return
    if head.handover is None:
        begin(draft, None)
    head.handover = head.handover and head.handover.model_copy(update={"taken_by": by})
    draft.add_message("notice", f"A person, {_quoted(by.id)}, took over this conversation.", "engine", memory)


def check_may_take(head: SessionFields, by: Actor) -> None:
    check_tenant(head, by)
    if by.id == head.owner:
        raise NotAuthorized(f'The owner of session "{head.id}" cannot take it over.')
    role = head.handover.role if head.handover else None
    if role and not {role, OPERATOR} & set(by.roles):
        raise NotAuthorized(f'Session "{head.id}" waits for someone with the role "{role}".')


def check_is_theirs(head: SessionFields, by: Actor) -> None:
    """Raise `NotAuthorized` if another person has the session, unless this one is an operator."""
    check_tenant(head, by)
    holder = head.handover.taken_by if head.handover else None
    if holder and holder.id != by.id and OPERATOR not in by.roles:
        raise NotAuthorized(f'Someone else has taken over session "{head.id}".')


def hand_back(draft: Draft, by: Actor, note: str, memory: str, idle_ttl: timedelta | None) -> None:
    """Give the session back to its flow. `idle_ttl` is the flow's, or None if that is not known."""
    head = draft.head
    check_is_theirs(head, by)
    if (handover := head.handover) is None:
        raise StaleDecision(f'Session "{head.id}" is not handed over.')
    if not handover.taken_by:
        check_may_take(head, by)
    head.handover = None
    if head.expires_at:
        head.expires_at = draft.now + idle_ttl if idle_ttl else head.expires_at + (draft.now - handover.since)
    for action in draft.actions.in_play():
        if action.kind == "effect" and action.unclaimed:
            transition(
                draft, action, "cancelled", "a person had the conversation, and may have done this by hand"
            )
    cancellation.cancel_approvals(draft)
    cancellation.bar_further_claims(draft, None)
    cancellation.set_held(draft, False)
    left = "The person has left" if handover.taken_by else "No person took this conversation over"
    said = f" Their note, as quoted data: {_quoted(note)}" if note else ""
    draft.add_message("notice", f"{left}, and you are answering the user again.{said}", "engine", memory)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
