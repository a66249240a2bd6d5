"""The ids by which chat clients know messages and replies, and the history under those ids.

A client's id for a message is stored in the request id of its turn. An edit or a regeneration keeps that id,
and needs a request id of its own, so the request id also counts the message's *versions*.
"""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import count

from picoflow.document.journal import JournalEntry
from picoflow.document.json_values import digest
from picoflow.document.snapshot import Snapshot
from picoflow.document.undone import is_unheard
from picoflow.http.views import MessageView, messages_since, was_stopped_in_flight

_REQUEST_ID = re.compile(r"chat:\d+:(.*)")
OPENING = ""
"""It stands for the id of the message that is missing when the flow speaks first."""


@dataclass(frozen=True)
class ChatMessage:
    """A message as the user saw it, under an id that never changes."""

    id: str
    view: MessageView
    reply_id: str
    """The id of the reply that it is part of or, for a user's message, of the reply to it."""


def request_id_for(message_id: str, version: int) -> str:
    return f"chat:{version}:{message_id}"


def reply_id_for(session_id: str, request_id: str) -> str:
    return f"{session_id}-r{digest(request_id)[:12]}"


def reply_id_of(snapshot: Snapshot, entry: JournalEntry) -> str:
    """Return the id of the reply that the call which made this commit gave."""
    return reply_id_for(snapshot.head.id, entry.request_id or str(entry.follows or entry.revision))


def versions_of(snapshot: Snapshot, message_id: str) -> list[JournalEntry]:
    """Return the turn of each version of a message, oldest first. The list is empty for a new message."""
    first = _taken_without_its_id(snapshot, message_id)
    versions = [first] if first else []
    for version in count(len(versions)):
        if (entry := snapshot.entry_for_request(request_id_for(message_id, version))) is None:
            break
        versions.append(entry)
    return versions


def _taken_without_its_id(snapshot: Snapshot, message_id: str) -> JournalEntry | None:
    """Find a message that came by another route, or through the first release, which stored only a hash."""
    if named := re.fullmatch(rf"{snapshot.head.id}-([0-9]{{1,9}})", message_id):
        number = int(named[1])
        for message in (each for commit in snapshot.records_from_message(number) for each in commit.messages):
            if message.number == number:
                entry = snapshot.entry_at(message.revision)
                return entry if entry.kind == "message" and message.role == "user" else None
    return snapshot.entry_for_request(digest(message_id))


def is_rewound(snapshot: Snapshot, revision: int) -> bool:
    return any(each.rewound and each.first <= revision <= each.last for each in snapshot.head.undone)


def current_version(snapshot: Snapshot, versions: list[JournalEntry]) -> JournalEntry | None:
    """Return the latest of a message's versions that no rewind has taken back."""
    return next((each for each in reversed(versions) if not is_rewound(snapshot, each.revision)), None)


def was_never_heard(snapshot: Snapshot, entry: JournalEntry) -> bool:
    """Return whether this turn's message met a failure or a stop, so that the flow never took it in."""
    messages = snapshot.records_at(entry.revision).messages
    return entry.failed or any(is_unheard(each, snapshot.head.undone) for each in messages)


def was_stopped(snapshot: Snapshot, entry: JournalEntry) -> bool:
    """Return whether a stop ended this turn, or closed its message while that waited to be merged."""
    if entry.result == "stored" and (closing := snapshot.entry_that_closed(entry.revision)):
        return closing.closed is not None and closing.closed.how == "stopped"
    return was_stopped_in_flight(entry)


def is_owed(snapshot: Snapshot, entry: JournalEntry) -> bool:
    """Return whether this turn went on to an effect, and has not answered. A repeat carries on from there."""
    entries = (commit.journal[0] for commit in snapshot.records_of_call(entry.revision))
    turns = [each for each in entries if each.result]
    return bool(turns) and (turns[-1].failed or turns[-1].result == "continuing")


def history_since(snapshot: Snapshot, revision: int) -> list[ChatMessage]:
    """Return the messages after a revision. Of a message that failed and was sent again, only the last."""
    found, parts = dict[str, ChatMessage](), Counter[str]()
    for view in messages_since(snapshot, revision):
        entry = snapshot.entry_at(view.revision)
        message_id, reply_id = f"{snapshot.head.id}-{view.number}", reply_id_of(snapshot, entry)
        if named := _REQUEST_ID.fullmatch(entry.request_id or ""):
            if view.role == "user":
                message_id = named[1] or message_id
            else:  # A stream can give the parts of a reply these ids before they are saved.
                message_id = f"{reply_id}-{parts[reply_id]}"
                parts[reply_id] += 1
        found.pop(message_id, None)
        found[message_id] = ChatMessage(message_id, view, reply_id)
    return list(found.values())


def replies_since(snapshot: Snapshot, revision: int) -> list[ChatMessage]:
    return [each for each in history_since(snapshot, revision) if each.view.role != "user"]
