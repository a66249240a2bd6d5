"""Exceptions in a replay: wording one for a report, and rebuilding a recorded one for flow code to catch."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic import ValidationError
from pydantic_core import PydanticCustomError

from picoflow.document.failure import DETAIL_MARK, Failure, message_of
from picoflow.errors import PicoflowError


def error_text(error: Exception) -> str:
    """Return an exception as one sentence of a report. picoflow's own errors need no class name."""
    return str(error) if isinstance(error, PicoflowError) else f"{type(error).__name__}: {message_of(error)}"


def rebuild(failure: Failure, attributes: Mapping[str, Any] | None = None) -> Exception:
    """Return an exception with the recorded name and message, and these `attributes`.

    The record holds only the name of its class, so the new one derives from every loaded class of that name.
    Nothing is imported, and none of the application's constructors run.
    """
    kinds = _classes_named(failure.type)
    if ValidationError in kinds:  # It cannot be subclassed.
        cause = PydanticCustomError("recorded", "{message}", {"message": failure.message})
        return ValidationError.from_exception_data("the record", [{"type": cause, "input": None}])
    message, _, detail = failure.message.partition(DETAIL_MARK) if failure.code else (failure.message, "", "")
    members = {name: value for name, value in (attributes or {}).items() if not name.startswith("_")}
    args = tuple(members.pop("args", [message]))
    members["__str__"] = lambda self: message
    members |= {"__module__": __name__, **({"detail": detail} if failure.code else {})}
    for bases in (tuple(reversed(kinds)), *((kind,) for kind in kinds)):
        with suppress(TypeError):  # Some classes cannot be combined, or subclassed at all.
            return _instance(type(failure.type, bases or (Exception,), members), args)
    return _instance(type(failure.type, (Exception,), members), args)


def _classes_named(name: str) -> list[type[Exception]]:
    kinds: list[type[Exception]] = [Exception]
    for kind in kinds:  # The list grows as it is read, down the tree of classes.
        kinds += type.__subclasses__(kind)
    return [kind for kind in dict.fromkeys(kinds) if kind.__name__ == name and kind.__module__ != __name__]


def _instance(kind: type[Exception], args: tuple[Any, ...]) -> Exception:
    """Make an instance of `kind` without running any constructor but a built-in one."""
    if issubclass(kind, ExceptionGroup):
        return ExceptionGroup.__new__(kind, str(args[0]), [Exception(*args)])
    built_in: Any = next(base for base in kind.__mro__ if base.__module__ == "builtins")
    instance: Exception = built_in.__new__(kind)
    instance.args = args
    return instance
