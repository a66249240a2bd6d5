"""Whether a client's message is new, a repeat, an edit or a regeneration, and so what to do with it."""

from dataclasses import dataclass
from typing import Any

from picoflow.document.snapshot import Snapshot
from picoflow.errors import InvalidInput, RequestMismatch, RewindRefused, SessionConflict
from picoflow.http.service.chat import history
from picoflow.http.service.chat.requests import ClientMessage, Intent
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
        RewindRefused: It was merged with an earlier message, which a rewind would leave unanswered.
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
        if message.intent == "unstated" and not is_edited and history.was_stopped(snapshot, entry):
            return Plan(None)  # The client may only be fetching the history, which must not undo the stop.
        return Plan(same_request or next_version)
    if message.intent == "regenerate":
        replaced = [history.reply_id_of(snapshot, each) for each in versions if each is not entry]
        starts_again = message.unwanted_reply not in replaced and not (
            is_last and history.is_owed(snapshot, entry)
        )
    else:
        starts_again = message.intent == "edit" and not is_last
    if not (is_edited or starts_again):
        return Plan(same_request)
    if snapshot.head_at(entry.revision - 1).unanswered and not history.was_never_heard(snapshot, entry):
        raise RewindRefused(
            "That message was answered together with an earlier one, which would be lost. "
            "Edit the first of them, or send a new message."
        )
    return Plan(next_version, entry.revision - 1)


def is_still_opening(snapshot: Snapshot, intent: Intent) -> bool:
    """Return whether a client with no history asks again for the flow's opening, which is all there has been.

    Raises:
        InvalidInput: It asks to regenerate an opening that did not fail.
    """
    opening = history.current_version(snapshot, history.versions_of(snapshot, history.OPENING))
    is_alone = opening is not None and all(each.role != "user" for each in messages_since(snapshot, 0))
    if intent == "regenerate" and not (opening and is_alone and opening.failed):
        raise InvalidInput("The flow's opening cannot be regenerated. Start a new chat.")
    return is_alone


def request_id_after_rewind(message: ClientMessage, snapshot: Snapshot) -> str:
    """Choose the request id again, since the rewind may have taken back the turn of a twin request."""
    versions = history.versions_of(snapshot, message.id)
    twin = history.current_version(snapshot, versions[-1:])
    return (twin and twin.request_id) or history.request_id_for(message.id, len(versions))


def _content(trigger: Trigger) -> Any:
    if isinstance(trigger, UserMessage):
        return trigger.text, [each.data or each.url for each in trigger.attachments]
    return None
