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


class _DeclareEffect(Protocol):
    def __call__(self, fn: ActionFunction[P, R], /) -> Effect[P, R]: ...


class _DeclareJob(Protocol):
    def __call__(self, fn: ActionFunction[P, R], /) -> Job[P, R]: ...


class FunctionRegistry(Generic[State]):
    """What is declared on a step is offered to its model; on a flow, only where a step lists it."""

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
        pure: bool = ...,
    ) -> _DeclareTool[State]: ...
    def tool(
        self,
        fn: Any = None,
        /,
        *,
        name: str | None = None,
        description: str | None = None,
        schema: Mapping[str, Any] | None = None,
        pure: bool = False,
    ) -> Any:
        """Declare a function that reads the world. A `pure` one does no I/O, and replay runs it for real.

        A model is shown the function's name, docstring and signature. `name`, `description` and `schema` (a
        JSON Schema of the arguments) take their places, here and for effects and jobs.
        """
        return self._declare(Tool, fn, name, description=description, schema=schema, pure=pure)

    @overload
    def effect(self, fn: ActionFunction[P, R], /) -> Effect[P, R]: ...
    @overload
    def effect(
        self,
        /,
        *,
        name: str | None = ...,
        description: str | None = ...,
        schema: Mapping[str, Any] | None = ...,
        approval: Approval | None = ...,
        depends_on: Callable[[State], Any] | None = ...,
        exclusive: bool | Callable[..., Any] = ...,
        idempotent: bool = ...,
        timeout: timedelta = ...,
    ) -> _DeclareEffect: ...
    def effect(
        self,
        fn: Any = None,
        /,
        *,
        name: str | None = None,
        description: str | None = None,
        schema: Mapping[str, Any] | None = None,
        approval: Approval | None = None,
        depends_on: Callable[[State], Any] | None = UNDECLARED,
        exclusive: bool | Callable[..., Any] = False,
        idempotent: bool = False,
        timeout: timedelta = timedelta(minutes=1),
    ) -> Any:
        """Declare a function that changes the world.

        An unclaimed action is superseded when `depends_on(state)` changes, or, if it is `exclusive`, when
        another is proposed. One that outlives `timeout` is unknown. Say `idempotent` only if the vendor
        ignores a repeated `ctx.idempotency_key`.
        """
        return self._declare(
            Effect,
            fn,
            name,
            description=description,
            schema=schema,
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
        depends_on: Callable[[State], Any] | None = None,
        exclusive: bool | Callable[..., Any] = False,
        timeout: timedelta = timedelta(minutes=5),
    ) -> Any:
        """Declare slow reading for the background. Its result is usable while `depends_on(state)` holds."""
        return self._declare(
            Job,
            fn,
            name,
            description=description,
            schema=schema,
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
