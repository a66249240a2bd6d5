"""Routes: the return values that move a conversation, and `Retry`."""

from dataclasses import dataclass
from typing import Any, Literal, Protocol

from pydantic_core import core_schema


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

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> core_schema.CoreSchema:
        # So that data is never read as a Route when a tool returns `Route | something`.
        return core_schema.is_instance_schema(cls)


def goto(step: Named | str, result: Any = None) -> Route:
    """Move to a step and carry on in this turn. Its model is shown `result`."""
    return Route("goto", _name(step), data=result)


def say(text: str, data: Any = None, goto: Named | str | None = None) -> Route:
    """Answer with exactly this, and ask no model. The next message goes to `goto`, if it is given."""
    return Route("say", None if goto is None else _name(goto), text, data)


def finish(text: str = "", data: Any = None) -> Route:
    """Answer with exactly this, and complete the session. Open actions carry on."""
    return Route("finish", None, text, data)


def _name(step: Named | str) -> str:
    return step if isinstance(step, str) else step.name


class Retry(Exception):
    """Raised in a tool or in `on_reply`: the model is shown the message, and tries again."""
