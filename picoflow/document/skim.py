"""As much of a stored commit as loading it needs. The rest stays text until someone reads that commit."""

from typing import Any

from pydantic import BaseModel

from picoflow.document.failure import Failure
from picoflow.document.journal import Archive, Closed, CommitRecords
from picoflow.document.records import Message


class _SkimmedEntry(BaseModel, defer_build=True):
    revision: int
    commit_id: str
    request_id: str | None = None
    result: str | None = None
    error: Failure | None = None
    prompts: dict[str, Any] | None = None
    prompt_edits: dict[str, Any] | None = None
    closed: Closed | None = None
    archive: Archive | None = None


class SkimmedCommit(BaseModel, defer_build=True):
    """The fields of a `CommitRecords` from which its keys, the outline and the windows are made."""

    journal: tuple[_SkimmedEntry, ...] = ()
    messages: tuple[Message, ...] = ()
    sequence: tuple[Any, ...] = ()
    logs: tuple[Any, ...] = ()


AnyCommit = CommitRecords | SkimmedCommit
