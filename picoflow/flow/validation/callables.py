"""Validates that the engine can call an author's callable in the way that its role requires."""

import contextlib
import inspect
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

from picoflow.errors import FlowError
from picoflow.flow.callables import bound_keywords, layers_of, name_of, signature_of
from picoflow.flow.functions import ActionDefinition, DeclaredFunction
from picoflow.flow.step import Step


def validate_hook(fn: Any, what: str, takes: Sequence[str], **allowed: bool) -> None:
    """Validate flow code that is called with the positional arguments named in `takes`.

    `allowed` holds the keyword arguments of `validate_kind`.
    """
    validate_kind(fn, what, **allowed)
    refuse_action(fn, what)
    validate_arguments(fn.logic if isinstance(fn, Step) else fn, what, takes)


def validate_kind(
    fn: Any, what: str, *, sync: bool = False, cache: bool = True, allow_class: bool = False
) -> None:
    """Refuse a callable whose body would not run when it is called, such as a generator.

    Args:
        what: The words that name the callable in the error.
        sync: The engine cannot await the result, so an async function is refused.
        cache: The arguments can be hashed, so `functools.lru_cache` is allowed.
        allow_class: Only the result matters, so a class such as `dict` is allowed.
    """
    if isinstance(fn, Step):
        if fn.logic is None:
            raise FlowError(f'{what} is the step "{fn.name}". Pass a function, which may return goto(...).')
        fn = fn.logic
    if not callable(fn):
        raise FlowError(f"{what} must be a function, and is a {type(fn).__name__}.")
    called, what = _first_called(fn), _with_name(fn, what)
    if inspect.isclass(called) and not allow_class:
        raise FlowError(f"{what} is a class. Pass a function, or an instance that has __call__.")
    if inspect.isgeneratorfunction(called) or inspect.isasyncgenfunction(called):
        raise FlowError(f"{what} is a generator, so a call would not run its body. Use return, not yield.")
    if _makes_context_manager(called):
        raise FlowError(f"{what} is a context manager, so a call would not run its body. Use a function.")
    if sync and inspect.iscoroutinefunction(called):
        raise FlowError(f"{what} is async, and is never awaited. Use a plain def.")
    if not cache and is_cached(fn):
        raise FlowError(f"{what} is cached, and its arguments cannot be hashed. Cache a function it calls.")


def is_cached(fn: Any) -> bool:
    return any(map(_is_lru_cache, layers_of(fn)))


def _is_lru_cache(layer: Any) -> bool:
    return type(layer).__module__ == "functools" and hasattr(layer, "cache_info")


def refuse_action(fn: Any, what: str, kind: type[ActionDefinition[..., Any]] = ActionDefinition) -> None:
    """Refuse an effect or a job in place of a function: it would run with no approval, claim or record."""
    for layer in layers_of(fn):
        if isinstance(layer, kind):
            raise FlowError(f'{what} is the {layer.kind} "{layer.name}", which only ctx.propose may start.')


def validate_arguments(fn: Any, what: str, takes: Sequence[str]) -> None:
    """Refuse a callable that cannot be called with these one to three positional arguments."""
    if problem := _why_call_would_fail(fn, len(takes), (), may_inject=True):
        count = ("one argument", "two arguments", "three arguments")[len(takes) - 1]
        raise FlowError(f"{_with_name(fn, what)} must take {count} ({', '.join(takes)}): {problem}.")


def validate_keywords(fn: Any, what: str, of: str, names: Collection[str], *, positional: int = 1) -> None:
    """Refuse a callable that cannot be called with `ctx` and these arguments of the function named `of`."""
    if overridden := sorted(bound_keywords(fn).intersection(names)):
        raise FlowError(
            f'{_with_name(fn, what)} binds "{overridden[0]}", which "{of}" would override. Rename it.'
        )
    if problem := _why_call_would_fail(fn, positional, names, may_inject=False):
        given = ", ".join([*["ctx"] * positional, *names])
        raise FlowError(
            f'{_with_name(fn, what)} must take the same arguments as "{of}", '
            f"and may get ({given}): {problem}."
        )


def _why_call_would_fail(fn: Any, positional: int, names: Collection[str], *, may_inject: bool) -> str | None:
    """Return the reason, or None. With `may_inject`, a decorator may supply missing arguments."""
    args, kwargs = [None] * positional, dict.fromkeys(names)
    outer, inner = signature_of(fn, follow_wrapped=False), signature_of(fn)
    try:
        if outer:
            outer.bind(*args, **kwargs)
        if inner and (outer is None or _is_variadic(outer)):
            (inner.bind_partial if may_inject and outer else inner.bind)(*args, **kwargs)
    except TypeError as error:
        return str(error)
    return None


def _is_variadic(signature: inspect.Signature) -> bool:
    return any(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in signature.parameters.values())


def _first_called(fn: Any) -> Any:
    """Return the first function that a call enters. We cannot see what a decorator does after that."""
    for layer in layers_of(fn):
        if inspect.isfunction(layer) or inspect.isclass(layer):
            return layer
        passes_on = (
            isinstance(layer, partial | DeclaredFunction) or inspect.ismethod(layer) or _is_lru_cache(layer)
        )
        if not passes_on and hasattr(layer, "__wrapped__"):
            return type(layer).__call__
    return fn


def _makes_context_manager(fn: Any) -> bool:
    """Recognise contextlib's two decorators, which each return a function named "helper" in its source."""
    return inspect.isfunction(fn) and fn.__globals__ is vars(contextlib) and fn.__code__.co_name == "helper"


def _with_name(fn: Any, what: str) -> str:
    name = name_of(fn)
    return what if name == "<lambda>" or f'"{name}"' in what else f'{what} ("{name}")'
