"""The three kinds of function that reach outside a flow: tools, effects and jobs."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, ClassVar, Generic, Literal, ParamSpec, TypeVar, overload

from picoflow.errors import FlowError, suggest
from picoflow.flow.outcome import Outcome
from picoflow.flow.routes import Route
from picoflow.flow.schema_signature import SchemaSignature
from picoflow.flow.signature import Signature

P = ParamSpec("P")
R = TypeVar("R", covariant=True)
T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
Routed = Route | Awaitable[Route | None] | None
OutcomeHook = Callable[[Any, Outcome[T]], Routed]

UNDECLARED: Any = object()


class EffectFailed(Exception):
    """Says that nothing happened, and that nothing will. Raise it only when that is certain."""


@dataclass(frozen=True, kw_only=True)
class Approval:
    """Who must agree before an effect runs: someone other than the owner with `role`, or else the owner."""

    role: str | None = None
    expires: timedelta = timedelta(days=1)
    when: Callable[..., bool] | None = None
    """Called as `when(ctx, **args)`. The effect needs no approval when it returns False."""
    editable: Sequence[str] = ()
    """The arguments that a reviewer may correct or bound."""


class Function(Generic[P, R]):
    """A declared function. It can still be called as it was written."""

    schema: Mapping[str, Any] | None = None
    description: str | None = None

    def __init__(self, fn: Callable[..., R], name: str | None = None) -> None:
        functools.update_wrapper(self, fn)
        self.fn = fn
        self.name: str = name or fn.__name__

    def __call__(self, ctx: Any, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.fn(ctx, *args, **kwargs)

    @functools.cached_property
    def signature(self) -> Signature:
        if self.schema is None:
            return Signature(self.fn, self.name, self.description)
        return SchemaSignature(self.fn, self.name, self.description, self.schema)

    def check_declaration(self) -> None:
        _ = self.signature


class Tool(Function[P, R]):
    """Runs inside a turn, and may run again: it only reads the world. A pure one is flow code."""

    pure = False


class Deferred(Function[P, R]):
    """What effects and jobs share: a turn only proposes them, and they run after it commits."""

    kind: ClassVar[Literal["effect", "job"]]
    approval: Approval | None = None
    depends_on: Callable[[Any], Any] | None = None
    exclusive: bool | Callable[..., Any] = False
    timeout: timedelta
    outcome_hook: OutcomeHook[Any] | None = None

    def __call__(self, ctx: Any, /, *args: P.args, **kwargs: P.kwargs) -> R:
        if hasattr(type(ctx), "propose"):  # a turn's context: it would run with no approval, claim or record
            raise FlowError(
                f'A turn cannot call {self.kind} "{self.name}". Use ctx.propose({self.name}, ...).'
            )
        return self.fn(ctx, *args, **kwargs)

    @overload
    def on_outcome(self: "Deferred[P, Awaitable[T]]", hook: OutcomeHook[T]) -> OutcomeHook[T]: ...
    @overload
    def on_outcome(self: "Deferred[P, T]", hook: OutcomeHook[T]) -> OutcomeHook[T]: ...
    def on_outcome(self, hook: OutcomeHook[Any]) -> OutcomeHook[Any]:
        """Flow code that gets `ctx` and each `Outcome`. If it returns no route, the model answers."""
        self.outcome_hook = hook
        return hook

    def exclusive_key(self, args: Mapping[str, Any]) -> Any:
        """Two actions with the same key cannot both be open. None when there is no such rule."""
        if isinstance(self.exclusive, bool):
            return [] if self.exclusive else None
        wanted = self._exclusive_on()
        return [self.exclusive(**args if wanted is None else {name: args.get(name) for name in wanted})]

    def _exclusive_on(self) -> list[str] | None:
        """The arguments that `exclusive` takes, or None if it takes them all."""
        if isinstance(self.exclusive, bool):
            return []
        wanted = inspect.signature(self.exclusive).parameters
        return None if any(p.kind is p.VAR_KEYWORD for p in wanted.values()) else list(wanted)

    def check_declaration(self) -> None:
        names = self.signature.names
        if not isinstance(self.approval, Approval | None):
            raise FlowError(f'the approval of "{self.name}" must be Approval() or Approval(role=...).')
        if self.approval and not isinstance(self.approval.expires, timedelta):
            raise FlowError(f'the approval of "{self.name}" must expire after a timedelta.')
        for name in (*(self._exclusive_on() or ()), *(self.approval.editable if self.approval else ())):
            if name not in names:
                raise FlowError(f'{self.kind} "{self.name}" has no argument "{name}". {suggest(name, names)}')
        if not isinstance(self.timeout, timedelta) or self.timeout <= timedelta(0):
            raise FlowError(f'the timeout of {self.kind} "{self.name}" must be a positive timedelta.')


class Job(Deferred[P, R]):
    """Slow reading, done in the background. It may run again."""

    kind = "job"


class Effect(Deferred[P, R]):
    """A change to the world. It runs under a claim, and only once unless it is `idempotent`."""

    kind = "effect"
    idempotent = False
    declares_dependency = False
    checkers: Sequence[Callable[..., Any]] = ()
    reconciler: Callable[..., Any] | None = None

    def check(self, fn: F) -> F:
        """Asked just before the claim, with the effect's arguments. `EffectFailed` blocks the action."""
        self.checkers = (*self.checkers, fn)
        return fn

    def reconcile(self, fn: F) -> F:
        """Asked when the outcome is unknown, with the effect's arguments.

        It returns the result if the effect happened, and raises `EffectFailed` only if it no longer can.
        Any other exception means "not yet".
        """
        self.reconciler = fn
        return fn

    def check_declaration(self) -> None:
        super().check_declaration()
        if self.approval and not self.declares_dependency:
            raise FlowError(
                f'effect "{self.name}" has an approval, so it must say which state the approval rests on: '
                "pass depends_on=lambda state: ..., or depends_on=None."
            )
        for fn in filter(None, (*self.checkers, self.reconciler)):
            try:
                inspect.signature(fn).bind(None, **dict.fromkeys(self.signature.names))
            except TypeError:
                raise FlowError(f'"{fn.__name__}" must take the same arguments as "{self.name}".') from None
