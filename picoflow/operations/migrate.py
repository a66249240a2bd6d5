"""Copying every session and profile to another store. This is unrelated to migrating a flow's version."""

from collections.abc import Callable
from dataclasses import dataclass, field

from picoflow.document.change import Change, Version
from picoflow.errors import IncompatibleSession, InvalidDocument
from picoflow.search import PROFILE_FLOW
from picoflow.sessions.profiles import descends_from, load_profile_by_id, save_profile
from picoflow.store import Query, Store, search_all


@dataclass
class MigrationReport:
    """How many sessions were copied, found already up to date, and verified."""

    copied: int = 0
    already_there: int = 0
    verified: int = 0
    profiles: int = 0
    """How many profiles the target now has as the source does. The other counts leave them out."""
    problems: dict[str, str] = field(default_factory=dict)
    """What went wrong, by the id of the session or the profile."""


async def migrate(source: Store, target: Store, progress: Callable[[str, int, int], None]) -> MigrationReport:
    """Copy every session and profile unchanged, and then check that the two stores agree.

    It is safe to run again, and then copies only what the target lacks. After each session, `progress` is
    called with the name of the stage, the number of sessions done and their total.
    """
    report = MigrationReport()
    for stage, work in (("Copying", _copy), ("Verifying", _verify)):
        unreadable: dict[str, str] = {}
        ids = [summary.id async for summary in search_all(source, Query(), unreadable)]
        report.problems |= {name: f"It was not copied, because {why}." for name, why in unreadable.items()}
        for done, session_id in enumerate(ids, 1):
            try:
                if session_id not in report.problems and (whole := await source.load(session_id)):
                    _check_whole(session_id, whole)
                    await work(whole, target, report)
            except (IncompatibleSession, InvalidDocument) as error:
                report.problems[session_id] = str(error)
            progress(stage, done, len(ids))
    await _copy_profiles(source, target, report)
    return report


async def _copy_profiles(source: Store, target: Store, report: MigrationReport) -> None:
    unreadable: dict[str, str] = {}
    for stored_id in [each.id async for each in search_all(source, Query(flow=PROFILE_FLOW), unreadable)]:
        try:
            if (profile := await load_profile_by_id(source, stored_id)) is None:
                continue
            earlier = await load_profile_by_id(target, stored_id)
            if earlier is None or descends_from(profile, earlier):
                await save_profile(target, profile, earlier)
            if await load_profile_by_id(target, stored_id) == profile:
                report.profiles += 1
            else:
                report.problems[stored_id] = (
                    "The target has another version of this profile. Delete that one to copy this."
                )
        except (IncompatibleSession, InvalidDocument) as error:
            report.problems[stored_id] = str(error)
    report.problems |= {name: f"It was not copied, because {why}." for name, why in unreadable.items()}


def _check_whole(session_id: str, whole: Change) -> None:
    """Raise `InvalidDocument` unless this is the session asked for, with one commit per revision."""
    revisions = [entry.revision for commit in whole.commits for entry in commit.journal]
    counts_agree = 0 < len(revisions) == len(whole.commits) == whole.head.revision
    if whole.head.id != session_id or not counts_agree or revisions != list(range(1, len(revisions) + 1)):
        raise InvalidDocument(
            f'Stored session "{session_id}" lacks some of its commits, or holds another id.'
        )


async def _copy(whole: Change, target: Store, report: MigrationReport) -> None:
    """Save the commits that the target lacks, unless its session of this id has a different history."""
    head = whole.head
    in_target = await target.load(head.id, after=Version(head.revision, head.commit_id))
    target_version = Version(in_target.head.revision, in_target.head.commit_id) if in_target else None
    history = [Version(commit.journal[0].revision, commit.journal[0].commit_id) for commit in whole.commits]
    if target_version == history[-1]:
        report.already_there += 1
    elif target_version and target_version not in history:
        report.problems[head.id] = "The target has this id with other or later commits. It was left as it is."
    elif await target.save(
        Change(head, whole.commits[target_version.revision if target_version else 0 :]),
        expected=target_version,
    ):
        report.copied += 1


async def _verify(whole: Change, target: Store, report: MigrationReport) -> None:
    in_target = await target.load(whole.head.id)
    if in_target and in_target.head == whole.head and list(in_target.commits) == list(whole.commits):
        report.verified += 1
    else:
        report.problems[whole.head.id] = (
            "It differs in the target. Stop whatever still writes, and run again."
        )
