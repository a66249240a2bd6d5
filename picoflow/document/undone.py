"""The stretches of a conversation that no longer count. A stored message never changes, so the head lists
them.
"""

from bisect import bisect_right
from collections.abc import Sequence
from operator import attrgetter

from picoflow.document.records import Message, Record


class Undone(Record):
    """A range of revisions whose messages are kept from models."""

    first: int
    """The first revision of the range."""
    last: int
    """The last revision of the range."""
    rewound: bool
    """True if a rewind took them back, and so the user no longer sees them either.

    False stands for the user's messages that were stored for merging, and then met a failure or a stop.
    """


def is_shown_to_models(message: Message, undone: Sequence[Undone]) -> bool:
    stretch = _covering(undone, message.revision)
    return stretch is None or not (stretch.rewound or message.role == "user")


def is_shown_to_user(message: Message, undone: Sequence[Undone]) -> bool:
    stretch = _covering(undone, message.revision)
    return message.spoken and not (stretch and stretch.rewound)


def is_unheard(message: Message, undone: Sequence[Undone]) -> bool:
    """Return whether this is a message that was stored for merging, and will never be answered."""
    return is_shown_to_user(message, undone) and not is_shown_to_models(message, undone)


def _covering(undone: Sequence[Undone], revision: int) -> Undone | None:
    place = bisect_right(undone, revision, key=attrgetter("first"))  # They are in order, and never overlap.
    return undone[place - 1] if place and revision <= undone[place - 1].last else None
