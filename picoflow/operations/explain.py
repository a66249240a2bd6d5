"""Explaining a session from its record: what happened, and what led to each action and each error."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Literal

from picoflow.document.actions import Action, ActionStatus
from picoflow.document.failure import Failure
from picoflow.document.journal import CommitRecords, JournalEntry
from picoflow.document.records import Record, Usage
from picoflow.document.session import Session
from picoflow.document.waiting import Timer
from picoflow.operations.over_time import (
    Revision,
    facts_over_time,
    revisions_of,
    timer_label,
    what_is_waiting,
)
from picoflow.operations.timeline import (
    Cause,
    Fact,
    action_label,
    causes_in_trail,
    error_name,
    facts_of,
    steps_and_calls,
    trigger_as_cause,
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
    """One entry in a session's timeline: a revision, and what happened in it.

    All its fields but `facts` are copied from the revision's journal entry.
    """

    revision: int
    at: datetime
    kind: str
    result: str | None
    trace_id: str | None
    facts: list[Fact]


class Chain(Record):
    """The chain of causes that led to one action or error."""

    subject: str
    """The name of the action or the error."""
    verdict: str
    """What became of it, in a few words."""
    causes: list[Cause]
    """What led to it and what followed, in order, from the message or event that began it."""


class Explanation(Record):
    """A session's record in words: where it stands, what happened, and why."""

    version: Literal[1] = 1
    """The version of this format."""
    session_id: str
    """The session's id."""
    flow: str
    """The name of its flow."""
    status: str
    """Its present status."""
    step: str
    """The step that it is at."""
    standing: list[str]
    """What it is waiting for, or how it ended, with one line for each thing."""
    usage: Usage
    """The tokens and the cost of all its model calls."""
    timeline: list[Moment]
    """One entry for each revision, in order."""
    chains: list[Chain]
    """One chain of causes for each action, and then one for each error."""


def explain(session: Session, *, text: bool = False) -> Explanation:
    """Return the explanation of a session.

    It holds no user content unless `text` is true. Then it includes messages, arguments, results, notes and
    the messages of errors, and names the person who has the session.
    """
    commits, revisions = session.by_commit(), revisions_of(session)
    timers = {timer.id: timer for revision in revisions for timer in revision.after.timers}
    subjects = [
        (action_label(action), _verdict(session, action), _causes_of_action(session, commits, timers, action))
        for action in session.actions
    ]
    subjects += [
        _explain_error(session, commits, timers, entry, entry.error)
        for entry in session.journal
        if entry.error
    ]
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
        standing=present_situation(session, text=text),
        usage=session.usage,
        timeline=_moments(session, zip(commits, revisions, strict=True), text=text),
        chains=chains,
    )


def moments_at(session: Session, numbers: Iterable[int]) -> list[Moment]:
    """Return only these revisions' entries of the timeline, with their user content."""
    commits, revisions = session.by_commit(), revisions_of(session)
    return _moments(session, [(commits[each - 1], revisions[each - 1]) for each in numbers], text=True)


def _moments(session: Session, told: Iterable[tuple[CommitRecords, Revision]], *, text: bool) -> list[Moment]:
    prompts, timeline = prompts_of(session), []
    for commit, revision in told:
        entry = commit.journal[0]
        facts = [*facts_of(session, commit), *facts_over_time(session, revision, prompts)]
        timeline.append(
            Moment(
                revision=entry.revision,
                at=entry.at.astimezone(UTC),
                kind=entry.kind,
                result=entry.result,
                trace_id=entry.trace_id,
                facts=[fact if text else fact.model_copy(update={"text": None}) for fact in facts],
            )
        )
    return timeline


def prompts_of(session: Session) -> dict[str, str]:
    """Return the text of every prompt, list of tools and profile in the journal, by its hash."""
    return {key: prompt for entry in session.journal for key, prompt in (entry.prompts or {}).items()}


def _verdict(session: Session, action: Action) -> str:
    if action.held and action.unclaimed:
        return "paused: held until a message succeeds; never started"
    approval = session.approval(action.approval_id)
    if action.status == "proposed" and approval and approval.count > 1:
        return f"paused for approval, with {len(approval.approvers)} of {approval.count}; never started"
    started = "started, and its result is not used" if action.claims else "never started"
    verdict = _VERDICTS.get(action.status, f"{action.status}; {started}")
    return f"{verdict}; its outcome is parked for an operator" if action.parked else verdict


def present_situation(session: Session, *, text: bool) -> list[str]:
    """Return a line for each thing that the session waits for, or else for how it ended."""
    lines = [
        f"{action_label(action)}: {_verdict(session, action)}"
        for action in session.actions
        if action.open or action.parked
    ]
    lines += [
        f"{action_label(action)}: its outcome is yet to be delivered"
        for action in session.actions
        if action.deliver_at
    ]
    # A rewind is stored as a stop too, but nobody is waiting to hear what that has achieved.
    if (stop := session.cancellation) and session.journal[session.stops[-1].revision - 1].kind != "rewind":
        lines.append(f"the last cancellation is {stop.status}")
    if origin := session.origin:
        lines.append(
            f"a copy, made at revision {origin.revision}: the record cannot tell what the original did later"
        )
    if not (lines or session.handover or session.unanswered):
        lines = [
            "waiting for the user" if session.status == "running" else f"the session is {session.status}"
        ]
    return [*lines, *what_is_waiting(session, text=text)]


def _causes_of_revision(
    session: Session, commits: list[CommitRecords], timers: dict[str, Timer], revision: int
) -> list[Cause]:
    """Return the causes of a revision, following outcomes and corrections back to a message or event.

    It follows one timer back to the turn that set it, and no second, since a timer may repeat without end.
    """
    causes: list[Cause] = []
    while True:
        commit = commits[revision - 1]
        entry = commit.journal[0]
        given = entry.input or {}
        approval = session.approval(given.get("approval_id"))
        earlier = session.action(approval.action_id if approval else given.get("action_id"))
        calls = [
            Cause(revision=revision, what=f.what, text=f.text)
            for f in steps_and_calls(commit)
            if f.type != "step"
        ]
        causes[:0] = [] if approval else [trigger_as_cause(session, commit), *calls]
        if earlier and earlier.trail[0].revision < revision:
            causes[:0] = [cause for cause in causes_in_trail(session, earlier) if cause.revision <= revision]
            revision = earlier.trail[0].revision
        elif entry.closed and entry.kind == "answer":
            return [
                *(trigger_as_cause(session, commits[each - 1]) for each in entry.closed.revisions),
                *causes,
            ]
        elif (
            entry.kind == "timer"
            and (timer := timers.get(given.get("timer_id", "")))
            and timer.revision < revision
        ):
            causes.insert(0, Cause(revision=timer.revision, what=f"{timer_label(timer)} was set"))
            revision, timers = timer.revision, {}
        elif entry.follows and entry.follows < revision:
            revision = entry.follows
        else:
            return causes


def _causes_of_action(
    session: Session, commits: list[CommitRecords], timers: dict[str, Timer], action: Action
) -> list[Cause]:
    """Return what led to an action's proposal, followed by everything that has happened to it since."""
    causes = _causes_of_revision(session, commits, timers, action.trail[0].revision)
    for cause in causes_in_trail(session, action):
        commit = commits[cause.revision - 1]
        if cause.revision != causes[-1].revision and commit.journal[0].kind in ("message", "event", "timer"):
            causes.append(trigger_as_cause(session, commit))
        causes.append(cause)
    return causes


def _explain_error(
    session: Session,
    commits: list[CommitRecords],
    timers: dict[str, Timer],
    entry: JournalEntry,
    error: Failure,
) -> tuple[str, str, list[Cause]]:
    """Return the subject, the verdict and the causes of an error's chain."""
    if error.code == "turn_cancelled":
        verdict = "cancelled"
    else:
        verdict = "rolled back" if entry.failed else "handled by on_error"
    last = Cause(revision=entry.revision, what=error_name(error), text=error.message)
    causes = [*_causes_of_revision(session, commits, timers, entry.revision), last]
    return f"{error.type} at revision {entry.revision}", verdict, causes
