"""A loaded session at one revision, and the one interface to its history.

A snapshot always has the head. A method that needs a commit which is not loaded raises `NotLoaded`, so call
those through `SessionRepository.read`.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from picoflow.document import attachments, keys
from picoflow.document.action_index import ActionIndex, Archived, numbered
from picoflow.document.actions import Action, ApprovalRequest
from picoflow.document.change import Change, Version
from picoflow.document.head import WHOLE_MEMORY, Head
from picoflow.document.history import History, NotLoaded
from picoflow.document.journal import Archive, CommitRecords, JournalEntry, PromptEdit
from picoflow.document.json_values import size_of
from picoflow.document.outline import LISTS, Outline
from picoflow.document.packing import with_whole_lists
from picoflow.document.records import Message
from picoflow.document.session import Session, head_after
from picoflow.document.undone import is_shown_to_user
from picoflow.document.windows import Windows

_READ_AHEAD = 50
"""How many commits are fetched at once for a reader that may stop at any of them."""


@dataclass(frozen=True, slots=True)
class Snapshot:
    """A session at one revision, and the engine's only way to that session's history.

    Nothing in it may be changed, and nor may the records that it returns, because the cache and other turns
    share them. The methods are grouped by what they cost, from the cheapest to the dearest.
    """

    head: Head
    revision: int
    outline: Outline
    """The head's outline. A head that holds its whole lists has none, and then this is worked out."""
    head_bytes: int
    """The size of the head as JSON."""
    history: History
    windows: Windows | None
    """The messages that a model may see, or None if they are not loaded."""

    # Making a snapshot. The cost grows with the number of commits that are added.

    @classmethod
    def empty(cls, head: Head) -> "Snapshot":
        """Return revision 0, on which a session's first commit is built."""
        return cls(head, 0, Outline(), 0, History(), Windows())

    @classmethod
    def of(cls, change: Change) -> "Snapshot":
        """Return the snapshot of a change that holds a whole session, from revision 1."""
        return cls.empty(change.head).extend(change)

    @classmethod
    def of_head(cls, head: Head, outline: Outline, head_bytes: int) -> "Snapshot":
        """Return the snapshot of a stored head, with none of its history loaded."""
        return cls(head, head.revision, outline, head_bytes, History(head.revision, head.revision + 1), None)

    def extend(self, change: Change) -> "Snapshot":
        """Return the snapshot after `change`, whose commits must directly follow this revision."""
        return self._with_commits(change, zip(change.rows, change.commits, strict=True))

    def extend_from_rows(self, change: Change, rows: Sequence[str]) -> "Snapshot":
        """Do as `extend` does with only the next `rows` of a loaded change, so that loading can pause.

        The result must not be used until it has been given all of the change's rows.
        """
        return self._with_commits(change, [(row, None) for row in rows])

    def _with_commits(
        self, change: Change, commits: Iterable[tuple[str, CommitRecords | None]]
    ) -> "Snapshot":
        # If another snapshot has already extended the shared history, this one needs its own.
        history = self.history if self.history.latest == self.revision else self.history.up_to(self.revision)
        head, outline, messages = change.head, self.outline, list[Message]()
        for row, parsed in commits:
            commit = history.append(row, parsed)
            messages += commit.messages
            outline = head.outline or outline.after(commit, size_of(row))
        windows = self.windows and self.windows.moved(self.head, head)
        windows = windows and windows.extended(head, messages)
        return Snapshot(head, history.latest, outline, size_of(change.head_json), history, windows)

    def with_messages(self, messages: Sequence[Message]) -> "Snapshot":
        """Return this snapshot with its windows filled from `messages`."""
        return replace(self, windows=Windows().extended(self.head, messages))

    def ready_for_turn(self) -> "Snapshot":
        """Return this snapshot with all that a turn is known to need.

        Messages that are not loaded yet come from the whole history, so load them with the head instead.
        """
        if self.outline.reads_actions:
            self.actions.all()
        ready = self
        if self.windows is None:
            ready = self.with_messages([each for commit in self.records_after(0) for each in commit.messages])
        if ready.windows and ready.windows.have_references:
            return replace(ready, windows=ready.windows.with_contents(self.attachment_data))
        return ready

    # These read no commit.

    @property
    def actions(self) -> ActionIndex:
        return ActionIndex(self.head, self)

    @property
    def version(self) -> Version:
        """This revision as a store is told of it, for a conditional save or a partial load."""
        return Version(self.revision, self.head.commit_id, self.outline.lengths, self.head)

    @property
    def size(self) -> int:
        """The size of the whole session as JSON, in bytes."""
        return self.head_bytes + self.outline.history_bytes

    @property
    def is_whole(self) -> bool:
        """Whether every commit is loaded, so that nothing can raise `NotLoaded`."""
        return self.history.complete_from == 1

    @property
    def started(self) -> bool:
        """Whether the entry step has been entered."""
        return self.outline.lengths["sequence"] > 0 and not self.head.before_entry

    @property
    def next_message_number(self) -> int:
        return self.outline.next_message_number

    def is_same_session(self, other: "Snapshot") -> bool:
        """Return whether both began with one commit. If not, a session was deleted and its id used again."""
        return self.outline.first_commit_id == other.outline.first_commit_id

    def model_messages(self, memory: str, start: int) -> list[Message]:
        """Return a new list of the messages in `memory`, numbered `start` and up, that a model may see."""
        windows = self.windows or self.ready_for_turn().windows
        messages = windows.by_memory.get(memory, ()) if windows else ()
        if messages and start > self.head.memories.get(memory, WHOLE_MEMORY).start:
            return [message for message in messages if message.number >= start]
        return list(messages)

    # These read a few commits, of any age, which the store finds by an index.

    def require_keys(self, wanted: Iterable[str]) -> None:
        """Ask for the commits with these keys in one fetch, where reading them would take one each."""
        self.history.require_keys(wanted)

    def records_at(self, revision: int) -> CommitRecords:
        """Return the records that were appended by the commit that made `revision`."""
        commit = self.history.commit(revision)
        if not attachments.has_references(commit.messages):
            return commit
        messages = attachments.with_contents(commit.messages, self.attachment_data)
        return commit.model_copy(update={"messages": tuple(messages)})

    def entry_at(self, revision: int) -> JournalEntry:
        return self.history.commit(revision).journal[0]

    def includes(self, revision: int, commit_id: str) -> bool:
        """Return whether this commit is part of this snapshot's history."""
        if revision >= self.revision:
            return (revision, commit_id) == (self.revision, self.head.commit_id)
        return self.entry_at(revision).commit_id == commit_id

    def entry_for_request(self, request_id: str) -> JournalEntry | None:
        """Return the entry of the turn that succeeded with this request id, or else the last that failed."""
        self.history.require_keys([key := keys.for_request(request_id)])
        found = None
        for entry in map(self.entry_at, self.history.loaded_with(key, self.revision)):
            # A message that was stored for merging is taken again only if its answer then failed.
            if not entry.follows and (
                found is None or found.failed or (found.result == "stored" and not entry.failed)
            ):
                found = entry
        return found

    def entry_that_closed(self, revision: int) -> JournalEntry | None:
        """Return the entry that closed the message which this revision stored for merging, if any has."""
        key = keys.for_closing(revision)
        if revision < self.history.complete_from:
            self.history.require_keys([key])
        return next(map(self.entry_at, self.history.loaded_with(key, self.revision)), None)

    def records_of_call(self, first_revision: int) -> list[CommitRecords]:
        """Return the records of each commit made by the engine call that began at `first_revision`."""
        first = self.history.commit(first_revision)
        later: Iterable[int] = range(first_revision + 1, self.revision + 1)
        if request_id := first.journal[0].request_id:  # Each of the call's commits has it.
            key = keys.for_request(request_id)
            if first_revision < self.history.complete_from:
                self.history.require_keys([key])
            later = self.history.loaded_with(key, self.revision)
        else:
            self.history.require_since(first_revision)
        commits = map(self.history.commit, later)
        return [first, *[commit for commit in commits if commit.journal[0].follows == first_revision]]

    def archived(self, record_id: str, revision: int | None = None) -> Archived | None:
        """Return the latest archived version of an action or an approval, as of `revision`."""
        found = self.history.latest_with(keys.for_archived(record_id), revision or self.revision)
        archive = self.history.archives[found] if found else Archive()
        records: list[tuple[int, Action | ApprovalRequest]]
        records = [*archive.actions.items(), *archive.approvals.items()]
        return next((Archived(at, each) for at, each in records if each.id == record_id), None)

    def stored_prompt(self, key: str) -> str | PromptEdit | None:
        """Return the prompt with this key as the journal holds it, or None if it holds none."""
        if revision := self._commit_with(keys.for_prompt(key)):
            entry = self.entry_at(revision)
            return (entry.prompt_edits or {}).get(key) or (entry.prompts or {}).get(key)
        return None

    def has_attachment(self, content_key: str) -> bool:
        return self._commit_with(keys.for_attachment(content_key)) is not None

    def attachment_data(self, content_key: str) -> str | None:
        revision = self._commit_with(keys.for_attachment(content_key))
        return (
            attachments.contents_of(self.history.commit(revision).messages)[content_key] if revision else None
        )

    def _commit_with(self, key: str) -> int | None:
        found = self.history.loaded_with(key, self.revision)
        return found[0] if found else self.history.latest_with(key, self.revision)

    def records_from_message(self, number: int) -> Iterator[CommitRecords]:
        """Yield each commit from about the one that holds this message. None is read until it is asked
        for.
        """
        if number < self.next_message_number:
            key = keys.for_message(number)
            first = self._commit_with(key) if key != keys.for_message(0) else None
            yield from map(self._read_ahead, range(first or 1, self.revision + 1))

    def last_spoken_messages(self, count: int) -> list[Message]:
        """Return the last `count` messages that the user saw, oldest first, reading back from the end."""
        newest_first = (
            message
            for revision in range(self.revision, 0, -1)
            for message in reversed(self._read_ahead(revision, backwards=True).messages)
            if is_shown_to_user(message, self.head.undone)
        )
        return list(islice(newest_first, count))[::-1]

    def _read_ahead(self, revision: int, *, backwards: bool = False) -> CommitRecords:
        if revision not in self.history.rows:
            first = max(revision - _READ_AHEAD + 1, 1) if backwards else revision
            raise NotLoaded(range(first, min(first + _READ_AHEAD, self.history.complete_from)))
        return self.records_at(revision)

    # These read the commits after a revision, so they are cheap when that revision is recent.

    def records_after(self, revision: int) -> Iterator[CommitRecords]:
        """Yield the records of each later commit, oldest first."""
        self.history.require_since(revision + 1)
        return map(self.records_at, range(revision + 1, self.revision + 1))

    def entries_since(self, revision: int) -> list[JournalEntry]:
        """Return the journal entries of this revision and the later ones, oldest first."""
        self.history.require_since(revision)
        return [*map(self.entry_at, range(revision, self.revision + 1))]

    def archives_since(self, revision: int) -> list[Archive]:
        """Return the archives of this revision and the later ones, oldest first."""
        self.history.require_since(revision)
        return list(filter(None, map(self.history.archives.get, range(revision, self.revision + 1))))

    # These read every commit that closed an action, so an ordinary turn must not need them.

    def all_archives(self) -> list[Archive]:
        self.history.require_keys([keys.ARCHIVES])
        return [each for at, each in sorted(self.history.archives.items()) if at <= self.revision]

    def whole_head(self) -> Head:
        """Return the head with every action, approval and stop, and not only those in play."""
        if self.head.outline is None:
            return self.head
        has_all = all(len(numbered(self.head, name)) == getattr(self.outline, name).count for name in LISTS)
        return with_whole_lists(self.head, [] if has_all else self.all_archives())

    # These read the history from its start.

    def head_at(self, revision: int) -> Head:
        """Return the whole head as it was at `revision`, rebuilt from the journal."""
        self.history.require_since(1)
        return head_after(map(self.entry_at, range(1, revision + 1)))

    def all_records(self) -> list[CommitRecords]:
        """Return the records of every commit as they are stored, oldest first."""
        self.history.require_since(1)
        return [self.history.commit(revision) for revision in range(1, self.revision + 1)]

    def session(self) -> Session:
        """Return the whole document, which shares its records with this snapshot."""
        return Session.from_change(Change(self.head, self.all_records()))
