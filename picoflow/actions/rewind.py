"""Bringing back an earlier revision's step, state and visible history, in a commit that erases nothing."""

from collections.abc import Sequence
from datetime import timedelta

from picoflow.actions import cancellation, unanswered
from picoflow.actions.lifecycle import update_action, update_approval
from picoflow.document.action_index import ActionIndex
from picoflow.document.actions import Action
from picoflow.document.draft import Draft
from picoflow.document.head import Head, Window
from picoflow.document.journal import JournalEntry
from picoflow.document.subflows import request_key
from picoflow.document.undone import Undone
from picoflow.document.waiting import Timer
from picoflow.errors import InvalidInput, RewindRefused

_MOST_NAMED = 10
"""A model is told of each effect in a notice of its own as well, so none is missed."""


def rewind(draft: Draft, revision: int, *, force: bool, idle_ttl: timedelta | None) -> str | None:
    """Make the draft a rewind to `revision`. Return what the model must be told, if it was forced."""
    base, head = draft.base, draft.head
    if not 1 <= revision <= base.revision:
        raise InvalidInput(f'Session "{head.id}" has revisions 1 to {base.revision}, not {revision}.')
    then, since = base.head_at(revision), base.entries_since(revision + 1)
    if (happened := _what_stands(draft, revision, since)) and not force:
        raise RewindRefused(
            f'Session "{head.id}" cannot go back to revision {revision}. Since then: {_listed(happened)}.'
        )
    draft.input = {"revision": revision, "forced": bool(happened)}
    timers = _timers_to_keep(draft, then, since)
    cancellation.record_cancellation(draft, f"a rewind to revision {revision}", draft.now, full=False)
    cancellation.set_held(draft, False)
    _bring_back(draft, then)
    _reset_what_the_model_knows(draft, then)
    if head.status not in ("cancelled", "expired"):
        head.status, head.status_reason, head.timers = then.status, then.status_reason, timers
        if head.status != "running":
            head.handover = None
        elif idle_ttl and not head.handover:
            head.expires_at = draft.now + idle_ttl
    if not happened:
        return None
    return f"The conversation was taken back to this point, but this did happen: {_listed(happened)}."


def _listed(happened: list[str]) -> str:
    more = [f"and {len(happened) - _MOST_NAMED} more"] if len(happened) > _MOST_NAMED else []
    return "; ".join([*happened[:_MOST_NAMED], *more])


def _what_stands(draft: Draft, revision: int, since: Sequence[JournalEntry]) -> list[str]:
    """Describe what has happened since the revision, and cannot be taken back. Effects come first."""
    effects, others = [], []
    for entry in since:
        action = (
            draft.actions.get(entry.input.get("action_id")) if entry.kind in ("claim", "delivery") else None
        )
        if entry.failed:
            continue
        if action and action.kind == "effect" and entry.kind == "delivery":
            effects.append(
                f'the outcome of the effect "{action.name}" was delivered at revision {entry.revision}'
            )
        elif action and action.kind == "effect" and _claims(action, entry.revision):
            effects.append(f'the effect "{action.name}" was started at revision {entry.revision}')
        elif entry.kind in ("event", "timer"):
            others.append(f'the {entry.kind} "{entry.input["event"]}" came at revision {entry.revision}')
        elif any(change["path"].startswith("/handover") for change in entry.patch):
            others.append(f"there was a handover at revision {entry.revision}")
    return effects + others


def _claims(action: Action, revision: int) -> bool:
    return any(line.status == "running" and line.revision == revision for line in action.trail)


def _timers_to_keep(draft: Draft, then: Head, since: Sequence[JournalEntry]) -> list[Timer]:
    """Return the timers that the session had then, but for those that are spent."""
    if any(entry.kind in ("cancel", "copy") for entry in since):
        return []
    settled = [entry for entry in since if entry.kind in ("timer", "resolve") and not entry.failed]
    spent = {entry.input.get("timer_id") for entry in settled}
    current = {timer.id: timer for timer in draft.head.timers}
    return [current.get(each.id, each) for each in then.timers if each.id in current or each.id not in spent]


def _bring_back(draft: Draft, then: Head) -> None:
    head, base = draft.head, draft.base
    head.step, head.flow_version = then.step, then.flow_version
    head.state, head.step_states = then.state, then.step_states
    # A later sub-flow's state is kept for any effect of its that is still running or unknown.
    known = {entry.id for entry in then.subflows}
    later = [entry.model_copy(update={"left": True}) for entry in head.subflows if entry.id not in known]
    head.subflows = [*then.subflows, *later]
    _bring_back_jobs(draft, then)
    head.memories = {name: then.memories.get(name, Window()) for name in head.memories}
    head.undone = unanswered.with_unheard(then.undone, then.unanswered) if then.unanswered else [*then.undone]
    if then.revision < base.revision:
        head.undone.append(Undone(first=then.revision + 1, last=base.revision, rewound=True))
    had_begun = any(base.records_at(revision).sequence for revision in range(1, then.revision + 1))
    head.before_entry = then.before_entry or not had_begun


def _bring_back_jobs(draft: Draft, then: Head) -> None:
    """Put back the requests and the jobs' results that left the head with their sub-flow."""
    for key, request in then.requests.items():
        if key not in draft.head.requests:
            own = [each for each in draft.actions.all() if request_key(each.scope, each.name) == key]
            # A version that a later action had must not come to stand for another value.
            latest = max([request.version, *[each.request_version for each in own]])
            version = latest + 1 if latest > request.version else latest
            draft.head.requests = draft.head.requests | {key: request.model_copy(update={"version": version})}
            for action in own:
                if action.kind == "job" and action.status == "succeeded":
                    update_action(draft, action)


def _reset_what_the_model_knows(draft: Draft, then: Head) -> None:
    """The notices since that revision are gone, so the next turn must give again any that still matter."""
    earlier = {action.id: action for action in ActionIndex(then).all()}
    for action in draft.actions.all():
        if action.id in earlier:
            told = earlier[action.id].told
        else:
            told = None if action.kind == "effect" and action.claims else action.status
        if action.told != told:
            update_action(draft, action, told=told)
            if approval := draft.actions.approval(action.approval_id):
                update_approval(draft, approval)  # It comes back into the head with its action.
