"""How the engine finds a step, a function or a setting among all that a flow and its sub-flows declare."""

from collections.abc import Sequence
from typing import Any, Self

from pydantic import BaseModel
from typing_extensions import TypeVar

from picoflow.document.actions import Action
from picoflow.document.subflows import path_of
from picoflow.errors import FlowError, suggest
from picoflow.flow.callables import name_of
from picoflow.flow.functions import ActionDefinition, DeclaredFunction
from picoflow.flow.registry import FunctionRegistry
from picoflow.flow.routes import Named
from picoflow.flow.servers import ToolServer, effect_without_server
from picoflow.flow.step import Step
from picoflow.flow.subflow import SubFlow

State = TypeVar("State", bound=BaseModel, default=Any)


class FlowLookups(FunctionRegistry[State]):
    """The base of `Flow` that holds the methods which the engine calls. None of them is public."""

    name: str
    steps: list[Step[State, Any, Any]]
    sensitive: Sequence[str]
    profile: type[BaseModel] | None

    def find_step(self, name: str) -> Step[State, Any, Any] | None:
        """Return the step with this name, or None if there is none."""
        return next((step for step in self.steps if step.name == name), None)

    def require_step(self, wanted: Named | str, asker: str) -> Step[State, Any, Any]:
        """Return the step that `wanted` is or names, or raise a `FlowError` that blames `asker`.

        A step of another flow is refused, even if this flow has one of the same name.
        """
        name = wanted if isinstance(wanted, str) else wanted.name
        if isinstance(wanted, FlowLookups):
            raise FlowError(
                f'Flow "{self.name}": {asker} was given the flow "{name}", which is not a step of this flow. '
                "Make it one with `flow.subflow`, and use the step that this returns."
            )
        if isinstance(wanted, Step | DeclaredFunction) and wanted not in self.steps:
            raise FlowError(
                f'Flow "{self.name}": {asker} was given "{name}", which is not a step of this flow. '
                "Use a step that this flow declares."
            )
        if step := self.find_step(name):
            return step
        hint = suggest(name, [step.name for step in self.steps])
        raise FlowError(f'Flow "{self.name}": {asker} went to step "{name}", which is not declared. {hint}')

    def with_inner_flows(self) -> list[Self]:
        """List this flow and then its sub-flows, at any depth. One may appear several times."""
        inner = [step.flow for step in self.steps if isinstance(step, SubFlow)]
        return [self, *[each for flow in inner for each in flow.with_inner_flows()]]

    def sensitive_names(self) -> list[str]:
        """List the names in the `sensitive` of this flow and of its sub-flows, each once."""
        return list(dict.fromkeys(name for each in self.with_inner_flows() for name in each.sensitive))

    def profile_model(self) -> type[BaseModel] | None:
        """Return the class of `ctx.profile`, which this flow or one of its sub-flows declares."""
        return next(filter(None, [each.profile for each in self.with_inner_flows()]), None)

    def inner_flow(self, path: Sequence[str]) -> Self | None:
        """Return the flow that the sub-flows with these names lead to, or None if one is not declared."""
        if not path:
            return self
        step = self.find_step(path[0])
        return step.flow.inner_flow(path[1:]) if isinstance(step, SubFlow) else None

    def step_at(self, name: str) -> Step[Any, Any, Any] | None:
        """Return the step that a session calls by this name, which may be a sub-flow's, or else None."""
        *path, own = name.split(".")
        return flow.find_step(own) if (flow := self.inner_flow(path)) else None

    def functions(self) -> list[DeclaredFunction[..., Any]]:
        """List the tools, effects and jobs of the flow and of its steps. One may appear several times."""
        return [*self.declared, *(each for step in self.steps for each in step.functions)]

    def servers(self) -> list[ToolServer]:
        """List the MCP servers of the flow's steps, each once."""
        return list(dict.fromkeys(server for step in self.steps for server in step.servers))

    def may_ask_in_chat(self) -> bool:
        """Return whether an approval may be asked in chat. An MCP server's effects are not known ahead."""
        flows = self.with_inner_flows()
        approvals = [
            f.approval for each in flows for f in each.functions() if isinstance(f, ActionDefinition)
        ]
        return any(each and each.in_chat for each in approvals) or any(each.servers() for each in flows)

    def definition_of(self, action: Action) -> ActionDefinition[..., Any] | None:
        """Return the effect or job that runs a stored action, or None if the flow does not declare it."""
        if (flow := self.inner_flow(path_of(action.scope))) is None:
            return None
        if action.source is None:
            return flow.find_action(action.name)
        server = next((each for each in flow.servers() if each.name == action.source.server), None)
        return server._effect(action.name, action.source) if server else effect_without_server(action)

    def find_action(self, name: str) -> ActionDefinition[..., Any] | None:
        """Return the effect or job with this name, or None if there is none."""
        return next((f for f in self.functions() if f.name == name and isinstance(f, ActionDefinition)), None)

    def require_action(self, wanted: Any, asker: str) -> ActionDefinition[..., Any]:
        """Return this flow's effect or job for `wanted`, or raise a `FlowError` that blames `asker`.

        `wanted` is the effect or job, its name, or another declaration of the same function. The last is
        refused if this flow's declaration lacks its approval or one of its checks.
        """
        name = wanted if isinstance(wanted, str) else getattr(wanted, "name", None) or name_of(wanted)
        own = self.find_action(name)
        if own and (wanted is own or isinstance(wanted, str)):
            return own
        if own and type(wanted) is type(own) and wanted.fn == own.fn and own.keeps_guards_of(wanted):
            return own
        raise FlowError(
            f'Flow "{self.name}": {asker} takes an effect or a job of this flow, and this "{name}" is not '
            "one. Declare it on this flow, or list it in the tools=[...] of a step."
        )
