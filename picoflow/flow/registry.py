"""The decorators that declare tools, effects and jobs, on a step or on a flow."""

from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, overload

from pydantic import BaseModel

from picoflow.errors import FlowError
from picoflow.flow.context import ActionContext, Context
from picoflow.flow.functions import UNDECLARED, Approval, DeclaredFunction, Effect, Job, Tool

P = ParamSpec("P")
R = TypeVar("R")
State = TypeVar("State", bound=BaseModel, covariant=True)
ActionFunction = Callable[Concatenate[ActionContext[Any], P], R]


class _DeclareTool(Protocol[State]):
    def __call__(self, fn: Callable[Concatenate[Context[State, Any], P], R], /) -> Tool[P, R]: ...


class _DeclareEffect(Protocol[State]):
    def __call__(self, fn: ActionFunction[P, R], /) -> Effect[P, R, Context[State, Any]]: ...


class _DeclareJob(Protocol):
    def __call__(self, fn: ActionFunction[P, R], /) -> Job[P, R]: ...


class FunctionRegistry(Generic[State]):
    """The base of `Flow` and `Step`, which gives both the decorators `tool`, `effect` and `job`.

    A function that is declared on a step is offered to that step's model. One that is declared on a flow is
    offered only by the steps that list it in `tools=`.
    """

    def __init__(self) -> None:
        self.declared: list[DeclaredFunction[..., Any]] = []

    @overload
    def tool(self, fn: Callable[Concatenate[Context[State, Any], P], R], /) -> Tool[P, R]: ...
    @overload
    def tool(
        self,
        /,
        *,
        name: str | None = ...,
        description: str | None = ...,
        schema: Mapping[str, Any] | None = ...,
        when: Callable[[Context[State, Any]], bool] | None = ...,
        pure: bool = ...,
        visible: bool = ...,
    ) -> _DeclareTool[State]: ...
    def tool(
        self,
        fn: Any = None,
        /,
        *,
        name: str | None = None,
        description: str | None = None,
        schema: Mapping[str, Any] | None = None,
        when: Callable[[Context[State, Any]], bool] | None = None,
        pure: bool = False,
        visible: bool = False,
    ) -> Any:
        """Declare a tool: a function that runs inside a turn, and only reads the outside world.

        It takes a `Context` and then the arguments that the model gives, and may be sync or async. It may
        change `ctx.state`, return a result, an `Attachment` or a route, or raise `Retry`. A step's model is
        offered the tools that are declared on the step or listed in its `tools=`.

            @explore.tool
            async def search(ctx: Context[Trip, Vendor], city: str) -> list[str]:
                return await ctx.deps.search(city)

        Args:
            name: What the model and the session's document call it. The default is the function's name.
            description: What the model is told that it does. The default is the function's docstring.
            schema: A JSON Schema of the arguments, in place of the one that is made from the signature.
            when: A sync function of `ctx`. A model is offered this, and may call it, only while that is true.
            pure: True says that it does no I/O. It is then flow code: it has no `ctx.deps`, and replay runs
                it.
            visible: True lets a session's owner see its calls and their arguments in a stream over HTTP.

        Raises:
            FlowError: What was decorated is not callable.
        """
        return self._declare(
            Tool, fn, name, description=description, schema=schema, when=when, pure=pure, visible=visible
        )

    @overload
    def effect(self, fn: ActionFunction[P, R], /) -> Effect[P, R, Context[State, Any]]: ...
    @overload
    def effect(
        self,
        /,
        *,
        name: str | None = ...,
        description: str | None = ...,
        schema: Mapping[str, Any] | None = ...,
        when: Callable[[Context[State, Any]], bool] | None = ...,
        approval: Approval | None = ...,
        depends_on: Callable[[State], Any] | None = ...,
        exclusive: bool | Callable[..., Any] = ...,
        idempotent: bool = ...,
        timeout: timedelta = ...,
    ) -> _DeclareEffect[State]: ...
    def effect(
        self,
        fn: Any = None,
        /,
        *,
        name: str | None = None,
        description: str | None = None,
        schema: Mapping[str, Any] | None = None,
        when: Callable[[Context[State, Any]], bool] | None = None,
        approval: Approval | None = None,
        depends_on: Callable[[State], Any] | None = UNDECLARED,
        exclusive: bool | Callable[..., Any] = False,
        idempotent: bool = False,
        timeout: timedelta = timedelta(minutes=1),
    ) -> Any:
        """Declare an effect: a function that changes the outside world, after the turn has committed.

        It takes an `ActionContext` and then its arguments, and may be sync or async. A model proposes it by
        calling it, and code with `ctx.propose`. It raises `EffectFailed` if it is certain that nothing
        happened. Any other exception leaves its outcome unknown.

        Args:
            name: What the model and the session's document call it. The default is the function's name.
            description: What the model is told that it does. The default is the function's docstring.
            schema: A JSON Schema of the arguments, in place of the one that is made from the signature.
            when: A sync function of `ctx`. A model is offered this, and may call it, only while that is true.
            approval: Who must agree before it runs. With this, `depends_on` must be given too, if only as
                None.
            depends_on: A function of the flow's state. When its value changes, an unclaimed action is
                withdrawn.
            exclusive: With True, a new proposal replaces an unclaimed one. With a function of some of the
                arguments, it does so only if the function gives both the same value.
            idempotent: True lets the engine call it again after an unknown outcome. Say so only if the
                service that it calls ignores a repeated `ctx.idempotency_key`.
            timeout: How long it may run before its outcome counts as unknown.

        Raises:
            FlowError: What was decorated is not callable.
        """
        return self._declare(
            Effect,
            fn,
            name,
            description=description,
            schema=schema,
            when=when,
            approval=approval,
            declares_dependency=depends_on is not UNDECLARED,
            depends_on=None if depends_on is UNDECLARED else depends_on,
            exclusive=exclusive,
            idempotent=idempotent,
            timeout=timeout,
        )

    @overload
    def job(self, fn: ActionFunction[P, R], /) -> Job[P, R]: ...
    @overload
    def job(
        self,
        /,
        *,
        name: str | None = ...,
        description: str | None = ...,
        schema: Mapping[str, Any] | None = ...,
        when: Callable[[Context[State, Any]], bool] | None = ...,
        depends_on: Callable[[State], Any] | None = ...,
        exclusive: bool | Callable[..., Any] = ...,
        timeout: timedelta = ...,
    ) -> _DeclareJob: ...
    def job(
        self,
        fn: Any = None,
        /,
        *,
        name: str | None = None,
        description: str | None = None,
        schema: Mapping[str, Any] | None = None,
        when: Callable[[Context[State, Any]], bool] | None = None,
        depends_on: Callable[[State], Any] | None = None,
        exclusive: bool | Callable[..., Any] = False,
        timeout: timedelta = timedelta(minutes=5),
    ) -> Any:
        """Declare a job: a function that does slow reading in the background, after the turn has committed.

        It takes an `ActionContext` and then its arguments, and may be sync or async. It may run more than
        once, so it must not change the outside world. It is proposed as an effect is.

        Args:
            name: What the model and the session's document call it. The default is the function's name.
            description: What the model is told that it does. The default is the function's docstring.
            schema: A JSON Schema of the arguments, in place of the one that is made from the signature.
            when: A sync function of `ctx`. A model is offered this, and may call it, only while that is true.
            depends_on: A function of the flow's state. When its value changes, an unclaimed action is
                withdrawn, and `ctx.result_of` no longer gives an earlier result.
            exclusive: With True, a new proposal replaces an unclaimed one. With a function of some of the
                arguments, it does so only if the function gives both the same value.
            timeout: How long one attempt may run.

        Raises:
            FlowError: What was decorated is not callable.
        """
        return self._declare(
            Job,
            fn,
            name,
            description=description,
            schema=schema,
            when=when,
            depends_on=depends_on,
            exclusive=exclusive,
            timeout=timeout,
        )

    def _declare(
        self, kind: type[DeclaredFunction[..., Any]], fn: Any, name: str | None, **options: Any
    ) -> Any:
        def declare(fn: Callable[..., Any]) -> DeclaredFunction[..., Any]:
            if not callable(fn):
                raise FlowError(
                    f"@{kind.kind} takes a function, not a {type(fn).__name__}. To name it, pass name=."
                )
            function = kind(fn, name)
            vars(function).update(options)
            self.declared.append(function)
            return function

        return declare if fn is None else declare(fn)
