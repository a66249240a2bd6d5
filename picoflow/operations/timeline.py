"""What one revision's records say, in words."""

from collections.abc import Iterator
from typing import Any, Literal

from picoflow.document.actions import Action
from picoflow.document.failure import Failure
from picoflow.document.journal import CommitRecords
from picoflow.document.json_values import canonical
from picoflow.document.records import Record, assistant_replies
from picoflow.document.session import Session
from picoflow.turn.model_step import DONE


class Fact(Record):
    """`what` holds no user content. `text` may, so it is None unless it was asked for."""

    type: Literal["message", "step", "model", "tool", "action", "stop", "error", "log", "change"]
    what: str
    text: str | None = None
    level: int = 0
    tokens: int | None = None
    latency_ms: float | None = None
    retries: list[str] = []


class Cause(Record):
    revision: int
    what: str
    text: str | None = None


def error_name(error: Failure) -> str:
    return f"{error.type} at {error.where}" if error.where else error.type


def name_of(action: Action) -> str:
    return f"{action.kind} {action.name} ({action.id[:8]})"


def facts_of(session: Session, commit: CommitRecords) -> Iterator[Fact]:
    entry = commit.journal[0]
    for message in commit.messages:
        if message.role == "user" and not message.branch:
            yield Fact(type="message", what="the user wrote", text=message.content)
    if entry.kind in ("event", "delivery"):
        yield Fact(type="message", **cause_of(session, commit).model_dump(exclude={"revision"}))
    yield from work_of(commit)
    touched = [a for a in session.actions if any(line.revision == entry.revision for line in a.trail)]
    for action in touched:
        for cause in trail_of(action):
            if cause.revision == entry.revision:
                yield Fact(type="action", what=cause.what, text=cause.text)
    for message in assistant_replies(commit.messages):
        who = "a person" if entry.kind == "post" else f"the {message.author}"
        yield Fact(type="message", what=f"{who} said", text=message.content)
    if entry.kind == "cancel":
        reason = next((stop.reason for stop in session.stops if stop.revision == entry.revision), None)
        yield Fact(type="stop", what="a stop was recorded", text=reason)
    if entry.error:
        yield Fact(
            type="stop" if entry.error.code == "turn_cancelled" else "error",
            what=error_name(entry.error),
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
                text=f"{'.'.join(rest)} = {_shown(change['value'])}"
                if "value" in change
                else f"{'.'.join(rest)} {'moved to the end' if change['op'] == 'move' else 'removed'}",
            )


def work_of(commit: CommitRecords) -> list[Fact]:
    """The steps entered and the calls made in a turn, in the order that they began."""
    entry = commit.journal[0]
    found = [
        (v.started_ms, Fact(type="step", what=f"entered {v.step}", level=v.level)) for v in commit.sequence
    ]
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
        shown = _shown(use.args) + ("" if result in (None, DONE) else f" → {_shown(result)}")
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


def trail_of(action: Action) -> Iterator[Cause]:
    for index, line in enumerate(action.trail):
        moved = index == 0 or line.status != action.trail[index - 1].status
        what = {"proposed": "paused for approval", "running": "claimed"}.get(line.status, line.status)
        if index and action.trail[index - 1].status == "proposed" and line.status == "queued":
            what = "approved"
        details = [
            _shown(action.args) if index == 0 else "",
            f"by {line.actor}" if line.actor else "",
            line.reason,
        ]
        if line.status == "succeeded" and moved and action.result is not None:
            details.append(f"→ {_shown(action.result)}")
        yield Cause(
            revision=line.revision,
            what=f"{name_of(action)} {what if moved else f'still {line.status}'}",
            text=" ".join(filter(None, details)) or None,
        )


def cause_of(session: Session, commit: CommitRecords) -> Cause:
    entry = commit.journal[0]
    given = entry.input or {}
    if entry.kind == "event":
        return Cause(
            revision=entry.revision,
            what=f"the event {given.get('event')} came",
            text=_shown(given.get("data")),
        )
    if entry.kind == "delivery":
        action = session.action(given.get("action_id"))
        return Cause(
            revision=entry.revision,
            what=f"the flow was told about {name_of(action)}" if action else "the turn carried on",
        )
    if message := next((m for m in commit.messages if m.role == "user" and not m.branch), None):
        return Cause(revision=entry.revision, what="the user wrote", text=message.content)
    spoke_first = entry.kind == "message" and not entry.failed
    return Cause(
        revision=entry.revision,
        what="the flow spoke first" if spoke_first else f"a {entry.kind}, of which the record tells no more",
    )


def _shown(value: Any) -> str:
    return value if isinstance(value, str) else canonical(value)
