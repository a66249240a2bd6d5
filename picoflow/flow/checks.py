"""Mistakes in a flow's declarations, found when an engine is built."""

import re
from collections import Counter
from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from pydantic import BaseModel, PydanticUserError

from picoflow.errors import FlowError, suggest
from picoflow.flow.flow import Flow
from picoflow.flow.functions import Deferred, Function
from picoflow.flow.step import Step


def check_flow(flow: Flow, *, needs_model: bool) -> None:
    """Raise a `FlowError` that names the place and the fix."""
    place = f'Flow "{flow.name}"'
    try:
        _check_shared(flow, needs_model)
        for step in flow.steps:
            place = f'Flow "{flow.name}", step "{step.name}"'
            _check_step(step, needs_model)
        place = f'Flow "{flow.name}"'
        functions = set(flow.functions())
        actions = {function.name for function in functions if isinstance(function, Deferred)}
        _check_names("effect or job", [function.name for function in functions if function.name in actions])
    except FlowError as error:
        raise FlowError(f"{place}: {error}") from None


def _check_shared(flow: Flow, needs_model: bool) -> None:
    if not flow.steps:
        raise FlowError("it has no steps. Declare one with flow.step(...) or @flow.logic.")
    _check_names("flow", [flow.name])
    _check_names("step", [step.name for step in flow.steps])
    _check_state(flow.state)
    _check_functions(flow.declared)
    if not isinstance(flow.idle_ttl, timedelta | None):
        raise FlowError("idle_ttl must be a timedelta.")
    if isinstance(flow.sensitive, str):
        raise FlowError(f'sensitive must be a list of names: ["{flow.sensitive}"].')
    for name, hook in flow.events.items():
        if len(hook.signature.names) != 1:
            raise FlowError(f'the hook for event "{name}" must take two arguments: ctx and the data.')
    for version in flow.migrations:
        if not 1 <= version < flow.version:
            raise FlowError(f"it migrates from version {version}, so pass Flow(version={version + 1}).")
    used = {step.memory for step in flow.steps}
    _check_names("memory", used)
    for name, policy in flow.memories.items():
        if name not in used:
            raise FlowError(f'no step uses memory "{name}". {suggest(name, used)}')
        if policy.window < 2:
            raise FlowError(f'the window of memory "{name}" must hold at least 2 messages.')
        if policy.summariser and not policy.summariser.model and needs_model:
            raise FlowError(f'the summary of memory "{name}" has no model. Pass model= to it or to the Flow.')


def _check_step(step: Step, needs_model: bool) -> None:
    if step.logic and (step.declared or step.reply_hook):
        raise FlowError("a logic step has no model to use tools or to reply. Declare tools on the flow.")
    if not step.logic and not step.model and needs_model:
        raise FlowError("it has no model. Pass model= to the step, the Flow or the Engine.")
    if not isinstance(step.prompt, str) and not callable(step.prompt):
        raise FlowError("its prompt must be a string or a function of ctx.")
    if step.state:
        _check_state(step.state)
    _check_functions([*step.tools, *step.declared])
    try:
        _ = step.output_schema
    except PydanticUserError as error:
        raise FlowError(f"its output has no JSON form. {error.message}") from None


def _check_state(state: Any) -> None:
    if not (isinstance(state, type) and issubclass(state, BaseModel)):
        raise FlowError("state= must be a pydantic model class.")


def _check_functions(functions: list[Function[..., Any]]) -> None:
    for function in functions:
        if not isinstance(function, Function):
            raise FlowError(f"{function!r} is not declared. Decorate it with @flow.tool, effect or job.")
        function.check_declaration()
    _check_names("tool", [function.name for function in set(functions)])


def _check_names(what: str, names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if not re.fullmatch(r"[\w-]{1,64}", name, re.ASCII):
            raise FlowError(f'the {what} name "{name}" must be 1 to 64 letters, digits, "_" or "-".')
        if count > 1:
            raise FlowError(f'the {what} name "{name}" is declared {count} times. Rename all but one.')
