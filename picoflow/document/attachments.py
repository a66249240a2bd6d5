"""Storing an attachment once, however often it is sent. A repeat is stored as a reference to the first."""

from collections.abc import Callable, Iterable

from picoflow.document.json_values import digest, size_of
from picoflow.document.records import Attachment, Message
from picoflow.errors import InvalidDocument

_SHORTEST_SHARED = 256
"""An attachment with less data than this is stored each time."""


def size_of_attachments(attachments: Iterable[Attachment]) -> int:
    """Return how many bytes they take as JSON."""
    return sum(size_of(each.model_dump_json(exclude={"data"})) + len(each.data or "") for each in attachments)


def content_key(attachment: Attachment) -> str | None:
    """Return the hash by which a repeat refers to this attachment, or None if it is too small for that."""
    return digest(attachment.data) if attachment.data and len(attachment.data) >= _SHORTEST_SHARED else None


def contents_of(messages: Iterable[Message]) -> dict[str, str]:
    """Return the data that these messages hold themselves, by its `content_key`."""
    found = ((content_key(each), each.data) for message in messages for each in message.attachments)
    return {key: data for key, data in found if key and data}


def with_references(messages: Iterable[Message], is_stored: Callable[[str], bool]) -> tuple[Message, ...]:
    """Return one commit's messages, with a reference in place of each attachment that is stored already."""
    seen: set[str] = set()

    def stored(attachment: Attachment) -> Attachment:
        if key := content_key(attachment):
            if key in seen or is_stored(key):
                return attachment.model_copy(update={"data": "", "same_as": key})
            seen.add(key)
        return attachment

    return tuple([_changed(message, stored) if message.attachments else message for message in messages])


def has_references(messages: Iterable[Message]) -> bool:
    return any(each.same_as for message in messages if message.attachments for each in message.attachments)


def with_contents(messages: Iterable[Message], data_of: Callable[[str], str | None]) -> list[Message]:
    """Undo `with_references`. Raises `InvalidDocument` if `data_of` lacks what a reference names."""

    def filled(attachment: Attachment) -> Attachment:
        if not attachment.same_as:
            return attachment
        if (data := data_of(attachment.same_as)) is None:
            raise InvalidDocument("An attachment repeats an earlier one, which is missing or was changed.")
        return attachment.model_copy(update={"data": data, "same_as": None})

    return [_changed(message, filled) if message.attachments else message for message in messages]


def _changed(message: Message, change: Callable[[Attachment], Attachment]) -> Message:
    return message.model_copy(update={"attachments": tuple(map(change, message.attachments))})
