"""A session's record in parts, for operators. The whole of a long session is too much to send or to draw.

The models' names and docstrings are published in the OpenAPI description.
"""

from datetime import datetime
from typing import Any

from picoflow.document.actions import Action, ApprovalRequest
from picoflow.document.failure import Failure
from picoflow.document.head import entered_subflows
from picoflow.document.journal import JournalEntry, ModelCall
from picoflow.document.outline import Outline
from picoflow.document.records import LogRecord, Record, Status, Usage, Visit
from picoflow.document.session import Session, head_after
from picoflow.document.subflows import SubFlowEntry
from picoflow.document.waiting import Handover, Timer
from picoflow.errors import InvalidInput
from picoflow.operations.explain import Moment, moments_at, present_situation, prompts_of
from picoflow.operations.over_time import was_taken_back
from picoflow.operations.state_changes import StateChange, state_changes

_MOST_REPAIRS = 50


class FailedTurn(Record):
    """A turn that failed, and why."""

    revision: int
    error: Failure | None


class Repair(Record):
    """A commit of the kind "resolve" or "rewind". It tells a caller who got no answer what their call did."""

    revision: int
    kind: str
    by: str | None
    input: dict[str, Any]

    @classmethod
    def of(cls, entry: JournalEntry) -> "Repair":
        by = entry.actor.id if entry.actor else None
        return cls(revision=entry.revision, kind=entry.kind, by=by, input=entry.input or {})


class Overview(Record):
    """Where a session stands, and what in it waits for an operator."""

    id: str
    flow: str
    owner: str | None
    status: Status
    step: str
    revision: int
    created_at: datetime
    updated_at: datetime
    usage: Usage
    errors: int
    timers: list[Timer]
    handover: Handover | None
    standing: list[str]
    """What it is waiting for, or how it ended, with one line for each thing."""
    failed_turn: FailedTurn | None
    """The latest turn, if it failed."""
    stuck_actions: list[Action]
    """The effects whose outcome is unknown, and the actions whose outcome is parked."""
    subflow_stack: list[str]
    """The names of the sub-flows that the conversation is in, outermost first."""
    path: list[Visit]
    """The steps that it entered, without those that a rewind took back."""
    repairs: list[Repair]
    """The latest 50, oldest first."""

    @classmethod
    def of(cls, session: Session) -> "Overview":
        repairs = [entry for entry in session.journal if entry.kind in ("resolve", "rewind")]
        return cls(
            **{name: value for name, value in session if name in cls.model_fields},
            standing=present_situation(session, text=True),
            failed_turn=_failed_turn(session),
            stuck_actions=[each for each in session.actions if each.status == "unknown" or each.parked],
            subflow_stack=[each.name for each in entered_subflows(session)],
            path=[
                v for v in session.sequence if not was_taken_back(session, session.journal[v.revision - 1])
            ],
            repairs=[Repair.of(entry) for entry in repairs[-_MOST_REPAIRS:]],
        )


def _failed_turn(session: Session) -> FailedTurn | None:
    """Ask an outline about each commit, so that this agrees with the search for `last_turn_failed`."""
    for commit in reversed(session.by_commit()):
        entry, outline = commit.journal[0], Outline().after(commit, 0)
        if outline.last_turn_failed:
            return FailedTurn(revision=entry.revision, error=entry.error)
        if outline.last_success:
            break
    return None


class RevisionSummary(Moment):
    """One entry of the explanation's timeline, with each change to the state and the value it replaced."""

    changes: list[StateChange]
    taken_back: bool


class Revisions(Record):
    items: list[RevisionSummary]
    next: int | None

    @classmethod
    def of(cls, session: Session, cursor: int | None, limit: int) -> "Revisions":
        _check_revision(session, cursor or session.revision)
        numbers, following = _newest_first(session.revision, cursor, limit)
        changes = state_changes(session.journal, numbers[-1], numbers[0])
        items = [
            RevisionSummary(
                **dict(moment),
                changes=changes[moment.revision],
                taken_back=was_taken_back(session, session.journal[moment.revision - 1]),
            )
            for moment in moments_at(session, numbers)
        ]
        return cls(items=items, next=following)


class RevisionView(Record):
    """The step and the state after one revision, and the model calls that it made."""

    revision: int
    at: datetime
    step: str
    status: Status
    state: dict[str, Any]
    step_states: dict[str, Any]
    subflows: list[SubFlowEntry]
    taken_back: bool
    model_calls: list[ModelCall]
    prompts: dict[str, str]
    """The text of each call's `prompt`, as it was after every `around_model` hook."""

    @classmethod
    def of(cls, session: Session, revision: int) -> "RevisionView":
        _check_revision(session, revision)
        entry, prompts = session.journal[revision - 1], prompts_of(session)
        head = session if revision == session.revision else head_after(session.journal[:revision])
        return cls(
            **{name: value for name, value in head if name in cls.model_fields},
            at=entry.at,
            taken_back=was_taken_back(session, entry),
            model_calls=list(entry.model_calls),
            prompts={c.prompt: prompts[c.prompt] for c in entry.model_calls if c.prompt in prompts},
        )


class Trail(Record):
    """An action, its approval if it needs one, and the user's words if they answered that in chat."""

    action: Action
    approval: ApprovalRequest | None
    answer: str | None


class Trails(Record):
    items: list[Trail]
    next: int | None

    @classmethod
    def of(cls, session: Session, cursor: int | None, limit: int) -> "Trails":
        numbers, following = _newest_first(len(session.actions), cursor, limit)
        texts: dict[int | None, str] = {message.number: message.content for message in session.messages}
        items = []
        for action in [session.actions[number - 1] for number in numbers]:
            approval = session.approval(action.approval_id)
            answer = texts.get(approval.answered_by_message) if approval else None
            items.append(Trail(action=action, approval=approval, answer=answer))
        return cls(items=items, next=following)


class Logs(Record):
    items: list[LogRecord]
    next: int | None

    @classmethod
    def of(cls, session: Session, cursor: int | None, limit: int) -> "Logs":
        numbers, following = _newest_first(len(session.logs), cursor, limit)
        return cls(items=[session.logs[number - 1] for number in numbers], next=following)


def _newest_first(count: int, cursor: int | None, limit: int) -> tuple[range, int | None]:
    """Return the numbers of a page's items, which count from 1, and the number that begins the next page.

    These lists only grow, so a number names the same item however many are added between two pages.
    """
    numbers = range(min(cursor or count, count), 0, -1)
    return numbers[:limit], numbers[limit] if len(numbers) > limit else None


def _check_revision(session: Session, revision: int) -> None:
    if not 1 <= revision <= session.revision:
        raise InvalidInput(f'Session "{session.id}" has revisions 1 to {session.revision}, not {revision}.')
