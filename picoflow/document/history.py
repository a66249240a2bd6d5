"""As many of a session's commits as this process has loaded, and the signal that asks for more."""

from bisect import insort
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from picoflow.concurrency import ControlSignal
from picoflow.document.change import parse_stored
from picoflow.document.journal import Archive, CommitRecords
from picoflow.document.keys import ARCHIVES, keys_of
from picoflow.document.skim import AnyCommit, SkimmedCommit
from picoflow.errors import InvalidDocument

_MOST_PARSED = 5
"""How many commits are kept as models. The rest are kept as text, which the garbage collector never
visits.
"""


class NotLoaded(ControlSignal):
    """The answer is in commits that are still in the store: those with these revisions or these keys.

    `SessionRepository.read` catches it, fetches them, and asks again. So code that reads a snapshot does no
    I/O itself, and must be safe to run twice.
    """

    def __init__(self, revisions: range = range(0), keys: Sequence[str] = ()) -> None:
        super().__init__("This part of the session's history is not loaded.")
        self.revisions, self.keys = revisions, keys


@dataclass
class History:
    """The loaded commits of one session, with their keys.

    Commits never change, so successive snapshots share one history, and each reads only as far as its own
    revision.
    """

    latest: int = 0
    """The newest revision that any of those snapshots has."""
    complete_from: int = 1
    """Every commit from this revision to `latest` is loaded. Of the earlier ones, some may be."""
    rows: dict[int, str] = field(default_factory=dict)
    archives: dict[int, Archive] = field(default_factory=dict)
    looked_up: set[str] = field(default_factory=set)
    """The keys for which the store has given every commit."""
    size: int = 0
    """The length of the rows, in characters."""
    _by_key: dict[str, tuple[int, ...]] = field(default_factory=dict)
    _parsed: dict[int, CommitRecords] = field(default_factory=dict)

    @property
    def estimated_bytes(self) -> int:
        """About how much memory it takes."""
        keys = len(self._by_key) + len(self.looked_up)
        return 2 * self.size + 300 * keys + 6_000 * len(self.archives) + 10_000 * len(self._parsed)

    def append(self, row: str, commit: CommitRecords | None = None) -> AnyCommit:
        """Add the commit after `latest`, and return it. It is skimmed from `row` unless it is given."""
        added = self._keep_parsed(self.latest + 1, commit) if commit else parse_stored(SkimmedCommit, row)
        self._add(self.latest + 1, row, added)
        self.latest += 1
        return added

    def fill(self, rows: Iterable[tuple[int, str]]) -> None:
        """Add earlier commits, each with its revision."""
        for revision, row in rows:
            if revision <= self.latest and revision not in self.rows:
                self._add(revision, row, parse_stored(SkimmedCommit, row))
        while self.complete_from - 1 in self.rows:
            self.complete_from -= 1

    def _add(self, revision: int, row: str, commit: AnyCommit) -> None:
        if [entry.revision for entry in commit.journal] != [revision]:
            raise InvalidDocument(f"A stored session is damaged: it lacks some of its commits ({revision}).")
        self.rows[revision] = row
        self.size += len(row)
        if archive := commit.journal[0].archive:
            self.archives[revision] = archive
        for key in keys_of(commit) - {ARCHIVES}:  # `archives` is that key's index.
            insort(revisions := list(self._by_key.get(key, ())), revision)
            self._by_key[key] = tuple(revisions)

    def _keep_parsed(self, revision: int, commit: CommitRecords) -> CommitRecords:
        if len(self._parsed) >= _MOST_PARSED:
            self._parsed.pop(next(iter(self._parsed)), None)
        self._parsed[revision] = commit
        return commit

    def up_to(self, revision: int) -> "History":
        """Return a copy that ends at `revision`, for a snapshot that is not the newest and is extended."""
        return History(
            revision,
            min(self.complete_from, revision + 1),
            {at: row for at, row in self.rows.items() if at <= revision},
            {at: archive for at, archive in self.archives.items() if at <= revision},
            set(self.looked_up),
            self.size,
            {key: tuple(at for at in found if at <= revision) for key, found in self._by_key.items()},
        )

    def commit(self, revision: int) -> CommitRecords:
        """Return a commit as it is stored."""
        if parsed := self._parsed.get(revision):
            return parsed
        if not 1 <= revision <= self.latest:
            raise InvalidDocument(f"A stored session is damaged: it refers to a revision {revision}.")
        if revision not in self.rows:
            raise NotLoaded(range(revision, revision + 1))
        return self._keep_parsed(revision, parse_stored(CommitRecords, self.rows[revision]))

    def require_since(self, revision: int) -> None:
        """Raise `NotLoaded` unless every commit from `revision` on is loaded."""
        if max(revision, 1) < self.complete_from:
            raise NotLoaded(range(max(revision, 1), self.complete_from))

    def require_keys(self, keys: Iterable[str]) -> None:
        """Raise `NotLoaded` unless every commit with one of these keys is loaded."""
        if self.complete_from > 1 and (missing := [key for key in keys if key not in self.looked_up]):
            raise NotLoaded(keys=missing)

    def loaded_with(self, key: str, last: int) -> list[int]:
        """Return the revisions, up to `last`, of the loaded commits that have this key, oldest first."""
        return [revision for revision in self._by_key.get(key, ()) if revision <= last]

    def latest_with(self, key: str, last: int) -> int | None:
        """Return the newest revision, up to `last`, whose commit has this key, or None if none has."""
        found = self.loaded_with(key, last)
        if not found or found[-1] < self.complete_from:
            self.require_keys([key])
        return found[-1] if found else None
