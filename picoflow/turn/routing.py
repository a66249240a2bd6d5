"""Running steps and following their routes, until the user has an answer or an effect must run first."""

from picoflow.actions import cancellation, handover
from picoflow.document.json_form import to_display_json
from picoflow.document.json_values import as_text, replace_surrogates, truncate
from picoflow.document.subflows import local_name
from picoflow.errors import LimitExceeded
from picoflow.flow.routes import Route, goto
from picoflow.flow.subflow import SubFlow
from picoflow.turn import subflows
from picoflow.turn.branch import Branch
from picoflow.turn.context import FlowContext
from picoflow.turn.model_step import StepOutput, WaitingForEffect
from picoflow.turn.steps import enter_step, exit_step, run_step


async def enter_first_step(root: Branch) -> Route | None:
    """Enter the step that the session starts at, and return the route that its `on_enter` gives."""
    root.turn.draft.head.before_entry = False
    if isinstance(root.step, SubFlow):
        subflows.enter(root, root.step)
    return root.scope.claiming(await enter_step(root, FlowContext(root)))


async def follow_routes(root: Branch, route: Route | None) -> None:
    """Follow a route, or with None run the current step, and carry on until the turn is over."""
    draft = root.turn.draft
    draft.result = "answered"
    while True:
        if route is None and isinstance(root.step, SubFlow):  # The flow began with it, and left it early.
            route = goto(local_name(root.step.name))
        if route is None:
            result = await run_step(root, FlowContext(root))
            if isinstance(result, WaitingForEffect):
                draft.result = "continuing"
            elif isinstance(result, StepOutput) and root.step.logic:
                root.check_route(result.output, "a logic step")
            if not isinstance(result, Route):
                return
            route = result
        if route._scope and route._scope.is_left:
            draft.log_engine_event("info", "A route was ignored, because its sub-flow has been left.")
            route = None
            continue
        if route._scope not in (None, root.scope):
            await subflows.leave_early(root, route._scope)
        carries_on = route.kind == "goto" or (route.kind == "finish" and root.scope.outer is not None)
        route = await _apply_route(root, route)
        if route is None and not carries_on:
            return


async def _apply_route(root: Branch, route: Route) -> Route | None:
    """Do what a route says. Entering a step or leaving a sub-flow may give another, which is returned."""
    turn = root.turn
    if route.kind == "finish" and root.scope.outer:
        _say(root, route.text, None)
        return await subflows.finish(root, route)
    data = to_display_json(route.data, f"the data of {route.kind}", turn.limits.json_depth)
    if route.kind != "goto":
        _say(root, route.text, data)
    if route.kind == "finish":
        await exit_step(root, FlowContext(root))
        cancellation.complete_session(turn.draft)
    elif route.kind == "hand_over" and turn.draft.head.status == "running":
        handover.begin(turn.draft, route.role)
    if route.step is None:
        return None
    turn.moves += 1
    if turn.moves > turn.limits.step_moves:
        raise LimitExceeded(
            f"The turn moved between steps more than {turn.limits.step_moves} times (Limits.step_moves)."
        )
    step = root.scope.step(route.target or route.step, f'step "{root.step.name}"')
    if isinstance(step, SubFlow):
        subflows.enter(root, step)
    else:
        await exit_step(root, FlowContext(root))
        root.step = step
    if route.kind == "goto" and data is not None:
        root.add_message("notice", truncate(as_text(data), turn.limits.result_bytes), "flow")
    return await enter_step(root, FlowContext(root))


def _say(root: Branch, text: str, data: object) -> None:
    if text or data is not None:
        root.add_message("assistant", replace_surrogates(text), "flow", data=data)
