"""Nested steps and `ctx.gather`. Each child works on a copy of the state, and gives back only a value."""

import asyncio
import inspect
from collections.abc import Awaitable, Sequence
from contextvars import ContextVar
from typing import Any

from picoflow.document import patch
from picoflow.document.json_form import to_display_json
from picoflow.document.json_values import as_text
from picoflow.errors import LimitExceeded
from picoflow.flow.subflow import SubFlow
from picoflow.turn.branch import Branch

# The children of `gather` share their parent's `ctx`. This tells each task which branch is its own.
_gathered: ContextVar[tuple[Branch, Branch] | None] = ContextVar("branch", default=None)


def current_branch(ctx_branch: Branch) -> Branch:
    """The branch that a `ctx` acts on. Within a child of `ctx.gather`, it is that child's."""
    branch = _gathered.get()
    return branch[1] if branch and branch[0] is ctx_branch else ctx_branch


def child_for(parent: Branch, name: str, input: Any) -> Branch:
    """A new branch in which the step with this name can run on `input`."""
    turn = parent.turn
    if parent.level >= turn.limits.nesting:
        raise LimitExceeded(f"Steps are nested more than {turn.limits.nesting} deep (Limits.nesting).")
    child = parent.child()
    child.step, child.level = parent.scope.step(name, "ctx.run"), parent.level + 1
    if isinstance(child.step, SubFlow):
        raise parent.flow_error(f'ctx.run cannot run the sub-flow "{name}". Return goto(...) to enter it.')
    if input is not None:
        child.message, child.attachments = as_text(to_display_json(input, "the input of ctx.run")), ()
    if child.step.state:
        child.nested_steps_run.add(name)
    return child


async def run_child(parent: Branch, child: Branch, work: Awaitable[Any]) -> Any:
    """Await a child's work, and then give its messages and its own step's state to the parent."""
    try:
        result = await await_read_only(child, work)
    finally:
        parent.adopt(child)
    parent.merge_nested_step_states(child)
    return result


async def gather(
    ctx_branch: Branch, children: Sequence[Awaitable[Any]], return_exceptions: bool
) -> tuple[Any, ...]:
    """Await each child on a branch of its own, and return their results in the order given."""
    parent, slots = current_branch(ctx_branch), asyncio.Semaphore(ctx_branch.turn.limits.parallel)
    branches = [(parent.child(), work) for work in children]

    async def run_in(branch: Branch, work: Awaitable[Any]) -> Any:
        _gathered.set((ctx_branch, branch))
        async with slots:
            return await await_read_only(branch, work)

    try:
        results = await asyncio.gather(*[run_in(*each) for each in branches], return_exceptions=True)
    finally:
        for branch, work in branches:
            parent.adopt(branch)
            if inspect.iscoroutine(work):
                work.close()  # It may have been cancelled before it started.
    for (branch, _), result in zip(branches, results, strict=True):
        if not isinstance(result, BaseException):
            parent.merge_nested_step_states(branch)
        elif not (return_exceptions and isinstance(result, Exception)):
            raise result
    return tuple(results)


async def await_read_only(child: Branch, work: Awaitable[Any]) -> Any:
    """Await a child, and refuse to drop in silence a change that it made to its copy of the state."""
    result = await work
    for change in patch.diff(child.states.dump_as_read(), child.states.dump()):
        top, name = f"{change['path']}/".split("/")[1:3]
        if top != "step_states" or name not in child.nested_steps_run:
            raise child.flow_error(
                "nested and gathered work cannot change its parent's state or the profile. Return a value."
            )
    return result
