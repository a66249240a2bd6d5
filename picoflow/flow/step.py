"""A step: one place in a conversation, run by a model or by a function."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic

from pydantic import BaseModel, TypeAdapter
from typing_extensions import TypeVar

from picoflow.flow.context import Context
from picoflow.flow.functions import DeclaredFunction, Routed
from picoflow.flow.registry import FunctionRegistry
from picoflow.flow.validation.duplicates import warn_if_replaced
from picoflow.models.protocol import Model, ToolSpec

State = TypeVar("State", bound=BaseModel, default=Any)
Own = TypeVar("Own", default=Any)
Output = TypeVar("Output", default=Any)
Prompt = str | Callable[[Context[State, Any]], str | Awaitable[str]]
Hook = Callable[[Context[State, Any]], Routed]
ReplyHook = Callable[[Context[State, Any], Output], Routed]


@dataclass(eq=False, repr=False)
class Step(FunctionRegistry[State], Generic[State, Own, Output]):
    """Made by `Flow.step` or `Flow.logic`. Its types are the flow's state, its own, and its output."""

    name: str
    prompt: Prompt[State] = ""
    model: Model | str | None = None
    fallback: Model | str | None = None
    params: Mapping[str, Any] = field(default_factory=dict)
    memory: str = "main"
    tools: Sequence[DeclaredFunction[..., Any]] = ()
    state: type[Own] | None = None
    output: type[Output] | None = None
    logic: Callable[[Context[State, Any]], Any] | None = None

    def __post_init__(self) -> None:
        super().__init__()
        self.enter_hook: Hook[State] | None = None
        self.exit_hook: Hook[State] | None = None
        self.reply_hooks: tuple[ReplyHook[State, Output], ...] = ()

    def __call__(self, ctx: Context[State, Any]) -> Any:
        """Call a logic step's function as it was written."""
        if self.logic is None:
            raise TypeError(
                f'Step "{self.name}" is run by a model. For a step that is a function, use @flow.logic.'
            )
        return self.logic(ctx)

    def on_enter(self, hook: Hook[State]) -> Hook[State]:
        """Flow code that runs each time the step is entered. It may return a route."""
        warn_if_replaced(self.enter_hook, hook, f'The `on_enter` of step "{self.name}"')
        self.enter_hook = hook
        return hook

    def on_exit(self, hook: Hook[State]) -> Hook[State]:
        """Flow code that runs when the step is left, or the session finishes in it. It cannot route."""
        warn_if_replaced(self.exit_hook, hook, f'The `on_exit` of step "{self.name}"')
        self.exit_hook = hook
        return hook

    def on_reply(self, hook: ReplyHook[State, Output]) -> ReplyHook[State, Output]:
        """Flow code that gets the model's text, or its parsed `output`, before the user does.

        Return None to let it through, a route to set it aside, or raise `Retry` to ask again. Several
        hooks run in the order declared, and a reply reaches the user only if each lets it through.
        """
        self.reply_hooks = (*self.reply_hooks, hook)
        return hook

    @property
    def offered(self) -> dict[str, DeclaredFunction[..., Any]]:
        return {function.name: function for function in (*self.tools, *self.declared)}

    @property
    def specs(self) -> tuple[ToolSpec, ...]:
        return tuple(function.signature.spec for function in self.offered.values())

    @cached_property
    def output_adapter(self) -> TypeAdapter[Any]:
        return TypeAdapter(str if self.output is None else self.output)

    @cached_property
    def output_schema(self) -> dict[str, Any] | None:
        return None if self.output is None else self.output_adapter.json_schema()
