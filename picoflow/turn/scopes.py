"""The flows that take part in a turn: the session's own, and each entry into a sub-flow.

Each is a *scope*, with its own steps, state, actions and timers. `document/subflows.py` has their stored
form, and `turn/subflows.py` enters and leaves them.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from picoflow.document.head import Head, entered_subflows
from picoflow.document.subflows import SubFlowEntry, path_of
from picoflow.flow.flow import Flow
from picoflow.flow.hooks import FlowHooks
from picoflow.flow.routes import Named, Route
from picoflow.flow.step import Step
from picoflow.flow.subflow import first_step
from picoflow.turn.typed_state import TypedState

T = TypeVar("T")


@dataclass(eq=False)
class Scope:
    """One flow as a turn runs it."""

    flow: Flow
    states: TypedState
    entry: SubFlowEntry | None = None
    """What is stored of it, or None for the session's own flow."""
    outer: "Scope | None" = None
    last_superseded: tuple[Any, object] = (None, None)
    """The state and the requests after `depends_on` was last asked. For the same, it would say the same."""

    @property
    def id(self) -> str | None:
        return self.entry.id if self.entry else None

    @property
    def is_left(self) -> bool:
        return self.entry is not None and self.entry.left

    def chain(self) -> list["Scope"]:
        """Return the scopes from the session's own flow to this one."""
        return [*self.outer.chain(), self] if self.outer else [self]

    def step(self, wanted: Named | str, asker: str) -> Step:
        """Return a step of this flow. A sub-flow's has its full name, and may borrow an outer model."""
        step = self.flow.require_step(wanted, asker)
        return step if self.entry is None else self.as_own(step)

    def as_own(self, step: Step) -> Step:
        own = copy.copy(step)
        own.name = ".".join([*path_of(self.id), step.name])
        if not step.model and (lender := next((s.flow for s in self.chain()[::-1] if s.flow.model), None)):
            own.model, own.fallback = lender.model, step.fallback or lender.fallback
            own.params = {**lender.params, **step.params}
        return own

    def hooks(self) -> FlowHooks:
        """Return the flow-wide hooks that cover this scope's steps, the outermost flow's first."""
        if self.outer is None:
            return self.flow.hooks
        chain = self.chain()
        found: dict[str, Any] = {
            kind: tuple(
                _ScopedHook(scope, hook) for scope in chain for hook in getattr(scope.flow.hooks, kind)
            )
            for kind in vars(self.flow.hooks)
        }
        return FlowHooks(**found)

    def claiming(self, returned: T) -> T:
        """If this scope's code returned a route of its own, mark it to be followed in this scope."""
        if isinstance(returned, Route) and returned._scope is None:
            return replace(returned, _scope=self)
        return returned


@dataclass(frozen=True)
class _ScopedHook:
    """A hook that gets a `ctx` of the flow that declared it, whichever flow's step is running."""

    scope: Scope
    hook: Callable[..., Any]

    def __call__(self, ctx: Any, *args: Any) -> Any:
        return ctx.call_in(self.scope, self.hook, *args)


def entered_flows(flow: Flow, head: Head) -> list[Flow]:
    """Return the session's own flow, and then that of each sub-flow that the conversation is in."""
    inner = [flow.inner_flow(path_of(entry.id)) for entry in entered_subflows(head)]
    return [flow, *filter(None, inner)]


def current_memory(flow: Flow | None, head: Head) -> str:
    """Return the memory of the session's step. An engine that lacks the flow can only assume the default."""
    step = flow.step_at(head.step) if flow else None
    return first_step(step).memory if step else "main"
