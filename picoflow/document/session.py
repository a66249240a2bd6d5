"""The whole document, as users read, export and rewind it."""

import json
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, Self

from pydantic import ValidationError

from picoflow.document import mongo_format, patch
from picoflow.document.cancellation import Cancellation
from picoflow.document.change import Change, by_revision, check_version
from picoflow.document.head import Head, SessionFields, Window
from picoflow.document.journal import JournalEntry
from picoflow.document.json_values import safe_error_summary, to_json_value
from picoflow.document.records import LogRecord, Message, Visit
from picoflow.errors import InvalidDocument, InvalidInput

COMMIT_FIELDS = ("revision", "commit_id", "updated_at")
"""The fields of the head that a journal entry gives itself, and that its patch leaves out."""


class Memory(Window):
    """A named message history, and how much of it a model is shown."""

    messages: list[Message] = []


class Session(SessionFields):
    """One conversation, whole: enough to resume it, explain it and replay it."""

    memories: dict[str, Memory] = {}
    sequence: list[Visit] = []
    logs: list[LogRecord] = []
    journal: list[JournalEntry] = []

    @property
    def messages(self) -> list[Message]:
        """The messages of every memory, in the order that they were added."""
        found = [message for memory in self.memories.values() for message in memory.messages]
        return sorted(found, key=lambda message: message.number)

    @property
    def cancellation(self) -> Cancellation | None:
        """Where the latest cancellation stands now, if there was one."""
        return Cancellation.of(self) if self.stops else None

    def at(self, revision: int) -> "Session":
        """The session as it was stored at an earlier revision."""
        if not 1 <= revision <= self.revision:
            raise InvalidInput(f'Session "{self.id}" has revisions 1 to {self.revision}, not {revision}.')
        commits = self.to_change().commits[:revision]
        return Session.from_change(Change(head_after(self.journal[:revision]), commits))

    def to_json(self, *, indent: int | None = None) -> str:
        """The whole document as JSON text."""
        return self.model_dump_json(indent=indent)

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Read what `to_json`, `mongoexport` or the SQL view gave. Errors name the place."""
        try:
            data = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
            if isinstance(data, list) and len(data) == 1:  # one row of a query
                data = data[0]
            if isinstance(data, dict) and "document" in data:
                row = data["document"]
                data = json.loads(row) if isinstance(row, str) else row
            if isinstance(data, dict) and "_id" in data:
                data = mongo_format.unpack(cls, mongo_format.without_extended_json(data))
            check_version(data)
            session = cls.model_validate(to_json_value(data, "document", 190))
        except ValidationError as error:
            raise InvalidDocument(f"This is not a session document. {safe_error_summary(error)}") from None
        except (ValueError, RecursionError) as error:
            raise InvalidDocument(f"This is not one session document in JSON. {error}") from None
        session._check_order()
        return session

    def _check_order(self) -> None:
        if not self.journal or [each.revision for each in self.journal] != [*range(1, self.revision + 1)]:
            raise InvalidDocument(f"journal: it must have one entry for each revision, 1 to {self.revision}.")
        lists: dict[str, list[Any]] = {"sequence": self.sequence, "logs": self.logs}
        lists |= {f"memories.{name}.messages": memory.messages for name, memory in self.memories.items()}
        for path, records in lists.items():
            for index, record in enumerate(records):
                if not 1 <= record.revision <= self.revision:
                    raise InvalidDocument(f"{path}.{index}.revision: it must be 1 to {self.revision}.")

    def to_change(self) -> Change:
        """The session as a store takes it."""
        windows = {name: Window(start=m.start, summary=m.summary) for name, m in self.memories.items()}
        head = Head(**{name: getattr(self, name) for name in SessionFields.model_fields}, memories=windows)
        return Change(
            head,
            by_revision(journal=self.journal, messages=self.messages, sequence=self.sequence, logs=self.logs),
        )

    @classmethod
    def from_change(cls, change: Change) -> Self:
        """The session that a store gave. It shares its records with `change`."""
        fields = dict(vars(change.head))
        fields["memories"] = {name: Memory(**vars(window)) for name, window in change.head.memories.items()}
        session = cls(**fields)
        for commit in change.commits:
            session.journal += commit.journal
            session.sequence += commit.sequence
            session.logs += commit.logs
            for message in commit.messages:
                session.memories.setdefault(message.memory, Memory()).messages.append(message)
        return session


def head_after_each(journal: Iterable[JournalEntry]) -> Iterator[dict[str, Any]]:
    """The head after each entry, as plain JSON. They share their unchanged parts, so none may be changed."""
    head: dict[str, Any] = {}
    for entry in journal:
        stamps = {"revision": entry.revision, "commit_id": entry.commit_id, "updated_at": entry.at}
        try:
            head = patch.apply(head, entry.patch) | stamps
        except ValueError as error:
            raise InvalidDocument(f"journal.{entry.revision - 1}.patch: {error}.") from None
        yield head


def head_after(journal: Iterable[JournalEntry]) -> Head:
    (last,) = deque(head_after_each(journal), maxlen=1)
    try:
        return Head.model_validate(last)
    except ValidationError as error:
        raise InvalidDocument(
            f"journal: its patches do not add up to a session. {safe_error_summary(error)}"
        ) from None
