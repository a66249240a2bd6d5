"""Validates a whole flow: its options, hooks, steps, memories and functions."""

from collections import Counter
from collections.abc import Collection
from typing import Any

from pydantic import BaseModel, PydanticUserError
from pydantic_core import SchemaError

from picoflow.document.notices import CONFIRMATION_TOOL
from picoflow.errors import FlowError, suggest
from picoflow.flow import options
from picoflow.flow.flow import Flow
from picoflow.flow.functions import ActionDefinition, DeclaredFunction, Tool
from picoflow.flow.policies import Budget
from picoflow.flow.step import Step, chooses_model
from picoflow.flow.subflow import SubFlow
from picoflow.flow.validation.callables import refuse_action, validate_hook
from picoflow.flow.validation.functions import validate_cached_arguments, validate_function

_FLOW_HOOKS = {
    "on_message": ["ctx", "text"],
    "on_reply": ["ctx", "text"],
    "around_model": ["ctx", "request", "call_next"],
    "around_tool": ["ctx", "call", "call_next"],
}


class FlowValidator:
    """Validates an engine's flows. `model` is the engine's own model, with which a step needs none."""

    def __init__(self, model: Any) -> None:
        options.validate_model(model, "The engine's model")
        self._needs_model = model is None
        self._validated: dict[Flow, list[object]] = {}

    def validate(self, flow: Flow) -> None:
        """Raise `FlowError` for a mistake in `flow`. A flow that passed and has not changed is skipped."""
        if not isinstance(flow, Flow):
            raise FlowError(f"Engine takes a list of flows, and was given a {type(flow).__name__} in it.")
        if flow not in self._validated or self._validated[flow] != _declarations(flow):
            validate_flow(flow, needs_model=self._needs_model)
            self._validated[flow] = _declarations(flow)


def _declarations(flow: Flow) -> list[object]:
    """List all that a decorator or a method can add to a flow. This is cheap enough to do at each turn."""
    found: list[object] = [flow.error_hook, flow.hooks, *flow.events.items(), *flow.migrations.items()]
    found += [*flow.memories.items(), *flow.declared]
    for step in flow.steps:
        found += [step, step.enter_hook, step.exit_hook, step.reply_hooks, step.tools]
        found += [*step.declared, *(step.tools if isinstance(step.tools, list) else ())]
        if isinstance(step, SubFlow):
            found += [step.finish_hook, _declarations(step.flow)]
    hooks = [each.hooks for each in found if isinstance(each, ActionDefinition)]
    return found + hooks


def validate_flow(flow: Flow, *, needs_model: bool) -> None:
    """Raise a `FlowError` for the first mistake in `flow`, which says where it is and how to fix it."""
    place = f'Flow "{flow.name}"'
    try:
        _validate_options(flow)
        _validate_hooks(flow)
        _validate_functions(flow.declared)
        for step in flow.steps:
            place = f'Flow "{flow.name}", step "{step.name}"'
            if isinstance(step, SubFlow):
                _validate_subflow(step, needs_model and not flow.model)
            else:
                _validate_step(step, needs_model)
        place = f'Flow "{flow.name}"'
        _validate_memories(flow, needs_model)
        functions = set(flow.functions())
        actions = {function.name for function in functions if isinstance(function, ActionDefinition)}
        options.validate_names("effect or job", [each.name for each in functions if each.name in actions])
        _validate_server_names(flow)
        _validate_profile(flow)
        _validate_confirmation_name(functions)
    except FlowError as error:
        raise FlowError(f"{place}: {error}") from None


def _validate_options(flow: Flow) -> None:
    if not flow.steps:
        raise FlowError("it has no steps. Declare one with flow.step(...) or @flow.logic.")
    options.validate_names("flow", [flow.name])
    options.validate_names("step", [step.name for step in flow.steps])
    _validate_state(flow.state)
    _validate_model_choice(flow.model, "model=")
    _validate_model_choice(flow.fallback, "fallback=")
    options.validate_whole_number(flow.version, "version=", 0)
    options.validate_flag(flow.abort_on_error, "abort_on_error=")
    options.validate_flag(flow.rewindable, "rewindable=")
    options.validate_list_of_names(flow.sensitive, "sensitive")
    if flow.on_busy not in ("queue", "merge"):
        raise FlowError('on_busy= must be "queue" or "merge".')
    if flow.idle_ttl is not None:
        options.validate_duration(flow.idle_ttl, "idle_ttl")
    if not isinstance(flow.budget, Budget | None):
        raise FlowError("budget= must be Budget(tokens=..., cost=...).")
    if flow.budget:
        options.validate_amount(flow.budget.tokens, "the `tokens` of its budget")
        options.validate_amount(flow.budget.cost, "the `cost` of its budget")


def _validate_model_choice(model: Any, what: str) -> None:
    if chooses_model(model) and not isinstance(model, type):
        validate_hook(model, what, ["ctx"])
    else:
        options.validate_model(model, what)


def _validate_profile(flow: Flow) -> None:
    if (model := flow.profile) is not None:
        if not (isinstance(model, type) and issubclass(model, BaseModel)):
            raise FlowError("profile= must be a pydantic model class.")
        if required := [name for name, field in model.model_fields.items() if field.is_required()]:
            raise FlowError(f'a profile starts empty, so give its field "{required[0]}" a default.')
    if len({each.profile for each in flow.with_inner_flows()} - {None}) > 1:
        raise FlowError("it and its sub-flows declare different classes as profile=. Use one.")


def _validate_server_names(flow: Flow) -> None:
    for name, count in Counter(server.name for server in flow.servers()).items():
        if count > 1:
            raise FlowError(
                f'{count} MCP servers are called "{name}". List one object, or give each a name=.'
            )


def _validate_confirmation_name(functions: Collection[DeclaredFunction[..., Any]]) -> None:
    asks = any(isinstance(f, ActionDefinition) and f.approval and f.approval.in_chat for f in functions)
    if asks and any(function.name == CONFIRMATION_TOOL for function in functions):
        raise FlowError(f'"{CONFIRMATION_TOOL}" is the engine\'s tool for approvals in chat. Rename yours.')


def _validate_hooks(flow: Flow) -> None:
    for role, takes in _FLOW_HOOKS.items():
        for guard in getattr(flow.hooks, role):
            validate_hook(guard, f"its `{role}`", takes, cache=False)
    if flow.error_hook is not None:
        validate_hook(flow.error_hook, "its `on_error`", ["ctx", "error"])
    for name, hook in flow.events.items():
        _validate_data_hook(hook, f'the hook for event "{name}"')
    for version, migration in flow.migrations.items():
        if version >= flow.version:
            raise FlowError(f"it migrates from version {version}, so pass Flow(version={version + 1}).")
        validate_hook(migration, f"its `migrate({version})`", ["old"], sync=True, cache=False)


def _validate_data_hook(hook: Tool[..., Any], what: str) -> None:
    refuse_action(hook, what)
    validate_hook(hook.fn, what, ["ctx", "data"])
    if len(hook.signature.names) != 1:
        raise FlowError(f"{what} must take two arguments: ctx and the data.")
    validate_cached_arguments(hook, what)


def _validate_subflow(step: SubFlow, needs_model: bool) -> None:
    if step.declared or step.reply_hooks or step.enter_hook or step.exit_hook:
        raise FlowError("a sub-flow's only hook is `on_finish`. Declare the rest on the inner flow's steps.")
    if step.finish_hook:
        _validate_data_hook(step.finish_hook, "its `on_finish`")
    validate_flow(step.flow, needs_model=needs_model)


def _validate_memories(flow: Flow, needs_model: bool) -> None:
    used = {step.memory for each in flow.with_inner_flows() for step in each.steps}
    for name, policy in flow.memories.items():
        if name not in used:
            raise FlowError(f'no step uses memory "{name}". {suggest(str(name), used)}')
        options.validate_whole_number(policy.window, f'the window of memory "{name}"', 2)
        if not isinstance(policy.summarize, str | int | None):
            raise FlowError(
                f'the `summarize` of memory "{name}" must be True, False or a prompt as a string.'
            )
        _validate_model_choice(policy.model, f'the model of memory "{name}"')
        if policy.summariser and not policy.summariser.model and needs_model:
            raise FlowError(f'the summary of memory "{name}" has no model. Pass model= to it or to the Flow.')


def _validate_step(step: Step, needs_model: bool) -> None:
    if step.logic is not None:
        if step.declared or step.reply_hooks:
            raise FlowError("a logic step has no model to use tools or to reply. Declare tools on the flow.")
        validate_hook(step.logic, "its function", ["ctx"])
    elif not step.model and needs_model:
        raise FlowError("it has no model. Pass model= to the step, the Flow or the Engine.")
    _validate_model_choice(step.model, "model=")
    _validate_model_choice(step.fallback, "fallback=")
    options.validate_names("memory", [step.memory])
    if step.state is not None:
        _validate_state(step.state)
    if not isinstance(step.tools, Collection) or isinstance(step.tools, str):
        raise FlowError("tools= must be a list of declared tools, effects and jobs.")
    _validate_functions(step.functions)
    _validate_step_hooks(step)
    try:
        _ = step.output_schema
    except (PydanticUserError, NameError, SchemaError, TypeError, KeyError, AttributeError) as error:
        cause = getattr(error, "message", "Pass a type, such as a pydantic model.")
        raise FlowError(f"its output has no JSON form. {cause}") from None


def _validate_step_hooks(step: Step) -> None:
    if not isinstance(step.prompt, str):
        if not callable(step.prompt):
            raise FlowError("its prompt must be a string or a function of ctx.")
        validate_hook(step.prompt, "its prompt", ["ctx"])
    for role, hook in (("on_enter", step.enter_hook), ("on_exit", step.exit_hook)):
        if hook is not None:
            validate_hook(hook, f"its `{role}`", ["ctx"])
    for guard in step.reply_hooks:
        validate_hook(guard, "its `on_reply`", ["ctx", "reply"])


def _validate_state(state: Any) -> None:
    if not (isinstance(state, type) and issubclass(state, BaseModel)):
        raise FlowError("state= must be a pydantic model class.")


def _validate_functions(functions: list[DeclaredFunction[..., Any]]) -> None:
    for function in functions:
        if not isinstance(function, DeclaredFunction):
            raise FlowError(f"{function!r} is not declared. Decorate it with @flow.tool, effect or job.")
    options.validate_names("tool", [function.name for function in set(functions)])
    for function in functions:
        validate_function(function)
