"""The history as AG-UI's messages."""

from collections.abc import Iterator, Sequence
from typing import Any

from picoflow.document.records import Attachment
from picoflow.http.agui.input import REPLY_KEY, ClientMessage
from picoflow.http.service.chat import ChatMessage

Item = dict[str, Any]

CARD, RESULT = "card", "result"
"""The types of the activities that hold cards, and the data of `say` and `finish`."""

_FAILED_KEY = "picoflowFailed"
"""In the metadata of a user's message, whether it met a failure or a stop, and so was never taken in."""


def items_of(history: Sequence[ChatMessage], held: Sequence[ClientMessage]) -> list[Item]:
    """Return the history, in which the user's messages keep the metadata that the client `held` for them."""
    metadata = {each.id: each.metadata or {} for each in held}
    # A client sends no activities, so only a later message of another kind can be seen to be cut off.
    last_sent = max(
        (n for n, each in enumerate(history) if each.view.text or each.view.role == "user"), default=0
    )
    items = []
    for place, message in enumerate(history):
        if message.view.role == "user":
            mark = {
                REPLY_KEY: message.reply_id if place < last_sent else "",
                _FAILED_KEY: message.view.failed,
            }
            items.append(_users_item(message) | {"metadata": metadata.get(message.id, {}) | mark})
        else:
            items += reply_items(message)
    return items


def reply_items(message: ChatMessage) -> Iterator[Item]:
    view = message.view
    if view.card is not None:
        yield activity(message.id, CARD, view.card)
    if view.text:
        yield {"id": message.id, "role": view.role, "content": view.text}
    if view.data is not None:
        yield activity(f"{message.id}-{RESULT}", RESULT, view.data)


def activity(item_id: str, kind: str, data: Any) -> Item:
    # An activity's content must be an object, and the data is any JSON.
    return {"id": item_id, "role": "activity", "activity_type": kind, "content": {"data": data}}


def in_order_until(items: Sequence[Item], older: set[str], newer: set[str]) -> int | None:
    """Return how many of the items to send first, if sending all at once would leave them out of order.

    A client leaves the messages that it has where they are, and puts the others at the end. So a message that
    it missed, such as a late outcome, would come after the user's next one. `older` has the ids that the
    client held before this run, and `newer` those from this run. It never sends its activities.
    """
    last_older = max((place for place, item in enumerate(items) if item["id"] in older), default=-1)
    is_held = [
        item["id"] in older or item["id"] in newer or (item["role"] == "activity" and place < last_older)
        for place, item in enumerate(items)
    ]
    first_missed = is_held.index(False) if False in is_held else len(items)
    return first_missed if any(is_held[first_missed:]) else None


def _users_item(message: ChatMessage) -> Item:
    text, attachments = message.view.text, message.view.attachments
    parts = [*([{"type": "text", "text": text}] if text else []), *map(_part, attachments)]
    return {"id": message.id, "role": "user", "content": parts if attachments else text}


def _part(attachment: Attachment) -> Item:
    source = {"type": "url" if attachment.url else "data", "value": attachment.url or attachment.data}
    return {
        "type": "image" if attachment.media_type.startswith("image/") else "document",
        "source": source | {"mime_type": attachment.media_type},
        "metadata": {"filename": attachment.name} if attachment.name else None,
    }
