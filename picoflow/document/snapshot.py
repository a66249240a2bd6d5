"""A loaded session at one revision, which the next commit extends without copying."""

from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, field

from picoflow.document.change import Change, Version
from picoflow.document.head import Head
from picoflow.document.records import JournalEntry, Message, Records
from picoflow.document.session import Session


@dataclass
class _History:
    """Commits and their indexes. Snapshots share one, and each reads only up to its own revision."""

    commits: list[Records] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    shown: dict[str, list[Message]] = field(default_factory=dict)
    requests: dict[str, JournalEntry] = field(default_factory=dict)
    prompts: dict[str, int] = field(default_factory=dict)

    def append(self, commit: Records, size: int) -> None:
        self.commits.append(commit)
        self.sizes.append(size)
        for message in commit.messages:
            if not message.hidden:
                self.shown.setdefault(message.memory, []).append(message)
        entry = commit.journal[0]
        for key in entry.prompts or ():
            self.prompts.setdefault(key, entry.revision)
        if entry.request_id and not entry.follows:
            earlier = self.requests.get(entry.request_id)
            if earlier is None or earlier.failed:
                self.requests[entry.request_id] = entry


@dataclass(frozen=True)
class Snapshot:
    """A session at one revision. Nothing in it may be changed: the cache and other turns share it."""

    head: Head
    version: Version
    next_number: int = 0
    head_bytes: int = 0
    history_bytes: int = 0
    _history: _History = field(default_factory=_History)

    @classmethod
    def before(cls, head: Head) -> "Snapshot":
        """What a session's first commit builds on."""
        return cls(head, Version(0, ""))

    @classmethod
    def of(cls, change: Change) -> "Snapshot":
        return cls.before(change.head).extend(change)

    def extend(self, change: Change) -> "Snapshot":
        """The snapshot after the commits that follow this one."""
        if not change.commits:
            return self
        history = self._history
        if len(history.commits) != self.revision:  # another snapshot has extended it first
            history = _History()
            for commit, size in zip(self.commits(), self._history.sizes, strict=False):
                history.append(commit, size)
        counts: Counter[str] = Counter()
        lengths, number, total = dict(self.version.lengths), self.next_number, self.history_bytes
        sequence = logs = 0
        for commit, row in zip(change.commits, change.rows, strict=True):
            size = _size(row)
            history.append(commit, size)
            total += size
            sequence += len(commit.sequence)
            logs += len(commit.logs)
            for message in commit.messages:
                counts[message.memory] += 1
                number = message.number + 1
        added = {f"memories.{name}.messages": count for name, count in counts.items()}
        for path, count in (added | {"sequence": sequence, "logs": logs}).items():
            lengths[path] = lengths.get(path, 0) + count
        version = Version(change.head.revision, change.head.commit_id, lengths)
        return Snapshot(change.head, version, number, _size(change.head_json), total, history)

    @property
    def revision(self) -> int:
        return self.version.revision

    @property
    def size(self) -> int:
        return self.head_bytes + self.history_bytes

    @property
    def started(self) -> bool:
        """Whether the entry step has been entered."""
        return self.version.lengths.get("sequence", 0) > 0

    def commits(self, after: int = 0) -> list[Records]:
        return self._history.commits[after : self.revision]

    def commit(self, revision: int) -> Records:
        return self._history.commits[revision - 1]

    def entry(self, revision: int) -> JournalEntry:
        return self.commit(revision).journal[0]

    def includes(self, revision: int, commit_id: str) -> bool:
        return revision <= self.revision and self.entry(revision).commit_id == commit_id

    def request(self, request_id: str) -> JournalEntry | None:
        """The commit that took this request: the one that succeeded, or else the latest that failed."""
        entry = self._history.requests.get(request_id)
        return entry if entry and entry.revision <= self.revision else None

    def has_prompt(self, key: str) -> bool:
        return self._history.prompts.get(key, self.revision + 1) <= self.revision

    def shown(self, memory: str, start: int) -> list[Message]:
        """A new list of the messages, numbered `start` and up, that a model may see."""
        messages = self._history.shown.get(memory, [])
        first, last = (bisect_left(messages, n, key=lambda m: m.number) for n in (start, self.next_number))
        return messages[first:last]

    def session(self) -> Session:
        """The whole document, sharing this snapshot's records."""
        return Session.from_change(Change(self.head, self.commits()))


def _size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode())
