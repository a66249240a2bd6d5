"""The three kinds of function that reach outside a flow: tools, effects and jobs."""

import functools
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, ClassVar, Concatenate, Generic, Literal, ParamSpec, overload

from typing_extensions import TypeVar

from picoflow.document.actions import Source
from picoflow.errors import FlowError
from picoflow.flow.callables import call_with_wanted, name_of
from picoflow.flow.duplicates import warn_if_replaced
from picoflow.flow.outcome import Outcome
from picoflow.flow.routes import Route
from picoflow.flow.schema_signature import SchemaSignature
from picoflow.flow.signature import Signature

P = ParamSpec("P")
R = TypeVar("R", covariant=True)
T = TypeVar("T")
Ctx = TypeVar("Ctx", default=Any, covariant=True)
"""The `Context` of the flow that declared an effect, which is what its validators are given."""
F = TypeVar("F", bound=Callable[..., Any])
Routed = Route | Awaitable[Route | None] | None
"""What a hook may return: a route or None, either at once or when awaited."""
OutcomeHook = Callable[[Any, Outcome[T]], Routed]

UNDECLARED: Any = object()
"""The default of an effect's `depends_on`. An effect with an approval must pass one, if only None."""


class EffectFailed(Exception):
    """Raise this from an effect to say that it changed nothing, and never will.

    Raise it only when that is certain. Any other exception leaves the action "unknown". From a `check` it
    blocks the action, and from a `reconcile` it settles the action as failed. Its message becomes the
    outcome's `reason`.
    """


@dataclass(frozen=True, kw_only=True)
class Approval:
    """Makes an effect wait until a person agrees to it, through `Engine.decide`.

    @desk.effect(approval=Approval(role="supervisor"), depends_on=lambda state: state.office)
    async def book(ctx: ActionContext, office: str) -> str: ...
    """

    role: str | None = None
    """The role that the reviewer needs, who then cannot be the session's owner. None asks the owner."""
    expires: timedelta = timedelta(days=1)
    """How long after it was requested the approval expires, if it has not been used."""
    when: Callable[..., bool] | None = None
    """A sync function, called as `when(ctx, **args)`, that returns False if no approval is needed."""
    editable: Sequence[str] = ()
    """The names of the arguments that a reviewer may correct, or set bounds on."""
    summary: Callable[..., str] | None = None
    """A sync function of some of the effect's arguments, which returns the exact words of the request."""
    count: int = 1
    """How many different people with the `role` must approve. One rejection ends the request."""
    in_chat: bool = False
    """Whether the owner may answer in words, as well as through `Engine.decide`. It excludes a `role`."""


class DeclaredFunction(Generic[P, R]):
    """The base of tools, effects and jobs: an author's function, with the options of its decorator."""

    kind: ClassVar[str]
    schema: Mapping[str, Any] | None = None
    description: str | None = None
    when: Callable[[Any], object] | None = None

    def __init__(self, fn: Callable[..., R], name: str | None = None) -> None:
        functools.update_wrapper(self, fn, updated=())
        # The function's attributes stay readable, but must not be mistaken for a decorator's options.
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
        """The function's arguments and result, as a model is told of them and as they are validated."""
        if self.schema is None:
            return Signature(self.fn, self.name, self.description)
        return SchemaSignature(self.fn, self.name, self.description, self.schema)

    def keeps_guards_of(self, other: "DeclaredFunction[..., Any]") -> bool:
        """Say whether this may stand in for `other`. A tool has no approval or checks to lose, so it may."""
        return True


class Tool(DeclaredFunction[P, R]):
    """A function that runs inside a turn, as `@step.tool` or `@flow.tool` returns it.

    A turn may run again, so a tool only reads the outside world. A model calls it by name, and flow code with
    `ctx.call`. It can still be called as a plain function, as in a unit test. In an annotation, `Tool[P, R]`
    gives its parameters after `ctx` and its return type.
    """

    kind = "tool"
    pure = False
    visible = False


class ActionDefinition(DeclaredFunction[P, R], Generic[P, R, Ctx]):
    """The base of effects and jobs. A turn only proposes one, and it runs after the turn commits."""

    kind: ClassVar[Literal["effect", "job"]]
    approval: Approval | None = None
    depends_on: Callable[[Any], Any] | None = None
    exclusive: bool | Callable[..., Any] = False
    timeout: timedelta
    outcome_hook: OutcomeHook[Any] | None = None
    checkers: Sequence[Callable[..., Any]] = ()
    reconciler: Callable[..., Any] | None = None
    validators: Sequence[Callable[..., Any]] = ()
    source: Source | None = None

    def __init__(self, fn: Callable[..., R], name: str | None = None) -> None:
        super().__init__(fn, name)
        if isinstance(fn, ActionDefinition):
            self.outcome_hook, self.checkers, self.reconciler, self.validators = fn.hooks

    @property
    def hooks(self) -> tuple[Any, Any, Any, Any]:
        """The `on_outcome`, the checks, the `reconcile` and the validators that have been declared so far."""
        return self.outcome_hook, self.checkers, self.reconciler, self.validators

    def keeps_guards_of(self, other: DeclaredFunction[..., Any]) -> bool:
        """Say whether this has each check and validator of `other`, and an approval if `other` has one."""
        if not isinstance(other, ActionDefinition):
            return True
        has_approval, own = (
            self.approval is not None or other.approval is None,
            (*self.checkers, *self.validators),
        )
        return has_approval and all(guard in own for guard in (*other.checkers, *other.validators))

    def __call__(self, ctx: Any, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call the function as it was written, as in a unit test. Raises `FlowError` inside a turn."""
        # Only a turn's context can propose. There, a plain call would have no approval, claim or record.
        if hasattr(type(ctx), "propose"):
            raise FlowError(
                f'A turn cannot call {self.kind} "{self.name}". Use ctx.propose({self.name}, ...).'
            )
        return self.fn(ctx, *args, **kwargs)

    @overload
    def on_outcome(self: "ActionDefinition[P, Awaitable[T]]", hook: OutcomeHook[T]) -> OutcomeHook[Any]: ...
    @overload
    def on_outcome(self: "ActionDefinition[P, T]", hook: OutcomeHook[T]) -> OutcomeHook[Any]: ...
    def on_outcome(self, hook: OutcomeHook[Any]) -> OutcomeHook[Any]:
        """Declare the hook that is told how each action of this effect or job ended.

        The hook is flow code, and runs in a turn of its own. It takes `ctx` and the `Outcome`. If it returns
        no route, the step's model is told the outcome and answers.

            @book.on_outcome
            def tell(ctx: Context, outcome: Outcome[str]) -> Route | None:
                return say(f"Booked: {outcome.result}") if outcome.status == "succeeded" else None
        """
        warn_if_replaced(self.outcome_hook, hook, f'The `on_outcome` of {self.kind} "{self.name}"')
        self.outcome_hook = hook
        return hook

    def exclusive_key(self, args: Mapping[str, Any]) -> Any:
        """Return the key that no two open actions may share, or None if this is not `exclusive`."""
        if isinstance(self.exclusive, bool):
            return [] if self.exclusive else None
        return [call_with_wanted(self.exclusive, f'The `exclusive` of "{self.name}"', args)]

    def validate(
        self, fn: Callable[Concatenate[Ctx, P], bool | None]
    ) -> Callable[Concatenate[Ctx, ...], bool | None]:
        """Declare a function that may refuse a proposal, before anything of it is recorded.

        It is sync flow code that only reads. It takes `ctx` and the typed arguments, and refuses by raising
        `Retry` or returning False. It runs at every proposal: a model's, your code's, and a reviewer's
        correction. Several run in the order declared.

            @cancel_order.validate
            def is_theirs(ctx: Context[Case], order_id: str) -> None:
                if order_id not in ctx.state.orders:
                    raise Retry("This customer has no such order.")
        """
        self.validators = (*self.validators, fn)
        return fn


# A job has no `Ctx`: with an `Any` among its type arguments, mypy would lose the type of `ctx.result_of`.
class Job(ActionDefinition[P, R]):
    """Slow reading that runs in the background, as `@step.job` or `@flow.job` returns it.

    It may run more than once, so it must not change the outside world. Start it with `ctx.propose`, or offer
    it to a model, and read its result with `ctx.result_of` or in `on_outcome`. In an annotation, `Job[P, R]`
    gives its parameters after `ctx` and its return type.
    """

    kind = "job"


class Effect(ActionDefinition[P, R, Ctx]):
    """A function that changes the outside world, as `@step.effect` or `@flow.effect` returns it.

    A turn only proposes it. After the turn commits, one process claims the action with a further commit, and
    then calls the function. It is called at most once, unless it is `idempotent`. In an annotation,
    `Effect[P, R]` gives its parameters after `ctx` and its return type.
    """

    kind = "effect"
    idempotent = False
    declares_dependency = False

    def __call__(self, ctx: Any, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call the function as written. Raises `FlowError` if that would skip an approval or a claim."""
        role, name = getattr(ctx, "__dict__", {}).get("running", (None, None))
        # One effect may use another as a plain function, under its own claim, if that skips no approval.
        inside_effect = role == "effect" and (self.approval is None or name == self.name)
        safe_repeat = role == "reconcile" and name == self.name and self.idempotent
        if role and not (inside_effect or safe_repeat):
            raise FlowError(
                f'The {role} "{name}" cannot call effect "{self.name}", which would run with no approval, '
                "claim or record of its own. Propose it from on_outcome."
            )
        return super().__call__(ctx, *args, **kwargs)

    def check(self, fn: F) -> F:
        """Declare a function that decides, just before the claim, whether the effect may still run.

        It takes an `ActionContext` and the effect's arguments, and may read the outside world. It blocks the
        action by raising `EffectFailed` or returning False. After any other exception it is tried again
        later, and the fifth blocks the action. Several checks run in the order declared, and each must pass.
        """
        self.checkers = (*self.checkers, fn)
        return fn

    def reconcile(self, fn: F) -> F:
        """Declare the function that finds out what happened when the effect's outcome is unknown.

        It takes an `ActionContext` and the effect's arguments, and returns the effect's result if the effect
        happened. It raises `EffectFailed` only if the effect can no longer happen: "not found" is not enough,
        because the request may still be on its way. After any other exception, `Engine.work` asks again
        later.
        """
        warn_if_replaced(self.reconciler, fn, f'The `reconcile` of effect "{self.name}"')
        self.reconciler = fn
        return fn
