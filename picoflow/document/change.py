"""What moves between an engine and a store: a new head, and the records appended with it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json

from picoflow.document.head import SCHEMA_VERSION, Head
from picoflow.document.journal import CommitRecords
from picoflow.document.json_values import safe_error_summary
from picoflow.errors import IncompatibleSession, InvalidDocument

M = TypeVar("M", bound=BaseModel)


@dataclass(frozen=True)
class Version:
    """One point in one session's history, which a store checks before it saves or deletes.

    Two versions are equal when their revisions and commit ids are. The revision alone would not do, because a
    restored backup, or a new session under the same id, can reach the same number with other contents.
    """

    revision: int
    """The number of commits up to this point."""
    commit_id: str
    """The random id of the last of those commits."""
    lengths: Mapping[str, int] = field(default_factory=dict, compare=False)
    """How long each growing list was, by its dotted path, so that a store can skip what the caller has."""
    head: Head | None = field(default=None, compare=False, repr=False)
    """The head at this point, if the caller has it. A store may return it instead of reading it again."""


class Change:
    """A new head, and the records of each commit that leads up to it. Stores save and load these.

    A change whose commits start at revision 1 is a whole session. It can be read as models (`head` and
    `commits`) or as JSON text (`head_json` and `rows`). Each form is made from the other when it is first
    asked for, so a store that keeps text need not parse it.
    """

    def __init__(self, head: Head, commits: Sequence[CommitRecords]) -> None:
        """Make a change from the `head` after the last commit, and the `commits` in order."""
        self.head, self.commits = head, commits

    @classmethod
    def from_json(cls, head_json: str, rows: Sequence[str]) -> Self:
        """Make a change from the `head_json` and `rows` that a store kept. Nothing is parsed until it is
        read.
        """
        change = cls.__new__(cls)
        change.head_json, change.rows = head_json, rows
        return change

    @cached_property
    def head(self) -> Head:
        """The head after the last commit.

        Raises `InvalidDocument` if the stored text is damaged, and `IncompatibleSession` if a newer release
        of picoflow wrote it in a format that this one does not know.
        """
        try:
            head = parse_stored(Head, self.head_json)
        except InvalidDocument:
            with suppress(ValueError):
                check_version(from_json(self.head_json))
            raise
        check_version(vars(head))
        return head

    @cached_property
    def commits(self) -> Sequence[CommitRecords]:
        """The records of each commit, oldest first. Raises `InvalidDocument` if a stored row is damaged."""
        return [parse_stored(CommitRecords, row) for row in self.rows]

    @cached_property
    def head_json(self) -> str:
        """The head as JSON text."""
        return self.head.model_dump_json()

    @cached_property
    def rows(self) -> Sequence[str]:
        """The records of each commit as JSON text, oldest first. Default values are left out."""
        return [commit.model_dump_json(exclude_defaults=True) for commit in self.commits]

    @property
    def upgrades(self) -> bool:
        """Whether one of the commits brings a session that was stored in format 1 to format 2."""
        entries = [commit.journal[0] for commit in self.commits]
        return any(op["path"] == "/schema_version" for e in entries if e.revision > 1 for op in e.patch)


@dataclass(frozen=True, kw_only=True)
class Selection:
    """The parts of a session that the engine asks an `ExcerptStore` for."""

    known: Version | None = None
    """A version that the caller has."""
    revisions: range = range(0)
    """The commits to return, by revision. Those that do not exist are left out."""
    keys: Sequence[str] = ()
    """More commits to return: all those that have one of these keys."""
    messages: bool = False
    """Whether to return the messages that a model may see."""
    unless_found: bool = False
    """Whether the messages may be left out if some commit has one of the keys, as a repeated request does."""


@dataclass(frozen=True)
class Excerpt:
    """What an `ExcerptStore` found for a `Selection`. All of it is from one state of the session."""

    head_json: str | None
    """The head as JSON text, or None if the session is still at the known version."""
    continues: bool
    """Whether the known version is in the session's history, by both revision and commit id."""
    rows: Mapping[int, str] = field(default_factory=dict)
    """The selected commits as JSON text, by revision."""
    messages: Sequence[str] = ()
    """The selected messages, as any number of JSON arrays. Each memory's are in the order they were added.

    They are those of each memory in `window_starts(head)`, from that number on, that are not hidden. A few
    others do no harm.
    """


def parse_stored(model: type[M], text: str) -> M:
    """Parse a store's JSON text as `model`, or raise an `InvalidDocument` that quotes no values."""
    try:
        return model.model_validate_json(text)
    except ValidationError as error:
        raise damaged(error) from None


def damaged(error: ValidationError) -> InvalidDocument:
    return InvalidDocument(f"A stored session is damaged. {safe_error_summary(error)}")


def check_version(document: Any) -> None:
    """Raise `IncompatibleSession` for a format newer than this release's, whose fields it might drop."""
    version = document.get("schema_version") if isinstance(document, dict) else None
    if isinstance(version, int) and version > SCHEMA_VERSION:
        raise IncompatibleSession(
            f'Session "{document.get("id")}" has schema_version {version}, and this picoflow reads up to '
            f"{SCHEMA_VERSION}. Upgrade picoflow to open it."
        )


def by_revision(**lists: Iterable[Any]) -> list[CommitRecords]:
    """Group whole lists of records, named as the fields of `CommitRecords` are, into one item per commit."""
    commits: dict[int, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for name, records in lists.items():
        for record in records:
            commits[record.revision][name].append(record)
    return [CommitRecords.model_validate(commits[revision]) for revision in sorted(commits)]
