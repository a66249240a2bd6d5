"""A loaded session at one revision, and the one interface to its history.

The history is the journal, the messages, the request ids and the prompts. Today all of it is loaded with the
head. A format that loads it lazily has only this file and the repository to change.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from operator import attrgetter
from typing import Any

from pydantic import BaseModel

from picoflow.document.actions import ActionIndex
from picoflow.document.change import Change, Version, parse_stored
from picoflow.document.frozen import freeze_payloads
from picoflow.document.head import Head
from picoflow.document.journal import CommitRecords, JournalEntry
from picoflow.document.records import Message
from picoflow.document.session import Session, head_after

_NUMBER = attrgetter("number")


class _JournalIndexFields(BaseModel, defer_build=True):
    """The fields of a journal entry that `_History` indexes."""

    request_id: str | None = None
    follows: int | None = None
    result: str | None = None
    prompts: dict[str, str] | None = None


class _PartialCommit(BaseModel, defer_build=True):
    """As much of a stored commit as the next turn needs. The rest is not parsed until it is asked for."""

    journal: tuple[_JournalIndexFields]
    messages: tuple[Message, ...] = ()
    sequence: tuple[Any, ...] = ()
    logs: tuple[Any, ...] = ()


@dataclass
class _History:
    """A session's commits, with the indexes that every turn needs.

    It only grows. So successive snapshots share one, and each reads only as far as its own revision.
    """

    commits: list[CommitRecords | str] = field(default_factory=list)
    """One item for each revision. A commit that came from the store is kept as its JSON text."""
    model_messages: dict[str, list[Message]] = field(default_factory=dict)
    """The messages that are not hidden from models, by the name of their memory."""
    by_request_id: dict[str, tuple[int, bool]] = field(default_factory=dict)
    """For each request id, the revision that handled it and whether that turn failed."""
    prompts: dict[str, int] = field(default_factory=dict)
    """For each prompt's key, the revision that holds its text."""

    def append(self, commit: CommitRecords | str) -> CommitRecords | _PartialCommit:
        """Add and index the next commit, and return as much of it as had to be parsed."""
        parsed = parse_stored(_PartialCommit, commit) if isinstance(commit, str) else commit
        self.commits.append(commit)
        for message in parsed.messages:
            if not message.hidden:
                self.model_messages.setdefault(message.memory, []).append(freeze_payloads(message))
        entry, revision = parsed.journal[0], len(self.commits)
        for key in entry.prompts or ():
            self.prompts.setdefault(key, revision)
        # A request that failed may be sent again, and the new attempt then takes its place in the index.
        if entry.request_id and not entry.follows and self.by_request_id.get(entry.request_id, (0, True))[1]:
            self.by_request_id[entry.request_id] = revision, entry.result in ("failed", "interrupted")
        return parsed


@dataclass(frozen=True, slots=True)
class Snapshot:
    """A session at one revision, and the engine's only way to that session's history.

    Nothing in it may be changed, and nor may the records that it returns, because the cache and other turns
    share them. The methods are grouped by what they cost, from the cheapest to the dearest.
    """

    head: Head
    revision: int
    lengths: dict[str, int]
    """The length of each list that only grows, by its dotted path in the document."""
    next_message_number: int
    head_bytes: int
    """The size of the head as JSON."""
    history_bytes: int
    """The size of all the commits as JSON."""
    _history: _History

    # Making a snapshot. The cost grows with the number of commits that are added.

    @classmethod
    def empty(cls, head: Head) -> "Snapshot":
        """Return revision 0, on which a session's first commit is built."""
        return cls(head, 0, {"sequence": 0, "logs": 0}, 0, 0, 0, _History())

    @classmethod
    def of(cls, change: Change) -> "Snapshot":
        """Return the snapshot of a change that holds a whole session, from revision 1."""
        return cls.empty(change.head).extend(change)

    def extend(self, change: Change) -> "Snapshot":
        """Return the snapshot after `change`, whose commits must directly follow this revision."""
        return self._with_commits(change, change.commits, change.rows)

    def extend_from_rows(self, change: Change, rows: Sequence[str]) -> "Snapshot":
        """Do as `extend` does with only the next `rows` of a loaded change, so that loading can pause.

        The result must not be used until it has been given all of the change's rows.
        """
        return self._with_commits(change, rows, rows)

    def _with_commits(
        self, change: Change, commits: Sequence[CommitRecords | str], rows: Iterable[str]
    ) -> "Snapshot":
        history, lengths, number = self._history, self.lengths.copy(), self.next_message_number
        if len(history.commits) != self.revision:
            # Another snapshot has already extended the shared history, so this one needs its own.
            history = _History()
            for earlier in self._history.commits[: self.revision]:
                history.append(earlier)
        for commit in commits:
            added = history.append(commit)
            lengths["sequence"] += len(added.sequence)
            lengths["logs"] += len(added.logs)
            for message in added.messages:
                path, number = f"memories.{message.memory}.messages", message.number + 1
                lengths[path] = lengths.get(path, 0) + 1
        total = self.history_bytes + sum(map(size_of, rows))
        return Snapshot(
            change.head, len(history.commits), lengths, number, size_of(change.head_json), total, history
        )

    # These read no commit. They use only the head and the indexes.

    @property
    def actions(self) -> ActionIndex:
        return ActionIndex(self.head)

    @property
    def version(self) -> Version:
        """This revision as a store is told of it, for a conditional save or a partial load."""
        return Version(self.revision, self.head.commit_id, self.lengths, self.head)

    @property
    def size(self) -> int:
        """The size of the whole session as JSON, in bytes."""
        return self.head_bytes + self.history_bytes

    @property
    def started(self) -> bool:
        """Whether the entry step has been entered."""
        return self.lengths["sequence"] > 0

    def has_prompt(self, key: str) -> bool:
        """Return whether the journal already holds the text of the prompt with this key."""
        return self._history.prompts.get(key, self.revision + 1) <= self.revision

    def model_messages(self, memory: str, start: int) -> list[Message]:
        """Return a new list of the messages in `memory`, numbered `start` and up, that a model may see."""
        messages = self._history.model_messages.get(memory, [])
        first = start and bisect_left(messages, start, key=_NUMBER)
        return messages[first : bisect_left(messages, self.next_message_number, key=_NUMBER)]

    # These read one commit, of any age. One that came from the store is parsed each time that it is read.

    def records_at(self, revision: int) -> CommitRecords:
        """Return the records that were appended by the commit that made `revision`."""
        commit = self._history.commits[revision - 1]
        return parse_stored(CommitRecords, commit) if isinstance(commit, str) else commit

    def copy_of_records_at(self, revision: int) -> CommitRecords:
        """Do as `records_at` does, but return a copy that is safe to give to the application."""
        commit = self._history.commits[revision - 1]
        return parse_stored(
            CommitRecords,
            commit if isinstance(commit, str) else commit.model_dump_json(exclude_defaults=True),
        )

    def entry_at(self, revision: int) -> JournalEntry:
        return self.records_at(revision).journal[0]

    def includes(self, revision: int, commit_id: str) -> bool:
        """Return whether this commit is part of this snapshot's history."""
        return revision <= self.revision and self.entry_at(revision).commit_id == commit_id

    def entry_for_request(self, request_id: str) -> JournalEntry | None:
        """Return the entry of the turn that succeeded with this request id, or else the last that failed."""
        revision, _ = self._history.by_request_id.get(request_id, (0, False))
        return self.entry_at(revision) if 0 < revision <= self.revision else None

    # These read the commits after a revision, so they are cheap when that revision is recent.

    def records_after(self, revision: int) -> Iterator[CommitRecords]:
        """Yield the records of each later commit, oldest first. None is read until it is asked for."""
        return map(self.records_at, range(revision + 1, self.revision + 1))

    def records_of_call(self, first_revision: int) -> list[CommitRecords]:
        """Return the records of each commit made by the engine call that began at `first_revision`."""
        later = self.records_after(first_revision)
        return [
            self.records_at(first_revision),
            *[commit for commit in later if commit.journal[0].follows == first_revision],
        ]

    def has_successful_turn_after(self, revision: int) -> bool:
        """Return whether any later commit is a turn that did not fail."""
        results = (commit.journal[0].result for commit in self.records_after(revision))
        return any(result in ("answered", "continuing") for result in results)

    def last_spoken_messages(self, count: int) -> list[Message]:
        """Return the last `count` messages that the user saw, oldest first, reading back from the end."""
        newest_first = (
            message
            for revision in range(self.revision, 0, -1)
            for message in reversed(self.records_at(revision).messages)
            if message.spoken
        )
        return list(islice(newest_first, count))[::-1]

    # These read the history from its start, so an ordinary turn must not need them.

    def head_at(self, revision: int) -> Head:
        """Return the head as it was at `revision`. Any but the present one is rebuilt from the journal."""
        if revision == self.revision:
            return self.head
        return head_after(map(self.entry_at, range(1, revision + 1)))

    def all_records(self) -> list[CommitRecords]:
        """Return the records of every commit, oldest first."""
        return list(self.records_after(0))

    def session(self) -> Session:
        """Return the whole document, which shares its records with this snapshot."""
        return Session.from_change(Change(self.head, self.all_records()))


def size_of(text: str) -> int:
    """Return the size of the text in UTF-8, in bytes."""
    return len(text) if text.isascii() else len(text.encode())
