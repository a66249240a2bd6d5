"""The line that tells a model where an action stands. It claims no more than the record shows.

The line is stored as a message, and is all that the message holds. So its wording is part of the stored
format: `parse` must be able to take apart every line that `describe` has ever written.
"""

import json
from dataclasses import dataclass

from picoflow.document.actions import Action, ActionStatus
from picoflow.document.json_values import as_text

CONFIRMATION_TOOL = "record_confirmation"
"""The tool with which a model records the user's answer to an approval. Its result is such a line."""

_WORDS: dict[ActionStatus, str] = {
    "proposed": "is waiting for approval. It has not been submitted.",
    "queued": "is queued. It has not run yet.",
    "running": "was started and cannot be withdrawn. Its outcome is not known yet.",
    "unknown": "was started, and its outcome is unknown. Do not say that it did or did not happen.",
    "succeeded": "succeeded.",
    "failed": "failed. Nothing happened.",
    "rejected": "was rejected. It was never submitted.",
    "revoked": "had its approval revoked. It was never submitted.",
    "expired": "expired. It was never submitted.",
    "superseded": "was superseded. It was never submitted.",
    "cancelled": "was cancelled. It was never submitted.",
    "blocked": "was blocked. It was never submitted.",
}
_JOB_WORDS: dict[ActionStatus, str] = {
    "running": "is running in the background.",
    "failed": "failed.",
    "superseded": "was superseded. Its result will not be used.",
    "cancelled": "was cancelled. Its result will not be used.",
}


def describe(action: Action) -> str:
    """Return the line that tells a model where this action stands."""
    words = (_JOB_WORDS.get(action.status) if action.kind == "job" else None) or _WORDS[action.status]
    text = f"{action.name} {as_text(action.args)} {words}"
    if len(action.trail) > 1 and action.trail[0].reason:
        text += f" It is {action.trail[0].reason}."
    if action.reason:
        text += f" Note: {action.reason.rstrip('.')}."
    if action.status == "succeeded" and action.result is not None:
        text += f" Result: {as_text(action.result)}"
    return text


@dataclass(frozen=True)
class ActionNotice:
    """A line from `describe`, split so that the engine's words are apart from text that others wrote."""

    subject: str
    """The action's name and arguments."""
    status: ActionStatus
    words: str
    """The engine's own sentences about the status."""
    note: str
    """The reason for the status, which a vendor or a reviewer may have written."""
    result: str | None
    """The action's result as text, if it succeeded and had one."""


def parse(line: str) -> ActionNotice | None:
    """Take apart a line that `describe` wrote. Return None for any other text."""
    name, _, rest = line.partition(" ")
    try:
        _, end = json.JSONDecoder().raw_decode(rest)
    except (ValueError, RecursionError):
        return None
    subject, rest = f"{name} {rest[:end]}", rest[end + 1 :]
    wordings = [*_WORDS.items(), *_JOB_WORDS.items()]
    status = next((status for status, words in wordings if rest.startswith(words)), None)
    if status is None:
        return None
    rest, has_result, result = rest.partition(" Result: ") if status == "succeeded" else (rest, "", "")
    words, _, note = rest.partition(" Note: ")
    return ActionNotice(subject, status, words, note, result if has_result else None)


def needs_notice(action: Action) -> bool:
    """Return whether the model must be told of this action's status. A job's progress is left out."""
    return action.told != action.status and not (action.kind == "job" and action.told and action.open)
