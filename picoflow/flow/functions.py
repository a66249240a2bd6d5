"""The three kinds of function that reach outside a flow: tools, effects and jobs."""

import functools
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, ClassVar, Generic, Literal, ParamSpec, TypeVar, overload

from picoflow.errors import FlowError
from picoflow.flow.callables import bound_keywords, call_sync, name_of, signature_of
from picoflow.flow.outcome import Outcome
from picoflow.flow.routes import Route
from picoflow.flow.schema_signature import SchemaSignature
from picoflow.flow.signature import Signature
from picoflow.flow.validation.duplicates import warn_if_replaced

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


class DeclaredFunction(Generic[P, R]):
    """A declared function. It can still be called as it was written."""

    kind: ClassVar[str]
    schema: Mapping[str, Any] | None = None
    description: str | None = None

    def __init__(self, fn: Callable[..., R], name: str | None = None) -> None:
        functools.update_wrapper(self, fn, updated=())
        # The function's own attributes stay readable, but none of them may pass for an option.
        for key, value in getattr(fn, "__dict__", {}).items():
            if not hasattr(type(self), key):
                vars(self).setdefault(key, value)
        self.fn: Callable[..., R] = fn.fn if isinstance(fn, DeclaredFunction) else fn
        self.name: str = name or name_of(fn)
        self.__name__ = name_of(fn)

    def __call__(self, ctx: Any, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.fn(ctx, *args, **kwargs)

    @functools.cached_property
    def signature(self) -> Signature:
        if self.schema is None:
            return Signature(self.fn, self.name, self.description)
        return SchemaSignature(self.fn, self.name, self.description, self.schema)

    def keeps_guards_of(self, other: "DeclaredFunction[..., Any]") -> bool:
        """Whether this declaration has an approval if `other` has, and each of its checks."""
        return True


class Tool(DeclaredFunction[P, R]):
    """Runs inside a turn, and may run again: it only reads the world. A pure one is flow code."""

    kind = "tool"
    pure = False


class ActionDefinition(DeclaredFunction[P, R]):
    """What effects and jobs share: a turn only proposes them, and they run after it commits."""

    kind: ClassVar[Literal["effect", "job"]]
    approval: Approval | None = None
    depends_on: Callable[[Any], Any] | None = None
    exclusive: bool | Callable[..., Any] = False
    timeout: timedelta
    outcome_hook: OutcomeHook[Any] | None = None
    checkers: Sequence[Callable[..., Any]] = ()
    reconciler: Callable[..., Any] | None = None

    def __init__(self, fn: Callable[..., R], name: str | None = None) -> None:
        super().__init__(fn, name)
        if isinstance(fn, ActionDefinition):
            self.outcome_hook, self.checkers, self.reconciler = fn.hooks

    @property
    def hooks(self) -> tuple[Any, Any, Any]:
        return self.outcome_hook, self.checkers, self.reconciler

    def keeps_guards_of(self, other: DeclaredFunction[..., Any]) -> bool:
        if not isinstance(other, ActionDefinition):
            return True
        has_approval = self.approval is not None or other.approval is None
        return has_approval and all(checker in self.checkers for checker in other.checkers)

    def __call__(self, ctx: Any, /, *args: P.args, **kwargs: P.kwargs) -> R:
        if hasattr(type(ctx), "propose"):  # a turn's context: it would run with no approval, claim or record
            raise FlowError(
                f'A turn cannot call {self.kind} "{self.name}". Use ctx.propose({self.name}, ...).'
            )
        return self.fn(ctx, *args, **kwargs)

    @overload
    def on_outcome(self: "ActionDefinition[P, Awaitable[T]]", hook: OutcomeHook[T]) -> OutcomeHook[T]: ...
    @overload
    def on_outcome(self: "ActionDefinition[P, T]", hook: OutcomeHook[T]) -> OutcomeHook[T]: ...
    def on_outcome(self, hook: OutcomeHook[Any]) -> OutcomeHook[Any]:
        """Flow code that gets `ctx` and each `Outcome`. If it returns no route, the model answers."""
        warn_if_replaced(self.outcome_hook, hook, f'The `on_outcome` of {self.kind} "{self.name}"')
        self.outcome_hook = hook
        return hook

    def exclusive_key(self, args: Mapping[str, Any]) -> Any:
        """Two actions with the same key cannot both be open. None when there is no such rule."""
        if isinstance(self.exclusive, bool):
            return [] if self.exclusive else None
        wanted = self.exclusive_on
        given = args if wanted is None else {name: args.get(name) for name in wanted}
        return [call_sync(self.exclusive, f'The `exclusive` of "{self.name}"', **given)]

    @property
    def exclusive_on(self) -> list[str] | None:
        """The arguments that `exclusive` takes, or None if it takes them all."""
        if isinstance(self.exclusive, bool) or (signature := signature_of(self.exclusive)) is None:
            return []
        if any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values()):
            return None
        return [name for name in signature.parameters if name not in bound_keywords(self.exclusive)]


class Job(ActionDefinition[P, R]):
    """Slow reading, done in the background. It may run again."""

    kind = "job"


class Effect(ActionDefinition[P, R]):
    """A change to the world. It runs under a claim, and only once unless it is `idempotent`."""

    kind = "effect"
    idempotent = False
    declares_dependency = False

    def __call__(self, ctx: Any, /, *args: P.args, **kwargs: P.kwargs) -> R:
        role, name = getattr(ctx, "__dict__", {}).get("running", (None, None))
        # One effect may use another as a plain function, under its own claim, if that skips no approval.
        as_helper = role == "effect" and (self.approval is None or name == self.name)
        safe_repeat = role == "reconcile" and name == self.name and self.idempotent
        if role and not (as_helper or safe_repeat):
            raise FlowError(
                f'The {role} "{name}" cannot call effect "{self.name}", which would run with no approval, '
                "claim or record of its own. Propose it from on_outcome."
            )
        return super().__call__(ctx, *args, **kwargs)

    def check(self, fn: F) -> F:
        """Asked just before the claim, with the effect's arguments.

        It blocks the action by raising `EffectFailed` or returning False. Several checks run in the order
        declared, and each must pass.
        """
        self.checkers = (*self.checkers, fn)
        return fn

    def reconcile(self, fn: F) -> F:
        """Asked when the outcome is unknown, with the effect's arguments.

        It returns the result if the effect happened, and raises `EffectFailed` only if it no longer can.
        Any other exception means "not yet".
        """
        warn_if_replaced(self.reconciler, fn, f'The `reconcile` of effect "{self.name}"')
        self.reconciler = fn
        return fn
