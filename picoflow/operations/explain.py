"""A session's record as a story: what happened, in order, and what led to each action and each error."""

from collections.abc import Iterator
from datetime import datetime
from typing import Literal

from picoflow.document.head import Action, ActionStatus
from picoflow.document.records import JournalEntry, Record, Records, Usage
from picoflow.document.session import Session
from picoflow.document.values import as_text

_VERDICTS: dict[ActionStatus, str] = {
    "proposed": "paused for approval; never started",
    "queued": "waiting to run; never started",
    "running": "started; the record cannot tell how it ended",
    "unknown": "started; the record cannot tell whether it happened",
    "succeeded": "done",
    "failed": "started, and did nothing",
}


class Fact(Record):
    """`what` holds no user content. `text` may, so it is None unless it was asked for."""

    type: Literal["message", "step", "model", "tool", "action", "stop", "error", "log", "change"]
    what: str
    text: str | None = None
    level: int = 0
    tokens: int | None = None
    latency_ms: float | None = None
    retries: list[str] = []


class Moment(Record):
    revision: int
    at: datetime
    kind: str
    result: str | None
    trace_id: str | None
    facts: list[Fact]


class Cause(Record):
    revision: int
    what: str
    text: str | None = None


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
        facts = [fact if text else fact.model_copy(update={"text": None}) for fact in _facts(session, commit)]
        timeline.append(
            Moment(
                revision=entry.revision,
                at=entry.at,
                kind=entry.kind,
                result=entry.result,
                trace_id=entry.trace_id,
                facts=facts,
            )
        )
    subjects = [
        (_name(action), _verdict(action), _life(session, commits, action)) for action in session.actions
    ]
    for entry in session.journal:
        if entry.error:
            verdict = (
                "cancelled"
                if entry.error.code == "turn_cancelled"
                else "rolled back"
                if entry.failed
                else "handled by on_error"
            )
            subjects.append(
                (
                    f"{entry.error.type} at revision {entry.revision}",
                    verdict,
                    _failure(session, commits, entry),
                )
            )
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


def _name(action: Action) -> str:
    return f"{action.kind} {action.name} ({action.id[:8]})"


def _verdict(action: Action) -> str:
    if action.held and action.unclaimed:
        return "paused: held until a message succeeds; never started"
    started = "started, and its result is not used" if action.claims else "never started"
    verdict = _VERDICTS.get(action.status, f"{action.status}; {started}")
    return f"{verdict}; its outcome is parked for an operator" if action.parked else verdict


def _standing(session: Session) -> list[str]:
    lines = [
        f"{_name(action)}: {_verdict(action)}" for action in session.actions if action.open or action.parked
    ]
    lines += [
        f"{_name(action)}: its outcome is yet to be delivered"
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


def _facts(session: Session, commit: Records) -> Iterator[Fact]:
    entry = commit.journal[0]
    for message in commit.messages:
        if message.role == "user" and not message.branch:
            yield Fact(type="message", what="the user wrote", text=message.content)
    if entry.kind in ("event", "delivery"):
        yield Fact(type="message", **_trigger(session, commit).model_dump(exclude={"revision"}))
    yield from _calls(commit)
    for visit in commit.sequence:
        yield Fact(type="step", what=f"entered {visit.step}", level=visit.level)
    for action in session.actions:
        for cause in _trail(action):
            if cause.revision == entry.revision:
                yield Fact(type="action", what=cause.what, text=cause.text)
    for message in commit.messages:
        if message.role == "assistant" and message.spoken:
            who = "a person" if entry.kind == "post" else f"the {message.author}"
            yield Fact(type="message", what=f"{who} said", text=message.content)
    if entry.kind == "cancel":
        reason = next((stop.reason for stop in session.stops if stop.revision == entry.revision), None)
        yield Fact(type="stop", what="a stop was recorded", text=reason)
    if entry.error:
        yield Fact(
            type="stop" if entry.error.code == "turn_cancelled" else "error",
            what=entry.error.type,
            text=entry.error.message,
        )
    for log in commit.logs:
        if log.level == "warning":
            yield Fact(type="log", what="warning", text=log.message)
    for change in entry.patch if entry.revision > 1 else ():
        top, *rest = change["path"].split("/")[1:]
        if top == "status" and not rest:
            yield Fact(type="change", what=f"the session became {change['value']}")
        elif top in ("state", "step_states"):
            yield Fact(
                type="change",
                what=top,
                text=f"{'.'.join(rest)} = {as_text(change['value'])}"
                if "value" in change
                else f"{'.'.join(rest)} removed",
            )


def _calls(commit: Records) -> list[Fact]:
    entry, found = commit.journal[0], list[tuple[float, Fact]]()
    results = {(m.branch, m.call_id): m.content for m in commit.messages if m.role == "tool"}
    for call in entry.model_calls:
        how = (
            f", and failed with {call.error.type}"
            if call.error
            else " in a run that was not saved"
            if call.discarded
            else ""
        )
        fact = Fact(
            type="model",
            what=f"{call.step} asked {call.model}{how}",
            tokens=call.usage.total_tokens,
            latency_ms=call.latency_ms,
            retries=list(call.retries),
            level=int(bool(call.branch)),
        )
        found.append((-1 if call.discarded else call.started_ms, fact))
    for use in entry.tool_calls:
        how = (
            f"raised {use.error.type}"
            if use.error
            else f"returned {use.route.kind}"
            if use.route
            else "returned"
        )
        result = use.error.message if use.error else results.get((use.branch, use.call_id), use.result)
        shown = as_text(use.args) + ("" if result is None else f" → {as_text(result)}")
        found.append(
            (
                use.started_ms,
                Fact(
                    type="tool",
                    what=f"{use.name} {how}",
                    text=shown,
                    latency_ms=use.latency_ms,
                    level=int(bool(use.branch)),
                ),
            )
        )
    return [fact for _, fact in sorted(found, key=lambda pair: pair[0])]


def _trail(action: Action) -> Iterator[Cause]:
    for index, line in enumerate(action.trail):
        moved = index == 0 or line.status != action.trail[index - 1].status
        what = {"proposed": "paused for approval", "running": "claimed"}.get(line.status, line.status)
        if index and action.trail[index - 1].status == "proposed" and line.status == "queued":
            what = "approved"
        details = [
            as_text(action.args) if index == 0 else "",
            f"by {line.actor}" if line.actor else "",
            line.reason,
        ]
        if line.status == "succeeded" and moved and action.result is not None:
            details.append(f"→ {as_text(action.result)}")
        yield Cause(
            revision=line.revision,
            what=f"{_name(action)} {what if moved else f'still {line.status}'}",
            text=" ".join(filter(None, details)) or None,
        )


def _trigger(session: Session, commit: Records) -> Cause:
    entry = commit.journal[0]
    given = entry.input or {}
    if entry.kind == "event":
        return Cause(
            revision=entry.revision,
            what=f"the event {given.get('event')} came",
            text=as_text(given.get("data")),
        )
    if entry.kind == "delivery":
        action = session.action(given.get("action_id"))
        return Cause(
            revision=entry.revision,
            what=f"the flow was told about {_name(action)}" if action else "the turn carried on",
        )
    if message := next((m for m in commit.messages if m.role == "user" and not m.branch), None):
        return Cause(revision=entry.revision, what="the user wrote", text=message.content)
    spoke_first = entry.kind == "message" and not entry.failed
    return Cause(
        revision=entry.revision,
        what="the flow spoke first" if spoke_first else f"a {entry.kind}, of which the record tells no more",
    )


def _lead_up(session: Session, commits: list[Records], revision: int) -> list[Cause]:
    """The causes of a revision, following outcomes and corrections back to a message or an event."""
    causes: list[Cause] = []
    while True:
        commit = commits[revision - 1]
        entry = commit.journal[0]
        given = entry.input or {}
        approval = session.approval(given.get("approval_id"))
        earlier = session.action(approval.action_id if approval else given.get("action_id"))
        calls = [Cause(revision=revision, what=f.what, text=f.text) for f in _calls(commit)]
        causes[:0] = [] if approval else [_trigger(session, commit), *calls]
        if earlier and earlier.trail[0].revision < revision:
            causes[:0] = [cause for cause in _trail(earlier) if cause.revision <= revision]
            revision = earlier.trail[0].revision
        elif entry.follows and entry.follows < revision:
            revision = entry.follows
        else:
            return causes


def _life(session: Session, commits: list[Records], action: Action) -> list[Cause]:
    causes = _lead_up(session, commits, action.trail[0].revision)
    for cause in _trail(action):
        commit = commits[cause.revision - 1]
        if cause.revision != causes[-1].revision and commit.journal[0].kind in ("message", "event"):
            causes.append(_trigger(session, commit))
        causes.append(cause)
    return causes


def _failure(session: Session, commits: list[Records], entry: JournalEntry) -> list[Cause]:
    error = (
        [Cause(revision=entry.revision, what=entry.error.type, text=entry.error.message)]
        if entry.error
        else []
    )
    return [*_lead_up(session, commits, entry.revision), *error]
