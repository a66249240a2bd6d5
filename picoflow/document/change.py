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
    """One point in one session's history. A namesake or a restored backup has other commit ids."""

    revision: int
    commit_id: str
    lengths: Mapping[str, int] = field(default_factory=dict, compare=False)
    """How long each growing list was, by its dotted path in the document."""
    head: Head | None = field(default=None, compare=False, repr=False)
    """The head there, if the caller has it. A store may give it back in place of reading it again."""


class Change:
    """A head, and one `CommitRecords` for each revision that leads up to it. From revision 1, a whole
    session.

    It is both models (`head`, `commits`) and text (`head_json`, `rows`), each made from the other on demand.
    """

    def __init__(self, head: Head, commits: Sequence[CommitRecords]) -> None:
        self.head, self.commits = head, commits

    @classmethod
    def from_json(cls, head_json: str, rows: Sequence[str]) -> Self:
        change = cls.__new__(cls)
        change.head_json, change.rows = head_json, rows
        return change

    @cached_property
    def head(self) -> Head:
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
        return [parse_stored(CommitRecords, row) for row in self.rows]

    @cached_property
    def head_json(self) -> str:
        return self.head.model_dump_json()

    @cached_property
    def rows(self) -> Sequence[str]:
        return [commit.model_dump_json(exclude_defaults=True) for commit in self.commits]


def parse_stored(model: type[M], text: str) -> M:
    try:
        return model.model_validate_json(text)
    except ValidationError as error:
        raise InvalidDocument(f"A stored session is damaged. {safe_error_summary(error)}") from None


def check_version(document: Any) -> None:
    """Refuse a format from the future, whose fields this release might drop."""
    version = document.get("schema_version") if isinstance(document, dict) else None
    if isinstance(version, int) and version > SCHEMA_VERSION:
        raise IncompatibleSession(
            f'Session "{document.get("id")}" has schema_version {version}, and this picoflow reads up to '
            f"{SCHEMA_VERSION}. Upgrade picoflow to open it."
        )


def by_revision(**lists: Iterable[Any]) -> list[CommitRecords]:
    """Sort the records of several commits, given as the fields of `CommitRecords`, into one for each."""
    commits: dict[int, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for name, records in lists.items():
        for record in records:
            commits[record.revision][name].append(record)
    return [CommitRecords.model_validate(commits[revision]) for revision in sorted(commits)]
