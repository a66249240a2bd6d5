"""Claiming an action, and recording what came of it.

A *claim* is the commit that moves an action to "running". Only the process that made that commit may call the
function, and it is made under the revision check. That is why an effect runs at most once. Only one
that is declared idempotent may be claimed again, when its outcome is unknown.
"""

from dataclasses import dataclass
from typing import Any, Literal

from picoflow.actions.lifecycle import (
    append_note,
    can_transition,
    predates_stop_or_copy,
    retry_time,
    transition,
)
from picoflow.actions.proposals import digest_of
from picoflow.document.actions import Action
from picoflow.document.draft import Draft
from picoflow.document.json_form import to_display_json
from picoflow.document.subflows import request_key
from picoflow.errors import InvalidInput, StaleDecision
from picoflow.flow.flow import Flow
from picoflow.flow.functions import ActionDefinition, Effect

MOST_CLAIMS = 5
MOST_CHECKS = 5
NOT_AGAIN = "the flow cancelled it, so it will not be called again"
"""As a note in an action's trail, it bars any further claim."""


@dataclass(frozen=True)
class AttemptResult:
    """How a call of an effect, a job, a check or a reconcile ended.

    It succeeded if it returned, and failed if it raised `EffectFailed`. After anything else the outcome is
    unknown. `whole` is false when the result had to be cut or left out.
    """

    kind: Literal["succeeded", "failed", "unknown"]
    result: Any = None
    whole: bool = True
    reason: str = ""


def claim_blocker(draft: Draft, action: Action) -> str | None:
    """Why this action must not be claimed now, or None if nothing stands in the way."""
    request = draft.head.requests.get(request_key(action.scope, action.name))
    if predates_stop_or_copy(draft.head, action):
        return "the session was stopped or copied after the proposal"
    if any(line.reason == NOT_AGAIN for line in action.trail):
        return "the flow cancelled it after its first claim"
    if action.held:
        return "it is held until a message succeeds"
    if request is None or request.version != action.request_version:
        return "the request changed"
    if action.digest != digest_of(action.name, action.args, action.source):
        return "its arguments are not the ones proposed"
    if action.claims >= MOST_CLAIMS and action.kind == "effect":
        return f"it was claimed {action.claims} times"
    if action.approval_id is None:
        return None
    approval = draft.actions.approval(action.approval_id)
    if approval is None or approval.status != ("consumed" if action.claims else "approved"):
        return "it is not approved"
    if (approval.action_id, approval.digest, approval.request_version) != (
        action.id,
        action.digest,
        action.request_version,
    ):
        return "its approval is for something else"
    return "its approval expired" if draft.now >= approval.expires_at else None


def claim(draft: Draft, action: Action, function: ActionDefinition[..., Any], checked: AttemptResult) -> bool:
    """Claim the action if everything still allows it, and otherwise postpone or block it.

    `checked` is how its checks ended. The function may be called only if this returns True and the draft then
    commits.
    """
    again = action.status == "unknown" and isinstance(function, Effect) and function.idempotent
    if not again and (action.status != "queued" or action.held):
        return False
    if draft.head.handover and action.kind == "effect":
        return False
    refusal = claim_blocker(draft, action)
    if refusal is None and checked.kind != "succeeded":
        refusal = checked.reason or "its check failed"
    try:
        if path := function.signature.first_changed_path(action.args):
            refusal = f"the function has changed, and {path} would not be as it was proposed"
    except InvalidInput:
        refusal = "its arguments no longer fit the function"
    if refusal is None:
        transition(draft, action, "running", claims=action.claims + 1, due_at=draft.now + function.timeout)
        return True
    if again:
        postpone(draft, action, function, f"not claimed again: {refusal}")
    elif checked.kind == "unknown" and action.setbacks + 1 < MOST_CHECKS:
        postpone(draft, action, function, f"not claimed yet: {refusal}")
    else:
        transition(draft, action, "blocked", refusal)
    return False


def postpone(draft: Draft, action: Action, function: ActionDefinition[..., Any], reason: str) -> None:
    """Note why nothing could be done, and set a time to try again unless only an operator can help."""
    waits_for_operator = action.status == "unknown" and not _recoverable(draft, action, function)
    due_at = None if waits_for_operator else retry_time(draft, action.setbacks)
    append_note(draft, action, reason, setbacks=action.setbacks + 1, due_at=due_at)


def _recoverable(draft: Draft, action: Action, function: ActionDefinition[..., Any]) -> bool:
    """Whether the engine can settle an unknown effect by itself, by asking the vendor or by calling it
    again.
    """
    if not isinstance(function, Effect):
        return False
    released = action.model_copy(update={"held": False})
    return function.reconciler is not None or (function.idempotent and not claim_blocker(draft, released))


def record_result(draft: Draft, action: Action, attempt: int, ending: AttemptResult) -> None:
    """Record how the call under claim number `attempt` ended, however late that is."""
    latest = attempt == action.claims
    if ending.kind == "succeeded" and can_transition(action, "succeeded"):
        transition(draft, action, "succeeded", ending.reason, result=ending.result, result_whole=ending.whole)
    elif ending.kind == "succeeded":
        append_note(
            draft, action, f"attempt {attempt} returned, and nothing acts on it", result=ending.result
        )
    elif action.kind == "job" and latest and action.status == "running":
        transition(draft, action, "failed", ending.reason)
    elif action.unsettled and ending.kind == "failed" and action.claims == 1:
        # After a second claim, "nothing happened" speaks for one attempt only.
        transition(draft, action, "failed", ending.reason)
    elif action.unsettled and latest and action.status == "running":
        transition(
            draft,
            action,
            "unknown",
            ending.reason,
            due_at=retry_time(draft, attempt) if attempt > 1 else draft.now,
        )
    elif action.open:
        append_note(draft, action, f"attempt {attempt} ended late: {ending.reason}")


def expire_claim(draft: Draft, action: Action) -> None:
    """Give up on a claim whose time has passed. Its worker may be dead, or only slow."""
    if action.kind == "effect":
        transition(draft, action, "unknown", "its claim timed out", due_at=draft.now)
    elif action.claims < MOST_CLAIMS:
        transition(draft, action, "queued", "its claim timed out")
    else:
        transition(draft, action, "failed", f"its claim timed out {action.claims} times")


def return_job(draft: Draft, action: Action, attempt: int) -> None:
    """Hand a job back, because its worker is shutting down."""
    if action.status == "running" and action.claims == attempt:
        transition(draft, action, "queued", "its worker stopped")


def reconcile(draft: Draft, action: Action, attempt: int, ending: AttemptResult) -> None:
    """Record what the vendor said about an effect that was unknown after `attempt` claims."""
    if ending.kind == "succeeded" and can_transition(action, "succeeded"):
        transition(draft, action, "succeeded", "reconciled", result=ending.result, result_whole=ending.whole)
    elif ending.kind == "failed" and action.status == "unknown" and action.claims == attempt:
        transition(draft, action, "failed", ending.reason)


Resolution = Literal["succeeded", "failed", "redeliver"]


def resolve(
    draft: Draft, flow: Flow | None, action_id: str, resolution: Resolution, result: Any, reason: str
) -> None:
    """Record an operator's word on an unknown effect, or have a parked outcome delivered again."""
    action = draft.actions.get(action_id)
    if action is None:
        raise StaleDecision(f'Session "{draft.head.id}" has no such action.')
    if resolution == "redeliver":
        if not action.parked or predates_stop_or_copy(draft.head, action):
            raise StaleDecision(f'Action "{action.id}" has no parked outcome to deliver.')
        append_note(
            draft, action, "its outcome is delivered again", delivery_failures=0, deliver_at=draft.now
        )
    elif action.status != "unknown":
        raise StaleDecision(
            f'Action "{action.id}" is {action.status}, and only an unknown one can be resolved.'
        )
    elif resolution == "failed":
        transition(draft, action, "failed", reason)
    else:
        if result is not None and flow and (function := flow.definition_of(action)):
            result = function.signature.result.encode_result(result, "result")
            if not function.signature.result.accepts(result):
                raise InvalidInput(f'That result is not of the type that "{action.name}" returns.')
        else:
            result = to_display_json(result, "result")
        transition(draft, action, "succeeded", reason, result=result, result_whole=result is not None)
