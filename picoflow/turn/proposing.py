"""The flow code that runs when an action is proposed: its `validate` hooks, and its approval's `when`."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from picoflow.document import patch
from picoflow.flow.callables import call_sync
from picoflow.flow.context import Context
from picoflow.flow.functions import ActionDefinition, Approval
from picoflow.flow.routes import Retry
from picoflow.turn.branch import Branch


def run_validators(
    branch: Branch,
    function: ActionDefinition[..., Any],
    values: dict[str, Any],
    context_for: Callable[[Branch], Context],
) -> None:
    """Run the function's `validate` hooks on a copy of the state. Raises `Retry` if one refuses."""
    if not function.validators:
        return
    what = f'The `validate` of "{function.name}"'
    reader = replace(branch, states=branch.states.copy(branch.states.dump()))
    for validator in function.validators:
        returned = call_sync(validator, what, context_for(reader), **copy.deepcopy(values))
        branch.turn.draft.raise_if_incomplete()
        if returned is False:
            raise Retry(f'These arguments are not allowed for "{function.name}".')
        if returned is not None and returned is not True:
            raise branch.flow_error(f"{what} returned a {type(returned).__name__}. To refuse, raise Retry.")
    if patch.diff(reader.states.dump_as_read(), reader.states.dump()):
        raise branch.flow_error(f"{what} changed the state, and may only read it.")


def approval_needed(
    branch: Branch, function: ActionDefinition[..., Any], values: dict[str, Any], ctx: Context
) -> Approval | None:
    """Return the approval that a proposal with these arguments needs, or None if it needs none."""
    rule = function.approval
    if rule is None or rule.when is None:
        return rule
    needed = call_sync(rule.when, f'The `when` of "{function.name}"', ctx, **copy.deepcopy(values))
    if not isinstance(needed, bool):  # A forgotten `return` must not waive the approval.
        raise branch.flow_error(f'the `when` of "{function.name}" must return True or False.')
    return rule if needed else None
