"""A message from a person who has taken the conversation over."""

from picoflow.actions.deciding import check_tenant
from picoflow.document.draft import Draft
from picoflow.document.records import Actor, Message
from picoflow.flow.flow import Flow
from picoflow.limits import Limits
from picoflow.runtime.turns import check_open, check_room


def post(draft: Draft, *, flow: Flow | None, text: str, by: Actor, limits: Limits) -> None:
    check_tenant(draft.head, by)
    check_open(draft.head)
    check_room(draft.base, len(text.encode()), limits)
    step = flow.find_step(draft.head.step) if flow else None
    draft.actor = by
    draft.messages.append(
        Message(
            role="assistant",
            content=text,
            author=by.id,
            memory=step.memory if step else "main",
            number=draft.next_number,
            revision=draft.revision,
        )
    )
