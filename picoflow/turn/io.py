"""A turn's only way to models, tools, times and ids. `LiveIO` has real ones, and `ReplayIO` a record."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Protocol

from picoflow.document.records import Usage
from picoflow.flow.servers import ToolServer
from picoflow.flow.signature import Signature
from picoflow.flow.step import Step
from picoflow.models.protocol import Identity, ModelReply, ModelRequest
from picoflow.turn.typed_state import TypedState


@dataclass(frozen=True)
class ModelResult:
    """How a model call ended, after any retries and the fallback."""

    model: str
    reply_or_error: ModelReply | Exception
    usage: Usage
    retries: tuple[str, ...] = ()
    unexpected_errors: tuple[Exception, ...] = ()
    """What a model of the application's own raised, other than a `ModelError`, before the fallback was
    asked.
    """


@dataclass(frozen=True)
class ToolInvocation:
    """A call of an ordinary tool, with all that the tool could act on."""

    branch: str
    name: str
    args: dict[str, Any]
    ctx: Any
    states: TypedState
    fn: Callable[..., Any]
    values: dict[str, Any]
    """The validated arguments, which the real function `fn` takes after `ctx`."""
    signature: Signature
    by_model: bool
    """Whether a model made the call. Otherwise flow code did."""


class TurnIO(Protocol):
    """Each method is given the path of the branch that asks, so that replay can match it to the record."""

    @property
    def deps(self) -> Any: ...

    def now(self, branch: str) -> datetime: ...

    def new_id(self, branch: str) -> str: ...

    def profile(self) -> dict[str, Any]:
        """Get the fields of the owner's profile, as JSON."""

    async def call_model(
        self, branch: str, step: Step, request: ModelRequest, retract: Callable[[], None]
    ) -> ModelResult:
        """Get a model's answer. Before trying again, call `retract` to take back what was streamed."""

    async def list_tools(self, branch: str, server: ToolServer, identity: Identity) -> str:
        """Get an MCP server's listing, or raise `ToolServerUnavailable`."""

    async def call_tool(self, invocation: ToolInvocation) -> Any:
        """Get a tool's result or route, with its changes made."""
