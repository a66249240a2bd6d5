"""What an author's functions are given: `Context` inside a turn, `ActionContext` after it."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Generic, Literal, ParamSpec, Protocol, overload

from pydantic import BaseModel
from typing_extensions import TypeVar

from picoflow.document.actions import Action, ApprovalRequest
from picoflow.document.json_values import replace_surrogates, to_json_value
from picoflow.document.records import Attachment, Level, Message
from picoflow.errors import InvalidInput
from picoflow.flow.functions import ActionDefinition, Job, Tool
from picoflow.models.protocol import Identity

P = ParamSpec("P")
T = TypeVar("T")
U = TypeVar("U")
V = TypeVar("V")
State = TypeVar("State", bound=BaseModel, default=Any, covariant=True)
Deps = TypeVar("Deps", default=Any, covariant=True)
Profile = TypeVar("Profile", default=Any, covariant=True)
Own = TypeVar("Own", covariant=True)
Output = TypeVar("Output", covariant=True)


class StepOf(Protocol[Own, Output]):
    """A step, as type checkers need to know it here: by the types of its own state and of its output."""

    @property
    def name(self) -> str: ...
    @property
    def state(self) -> type[Own] | None: ...
    def _output_type(self) -> Output: ...


class Log:
    """`ctx.log`, which adds entries to the `logs` of the session's document.

    Each method takes a message, and keyword arguments that are stored with it as JSON. A value that JSON
    cannot hold raises nothing: the reason is stored in its place.

        ctx.log.info("Searched.", city=city, found=len(hotels))
    """

    def __init__(self, keep: Callable[[Level, str, Any], None]) -> None:
        self._keep = keep

    def _write(self, level: Level, message: str, data: dict[str, Any]) -> None:
        for name, value in data.items():
            try:
                data[name] = to_json_value(value, name)
            except InvalidInput as error:
                # If this raised inside an effect that had done its work, the action would become "unknown".
                data[name] = str(error)
        self._keep(level, replace_surrogates(str(message)), data or None)

    def verbose(self, message: str, /, **data: Any) -> None:
        """Log `message` at the level "verbose", with `data` as JSON."""
        self._write("verbose", message, data)

    def debug(self, message: str, /, **data: Any) -> None:
        """Log `message` at the level "debug", with `data` as JSON."""
        self._write("debug", message, data)

    def info(self, message: str, /, **data: Any) -> None:
        """Log `message` at the level "info", with `data` as JSON."""
        self._write("info", message, data)

    def warning(self, message: str, /, **data: Any) -> None:
        """Log `message` at the level "warning", with `data` as JSON."""
        self._write("warning", message, data)

    def error(self, message: str, /, **data: Any) -> None:
        """Log `message` at the level "error", with `data` as JSON."""
        self._write("error", message, data)


class MemoryView(Protocol):
    """`ctx.memory`: the current step's message history, as its model is shown it.

    In an ordinary tool or a nested step it can only be read: `note` and `clear` raise `FlowError`.
    """

    @property
    def messages(self) -> Sequence[Message]:
        """The messages that are inside the memory's window, oldest first."""

    @property
    def summary(self) -> str | None:
        """The summary of the messages that have left the window, or None if there is none."""

    def note(self, text: str) -> None:
        """Add `text` as a notice, which the model is shown and the user is not."""

    def clear(self) -> None:
        """Stop showing the model the messages from before this turn. They stay in the document."""


class Context(Protocol[State, Deps, Profile]):
    """The `ctx` that prompts, hooks, logic steps and tools are given: their view of the current turn.

    Annotate it as `Context[State]`, `Context[State, Deps]` or `Context[State, Deps, Profile]` to type
    `ctx.state`, `ctx.deps` and `ctx.profile`.

    Prompts, hooks, logic steps and pure tools are *flow code*. They do no I/O, so that replay can run them
    again. Any other tool is *ordinary*: it has `deps`, and cannot use `call`, `run` or `gather`. A context
    that is used after its turn has ended, or after its ordinary tool has returned, raises `FlowError`.
    """

    @property
    def state(self) -> State:
        """The flow's state. Assign to its fields, and the changes are saved if the turn commits."""

    @property
    def deps(self) -> Deps:
        """The application's clients and connections. In flow code, reading this raises `FlowError`."""

    @property
    def profile(self) -> Profile:
        """What all the owner's sessions share. Assign to its fields, which are saved if the turn commits.

        Raises:
            FlowError: The flow declares no `profile`, or the session has no owner.
        """

    @property
    def session_id(self) -> str:
        """The id of this session."""

    @property
    def owner(self) -> str | None:
        """The id of the user whose session this is, if one was given when it was created."""

    @property
    def tenant(self) -> str | None:
        """The owner's organisation, if one was given when the session was created."""

    @property
    def context(self) -> Mapping[str, Any]:
        """The JSON that the application passed as `context=` when the session was created. It is frozen."""

    @property
    def step(self) -> str:
        """The name of the step that is running, which may be a nested one."""

    @property
    def message(self) -> str | None:
        """The user's message, or None if none began this turn. In a nested step, it is the input as text."""

    @property
    def attachments(self) -> Sequence[Attachment]:
        """The images and files that came with the message."""

    @property
    def actions(self) -> Sequence[Action]:
        """Copies of the records of the session's effects and jobs, oldest first."""

    @property
    def approvals(self) -> Sequence[ApprovalRequest]:
        """Copies of the approvals that wait for a decision, oldest first."""

    @property
    def memory(self) -> MemoryView:
        """The current step's message history."""

    @property
    def log(self) -> Log:
        """The session's log, which is kept in its document."""

    def state_of(self, step: StepOf[T, Any]) -> T:
        """Return the state that `step` declared with `state=`. Changes to it are saved with the turn.

        Raises:
            FlowError: The step is not in this flow, or declared no state.
        """

    def now(self) -> datetime:
        """Return the engine's time. Use it in place of `datetime.now`, so that replay can repeat it."""

    def new_id(self) -> str:
        """Return a random id. Use it in place of `uuid4`, so that replay can repeat it."""

    @overload
    async def call(self, tool: Tool[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs) -> T: ...
    @overload
    async def call(self, tool: Tool[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T: ...
    async def call(self, tool: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Run `tool` from flow code with these arguments, record the call, and return its result.

        The result is converted to JSON and back to the tool's return type, so that a live run and a replay
        get the same value.

            hotels = await ctx.call(search, city="Lisbon")

        Raises:
            FlowError: `tool` is not a tool, the caller is an ordinary tool, or the result is not of the
                declared type.
            InvalidInput: The arguments do not fit the tool.
            LimitExceeded: The result is over `Limits.result_bytes`.
        """

    def propose(self, action: ActionDefinition[P, Any], /, *args: P.args, **kwargs: P.kwargs) -> Action:
        """Ask for the effect or job `action` to be run with these arguments after the turn commits.

        It returns a copy of the action's record. Proposing what is already open returns that action.

        Raises:
            Retry: A `validate` refused it, or it is `exclusive` and a rival is running or unknown.
            FlowError: `action` is not an effect or a job of this flow, or the caller is nested or gathered.
            InvalidInput: The arguments do not fit the function.
            LimitExceeded: The message or event has already led to `Limits.actions` actions.
        """

    @overload
    def result_of(self, job: Job[..., Awaitable[T]]) -> T | None: ...
    @overload
    def result_of(self, job: Job[..., T]) -> T | None: ...
    def result_of(self, job: Any) -> Any:
        """Return the latest result of `job`, or None if it has none or its `depends_on` has since changed.

        Raises:
            FlowError: The job is not in this flow.
            LimitExceeded: The result could not be stored whole.
        """

    def decide(self, approval_id: str, decision: Literal["approve", "reject"]) -> None:
        """Record the user's message as the owner's answer to an approval that is `in_chat`.

        Raises:
            StaleDecision: The approval is not pending, or its summary was not the last thing said when the
                message arrived. If you catch this, the reply ends with the summary again.
            NotAuthorized: The approval is not `in_chat`, or no message of the user's began this turn.
            FlowError: The caller is an ordinary tool, or is nested or gathered.
        """

    def emit(self, data: Any) -> None:
        """Show the user a card, which is any JSON but null, without ending the turn. No model sees it.

        Raises:
            InvalidInput: `data` is None, or JSON cannot hold it.
            LimitExceeded: It is over `Limits.result_bytes`.
        """

    def schedule(
        self,
        event: str,
        *,
        after: timedelta | None = None,
        at: datetime | None = None,
        data: Any = None,
        key: str | None = None,
        unless_user_writes: bool = False,
    ) -> None:
        """Set a timer. When it is due, `Engine.work` gives `event` to the flow's `on_event`, in a turn.

            ctx.schedule("nudge", after=timedelta(minutes=10), unless_user_writes=True)

        Args:
            event: The name that this flow gave to `@flow.on_event`.
            after: How long after the start of this turn it is due. Give either this or `at`.
            at: When it is due, with a time zone.
            data: What the hook gets. It is validated against the hook's annotation now.
            key: A timer with the same key is replaced. The default is the event's name.
            unless_user_writes: True removes the timer at the user's next message.

        Raises:
            FlowError: The flow has no such event, or the caller is nested or gathered.
            InvalidInput: The time or the data cannot be used.
            LimitExceeded: The data is over `Limits.result_bytes`, or the session has 100 timers.
        """

    def unschedule(self, key: str) -> None:
        """Remove the timer with this key, if there is one."""

    def cancel(self, reason: str) -> None:
        """Withdraw every action that is not yet claimed, and every unused approval, and record `reason`.

        Raises:
            FlowError: The caller is nested or gathered.
        """

    async def run(self, step: StepOf[Any, T], input: Any = None) -> T:
        """Run `step` as a nested step, without moving the conversation to it, and return its output.

        The step is shown `input`, or else the user's message, and no history unless it names a memory. It may
        change its own state, but cannot route, propose or change any other state.

        Raises:
            FlowError: The step is not in this flow or breaks those rules, or the caller is an ordinary tool.
            LimitExceeded: Steps are nested more than `Limits.nesting` deep.
        """

    @overload
    async def gather(self, a: Awaitable[T], b: Awaitable[U], /) -> tuple[T, U]: ...
    @overload
    async def gather(self, a: Awaitable[T], b: Awaitable[U], c: Awaitable[V], /) -> tuple[T, U, V]: ...
    @overload
    async def gather(self, *children: Awaitable[T]) -> tuple[T, ...]: ...
    @overload
    async def gather(
        self, *children: Awaitable[T], return_exceptions: Literal[True]
    ) -> tuple[T | Exception, ...]: ...
    async def gather(self, *children: Any, return_exceptions: bool = False) -> Any:
        """Await several `ctx.run` or `ctx.call` calls at once, and return their results in the order given.

        At most `Limits.parallel` run at a time, and each runs to its end. Then the first failure in that
        order is raised. With `return_exceptions`, each failure is returned in place of its result. Only flow
        code may use this.

            urgent, angry = await ctx.gather(ctx.run(is_urgent), ctx.run(is_angry))
        """


@dataclass(frozen=True, kw_only=True)
class ActionContext(Identity, Generic[Deps]):
    """The `ctx` that an effect, a job, a `check` or a `reconcile` is given.

    It has the session's `Identity` and none of its state, so that an effect acts only on the arguments that
    were approved. Annotate it as `ActionContext[Deps]` to type `ctx.deps`.
    """

    deps: Deps
    """The application's clients and connections."""
    action_id: str
    """The id of the action that is being run."""
    idempotency_key: str
    """A random key that is the same for every attempt at this action. Pass it to the service you call."""
    log: Log
    """The session's log, which is kept in its document."""


@dataclass(frozen=True, kw_only=True)
class RunningContext(ActionContext[Any]):
    """The `ActionContext` that the engine makes. An effect reads it to refuse an unsafe direct call."""

    running: tuple[str, str]
    """The role of the running function ("effect", "job", "check" or "reconcile"), and its action's name."""
