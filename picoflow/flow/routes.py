"""Routes: the return values that move a conversation, and `Retry`."""

from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from pydantic_core import core_schema

from picoflow.errors import FlowError


class Named(Protocol):
    @property
    def name(self) -> str: ...


@dataclass(frozen=True)
class Route:
    """Where the conversation goes next. Make one with `goto`, `say` or `finish`, and return it."""

    kind: Literal["goto", "say", "finish"]
    step: str | None = None
    text: str = ""
    data: Any = None
    """For `goto`, its result."""
    target: Named | str | None = field(default=None, compare=False, repr=False, kw_only=True)
    """The step as the author gave it. Its name alone would not show that it belongs to another flow."""

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> core_schema.CoreSchema:
        # So that data is never read as a Route when a tool returns `Route | something`.
        return core_schema.is_instance_schema(cls)


def goto(step: Named | str, result: Any = None) -> Route:
    """Move to a step and carry on in this turn. Its model is shown `result`."""
    return Route("goto", _name(step), data=result, target=step)


def say(text: str, data: Any = None, goto: Named | str | None = None) -> Route:
    """Answer with exactly this, and ask no model. The next message goes to `goto`, if it is given."""
    return Route("say", None if goto is None else _name(goto), text, data, target=goto)


def finish(text: str = "", data: Any = None) -> Route:
    """Answer with exactly this, and complete the session. Open actions carry on."""
    return Route("finish", None, text, data)


def _name(step: Named | str) -> str:
    if not isinstance(step, str) and not hasattr(step, "name"):
        raise FlowError(f"A route leads to a step or to the name of one, not to a {type(step).__name__}.")
    return step if isinstance(step, str) else step.name


class Retry(Exception):
    """Raised in a tool or in `on_reply`: the model is shown the message, and tries again."""
