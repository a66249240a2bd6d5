"""Telling the model where each action stands. `document/notices.py` has the wording."""

from picoflow.actions.lifecycle import update_action
from picoflow.document.actions import Action
from picoflow.document.notices import describe, needs_notice
from picoflow.flow.flow import Flow
from picoflow.turn.branch import Branch


def add_action_notices(branch: Branch) -> None:
    """Tell the model about every action whose status has changed since it last heard."""
    if branch.path:
        return
    branch.supersede_stale_actions()
    for action in branch.turn.draft.actions.in_play():
        if needs_notice(action):
            branch.add_message("notice", tell(branch, action), "engine")


def tell(branch: Branch, action: Action) -> str:
    """Return the line about an action, and note that the model has heard of this status."""
    return action_notice(branch.turn.flow, update_action(branch.turn.draft, action, told=action.status))


def action_notice(flow: Flow, action: Action) -> str:
    """The line about an action, with its arguments and its result as their types say to show them."""
    if function := flow.definition_of(action):
        signature, result = function.signature, action.result
        if result is not None and action.result_whole:
            result = signature.result.display_stored(result)
        action = action.model_copy(update={"args": signature.to_display(action.args), "result": result})
    return describe(action)
