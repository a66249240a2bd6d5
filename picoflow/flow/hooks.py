"""The types of the four hooks that cover a whole flow, and the lists in which a flow keeps them."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel
from typing_extensions import TypeVar

from picoflow.document.records import Call
from picoflow.flow.context import Context
from picoflow.flow.routes import Route
from picoflow.models.protocol import ModelReply, ModelRequest

State = TypeVar("State", bound=BaseModel, default=Any)

NextModel = Callable[[ModelRequest], Awaitable[ModelReply]]
"""The `call_next` of an `around_model` hook."""
NextTool = Callable[[Call], Awaitable[Any]]
"""The `call_next` of an `around_tool` hook."""

TextHook = Callable[[Context[State, Any], str], str | Route | Awaitable[str | Route | None] | None]
ModelHook = Callable[[Context[State, Any], ModelRequest, NextModel], ModelReply | Awaitable[ModelReply]]
ToolHook = Callable[[Context[State, Any], Call, NextTool], object]


@dataclass(frozen=True)
class FlowHooks:
    """Each field is named after its decorator, and has the hooks in the order declared."""

    on_message: tuple[TextHook[Any], ...] = ()
    on_reply: tuple[TextHook[Any], ...] = ()
    around_model: tuple[ModelHook[Any], ...] = ()
    around_tool: tuple[ToolHook[Any], ...] = ()
