"""A flow: the steps of one kind of conversation, and what they share."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any, Literal, Protocol, overload

from pydantic import BaseModel
from typing_extensions import TypeForm, TypeVar

from picoflow.errors import FlowError
from picoflow.flow.callables import name_of
from picoflow.flow.context import Context
from picoflow.flow.duplicates import warn_if_replaced
from picoflow.flow.functions import DeclaredFunction, Routed, Tool
from picoflow.flow.hooks import FlowHooks, ModelHook, TextHook, ToolHook
from picoflow.flow.lookups import FlowLookups
from picoflow.flow.options import validate_whole_number
from picoflow.flow.policies import Budget, MemoryPolicy, Migration
from picoflow.flow.servers import ToolServer
from picoflow.flow.step import ModelChoice, Prompt, Step
from picoflow.flow.subflow import SubFlow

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


class _DeclareLogic(Protocol[State, Own]):
    def __call__(self, fn: Callable[[Context[State, Any]], Any], /) -> Step[State, Own, Any]: ...


class Flow(FlowLookups[State]):
    """One kind of conversation: a set of steps that share a typed state.

    A session starts at the first step declared. Most mistakes in declarations raise `FlowError` when an
    `Engine` is built.

        hotel = Flow("hotel", state=Trip, model="openai/gpt-5-mini")
        explore = hotel.step("explore", prompt="Find out the city and the number of nights.")

    Args:
        name: What callers and stored sessions call the flow: 1 to 64 letters, digits, "_" or "-".
        state: The class of `ctx.state`. It is a pydantic model with a default for each field.
        model: A LiteLLM name, a `Model`, or a function of `ctx` that gives one, for the steps that name none.
        fallback: The model to ask when the first one fails or refuses, for the steps that name none.
        params: Options for every request to a model, such as `temperature`. A step may override each.
        version: Increase it, and declare a `migrate` function, when stored sessions no longer fit the code.
        budget: The most that one session may spend on models.
        idle_ttl: A session that takes no turn for this long expires. By default, none does.
        abort_on_error: Whether a failed turn ends the session.
        sensitive: The names of the fields and arguments whose values an export redacts.
        deps: What tools, effects and jobs get as `ctx.deps` from an engine that was given none.
        on_busy: What becomes of a message that comes while another is being answered. With "queue" it waits
            for its own turn. With "merge" one turn answers both.
        rewindable: Whether a session's owner may rewind it over HTTP, to edit a message or get another
            answer. That also undoes what the state has counted, such as failed attempts.
        profile: The class of `ctx.profile`, which all of one owner's sessions share. It is a pydantic model
            with a default for each field.
    """

    def __init__(
        self,
        name: str,
        *,
        state: type[State] = NoState,  # type: ignore[assignment]
        model: ModelChoice[State] | None = None,
        fallback: ModelChoice[State] | None = None,
        params: Mapping[str, Any] | None = None,
        version: int = 1,
        budget: Budget | None = None,
        idle_ttl: timedelta | None = None,
        abort_on_error: bool = False,
        sensitive: Sequence[str] = (),
        deps: Any = None,
        on_busy: Literal["queue", "merge"] = "queue",
        rewindable: bool = False,
        profile: type[BaseModel] | None = None,
    ) -> None:
        super().__init__()
        self.name, self.state, self.version = name, state, version
        self.model, self.fallback, self.params = model, fallback, params or {}
        self.budget, self.idle_ttl, self.abort_on_error = budget, idle_ttl, abort_on_error
        self.sensitive, self.deps, self.on_busy = sensitive, deps, on_busy
        self.rewindable, self.profile = rewindable, profile
        self.steps = []
        self.memories: dict[str, MemoryPolicy] = {}
        self.events: dict[str, Tool[..., Any]] = {}
        self.migrations: dict[int, Callable[[Migration], None]] = {}
        self.error_hook: ErrorHook[State] | None = None
        self.hooks = FlowHooks()

    # One signature would not do: mypy does not read `Order | str` as a type where None is allowed too.
    @overload
    def step(
        self,
        name: str,
        *,
        prompt: Prompt[State] = ...,
        model: ModelChoice[State] | None = ...,
        fallback: ModelChoice[State] | None = ...,
        params: Mapping[str, Any] | None = ...,
        memory: str = ...,
        tools: Sequence[DeclaredFunction[..., Any] | ToolServer] = ...,
        state: type[Own] | None = ...,
        output: type[Output] | None = ...,
    ) -> Step[State, Own, Output]: ...
    @overload
    def step(
        self,
        name: str,
        *,
        prompt: Prompt[State] = ...,
        model: ModelChoice[State] | None = ...,
        fallback: ModelChoice[State] | None = ...,
        params: Mapping[str, Any] | None = ...,
        memory: str = ...,
        tools: Sequence[DeclaredFunction[..., Any] | ToolServer] = ...,
        state: type[Own] | None = ...,
        output: TypeForm[Output],
    ) -> Step[State, Own, Output]: ...
    def step(
        self,
        name: str,
        *,
        prompt: Prompt[State] = "",
        model: ModelChoice[State] | None = None,
        fallback: ModelChoice[State] | None = None,
        params: Mapping[str, Any] | None = None,
        memory: str = "main",
        tools: Sequence[DeclaredFunction[..., Any] | ToolServer] = (),
        state: type[Own] | None = None,
        output: Any = None,
    ) -> Step[State, Own, Any]:
        """Declare a step in which a model answers the user, and return it.

        Args:
            name: What routes and stored sessions call the step. It must be unique in the flow.
            prompt: The model's instructions, or flow code that takes `ctx` and returns them.
            model: A LiteLLM name, a `Model`, or a function of `ctx` that gives one, in place of the flow's.
            fallback: The model to ask when the first one fails or refuses, in place of the flow's.
            params: Options for the model, which are merged over the flow's.
            memory: The name of the message history that the model is shown. Steps that name the same one
                share it.
            tools: MCP servers, and tools, effects and jobs that were declared elsewhere, to offer too.
            state: A pydantic model class for the step's own state, which `ctx.state_of(step)` gives.
            output: A type that the model's reply must fit, as JSON. A reply that does not is asked for again.
                With a union such as `Order | str`, the model may also answer in words.

        Raises:
            FlowError: `params` is not a mapping from names to values.
        """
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
        """Declare a step that runs a function in place of a model, and return the step.

        The function is flow code, so it does no I/O. It takes `ctx`, and returns a route, or None to wait for
        the next message without answering. Under `ctx.run`, what it returns is its output.

            @hotel.logic
            def greet(ctx: Context[Trip]) -> Route:
                return say("Where would you like to go?", goto=explore)

        Args:
            name: The step's name. The default is the function's.
            memory: The name of the message history that the step uses.
            state: A pydantic model class for the step's own state, which `ctx.state_of(step)` gives.

        Raises:
            FlowError: What was decorated is not callable.
        """

        def declare(fn: Callable[[Context[State, Any]], Any]) -> Step[State, Any, Any]:
            if not callable(fn):
                raise FlowError(f'Flow "{self.name}": @logic takes a function. To name the step, pass name=.')
            self.steps.append(Step(name or name_of(fn), memory=memory, state=state, logic=fn))
            return self.steps[-1]

        return declare if fn is None else declare(fn)

    def subflow(self, name: str, flow: "Flow[Any]") -> SubFlow[State]:
        """Declare a step that runs another flow, for as many turns as that needs, and return the step.

        Each `goto` to it starts the inner flow with fresh state. When that returns `finish`, the step that
        entered it carries on. The inner flow's steps are named as in "verify.ask".

            verify = shop.subflow("verify", identify)

        Args:
            name: What routes and stored sessions call the step. It must be unique in this flow.
            flow: The inner flow. It may be used by several flows, and more than once by one.

        Raises:
            FlowError: `flow` is not a flow, or is this flow or contains it.
        """
        if not isinstance(flow, Flow):
            raise FlowError(
                f'Flow "{self.name}": subflow takes a name and a Flow, not a {type(flow).__name__}.'
            )
        if self in flow.with_inner_flows():
            raise FlowError(f'Flow "{self.name}" cannot contain itself, as it would through "{name}".')
        self.steps.append(step := SubFlow[State](name, flow))
        return step

    def memory(
        self,
        name: str = "main",
        *,
        window: int,
        summarize: bool | str = False,
        model: ModelChoice[State] | None = None,
    ) -> None:
        """Limit how much of a memory, which is a named message history, models are shown.

        When the window fills, its older half is dropped at once, so that the provider's cache keeps hitting
        in between. Every message stays in the session's document.

        Args:
            name: The memory, as steps name it in `memory=`.
            window: About how many of the latest messages to show. It is at least 2.
            summarize: True shows a summary in place of the dropped messages. A string does too, and is the
                prompt for writing it.
            model: The model that writes the summary. The default is the flow's.
        """
        prompt = summarize if isinstance(summarize, str) else SUMMARY_PROMPT
        summariser = Step("summary", prompt, model or self.model, self.fallback) if summarize else None
        policy = MemoryPolicy(window, summarize, model, summariser)
        warn_if_replaced(self.memories.get(name), policy, f'Memory "{name}" of flow "{self.name}"')
        self.memories[name] = policy

    def on_event(self, name: str) -> Callable[[EventHook[State, T]], EventHook[State, T]]:
        """Return a decorator that declares the hook for the event `name`, as `Engine.send` delivers it.

        The hook is flow code. It takes `ctx` and the event's data, which is validated against the parameter's
        annotation, and it may return a route.

            @shop.on_event("paid")
            def paid(ctx: Context, payment: Payment) -> Route:
                return finish("Thank you.")

        Raises:
            FlowError: `name` is empty or is not a string.
        """
        if not (isinstance(name, str) and name):
            raise FlowError(f'Flow "{self.name}": on_event needs a name, as in @flow.on_event("paid").')

        def declare(hook: EventHook[State, T]) -> EventHook[State, T]:
            earlier = self.events[name].fn if name in self.events else None
            warn_if_replaced(earlier, hook, f'Event "{name}" of flow "{self.name}"')
            self.events[name] = Tool(hook)
            return hook

        return declare

    def on_message(self, hook: TextHook[State]) -> TextHook[State]:
        """Declare a hook that sees each of the user's messages before anything of it is stored.

        It is flow code, and takes `ctx` and the text. It returns other text, which is then all that is ever
        stored, or a route to follow in place of the step, or None. Several run in the order declared.

            @shop.on_message
            def mask_cards(ctx: Context, text: str) -> str:
                return CARD_NUMBER.sub("[card]", text)
        """
        self.hooks = replace(self.hooks, on_message=(*self.hooks.on_message, hook))
        return hook

    def on_reply(self, hook: TextHook[State]) -> TextHook[State]:
        """Declare a hook that sees each reply of every step's model, before any of it is streamed.

        It is flow code, and takes `ctx` and the text. It returns other text, a route, or None, or raises
        `Retry` to ask the model again. Several run in the order declared, and before a step's own.
        """
        self.hooks = replace(self.hooks, on_reply=(*self.hooks.on_reply, hook))
        return hook

    def around_model(self, hook: ModelHook[State]) -> ModelHook[State]:
        """Declare a hook that wraps every call to a model. The first that is declared is the outermost.

        It is flow code, takes `ctx`, the `ModelRequest` and `call_next`, and returns the `ModelReply`.

            @shop.around_model
            async def be_brief(ctx: Context, request: ModelRequest, call_next: NextModel) -> ModelReply:
                return await call_next(replace(request, prompt=f"{request.prompt} Be brief."))
        """
        self.hooks = replace(self.hooks, around_model=(*self.hooks.around_model, hook))
        return hook

    def around_tool(self, hook: ToolHook[State]) -> ToolHook[State]:
        """Declare a hook that wraps a model's calls to tools, effects and jobs. The first is the outermost.

        It is flow code, and takes `ctx`, the `Call` and `call_next`. It returns the result for the model, or
        raises `Retry`. `await call_next(call)` gives the text that the model would be sent, or the tool's
        route, or a list of that text and the tool's attachments.
        """
        self.hooks = replace(self.hooks, around_tool=(*self.hooks.around_tool, hook))
        return hook

    def on_error(self, hook: ErrorHook[State]) -> ErrorHook[State]:
        """Declare the hook that runs after the turn for a message or an event failed and was rolled back.

        The hook is flow code, and takes `ctx` and the exception. If it returns a route, the turn follows it
        and the caller sees no error.
        """
        warn_if_replaced(self.error_hook, hook, f'The `on_error` of flow "{self.name}"')
        self.error_hook = hook
        return hook

    def migrate(self, version: int) -> Callable[[Callable[[Migration], None]], Callable[[Migration], None]]:
        """Return a decorator that declares how a session stored at `version` becomes one of `version + 1`.

        The function must be sync. It takes a `Migration`, and changes it in place.

            @hotel.migrate(1)
            def days_became_nights(old: Migration) -> None:
                old.state["nights"] = old.state.pop("days")

        Raises:
            FlowError: `version` is negative or is not a whole number.
        """
        validate_whole_number(version, f'Flow "{self.name}": the version in @flow.migrate(version)', 0)

        def declare(fn: Callable[[Migration], None]) -> Callable[[Migration], None]:
            warn_if_replaced(self.migrations.get(version), fn, f'Migration {version} of flow "{self.name}"')
            self.migrations[version] = fn
            return fn

        return declare
