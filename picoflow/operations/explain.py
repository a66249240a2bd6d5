"""A session's record as a story: what happened, in order, and what led to each action and each error."""

from datetime import UTC, datetime
from typing import Literal

from picoflow.document.actions import Action, ActionStatus
from picoflow.document.failure import Failure
from picoflow.document.journal import CommitRecords, JournalEntry
from picoflow.document.records import Record, Usage
from picoflow.document.session import Session
from picoflow.operations.timeline import (
    Cause,
    Fact,
    cause_of,
    error_name,
    facts_of,
    name_of,
    trail_of,
    work_of,
)

_VERDICTS: dict[ActionStatus, str] = {
    "proposed": "paused for approval; never started",
    "queued": "waiting to run; never started",
    "running": "started; the record cannot tell how it ended",
    "unknown": "started; the record cannot tell whether it happened",
    "succeeded": "done",
    "failed": "started, and did nothing",
}


class Moment(Record):
    revision: int
    at: datetime
    kind: str
    result: str | None
    trace_id: str | None
    facts: list[Fact]


class Chain(Record):
    """An action or an error, and its causes from the message that began it."""

    subject: str
    verdict: str
    causes: list[Cause]


class Explanation(Record):
    version: Literal[1] = 1
    session_id: str
    flow: str
    status: str
    step: str
    standing: list[str]
    usage: Usage
    timeline: list[Moment]
    chains: list[Chain]


def explain(session: Session, *, text: bool = False) -> Explanation:
    """With `text`, it includes messages, arguments, results, notes and errors' messages."""
    commits = list(session.to_change().commits)
    timeline = []
    for commit in commits:
        entry = commit.journal[0]
        facts = [
            fact if text else fact.model_copy(update={"text": None}) for fact in facts_of(session, commit)
        ]
        timeline.append(
            Moment(
                revision=entry.revision,
                at=entry.at.astimezone(UTC),
                kind=entry.kind,
                result=entry.result,
                trace_id=entry.trace_id,
                facts=facts,
            )
        )
    subjects = [
        (name_of(action), _verdict(action), _life(session, commits, action)) for action in session.actions
    ]
    subjects += [_failure(session, commits, entry, entry.error) for entry in session.journal if entry.error]
    chains = [
        Chain(
            subject=subject,
            verdict=verdict,
            causes=[c if text else c.model_copy(update={"text": None}) for c in causes],
        )
        for subject, verdict, causes in subjects
    ]
    return Explanation(
        session_id=session.id,
        flow=session.flow,
        status=session.status,
        step=session.step,
        standing=_standing(session),
        usage=session.usage,
        timeline=timeline,
        chains=chains,
    )


def _verdict(action: Action) -> str:
    if action.held and action.unclaimed:
        return "paused: held until a message succeeds; never started"
    started = "started, and its result is not used" if action.claims else "never started"
    verdict = _VERDICTS.get(action.status, f"{action.status}; {started}")
    return f"{verdict}; its outcome is parked for an operator" if action.parked else verdict


def _standing(session: Session) -> list[str]:
    lines = [
        f"{name_of(action)}: {_verdict(action)}" for action in session.actions if action.open or action.parked
    ]
    lines += [
        f"{name_of(action)}: its outcome is yet to be delivered"
        for action in session.actions
        if action.deliver_at
    ]
    if stop := session.cancellation:
        lines.append(f"the last cancellation is {stop.status}")
    if origin := session.origin:
        lines.append(
            f"a copy, made at revision {origin.revision}: the record cannot tell what the original did later"
        )
    return lines or [
        "waiting for the user" if session.status == "running" else f"the session is {session.status}"
    ]


def _lead_up(session: Session, commits: list[CommitRecords], revision: int) -> list[Cause]:
    """The causes of a revision, following outcomes and corrections back to a message or an event."""
    causes: list[Cause] = []
    while True:
        commit = commits[revision - 1]
        entry = commit.journal[0]
        given = entry.input or {}
        approval = session.approval(given.get("approval_id"))
        earlier = session.action(approval.action_id if approval else given.get("action_id"))
        calls = [
            Cause(revision=revision, what=f.what, text=f.text) for f in work_of(commit) if f.type != "step"
        ]
        causes[:0] = [] if approval else [cause_of(session, commit), *calls]
        if earlier and earlier.trail[0].revision < revision:
            causes[:0] = [cause for cause in trail_of(earlier) if cause.revision <= revision]
            revision = earlier.trail[0].revision
        elif entry.follows and entry.follows < revision:
            revision = entry.follows
        else:
            return causes


def _life(session: Session, commits: list[CommitRecords], action: Action) -> list[Cause]:
    causes = _lead_up(session, commits, action.trail[0].revision)
    for cause in trail_of(action):
        commit = commits[cause.revision - 1]
        if cause.revision != causes[-1].revision and commit.journal[0].kind in ("message", "event"):
            causes.append(cause_of(session, commit))
        causes.append(cause)
    return causes


def _failure(
    session: Session, commits: list[CommitRecords], entry: JournalEntry, error: Failure
) -> tuple[str, str, list[Cause]]:
    """An error's subject, verdict and causes."""
    if error.code == "turn_cancelled":
        verdict = "cancelled"
    else:
        verdict = "rolled back" if entry.failed else "handled by on_error"
    last = Cause(revision=entry.revision, what=error_name(error), text=error.message)
    causes = [*_lead_up(session, commits, entry.revision), last]
    return f"{error.type} at revision {entry.revision}", verdict, causes
