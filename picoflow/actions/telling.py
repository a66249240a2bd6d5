"""The words for an action's status. Each claims no more than the record shows."""

from picoflow.document.head import Action, ActionStatus
from picoflow.document.values import as_text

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
    """One line for a model."""
    words = (_JOB_WORDS.get(action.status) if action.kind == "job" else None) or _WORDS[action.status]
    text = f"{action.name} {as_text(action.args)} {words}"
    if len(action.trail) > 1 and action.trail[0].reason:
        text += f" It is {action.trail[0].reason}."
    if action.reason:
        text += f" Note: {action.reason.rstrip('.')}."
    if action.status == "succeeded" and action.result is not None:
        text += f" Result: {as_text(action.result)}"
    return text


def untold(action: Action) -> bool:
    """Whether the model's picture of this action is out of date in a way that matters."""
    return action.told != action.status and not (action.kind == "job" and action.told and action.open)
