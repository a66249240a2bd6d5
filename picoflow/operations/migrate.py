"""Copying every session to another store."""

from collections.abc import Callable
from dataclasses import dataclass, field

from picoflow.document.change import Change, Version
from picoflow.errors import IncompatibleSession, InvalidDocument
from picoflow.store import Query, Store, search_all


@dataclass
class MigrationReport:
    copied: int = 0
    already_there: int = 0
    verified: int = 0
    problems: dict[str, str] = field(default_factory=dict)


async def migrate(source: Store, target: Store, progress: Callable[[str, int, int], None]) -> MigrationReport:
    """Copy every session unchanged, then compare the two stores. Running it again carries on."""
    moved = MigrationReport()
    for stage, work in (("Copying", _copy), ("Verifying", _verify)):
        unreadable: dict[str, str] = {}
        ids = [summary.id async for summary in search_all(source, Query(), unreadable)]
        moved.problems |= {name: f"It was not copied, because {why}." for name, why in unreadable.items()}
        for done, session_id in enumerate(ids, 1):
            try:
                if session_id not in moved.problems and (whole := await source.load(session_id)):
                    _check_whole(session_id, whole)
                    await work(whole, target, moved)
            except (IncompatibleSession, InvalidDocument) as error:
                moved.problems[session_id] = str(error)
            progress(stage, done, len(ids))
    return moved


def _check_whole(session_id: str, whole: Change) -> None:
    revisions = [entry.revision for commit in whole.commits for entry in commit.journal]
    counts_agree = 0 < len(revisions) == len(whole.commits) == whole.head.revision
    if whole.head.id != session_id or not counts_agree or revisions != list(range(1, len(revisions) + 1)):
        raise InvalidDocument(
            f'Stored session "{session_id}" lacks some of its commits, or holds another id.'
        )


async def _copy(whole: Change, target: Store, moved: MigrationReport) -> None:
    head = whole.head
    there = await target.load(head.id, after=Version(head.revision, head.commit_id))
    at = Version(there.head.revision, there.head.commit_id) if there else None
    history = [Version(commit.journal[0].revision, commit.journal[0].commit_id) for commit in whole.commits]
    if at == history[-1]:
        moved.already_there += 1
    elif at and at not in history:
        moved.problems[head.id] = "The target has this id with other or later commits. It was left as it is."
    elif await target.save(Change(head, whole.commits[at.revision if at else 0 :]), expected=at):
        moved.copied += 1


async def _verify(whole: Change, target: Store, moved: MigrationReport) -> None:
    there = await target.load(whole.head.id)
    if there and there.head == whole.head and list(there.commits) == list(whole.commits):
        moved.verified += 1
    else:
        moved.problems[whole.head.id] = "It differs in the target. Stop whatever still writes, and run again."
