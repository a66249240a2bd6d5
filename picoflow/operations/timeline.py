"""Putting one revision's records into words, for `explain`."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Literal

from picoflow.document.actions import Action, ApprovalRequest
from picoflow.document.failure import Failure
from picoflow.document.journal import CommitRecords, ToolCall
from picoflow.document.json_values import canonical
from picoflow.document.records import Message, Record, Usage
from picoflow.document.session import Session
from picoflow.turn.tool_results import DONE

_STORED_TEXT = {
    "rewritten": "the user wrote, as on_message rewrote it",
    "withheld": "the user wrote, and the text is not stored because on_message did not return",
}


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
    usage: Usage | None = None
    """For a model call, its tokens by kind, and its cost."""
    call: int | None = None
    """For a model call, its position in the `model_calls` of the revision's journal entry."""


class Cause(Record):
    """One link in a chain of causes. As in a `Fact`, only `text` may hold user content."""

    revision: int
    what: str
    text: str | None = None


def error_name(error: Failure) -> str:
    return f"{error.type} at {error.where}" if error.where else error.type


def action_label(action: Action) -> str:
    server = f" on the server {action.source.server}" if action.source else ""
    return f"{action.kind} {action.name} ({action.id[:8]}){server}"


def messages_of(revisions: Sequence[int]) -> str:
    """Name the messages that these commits stored for merging."""
    *earlier, last = map(str, revisions)
    return (
        f"the messages of revisions {', '.join(earlier)} and {last}"
        if earlier
        else f"the message of revision {last}"
    )


def change_as_text(change: dict[str, Any]) -> str:
    """Describe one operation of a patch, without the head's field that its path begins with."""
    path = ".".join(change["path"].split("/")[2:])
    if "value" in change:
        return f"{path} = {as_details(change['value'])}"
    return f"{path} {'moved to the end' if change['op'] == 'move' else 'removed'}"


def facts_of(session: Session, commit: CommitRecords) -> Iterator[Fact]:
    """Yield everything that happened in one commit, in the order in which to tell it."""
    entry = commit.journal[0]
    if entry.kind == "create" and commit.messages:
        yield from _history(commit.messages)
        commit = commit.model_copy(update={"messages": ()})
    for message in commit.messages:
        if message.role == "user" and not message.branch:
            yield Fact(type="message", what=_how_it_was_written(commit, message), text=message.content)
    if entry.kind in ("event", "timer", "delivery"):
        yield Fact(type="message", **trigger_as_cause(session, commit).model_dump(exclude={"revision"}))
    yield from steps_and_calls(commit)
    yield from _refused_calls(commit)
    touched = [
        a for a in session.actions if any(transition.revision == entry.revision for transition in a.trail)
    ]
    for action in touched:
        for cause in causes_in_trail(session, action):
            if cause.revision == entry.revision:
                yield Fact(type="action", what=cause.what, text=cause.text)
    yield from _replies(commit)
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
            yield Fact(type="change", what=top, text=change_as_text(change))


def _history(messages: Sequence[Message]) -> Iterator[Fact]:
    """Yield the messages with which a session began, in order. The engine made none of them."""
    yield Fact(type="message", what="it began with a history, in which nothing ran")
    speakers = {"user": "the user", "assistant": "the assistant", "tool": "a tool", "notice": "the system"}
    for message in messages:
        calls = [f"[calls {call.name} {as_details(call.args)}]" for call in message.calls]
        what = f"from {speakers[message.role]}" + " (kept from models)" * message.hidden
        yield Fact(type="message", what=what, text=" ".join([message.content, *calls]).strip(), level=1)


def _how_it_was_written(commit: CommitRecords, message: Message) -> str:
    entry = commit.journal[0]
    what = _STORED_TEXT.get((entry.input or {}).get("stored_text", ""), "the user wrote")
    answered_by_hook = message.hidden and not entry.error
    return f"{what} (on_message answered it, and it is kept from models)" if answered_by_hook else what


def _replies(commit: CommitRecords) -> Iterator[Fact]:
    """Yield what the user was told and shown, and each reply of the model's that a hook kept from them."""
    entry = commit.journal[0]
    replies = [each for each in commit.messages if each.role == "assistant" and not each.branch]
    passed_on: set[int] = set()
    for index, message in enumerate(replies):
        if message.spoken and message.card is not None:
            yield Fact(type="message", what="a card was shown", text=as_details(message.card))
        elif message.spoken:
            author = "model" if message.number in passed_on else message.author
            who = "a person" if entry.kind == "post" else f"the {author}"
            what = "the engine asked for confirmation" if who == "the engine" else f"{who} said"
            yield Fact(type="message", what=what, text=message.content)
        elif message.hidden and not entry.error:  # An error hides every reply, with no hook's say.
            following = next((each for each in replies[index + 1 :] if each.card is None), None)
            if following and _repeats(following, message):
                if message.author == "model" or message.number in passed_on:
                    passed_on.add(following.number)
            else:
                author = "model" if message.number in passed_on else message.author
                calls = [f"{call.name} {as_details(call.args)}" for call in message.calls]
                text = " ".join([message.content, *calls]).strip()
                yield Fact(type="message", what=f"a hook set aside what the {author} wrote", text=text)


def _repeats(later: Message, hidden: Message) -> bool:
    """Whether a hidden reply was only stored again, as it is when its words came as a JSON string."""
    texts = [hidden.content]
    with suppress(ValueError, RecursionError):
        texts.append(json.loads(hidden.content))
    same_calls = [(c.name, c.args) for c in later.calls] == [(c.name, c.args) for c in hidden.calls]
    return later.author == "flow" and later.content in texts and same_calls


def steps_and_calls(commit: CommitRecords) -> list[Fact]:
    """Return the steps that a turn entered and the calls that it made, in the order that they began."""
    entry = commit.journal[0]
    found = [
        (v.started_ms, Fact(type="step", what=f"entered {v.step}", level=v.level)) for v in commit.sequence
    ]
    results = {(m.branch, m.call_id): m for m in commit.messages if m.role == "tool"}
    for position, call in enumerate(entry.model_calls):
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
            usage=call.usage,
            call=position,
        )
        found.append((-1 if call.discarded else call.started_ms, fact))
    found += [(c.started_ms, _tool_fact(c, results.get((c.branch, c.call_id)))) for c in entry.tool_calls]
    return [fact for _, fact in sorted(found, key=lambda pair: pair[0])]


def _tool_fact(call: ToolCall, answer: Message | None) -> Fact:
    """Describe a call of a tool. `answer` is what the model was given, if a model made the call."""
    how = f"returned {call.route.kind}" if call.route else "returned"
    result, attachments = call.result, call.attachments
    if call.error:
        how, result = f"raised {call.error.type}", call.error.message
    elif answer and result is None:  # A result is stored once, unless a hook changed it.
        result, attachments = answer.content, answer.attachments
    if attachments:
        how += f", with {len(attachments)} attachment{'s' * (len(attachments) > 1)}"
    details = as_details(call.args) + ("" if result in (None, DONE) else f" → {as_details(result)}")
    details += "".join(f" [{each.media_type}]" for each in attachments)
    if answer and call.result is not None and not call.error:
        how += ", and around_tool gave the model something else"
        details += f"; the model got {answer.content}"
    level = int(bool(call.branch))
    return Fact(type="tool", what=f"{call.name} {how}", text=details, latency_ms=call.latency_ms, level=level)


def _refused_calls(commit: CommitRecords) -> Iterator[Fact]:
    """Yield a model's calls that got an error, and ran no tool. Their names are the model's own words."""
    ran = {(call.branch, call.call_id) for call in commit.journal[0].tool_calls}
    for each in commit.messages:
        if (
            each.role == "tool"
            and each.content.startswith("Error: ")
            and (each.branch, each.call_id) not in ran
        ):
            text = f"{each.author} → {each.content}"
            yield Fact(type="tool", what="a call was refused", text=text, level=int(bool(each.branch)))


def causes_in_trail(session: Session, action: Action) -> Iterator[Cause]:
    """Yield one cause for each entry in an action's trail."""
    approval = session.approval(action.approval_id)
    for index, transition in enumerate(action.trail):
        moved = index == 0 or transition.status != action.trail[index - 1].status
        what = {"proposed": "paused for approval", "running": "claimed"}.get(
            transition.status, transition.status
        )
        if index and action.trail[index - 1].status == "proposed" and transition.status == "queued":
            what = "approved"
        if moved and approval and what in ("approved", "rejected"):
            what += _how_it_was_decided(approval)
        elif not moved:
            so_far = re.match(r"approved by \d+ of \d+", transition.reason) if transition.actor else None
            what = f"{so_far[0]}, and still waits" if so_far else f"still {transition.status}"
        asks = index == 0 and transition.status == "proposed" and approval and approval.summary
        details = [
            as_details(action.args) if index == 0 else "",
            f'asking "{asks}"' if asks else "",
            f"by {transition.actor}" if transition.actor else "",
            transition.reason,
        ]
        if transition.status == "succeeded" and moved and action.result is not None:
            details.append(f"→ {as_details(action.result)}")
        yield Cause(
            revision=transition.revision,
            what=f"{action_label(action)} {what}",
            text=" ".join(filter(None, details)) or None,
        )


def _how_it_was_decided(approval: ApprovalRequest) -> str:
    if approval.answered_by_message is not None:
        return f" in chat, by message {approval.answered_by_message}"
    return f" by {approval.count} of {approval.count}" if len(approval.approvers) == approval.count else ""


def trigger_as_cause(session: Session, commit: CommitRecords) -> Cause:
    """Describe the message, event, timer or outcome that began a commit."""
    entry = commit.journal[0]
    given = entry.input or {}
    if entry.kind == "event":
        return Cause(
            revision=entry.revision,
            what=f"the event {given.get('event')} came",
            text=as_details(given.get("data")),
        )
    if entry.kind == "timer":
        return Cause(
            revision=entry.revision,
            what=f"timer {given.get('event')} ({given.get('timer_id')}) fired",
            text=None if given.get("data") is None else as_details(given["data"]),
        )
    if entry.kind == "answer":
        return Cause(revision=entry.revision, what="a turn began, to answer what was stored")
    if entry.kind == "delivery":
        action = session.action(given.get("action_id"))
        return Cause(
            revision=entry.revision,
            what=f"the flow was told about {action_label(action)}" if action else "the turn carried on",
        )
    if message := next((m for m in commit.messages if m.role == "user" and not m.branch), None):
        return Cause(revision=entry.revision, what=_how_it_was_written(commit, message), text=message.content)
    spoke_first = entry.kind == "message" and not entry.failed and entry.result != "stored"
    return Cause(
        revision=entry.revision,
        what="the flow spoke first" if spoke_first else f"a {entry.kind}, of which the record tells no more",
    )


def as_details(value: Any) -> str:
    return value if isinstance(value, str) else canonical(value)
