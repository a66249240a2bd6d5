"""A sub-flow: a whole flow that is used as one step of another."""

from collections.abc import Callable
from typing import Any

from pydantic import BaseModel
from typing_extensions import TypeVar

from picoflow.flow.context import Context
from picoflow.flow.duplicates import warn_if_replaced
from picoflow.flow.functions import Routed, Tool
from picoflow.flow.step import Step

State = TypeVar("State", bound=BaseModel, default=Any)
T = TypeVar("T", default=Any)
FinishHook = Callable[[Context[State, Any], T], Routed]


class SubFlow(Step[State, Any, Any]):
    """A flow that is a step of another, as `Flow.subflow` returns it. `goto` enters it.

    It has one hook of its own, `on_finish`. Its tools and other hooks are declared on the inner flow.
    """

    def __init__(self, name: str, flow: Any) -> None:
        super().__init__(name)
        self.flow = flow
        self.finish_hook: Tool[..., Any] | None = None

    def on_finish(self, hook: FinishHook[State, T]) -> FinishHook[State, T]:
        """Declare the hook that runs in the outer flow when the inner one returns `finish(text, data)`.

        It is flow code. It takes `ctx` and the data, which is validated against the parameter's annotation.
        If it returns no route, the step that entered the sub-flow carries on, and is shown the data.

            @verify.on_finish
            def verified(ctx: Context[Case], customer: Customer) -> None:
                ctx.state.customer = customer.id
        """
        earlier = self.finish_hook.fn if self.finish_hook else None
        warn_if_replaced(earlier, hook, f'The `on_finish` of sub-flow "{self.name}"')
        self.finish_hook = Tool(hook)
        return hook


def first_step(step: Step) -> Step:
    """Return the step that runs first when this one is entered."""
    return first_step(step.flow.steps[0]) if isinstance(step, SubFlow) else step
