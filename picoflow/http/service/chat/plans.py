"""Whether a client's message is new, a repeat, an edit or a regeneration, and so what to do with it."""

from dataclasses import dataclass
from typing import Any

from picoflow.document.snapshot import Snapshot
from picoflow.errors import RequestMismatch, SessionConflict
from picoflow.http.service.chat import history
from picoflow.http.service.chat.requests import ClientMessage
from picoflow.http.views import messages_since
from picoflow.turn.triggers import Trigger, UserMessage, is_repeat, trigger_of


@dataclass(frozen=True)
class Plan:
    """Go back to the revision `rewind_to`, if there is one, and send the message under `request_id`.

    The engine gives the stored reply for a request id that it has answered. With none, nothing is sent.
    """

    request_id: str | None
    rewind_to: int | None = None


def plan_for(message: ClientMessage, snapshot: Snapshot) -> Plan:
    """Decide what a message asks for, by the session alone.

    Raises:
        RequestMismatch: Its id is known with other content, and it is not an edit.
        SessionConflict: A rewind took it back, and the client does not know that.
    """
    versions = history.versions_of(snapshot, message.id)
    next_version = history.request_id_for(message.id, len(versions))
    if not versions:
        return Plan(next_version)
    current = history.current_version(snapshot, versions)
    entry = current or versions[-1]
    sent, stored = (
        UserMessage(message.text, message.attachments),
        trigger_of(snapshot.records_at(entry.revision)),
    )
    # A client may hold the text that `on_message` gave, which the engine would not take for a repeat.
    same_request = entry.request_id if is_repeat(sent, stored, entry.request_id or "") else None
    is_edited = not same_request and _content(sent) != _content(stored)
    is_last = all(each.role != "user" for each in messages_since(snapshot, entry.revision))

    if is_edited and message.intent == "send":
        raise RequestMismatch(
            "A message with this id had other content. Send it as an edit, or use a new id."
        )
    if current is None:
        if is_last and (is_edited or message.intent in ("edit", "regenerate")):
            return Plan(next_version)  # The rewind is done, and the turn that it was for is not.
        raise SessionConflict("That message has been taken back. Send it under a new id.")
    if is_last and history.was_never_heard(snapshot, entry):
        return Plan(same_request or next_version)
    if message.intent == "regenerate":
        replaced = [history.reply_id_of(snapshot, each) for each in versions if each is not entry]
        starts_again = message.unwanted_reply not in replaced and not (
            is_last and history.is_owed(snapshot, entry)
        )
    else:
        starts_again = message.intent == "edit" and not is_last
    return Plan(next_version, entry.revision - 1) if is_edited or starts_again else Plan(same_request)


def request_id_after_rewind(message: ClientMessage, snapshot: Snapshot) -> str:
    """Choose the request id again, since the rewind may have taken back the turn of a twin request."""
    versions = history.versions_of(snapshot, message.id)
    twin = history.current_version(snapshot, versions[-1:])
    return (twin and twin.request_id) or history.request_id_for(message.id, len(versions))


def _content(trigger: Trigger) -> Any:
    if isinstance(trigger, UserMessage):
        return trigger.text, [each.data or each.url for each in trigger.attachments]
    return None
