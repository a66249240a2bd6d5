"""Putting timers, handovers, merged messages, rewinds, sub-flows and profiles into words, for `explain`.

A journal entry says little of these itself. They are told by comparing the head before it with the one after.
"""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from pydantic import ValidationError

from picoflow.document import patch
from picoflow.document.head import OPTIONAL_FIELDS
from picoflow.document.journal import Closing, JournalEntry
from picoflow.document.json_values import safe_error_summary
from picoflow.document.records import Record
from picoflow.document.session import Session
from picoflow.document.subflows import SubFlowEntry, path_of
from picoflow.document.undone import Undone, is_shown_to_user
from picoflow.document.waiting import Handover, ProfileChange, Timer, Unanswered
from picoflow.errors import InvalidDocument
from picoflow.operations.timeline import Fact, as_details, change_as_text, messages_of

_CLOSINGS: dict[Closing, str] = {
    "answered": "this turn answered {}",
    "failed": "a failure closed {} unanswered",
    "stopped": "a stop closed {} unanswered",
    "ended": "the session's end closed {} unanswered",
    "handed_over": "{} went to a person",
}


class OptionalFields(Record):
    """The fields that a head has only while it uses them, as they were at one revision."""

    timers: list[Timer] = []
    handover: Handover | None = None
    unanswered: Unanswered | None = None
    undone: list[Undone] = []
    subflows: list[SubFlowEntry] = []
    before_entry: bool = False
    profile_change: ProfileChange | None = None


class Revision(NamedTuple):
    """A journal entry, between the fields before it and those after it."""

    before: OptionalFields
    entry: JournalEntry
    after: OptionalFields


def revisions_of(session: Session) -> list[Revision]:
    """Follow the journal's patches of the optional fields. Raises `InvalidDocument` if they do not add up."""
    found, stored, before = [], dict[str, object](), OptionalFields()
    for entry in session.journal:
        after = before
        if changes := [each for each in entry.patch if each["path"].split("/")[1] in OPTIONAL_FIELDS]:
            try:
                after = OptionalFields.model_validate(stored := patch.apply(stored, changes))
                if empty := [name for name, value in stored.items() if not value]:
                    raise ValueError(f"{empty[0]} must be removed, not left empty")
            except ValueError as error:
                reason = safe_error_summary(error) if isinstance(error, ValidationError) else f"{error}."
                raise InvalidDocument(f"journal.{entry.revision - 1}.patch: {reason}") from None
        found.append(Revision(before, entry, after))
        before = after
    return found


def facts_over_time(session: Session, revision: Revision, prompts: dict[str, str]) -> Iterator[Fact]:
    """Yield what one commit did with any of these features. `prompts` has those of the whole journal."""
    yield from _rewind(session, revision)
    yield from _waiting_messages(revision)
    yield from _handover(revision)
    yield from _subflows(revision)
    yield from _timers(revision)
    yield from _profile(revision, prompts)
    if was_taken_back(session, revision.entry):
        yield Fact(type="stop", what="a later rewind took this back")


def was_taken_back(session: Session, entry: JournalEntry) -> bool:
    """Return whether this is a turn or a post that a rewind took back. What other commits record stands."""
    return bool(entry.result or entry.kind == "post") and any(
        stretch.rewound and stretch.first <= entry.revision <= stretch.last for stretch in session.undone
    )


def what_is_waiting(session: Session, *, text: bool) -> Iterator[str]:
    """Yield a line for each thing that the session waits for. Only with `text` is a person named."""
    if handover := session.handover:
        since = f"since {_time(handover.since)}"
        if handover.taken_by:
            yield f"with {handover.taken_by.id if text else 'a person'}, handed over {since}"
        else:
            yield f"waiting for a person with the role {handover.role}, {since}"
    if waiting := session.unanswered:
        yield f"no answer yet to {messages_of(waiting.revisions)}; a worker tries at {_time(waiting.due_at)}"
    for timer in session.timers:
        if timer.due_at is None:
            yield f"{timer_label(timer)}: parked for an operator, {_why_parked(timer)}"
        else:
            held = ", and waits while the session is handed over" if session.handover else ""
            yield f"{timer_label(timer)}: due at {_time(timer.due_at)}{held}"
    if session.profile_change and not session.origin:
        yield f"the change of revision {session.profile_change.revision} is yet to reach the profile"


def timer_label(timer: Timer) -> str:
    """Name a timer by its event and its whole id, which `resolve` takes. Its key may be personal."""
    return f"timer {'.'.join([*path_of(timer.scope), timer.event])} ({timer.id})"


def _rewind(session: Session, revision: Revision) -> Iterator[Fact]:
    before, entry, after = revision
    if entry.kind != "rewind":
        return
    steps = [f", at step {each['value']}" for each in entry.patch if each["path"] == "/step"]
    what = f"the session was rewound to revision {entry.input['revision']}{''.join(steps)}"
    yield Fact(type="stop", what=what, text=_by(entry))
    for message in session.messages:
        if message.revision == entry.revision:
            what = "it was forced, so the model is told what did happen"
            yield Fact(type="stop", what=what, text=message.content)
        elif message.revision < entry.revision:
            was_shown, is_shown = (is_shown_to_user(message, each.undone) for each in (before, after))
            if was_shown != is_shown:
                whose = "the user's message" if message.role == "user" else "the reply"
                what = f"{whose} of revision {message.revision} was {'brought' if is_shown else 'taken'} back"
                details = message.content if message.card is None else as_details(message.card)
                yield Fact(type="message", what=what, text=details)


def _waiting_messages(revision: Revision) -> Iterator[Fact]:
    before, entry, after = revision
    if entry.result == "stored":
        why = "a person has the session" if before.handover else "a later turn answers all that are stored"
        yield Fact(type="message", what=f"it was only stored, because {why}")
    if after.unanswered and after.unanswered.route and not (before.unanswered and before.unanswered.route):
        route = after.unanswered.route
        what = f"on_message returned {route.kind}, which the answer will follow"
        yield Fact(type="change", what=what, text=route.text or route.step)
    if entry.kind == "retry" and (waiting := after.unanswered):
        what = f"a worker began try {waiting.tries} at answering {messages_of(waiting.revisions)}"
        yield Fact(type="change", what=what)
    if closed := entry.closed:
        what = _CLOSINGS[closed.how].format(messages_of(closed.revisions))
        yield Fact(type="message" if closed.how in ("answered", "handed_over") else "stop", what=what)


def _handover(revision: Revision) -> Iterator[Fact]:
    before, entry, after = revision.before.handover, revision.entry, revision.after.handover
    if after and after.taken_by and not (before and before.taken_by):
        yield Fact(type="change", what="a person took the session over", text=f"by {after.taken_by.id}")
    elif after and not before:
        yield Fact(type="change", what=f"the session was handed over to the role {after.role}")
    elif entry.kind == "handback":
        note = (entry.input or {}).get("note")
        text = ", with the note: ".join(filter(None, [_by(entry), note]))
        yield Fact(type="change", what="the session was handed back to the flow", text=text)
    elif before and not after:
        yield Fact(type="change", what="the handover ended")


def _subflows(revision: Revision) -> Iterator[Fact]:
    before = {each.id: each for each in revision.before.subflows}
    after = {each.id: each for each in revision.after.subflows}
    entered = "is current again" if revision.entry.kind == "rewind" else "was entered"
    for key, known in (before | after).items():
        old, new, label = before.get(key), after.get(key), f"sub-flow {known.name} ({key})"
        was_in, is_in = (each is not None and not each.left for each in (old, new))
        if is_in and not was_in:
            yield Fact(type="change", what=f"{label} {entered}, from step {known.caller}")
        for name in ("state", "step_states") if new else ():
            for change in patch.diff(getattr(old, name) if old else {}, getattr(new, name), f"/{name}"):
                yield Fact(type="change", what=f"{name} of {known.name}", text=change_as_text(change))
        if not is_in and (was_in or old is None):
            kept = ", and its state is kept until its actions have closed" if new else ""
            yield Fact(type="change", what=f"{label} was left{kept}")


def _timers(revision: Revision) -> Iterator[Fact]:
    entry = revision.entry
    before = {each.id: each for each in revision.before.timers}
    after = {each.id: each for each in revision.after.timers}
    its_own = (entry.input or {}).get("timer_id") if entry.kind in ("timer", "resolve") else None
    for key, timer in (before | after).items():
        old, label, text = before.get(key), timer_label(timer), None
        if key not in after and key == its_own and entry.result and not entry.failed:
            continue  # It fired, which is told as the turn's trigger.
        if key == its_own and entry.kind == "resolve":
            what = f"an operator {'had' if key in after else 'dropped'} {label}"
            what += " fire again" if key in after else ""
            text = ", with the note: ".join(filter(None, [_by(entry), entry.input.get("note")]))
        elif key not in after:
            replaced = any((each.scope, each.key) == (timer.scope, timer.key) for each in after.values())
            what = f"{label} was {'replaced' if replaced else 'removed'}"
        elif old == timer:
            continue
        elif timer.due_at is None:
            what = f"{label} was parked for an operator, {_why_parked(timer)}"
        elif old:
            what = f"{label} will be tried again at {_time(timer.due_at)}"
        else:
            how = "set" if timer.revision == entry.revision else "brought back"
            unless = ", unless the user writes" if timer.unless_user_writes else ""
            what = f"{label} was {how} for {_time(timer.at)}{unless}"
            text = f"key {timer.key}" + ("" if timer.data is None else f", data {as_details(timer.data)}")
        yield Fact(type="change", what=what, text=text)


def _why_parked(timer: Timer) -> str:
    if not timer.failures:
        return "because it kept being set for the past"
    return f"after {timer.failures} failure{'s' * (timer.failures > 1)}"


def _profile(revision: Revision, prompts: dict[str, str]) -> Iterator[Fact]:
    before, entry, after = revision.before.profile_change, revision.entry, revision.after.profile_change
    for key in dict.fromkeys(each.value for each in entry.readings if each.of == "profile"):
        yield Fact(type="change", what="the profile was read", text=prompts.get(key))
    if after and after.revision == entry.revision:
        yield Fact(type="change", what="a change to the profile was saved", text=as_details(after.fields))
    elif before and entry.kind == "profile":
        yield Fact(type="change", what=f"the change of revision {before.revision} reached the profile")


def _by(entry: JournalEntry) -> str | None:
    return f"by {entry.actor.id}" if entry.actor else None


def _time(at: datetime) -> str:
    return f"{at.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
