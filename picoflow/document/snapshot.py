"""A loaded session at one revision, which the next commit extends without copying."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple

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
    request_id: str | None = None
    follows: int | None = None
    result: str | None = None
    prompts: dict[str, str] | None = None


class _PartialCommit(BaseModel, defer_build=True):
    """As much of a stored commit as the next turn needs. The rest stays text until someone asks."""

    journal: tuple[_JournalIndexFields]
    messages: tuple[Message, ...] = ()
    sequence: tuple[Any, ...] = ()
    logs: tuple[Any, ...] = ()


@dataclass
class _History:
    """Commits and their indexes. Snapshots share one, and each reads only up to its own revision."""

    commits: list[CommitRecords | str] = field(default_factory=list)
    shown: dict[str, list[Message]] = field(default_factory=dict)
    requests: dict[str, tuple[int, bool]] = field(default_factory=dict)
    """By request id: the revision that took it, and whether it failed."""
    prompts: dict[str, int] = field(default_factory=dict)

    def append(self, commit: CommitRecords | str) -> CommitRecords | _PartialCommit:
        outline = parse_stored(_PartialCommit, commit) if isinstance(commit, str) else commit
        self.commits.append(commit)
        for message in outline.messages:
            if not message.hidden:
                self.shown.setdefault(message.memory, []).append(freeze_payloads(message))
        entry, revision = outline.journal[0], len(self.commits)
        for key in entry.prompts or ():
            self.prompts.setdefault(key, revision)
        if entry.request_id and not entry.follows and self.requests.get(entry.request_id, (0, True))[1]:
            self.requests[entry.request_id] = revision, entry.result in ("failed", "interrupted")
        return outline


class Snapshot(NamedTuple):
    """A session at one revision. Nothing in it may be changed: the cache and other turns share it."""

    head: Head
    revision: int
    lengths: dict[str, int]
    next_message_number: int
    head_bytes: int
    history_bytes: int
    history: _History

    @classmethod
    def empty(cls, head: Head) -> "Snapshot":
        """What a session's first commit builds on."""
        return cls(head, 0, {"sequence": 0, "logs": 0}, 0, 0, 0, _History())

    @classmethod
    def of(cls, change: Change) -> "Snapshot":
        return cls.empty(change.head).extend(change)

    def extend(self, change: Change) -> "Snapshot":
        """The snapshot after the commits that follow this one."""
        return self._grow(change, change.commits, change.rows)

    def extend_from_rows(self, change: Change, rows: Sequence[str]) -> "Snapshot":
        """Like `extend`, for the next `rows` of a loaded change. It is whole once it has had them all."""
        return self._grow(change, rows, rows)

    def _grow(
        self, change: Change, commits: Sequence[CommitRecords | str], rows: Iterable[str]
    ) -> "Snapshot":
        history, lengths, number = self.history, self.lengths.copy(), self.next_message_number
        if len(history.commits) != self.revision:  # another snapshot has extended it first
            history = _History()
            for earlier in self.history.commits[: self.revision]:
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

    @property
    def actions(self) -> ActionIndex:
        return ActionIndex(self.head)

    @property
    def version(self) -> Version:
        return Version(self.revision, self.head.commit_id, self.lengths, self.head)

    @property
    def size(self) -> int:
        return self.head_bytes + self.history_bytes

    @property
    def started(self) -> bool:
        """Whether the entry step has been entered."""
        return self.lengths["sequence"] > 0

    def all_records(self) -> list[CommitRecords]:
        return self.records_after(0)

    def records_after(self, after: int) -> list[CommitRecords]:
        return [self.records_at(revision) for revision in range(after + 1, self.revision + 1)]

    def records_at(self, revision: int) -> CommitRecords:
        commit = self.history.commits[revision - 1]
        return parse_stored(CommitRecords, commit) if isinstance(commit, str) else commit

    def copy_of_records_at(self, revision: int) -> CommitRecords:
        """Like `commit`, but shared with nothing."""
        commit = self.history.commits[revision - 1]
        return parse_stored(
            CommitRecords,
            commit if isinstance(commit, str) else commit.model_dump_json(exclude_defaults=True),
        )

    def entry_at(self, revision: int) -> JournalEntry:
        return self.records_at(revision).journal[0]

    def head_at(self, revision: int) -> Head:
        """The head as it was at this revision or an earlier one. An earlier one is rebuilt from the
        journal.
        """
        return (
            self.head if revision == self.revision else head_after(map(self.entry_at, range(1, revision + 1)))
        )

    def includes(self, revision: int, commit_id: str) -> bool:
        return revision <= self.revision and self.entry_at(revision).commit_id == commit_id

    def entry_for_request(self, request_id: str) -> JournalEntry | None:
        """The commit that took this request: the one that succeeded, or else the latest that failed."""
        revision, _ = self.history.requests.get(request_id, (0, False))
        return self.entry_at(revision) if 0 < revision <= self.revision else None

    def has_prompt(self, key: str) -> bool:
        return self.history.prompts.get(key, self.revision + 1) <= self.revision

    def model_messages(self, memory: str, start: int) -> list[Message]:
        """A new list of the messages, numbered `start` and up, that a model may see."""
        messages = self.history.shown.get(memory, [])
        first = start and bisect_left(messages, start, key=_NUMBER)
        return messages[first : bisect_left(messages, self.next_message_number, key=_NUMBER)]

    def session(self) -> Session:
        """The whole document, sharing this snapshot's records."""
        return Session.from_change(Change(self.head, self.all_records()))


def size_of(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode())
