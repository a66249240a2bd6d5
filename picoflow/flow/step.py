"""A step: one place in a conversation, run by a model or by a function."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Any, Generic, TypeGuard, Union, get_args, get_origin

from pydantic import BaseModel, TypeAdapter
from typing_extensions import TypeVar

from picoflow.flow.context import Context
from picoflow.flow.duplicates import warn_if_replaced
from picoflow.flow.functions import DeclaredFunction, Routed
from picoflow.flow.registry import FunctionRegistry
from picoflow.flow.servers import ToolServer
from picoflow.models.protocol import Model

State = TypeVar("State", bound=BaseModel, default=Any)
Own = TypeVar("Own", default=Any)
Output = TypeVar("Output", default=Any)
Prompt = str | Callable[[Context[State, Any]], str | Awaitable[str]]
ModelChoice = Model | str | Callable[[Context[State, Any]], Model | str | Awaitable[Model | str]]
"""A model, its LiteLLM name, or flow code that chooses one of those for each call."""
Hook = Callable[[Context[State, Any]], Routed]
ReplyHook = Callable[[Context[State, Any], Output], Routed]


def chooses_model(choice: object) -> TypeGuard[Callable[..., Any]]:
    """Return whether a `ModelChoice` is a function of `ctx`, and not a model that happens to be callable."""
    return callable(choice) and not hasattr(choice, "reply")


@dataclass(eq=False, repr=False)
class Step(FunctionRegistry[State], Generic[State, Own, Output]):
    """One place in a conversation, where a model or a function answers the user.

    Make one with `Flow.step` or `@flow.logic`, which describe its fields. Its decorators declare its hooks,
    and the tools, effects and jobs that its model may call. In an annotation, `Step[State, Own, Output]`
    gives the types of the flow's state, of the step's own state and of its output.

    A hook is flow code: it may be sync or async, and does no I/O. A second `on_enter` or `on_exit` replaces
    the first, with a `UserWarning`.
    """

    name: str
    prompt: Prompt[State] = ""
    model: ModelChoice[State] | None = None
    fallback: ModelChoice[State] | None = None
    params: Mapping[str, Any] = field(default_factory=dict)
    memory: str = "main"
    tools: Sequence[DeclaredFunction[..., Any] | ToolServer] = ()
    state: type[Own] | None = None
    output: type[Output] | None = None
    logic: Callable[[Context[State, Any]], Any] | None = None

    if TYPE_CHECKING:
        # This types `ctx.run`. From `output` itself, mypy would infer `object` for `Order | str`.
        def _output_type(self) -> Output: ...

    def __post_init__(self) -> None:
        super().__init__()
        self.enter_hook: Hook[State] | None = None
        self.exit_hook: Hook[State] | None = None
        self.reply_hooks: tuple[ReplyHook[State, Output], ...] = ()

    def __call__(self, ctx: Context[State, Any]) -> Any:
        """Call a logic step's function as it was written. Raises `TypeError` for a step that has a model."""
        if self.logic is None:
            raise TypeError(
                f'Step "{self.name}" is run by a model. For a step that is a function, use @flow.logic.'
            )
        return self.logic(ctx)

    def on_enter(self, hook: Hook[State]) -> Hook[State]:
        """Declare the hook that runs whenever the step is entered. It takes `ctx`, and may route."""
        warn_if_replaced(self.enter_hook, hook, f'The `on_enter` of step "{self.name}"')
        self.enter_hook = hook
        return hook

    def on_exit(self, hook: Hook[State]) -> Hook[State]:
        """Declare the hook that runs when the step is left, or when the session finishes in it.

        It takes `ctx`, and cannot return a route.
        """
        warn_if_replaced(self.exit_hook, hook, f'The `on_exit` of step "{self.name}"')
        self.exit_hook = hook
        return hook

    def on_reply(self, hook: ReplyHook[State, Output]) -> ReplyHook[State, Output]:
        """Declare a hook that sees the model's reply before the user does.

        It takes `ctx` and the reply's text, or its parsed `output`. It returns None to let the reply through,
        returns a route to follow, or raises `Retry` to ask the model again. A `goto`, or a route with text of
        its own, discards the reply. Several hooks run in the order declared, and a reply reaches the user
        only if each lets it through.

            @explore.on_reply
            def no_prices(ctx: Context, text: str) -> None:
                if "$" in text:
                    raise Retry("Do not quote prices.")
        """
        self.reply_hooks = (*self.reply_hooks, hook)
        return hook

    @property
    def functions(self) -> list[DeclaredFunction[..., Any]]:
        """The tools, effects and jobs that this step lists or declares."""
        return [each for each in (*self.tools, *self.declared) if not isinstance(each, ToolServer)]

    @property
    def servers(self) -> list[ToolServer]:
        """The MCP servers that this step lists."""
        return [each for each in self.tools if isinstance(each, ToolServer)]

    @cached_property
    def may_ask_in_words(self) -> bool:
        """Whether its `output` is a union such as `Order | str`, so that a reply need not be JSON."""
        members = get_args(self.output) if get_origin(self.output) in (Union, UnionType) else ()
        return str in members and any(each not in (str, NoneType) for each in members)

    @cached_property
    def output_adapter(self) -> TypeAdapter[Any]:
        """The validator for the step's `output`, or for plain text if it has none."""
        return TypeAdapter(str if self.output is None else self.output)

    @cached_property
    def output_schema(self) -> dict[str, Any] | None:
        """The JSON Schema of the step's `output`, or None if it has none."""
        return None if self.output is None else self.output_adapter.json_schema()
