"""What an author's functions are given: `Context` inside a turn, `ActionContext` after it."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Generic, Literal, ParamSpec, Protocol, overload

from pydantic import BaseModel
from typing_extensions import TypeVar

from picoflow.document.actions import Action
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
Own = TypeVar("Own", covariant=True)
Output = TypeVar("Output", covariant=True)


class StepOf(Protocol[Own, Output]):
    """A step, by the types of its own state and of its output."""

    @property
    def name(self) -> str: ...
    @property
    def state(self) -> type[Own] | None: ...
    @property
    def output(self) -> type[Output] | None: ...


class Log:
    """Writes to the session's `logs`. Keyword arguments are kept as JSON, or as the reason they cannot be."""

    def __init__(self, keep: Callable[[Level, str, Any], None]) -> None:
        self._keep = keep

    def _write(self, level: Level, message: str, data: dict[str, Any]) -> None:
        for name, value in data.items():
            try:
                data[name] = to_json_value(value, name)
            except InvalidInput as error:  # a log line must not turn a booking that was made into "unknown"
                data[name] = str(error)
        self._keep(level, replace_surrogates(str(message)), data or None)

    def verbose(self, message: str, /, **data: Any) -> None:
        self._write("verbose", message, data)

    def debug(self, message: str, /, **data: Any) -> None:
        self._write("debug", message, data)

    def info(self, message: str, /, **data: Any) -> None:
        self._write("info", message, data)

    def warning(self, message: str, /, **data: Any) -> None:
        self._write("warning", message, data)

    def error(self, message: str, /, **data: Any) -> None:
        self._write("error", message, data)


class MemoryView(Protocol):
    """The current step's memory, as its model is shown it. Only flow code may change it."""

    @property
    def messages(self) -> Sequence[Message]: ...
    @property
    def summary(self) -> str | None: ...

    def note(self, text: str) -> None:
        """Tell the model something that the user does not see."""

    def clear(self) -> None:
        """Show the model nothing from before this turn. Every message stays in the document."""


class Context(Protocol[State, Deps]):
    """A turn, as prompts, hooks, logic steps and tools see it. The turn implements it."""

    @property
    def state(self) -> State:
        """The flow's state. Change its fields; they are saved if the turn commits."""

    @property
    def deps(self) -> Deps:
        """The application's connections. Only an ordinary tool has them: in flow code this raises."""

    @property
    def session_id(self) -> str: ...
    @property
    def owner(self) -> str | None: ...
    @property
    def tenant(self) -> str | None: ...

    @property
    def context(self) -> Mapping[str, Any]:
        """What the application gave when the session was created."""

    @property
    def message(self) -> str | None:
        """The user's message, if one began this turn. In a nested step, its input as text."""

    @property
    def attachments(self) -> Sequence[Attachment]:
        """The images and files that came with the message."""

    @property
    def actions(self) -> Sequence[Action]:
        """Copies of the session's effects and jobs, oldest first."""

    @property
    def memory(self) -> MemoryView: ...
    @property
    def log(self) -> Log: ...

    def state_of(self, step: StepOf[T, Any]) -> T:
        """A step's own state."""

    def now(self) -> datetime:
        """The engine's clock. Replay gives the same reading."""

    def new_id(self) -> str:
        """A random id. Replay gives the same one."""

    @overload
    async def call(self, tool: Tool[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs) -> T: ...
    @overload
    async def call(self, tool: Tool[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T: ...
    async def call(self, tool: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Run a tool from flow code, and record it. The result goes through JSON and its declared type."""

    def propose(self, action: ActionDefinition[P, Any], /, *args: P.args, **kwargs: P.kwargs) -> Action:
        """Ask for an effect or a job, to run after this turn commits. Raises `Retry` if one excludes it."""

    @overload
    def result_of(self, job: Job[..., Awaitable[T]]) -> T | None: ...
    @overload
    def result_of(self, job: Job[..., T]) -> T | None: ...
    def result_of(self, job: Any) -> Any:
        """The job's latest result, or None if there is none for which its `depends_on` still holds."""

    def cancel(self, reason: str) -> None:
        """Withdraw every action that is not yet claimed, and every unused approval."""

    async def run(self, step: StepOf[Any, T], input: Any = None) -> T:
        """Run a nested step on `input`, or on the user's message, and return its output."""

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
        """Await several `run`s or `call`s at once, and return their results in the order given.

        Each runs to its end. Then the first failure in that order is raised, unless `return_exceptions`.
        """


@dataclass(frozen=True, kw_only=True)
class ActionContext(Identity, Generic[Deps]):
    """What an effect or a job has besides its arguments. No state: what was approved is all it acts on."""

    deps: Deps
    action_id: str
    idempotency_key: str
    """Random, and the same for every attempt at this action. Pass it to the vendor."""
    log: Log


@dataclass(frozen=True, kw_only=True)
class RunningContext(ActionContext[Any]):
    """The `ActionContext` that the engine makes. With it, code cannot call an effect past its safeguards."""

    running: tuple[str, str]
    """What is being called: "effect", "job", "check" or "reconcile", and the action's name."""
