"""Putting one revision's records into words, for `explain`."""

from collections.abc import Iterator
from typing import Any, Literal

from picoflow.document.actions import Action
from picoflow.document.failure import Failure
from picoflow.document.journal import CommitRecords
from picoflow.document.json_values import canonical
from picoflow.document.records import Record, assistant_replies
from picoflow.document.session import Session
from picoflow.turn.tool_results import DONE


class Fact(Record):
    """One thing that happened in a revision, which is one line of the timeline."""

    type: Literal["message", "step", "model", "tool", "action", "stop", "error", "log", "change"]
    what: str
    """What happened, in words that hold no user content."""
    text: str | None = None
    """The details. They may hold user content, so this is None unless they were asked for."""
    level: int = 0
    """How far to indent the transition. It is above 0 for the work of a nested step."""
    tokens: int | None = None
    """For a model call, the tokens that it used."""
    latency_ms: float | None = None
    """For a model call or a tool call, how long it took."""
    retries: list[str] = []
    """For a model call, why each earlier attempt failed."""


class Cause(Record):
    """One link in a chain of causes. As in a `Fact`, only `text` may hold user content."""

    revision: int
    what: str
    text: str | None = None


def error_name(error: Failure) -> str:
    return f"{error.type} at {error.where}" if error.where else error.type


def action_label(action: Action) -> str:
    return f"{action.kind} {action.name} ({action.id[:8]})"


def facts_of(session: Session, commit: CommitRecords) -> Iterator[Fact]:
    """Yield everything that happened in one commit, in the order in which to tell it."""
    entry = commit.journal[0]
    for message in commit.messages:
        if message.role == "user" and not message.branch:
            yield Fact(type="message", what="the user wrote", text=message.content)
    if entry.kind in ("event", "delivery"):
        yield Fact(type="message", **trigger_as_cause(session, commit).model_dump(exclude={"revision"}))
    yield from steps_and_calls(commit)
    touched = [
        a for a in session.actions if any(transition.revision == entry.revision for transition in a.trail)
    ]
    for action in touched:
        for cause in causes_in_trail(action):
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
                text=f"{'.'.join(rest)} = {_as_text(change['value'])}"
                if "value" in change
                else f"{'.'.join(rest)} {'moved to the end' if change['op'] == 'move' else 'removed'}",
            )


def steps_and_calls(commit: CommitRecords) -> list[Fact]:
    """Return the steps that a turn entered and the calls that it made, in the order that they began."""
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
    for tool_call in entry.tool_calls:
        how = (
            f"raised {tool_call.error.type}"
            if tool_call.error
            else f"returned {tool_call.route.kind}"
            if tool_call.route
            else "returned"
        )
        result = (
            tool_call.error.message
            if tool_call.error
            else results.get((tool_call.branch, tool_call.call_id), tool_call.result)
        )
        details = _as_text(tool_call.args) + ("" if result in (None, DONE) else f" → {_as_text(result)}")
        found.append(
            (
                tool_call.started_ms,
                Fact(
                    type="tool",
                    what=f"{tool_call.name} {how}",
                    text=details,
                    latency_ms=tool_call.latency_ms,
                    level=int(bool(tool_call.branch)),
                ),
            )
        )
    return [fact for _, fact in sorted(found, key=lambda pair: pair[0])]


def causes_in_trail(action: Action) -> Iterator[Cause]:
    """Yield one cause for each entry in an action's trail."""
    for index, transition in enumerate(action.trail):
        moved = index == 0 or transition.status != action.trail[index - 1].status
        what = {"proposed": "paused for approval", "running": "claimed"}.get(
            transition.status, transition.status
        )
        if index and action.trail[index - 1].status == "proposed" and transition.status == "queued":
            what = "approved"
        details = [
            _as_text(action.args) if index == 0 else "",
            f"by {transition.actor}" if transition.actor else "",
            transition.reason,
        ]
        if transition.status == "succeeded" and moved and action.result is not None:
            details.append(f"→ {_as_text(action.result)}")
        yield Cause(
            revision=transition.revision,
            what=f"{action_label(action)} {what if moved else f'still {transition.status}'}",
            text=" ".join(filter(None, details)) or None,
        )


def trigger_as_cause(session: Session, commit: CommitRecords) -> Cause:
    """Describe the message, event or outcome that began a commit."""
    entry = commit.journal[0]
    given = entry.input or {}
    if entry.kind == "event":
        return Cause(
            revision=entry.revision,
            what=f"the event {given.get('event')} came",
            text=_as_text(given.get("data")),
        )
    if entry.kind == "delivery":
        action = session.action(given.get("action_id"))
        return Cause(
            revision=entry.revision,
            what=f"the flow was told about {action_label(action)}" if action else "the turn carried on",
        )
    if message := next((m for m in commit.messages if m.role == "user" and not m.branch), None):
        return Cause(revision=entry.revision, what="the user wrote", text=message.content)
    spoke_first = entry.kind == "message" and not entry.failed
    return Cause(
        revision=entry.revision,
        what="the flow spoke first" if spoke_first else f"a {entry.kind}, of which the record tells no more",
    )


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else canonical(value)
