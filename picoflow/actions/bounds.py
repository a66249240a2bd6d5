"""Bounds let a reviewer approve a range of arguments, so that a small change needs no second approval."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from picoflow.document.actions import Action, ApprovalRequest
from picoflow.document.draft import Draft
from picoflow.document.json_values import canonical
from picoflow.errors import InvalidInput
from picoflow.flow.functions import ActionDefinition


def check_bounds(
    function: ActionDefinition[..., Any], bounds: Mapping[str, Any], args: Mapping[str, Any]
) -> None:
    """Refuse bounds that are malformed, or that the arguments being approved are outside of."""
    for name, bound in bounds.items():
        shaped = isinstance(bound, dict) and bound and bound.keys() <= {"min", "max", "in"}
        if not shaped or not isinstance(bound.get("in", []), list):
            raise InvalidInput(f'The bound on "{name}" must be an object with "min", "max" or "in" (a list).')
        if name not in args or not _within(function, name, bound, args[name]):
            raise InvalidInput(f'The value of "{name}" being approved is outside its bound. Correct it too.')


def approval_covering(
    draft: Draft, function: ActionDefinition[..., Any], args: Mapping[str, Any], scope: str | None
) -> tuple[ApprovalRequest, Action] | None:
    """An unused approval whose bounds hold these arguments, and the action that has it now."""
    for approval in draft.actions.live_approvals():
        usable = approval.status == "approved" and approval.bounds and draft.now < approval.expires_at
        original = draft.actions.get(approval.action_id) if usable else None
        same = original and (original.name, original.source) == (function.name, function.source)
        if original and same and original.scope == scope and _covers(approval, function, args):
            return approval, original
    return None


def _covers(approval: ApprovalRequest, function: ActionDefinition[..., Any], args: Mapping[str, Any]) -> bool:
    with suppress(InvalidInput):
        if function.signature.first_changed_path(
            approval.args
        ):  # The reviewer set the bounds for another function.
            return False
    return args.keys() == approval.args.keys() and all(
        _within(function, name, approval.bounds[name], value)
        if name in approval.bounds
        else canonical(value) == canonical(approval.args[name])
        for name, value in args.items()
    )


def _within(function: ActionDefinition[..., Any], name: str, bound: Mapping[str, Any], value: Any) -> bool:
    def typed(json: Any) -> Any:  # As text, the Decimal "90" would be above "400".
        return function.signature.validate_one(name, json)

    try:
        return bool(
            ("min" not in bound or typed(value) >= typed(bound["min"]))
            and ("max" not in bound or typed(value) <= typed(bound["max"]))
            and ("in" not in bound or typed(value) in [typed(each) for each in bound["in"]])
        )
    except TypeError:
        return False
