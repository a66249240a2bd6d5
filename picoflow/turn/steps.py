"""Entering, running and leaving one step. It is the same for the conversation's step and for a nested one."""

from typing import Any

from picoflow.concurrency import call_on_loop
from picoflow.document.records import Visit
from picoflow.events import StepEntered
from picoflow.flow.routes import Route
from picoflow.tracing import attributes_for, span
from picoflow.turn.branch import Branch
from picoflow.turn.model_step import StepOutput, WaitingForEffect, run_model_step
from picoflow.turn.step_context import StepContext


async def run_step(branch: Branch, ctx: StepContext) -> Route | StepOutput | WaitingForEffect:
    """Run the branch's step, by its model or its function, until it has an answer or a route."""
    step = branch.step
    attributes = attributes_for("CHAIN", step.name, branch.turn.identity.session_id)
    with span(f"step {step.name}", attributes | {"picoflow.step": step.name, "picoflow.level": branch.level}):
        if step.logic is None:
            return await run_model_step(branch, ctx)
        result = await call_on_loop(step.logic, ctx)
        return result if isinstance(result, Route) else StepOutput(result)


async def enter_step(branch: Branch, ctx: StepContext) -> Route | None:
    """Record the visit to the branch's step and run its `on_enter`, which may give a route."""
    turn, step = branch.turn, branch.step
    branch.visits.append(
        Visit(step=step.name, level=branch.level, revision=turn.draft.revision, started_ms=turn.elapsed_ms())
    )
    branch.announce(StepEntered(step.name))
    return (
        branch.check_route(await call_on_loop(step.enter_hook, ctx), "on_enter") if step.enter_hook else None
    )


async def exit_step(branch: Branch, ctx: StepContext) -> None:
    if branch.step.exit_hook and await call_on_loop(branch.step.exit_hook, ctx) is not None:
        raise branch.flow_error("on_exit cannot route, so it must return None.")


async def run_nested_step(child: Branch, ctx: StepContext) -> Any:
    """Run a nested step to its output."""
    if child.step.logic is None:
        child.add_message("user", child.message or "", "flow", attachments=child.attachments)
    result = await enter_step(child, ctx) or await run_step(child, ctx)
    if not isinstance(result, StepOutput):
        raise child.flow_error("a nested step cannot route. It returns a value to its parent.")
    await exit_step(child, ctx)
    return result.output
