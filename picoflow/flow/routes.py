"""Routes: the return values that move a conversation, and `Retry`."""

from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from pydantic_core import core_schema

from picoflow.document.json_values import check_name
from picoflow.errors import FlowError


class Named(Protocol):
    """A step, as far as a route needs to know it. `Step` itself cannot be imported here without a cycle."""

    @property
    def name(self) -> str: ...


@dataclass(frozen=True)
class Route:
    """Where the conversation goes next. Make one with `goto`, `say`, `finish` or `hand_over`."""

    kind: Literal["goto", "say", "finish", "hand_over"]
    """The name of the function that made the route."""
    step: str | None = None
    """The name of the step to move to, if there is one."""
    text: str = ""
    """What to say to the user."""
    data: Any = None
    """The `data` of `say` or `finish`, or the `result` of `goto`."""
    target: Named | str | None = field(default=None, compare=False, repr=False, kw_only=True)
    """The step as the author gave it. Its name alone would not show that it belongs to another flow."""
    role: str | None = field(default=None, repr=False, kw_only=True)
    """For `hand_over`, the role of the person who is asked for."""
    _scope: Any = field(default=None, compare=False, repr=False, kw_only=True)
    """The engine's note of which flow gave the route, where that may not be the one that has the step."""

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> core_schema.CoreSchema:
        # Only an instance is accepted, or a tool that returns `Route | dict` could have data read as a route.
        return core_schema.is_instance_schema(cls)


def goto(step: Named | str, result: Any = None) -> Route:
    """Return a route that moves to another step, and runs that step in the same turn.

    Args:
        step: A step of this flow, or its name.
        result: A value that the new step's model is shown, such as what a tool found.

    Raises:
        FlowError: `step` is neither a step nor a name.
    """
    return Route("goto", _name(step), data=result, target=step)


def say(text: str, data: Any = None, goto: Named | str | None = None) -> Route:
    """Return a route that answers the user and ends the turn, with no further model call.

    Args:
        text: The exact words of the answer.
        data: A value for the application, which gets it as JSON in `Reply.data`.
        goto: The step that gets the next message, or its name. By default the session stays where it is.

    Raises:
        FlowError: `goto` is neither a step nor a name.
    """
    return Route("say", None if goto is None else _name(goto), text, data, target=goto)


def finish(text: str = "", data: Any = None) -> Route:
    """Return a route that answers the user and completes the session or the sub-flow. Open actions carry on.

    Args:
        text: The exact words of the answer.
        data: A value for the application, which gets it as JSON in `Reply.data`. A sub-flow's goes to
            `on_finish` instead.
    """
    return Route("finish", None, text, data)


def hand_over(text: str = "", *, role: str = "agent") -> Route:
    """Return a route that answers the user, and then leaves the session to a person until `Engine.hand_back`.

    Args:
        text: The exact words of the answer.
        role: The role that a person needs to take the session with `Engine.take_over`.

    Raises:
        InvalidInput: `role` is not a short string.
    """
    return Route("hand_over", None, text, role=check_name(role, "The role of hand_over"))


def _name(step: Named | str) -> str:
    if not isinstance(step, str) and not hasattr(step, "name"):
        raise FlowError(f"A route leads to a step or to the name of one, not to a {type(step).__name__}.")
    return step if isinstance(step, str) else step.name


class Retry(Exception):
    """Raise this from a tool or a guard to show the model the message and let it try again.

    raise Retry("A stay is at least one night.")
    """
