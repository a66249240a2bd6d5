"""The whole session document, which users read and export, and the rebuilding of heads from its journal."""

import json
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, Self

from pydantic import ValidationError

from picoflow.document import attachments, mongo_format, packing, patch
from picoflow.document.cancellation import Cancellation
from picoflow.document.change import Change, by_revision, check_version
from picoflow.document.head import Head, SessionFields, Window
from picoflow.document.journal import CommitRecords, JournalEntry
from picoflow.document.json_values import safe_error_summary, to_json_value
from picoflow.document.outline import Outline
from picoflow.document.records import LogRecord, Message, Visit
from picoflow.document.undone import is_shown_to_user
from picoflow.errors import InvalidDocument, InvalidInput


class Memory(Window):
    """A named history of messages, and the window of it that a model is shown."""

    messages: list[Message] = []
    """All of its messages, oldest first, including those before the window."""


class Session(SessionFields):
    """One conversation's whole document, which is enough to resume it, explain it and replay it.

    `engine.get` returns one. It is a copy, so changing it does not change what is stored.
    """

    memories: dict[str, Memory] = {}
    """The histories of messages, by name. Steps use "main" unless they name another."""
    sequence: list[Visit] = []
    """Every step that was entered, in order."""
    logs: list[LogRecord] = []
    """Every line that was logged, in order."""
    journal: list[JournalEntry] = []
    """One entry for each revision, in order."""

    @property
    def messages(self) -> list[Message]:
        """The messages of every memory, in the order that they were added."""
        found = [message for memory in self.memories.values() for message in memory.messages]
        return sorted(found, key=lambda message: message.number)

    @property
    def transcript(self) -> list[Message]:
        """The conversation as the user now sees it: what was said, without what a rewind took back."""
        return [message for message in self.messages if is_shown_to_user(message, self.undone)]

    @property
    def cancellation(self) -> Cancellation | None:
        """What the latest call to `engine.cancel` has achieved so far, or None if there was none."""
        return Cancellation.of(self) if self.stops else None

    def at(self, revision: int) -> "Session":
        """Return the session as it was at `revision`, rebuilt from the journal.

        Raises `InvalidInput` if it has no such revision, and `InvalidDocument` if the journal is damaged.
        """
        if not 1 <= revision <= self.revision:
            raise InvalidInput(f'Session "{self.id}" has revisions 1 to {self.revision}, not {revision}.')
        commits = self.by_commit()[:revision]
        return Session.from_change(Change(head_after(self.journal[:revision]), commits))

    def to_json(self, *, indent: int | None = None) -> str:
        """Return the whole document as JSON text, on one line unless `indent` gives a number of spaces.

        Nothing is redacted. Use `picoflow.replay.redact` first on a session that is to be shared.
        """
        if self.schema_version == 1:
            return self.model_dump_json(indent=indent)
        journal, _ = packing.with_prompt_edits(self.journal)
        packed = self.model_copy(update={"journal": journal, "memories": self._memories_with_references()})
        return packed.model_dump_json(indent=indent)

    def _memories_with_references(self) -> dict[str, Memory]:
        """Return the memories with each repeat of an attachment as a reference to the first."""
        whole = [message for message in self.messages if message.attachments]
        stored = dict(zip(map(id, whole), attachments.with_references(whole, lambda _: False), strict=True))
        return {
            name: memory.model_copy(update={"messages": [stored.get(id(m), m) for m in memory.messages]})
            for name, memory in self.memories.items()
        }

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Read a session from `text`, as `to_json`, `mongoexport` or the SQL view `picoflow_documents` gave
        it.

        Raises `InvalidDocument`, naming the place at fault, if the text is not exactly one session. Raises
        `IncompatibleSession` if its format is newer than this release reads.
        """
        try:
            data = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
            # A query's result may have been exported as a list of one row.
            if isinstance(data, list) and len(data) == 1:
                data = data[0]
            if isinstance(data, dict) and "document" in data:
                row = data["document"]
                data = json.loads(row) if isinstance(row, str) else row
            if isinstance(data, dict) and "_id" in data:
                data = mongo_format.unpack_export(cls, data)
            check_version(data)
            # A MongoDB document is in the packed form. Anywhere else, only repeated values are packed.
            outline = data.pop("outline", None) if isinstance(data, dict) else None
            outline = None if outline is None else Outline.model_validate_json(outline)
            session = cls.model_validate(to_json_value(data, "document", 190))
        except ValidationError as error:
            raise InvalidDocument(f"This is not a session document. {safe_error_summary(error)}") from None
        except (ValueError, RecursionError) as error:
            raise InvalidDocument(f"This is not one session document in JSON. {error}") from None
        session._check_order()
        head = session.whole_head().model_copy(update={"outline": outline})
        return cls.from_change(Change(head, session.by_commit()))

    def _check_order(self) -> None:
        if not self.journal or [each.revision for each in self.journal] != [*range(1, self.revision + 1)]:
            raise InvalidDocument(f"journal: it must have one entry for each revision, 1 to {self.revision}.")
        lists: dict[str, list[Any]] = {"sequence": self.sequence, "logs": self.logs}
        lists |= {f"memories.{name}.messages": memory.messages for name, memory in self.memories.items()}
        for path, records in lists.items():
            for index, record in enumerate(records):
                if not 1 <= record.revision <= self.revision:
                    raise InvalidDocument(f"{path}.{index}.revision: it must be 1 to {self.revision}.")

    def whole_head(self) -> Head:
        """Return the session without the lists that only grow."""
        windows = {name: Window(start=m.start, summary=m.summary) for name, m in self.memories.items()}
        return Head(**{name: getattr(self, name) for name in SessionFields.model_fields}, memories=windows)

    def by_commit(self) -> list[CommitRecords]:
        """Return the lists that only grow, grouped into one item for each revision."""
        return by_revision(
            journal=self.journal, messages=self.messages, sequence=self.sequence, logs=self.logs
        )

    def to_change(self) -> Change:
        """Return the session in the form that a store saves."""
        return packing.pack(Change(self.whole_head(), self.by_commit()))

    @classmethod
    def from_change(cls, change: Change) -> Self:
        """Return the session that a store loaded whole. It shares its records with `change`."""
        whole = packing.unpack(change)
        head = whole.head
        fields = {name: getattr(head, name) for name in SessionFields.model_fields}
        session = cls(
            **fields, memories={name: Memory(**vars(window)) for name, window in head.memories.items()}
        )
        journal, sequence, logs, memories = session.journal, session.sequence, session.logs, session.memories
        for commit in whole.commits:
            journal += commit.journal
            sequence += commit.sequence
            logs += commit.logs
            for message in commit.messages:
                if message.memory not in memories:
                    memories[message.memory] = Memory()
                memories[message.memory].messages.append(message)
        return session


def head_after_each(journal: Iterable[JournalEntry]) -> Iterator[dict[str, Any]]:
    """Yield the head after each entry, as plain JSON. The heads share parts, so none may be changed."""
    head: dict[str, Any] = {}
    for entry in journal:
        commit_fields = {"revision": entry.revision, "commit_id": entry.commit_id, "updated_at": entry.at}
        try:
            head = patch.apply(head, entry.patch) | commit_fields
        except ValueError as error:
            raise InvalidDocument(f"journal.{entry.revision - 1}.patch: {error}.") from None
        yield head


def head_after(journal: Iterable[JournalEntry]) -> Head:
    """Rebuild the head from a journal that starts at revision 1, or raise `InvalidDocument`."""
    (last,) = deque(head_after_each(journal), maxlen=1)
    try:
        return Head.model_validate(last)
    except ValidationError as error:
        raise InvalidDocument(
            f"journal: its patches do not add up to a session. {safe_error_summary(error)}"
        ) from None
