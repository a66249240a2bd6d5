"""A flow: the steps of one kind of conversation, and what they share."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Protocol, overload

from pydantic import BaseModel
from typing_extensions import TypeVar

from picoflow.errors import FlowError, suggest
from picoflow.flow.callables import name_of
from picoflow.flow.context import Context
from picoflow.flow.functions import ActionDefinition, DeclaredFunction, Routed, Tool
from picoflow.flow.registry import FunctionRegistry
from picoflow.flow.routes import Named
from picoflow.flow.step import Prompt, Step
from picoflow.flow.validation.duplicates import warn_if_replaced
from picoflow.flow.validation.options import check_whole_number
from picoflow.models.protocol import Model

State = TypeVar("State", bound=BaseModel, default=Any)
Own = TypeVar("Own", bound=BaseModel, default=Any)
Output = TypeVar("Output", default=str)
T = TypeVar("T", default=Any)
EventHook = Callable[[Context[State, Any], T], Routed]
ErrorHook = Callable[[Context[State, Any], Exception], Routed]

SUMMARY_PROMPT = (
    "Summarise the conversation below for the assistant that will carry it on. Keep every name, date, "
    "amount, decision and open question. Add nothing."
)


class NoState(BaseModel, defer_build=True):
    """The state of a flow that declares none."""


@dataclass(frozen=True, kw_only=True)
class Budget:
    """What a session may spend. Once it has, no model is asked and turns raise `BudgetExceeded`."""

    tokens: int | None = None
    cost: float | None = None
    """In US dollars. A session whose cost is unknown counts as having spent it."""


@dataclass
class Migration:
    """A session's standing as plain JSON. Change it to fit the next version of the flow."""

    step: str
    state: dict[str, Any]
    step_states: dict[str, Any]


@dataclass(frozen=True)
class MemoryPolicy:
    window: int
    summarize: bool | str
    model: Model | str | None
    summariser: Step | None = field(compare=False)


class _DeclareLogic(Protocol[State, Own]):
    def __call__(self, fn: Callable[[Context[State, Any]], Any], /) -> Step[State, Own, Any]: ...


class Flow(FunctionRegistry[State]):
    """One kind of conversation. The first step declared is the entry.

    Args:
        state: A pydantic model, with a default for each field.
        model: A LiteLLM name or a `Model`, for the steps that name none. So too `fallback` and `params`.
        version: Raise it, and add a `migrate`, when stored sessions no longer fit.
        idle_ttl: A session that takes no turn for this long is expired.
        abort_on_error: A failed turn ends the session.
        sensitive: The names of fields and arguments whose values an export redacts.
        deps: What tools get as `ctx.deps` from an engine that was given none.
    """

    def __init__(
        self,
        name: str,
        *,
        state: type[State] = NoState,  # type: ignore[assignment]
        model: Model | str | None = None,
        fallback: Model | str | None = None,
        params: Mapping[str, Any] | None = None,
        version: int = 1,
        budget: Budget | None = None,
        idle_ttl: timedelta | None = None,
        abort_on_error: bool = False,
        sensitive: Sequence[str] = (),
        deps: Any = None,
    ) -> None:
        super().__init__()
        self.name, self.state, self.version = name, state, version
        self.model, self.fallback, self.params = model, fallback, params or {}
        self.budget, self.idle_ttl, self.abort_on_error = budget, idle_ttl, abort_on_error
        self.sensitive, self.deps = sensitive, deps
        self.steps: list[Step[State, Any, Any]] = []
        self.memories: dict[str, MemoryPolicy] = {}
        self.events: dict[str, Tool[..., Any]] = {}
        self.migrations: dict[int, Callable[[Migration], None]] = {}
        self.error_hook: ErrorHook[State] | None = None

    def step(
        self,
        name: str,
        *,
        prompt: Prompt[State] = "",
        model: Model | str | None = None,
        fallback: Model | str | None = None,
        params: Mapping[str, Any] | None = None,
        memory: str = "main",
        tools: Sequence[DeclaredFunction[..., Any]] = (),
        state: type[Own] | None = None,
        output: type[Output] | None = None,
    ) -> Step[State, Own, Output]:
        """Declare a step that a model runs. With `output`, its reply must be JSON of that type."""
        for given in (self.params, params or {}):
            if not (isinstance(given, Mapping) and all(isinstance(key, str) for key in given)):
                raise FlowError(f'Flow "{self.name}", step "{name}": params= must map names to values.')
        params = {**self.params, **(params or {})}
        step = Step(
            name, prompt, model or self.model, fallback or self.fallback, params, memory, tools, state, output
        )
        self.steps.append(step)
        return step

    @overload
    def logic(self, fn: Callable[[Context[State, Any]], Awaitable[T]], /) -> Step[State, Any, T]: ...
    @overload
    def logic(self, fn: Callable[[Context[State, Any]], T], /) -> Step[State, Any, T]: ...
    @overload
    def logic(
        self, /, *, name: str | None = None, memory: str = "main", state: type[Own] | None = None
    ) -> _DeclareLogic[State, Own]: ...
    def logic(
        self, fn: Any = None, /, *, name: str | None = None, memory: str = "main", state: Any = None
    ) -> Any:
        """Make a step of a function, with no model. It returns a route, or None to wait in silence."""

        def declare(fn: Callable[[Context[State, Any]], Any]) -> Step[State, Any, Any]:
            if not callable(fn):
                raise FlowError(f'Flow "{self.name}": @logic takes a function. To name the step, pass name=.')
            self.steps.append(Step(name or name_of(fn), memory=memory, state=state, logic=fn))
            return self.steps[-1]

        return declare if fn is None else declare(fn)

    def memory(
        self,
        name: str = "main",
        *,
        window: int,
        summarize: bool | str = False,
        model: Model | str | None = None,
    ) -> None:
        """Show models about the last `window` messages of a memory. Every message stays in the document.

        With `summarize` (True, or a prompt of your own), `model` sums up what falls out of the window.
        """
        prompt = summarize if isinstance(summarize, str) else SUMMARY_PROMPT
        summariser = Step("summary", prompt, model or self.model, self.fallback) if summarize else None
        policy = MemoryPolicy(window, summarize, model, summariser)
        warn_if_replaced(self.memories.get(name), policy, f'Memory "{name}" of flow "{self.name}"')
        self.memories[name] = policy

    def on_event(self, name: str) -> Callable[[EventHook[State, T]], EventHook[State, T]]:
        """Flow code for `engine.send`. It gets `ctx` and the data, validated by its annotation."""
        if not (isinstance(name, str) and name):
            raise FlowError(f'Flow "{self.name}": on_event needs a name, as in @flow.on_event("paid").')

        def declare(hook: EventHook[State, T]) -> EventHook[State, T]:
            earlier = self.events[name].fn if name in self.events else None
            warn_if_replaced(earlier, hook, f'Event "{name}" of flow "{self.name}"')
            self.events[name] = Tool(hook)
            return hook

        return declare

    def on_error(self, hook: ErrorHook[State]) -> ErrorHook[State]:
        """Flow code that runs after a message or an event failed and was rolled back.

        If it returns a route, the turn follows it and raises nothing.
        """
        warn_if_replaced(self.error_hook, hook, f'The `on_error` of flow "{self.name}"')
        self.error_hook = hook
        return hook

    def migrate(self, version: int) -> Callable[[Callable[[Migration], None]], Callable[[Migration], None]]:
        """Declare how a session of `version` becomes one of the next."""
        check_whole_number(version, f'Flow "{self.name}": the version in @flow.migrate(version)', 0)

        def declare(fn: Callable[[Migration], None]) -> Callable[[Migration], None]:
            warn_if_replaced(self.migrations.get(version), fn, f'Migration {version} of flow "{self.name}"')
            self.migrations[version] = fn
            return fn

        return declare

    def find_step(self, name: str) -> Step[State, Any, Any] | None:
        return next((step for step in self.steps if step.name == name), None)

    def require_step(self, wanted: Named | str, asker: str) -> Step[State, Any, Any]:
        """The step with this name, or this very step. One of another flow never stands for its namesake."""
        name = wanted if isinstance(wanted, str) else wanted.name
        if isinstance(wanted, Step | DeclaredFunction | Flow) and wanted not in self.steps:
            raise FlowError(
                f'Flow "{self.name}": {asker} was given "{name}", which is not a step of this flow. '
                "Use a step that this flow declares."
            )
        if step := self.find_step(name):
            return step
        hint = suggest(name, [step.name for step in self.steps])
        raise FlowError(f'Flow "{self.name}": {asker} went to step "{name}", which is not declared. {hint}')

    def functions(self) -> list[DeclaredFunction[..., Any]]:
        return [*self.declared, *(each for step in self.steps for each in (*step.tools, *step.declared))]

    def find_action(self, name: str) -> ActionDefinition[..., Any] | None:
        return next((f for f in self.functions() if f.name == name and isinstance(f, ActionDefinition)), None)

    def require_action(self, wanted: Any, asker: str) -> ActionDefinition[..., Any]:
        """This flow's effect or job, given itself, its name, or another declaration of the same function."""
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
