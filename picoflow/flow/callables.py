"""Reads the name, parameters and docstring of an author's callable, through partials and decorators."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any, get_type_hints

from picoflow.errors import FlowError
from picoflow.flow.docstrings import split_docstring


@dataclass(frozen=True)
class Inspected:
    """The parameters, return type and documentation of a tool, an effect, a job or an event's hook."""

    parameters: list[inspect.Parameter]
    """The parameters after `ctx`, without those that a partial has bound."""
    returns: Any
    """The return annotation, as it was written."""
    description: str
    """The docstring, without the parts that are in `notes`."""
    notes: dict[str, str]
    """What the docstring says of each argument."""
    scope: dict[str, Any]
    """The names that annotations written as text may use."""

    def resolve(self, annotation: Any) -> Any:
        """The type that an annotation stands for. Raises `NameError` if it names something unknown."""
        if annotation is inspect.Parameter.empty:
            return Any
        holder = SimpleNamespace(__annotations__={"it": annotation})
        try:
            return get_type_hints(holder, self.scope, include_extras=True)["it"]
        except (AttributeError, SyntaxError, TypeError) as error:
            raise NameError(str(error)) from None


def inspect_callable(fn: Callable[..., Any], name: str) -> Inspected:
    """Describe `fn`. Raises `FlowError` if it has no signature, or does not take the context first."""
    signature, bound = signature_of(fn), bound_keywords(fn)
    if signature is None:
        raise FlowError(f'the arguments of "{name}" cannot be read. Call it from a function of your own.')
    parameters = [each for each in signature.parameters.values() if each.name not in bound]
    if not _takes_context_first(parameters) or _binds_context(fn):
        raise FlowError(f'"{name}" must take the context first: def {name}(ctx, ...).')
    description, notes = split_docstring(docstring_of(fn), parameters[1:], {parameters[0].name, *bound})
    return Inspected(
        parameters=parameters[1:],
        returns=signature.return_annotation,
        description=description,
        notes=notes,
        scope=getattr(layers_of(fn)[-1], "__globals__", {}),
    )


def layers_of(fn: Any) -> list[Any]:
    """List the callable and each one that it wraps, from the outermost to the author's own function."""
    layers = [fn]
    while (inner := _inner(layers[-1])) is not None and not any(inner is each for each in layers):
        layers.append(inner)
    return layers


def _inner(fn: Any) -> Any:
    if isinstance(fn, partial):
        return fn.func
    if inspect.ismethod(fn):
        return fn.__func__
    if inspect.isclass(fn) or not callable(fn):
        return None
    if hasattr(fn, "__wrapped__"):
        return fn.__wrapped__
    call = inspect.getattr_static(type(fn), "__call__")
    return fn.__call__ if inspect.isfunction(call) else None


def name_of(fn: Any) -> str:
    """Return a callable's name. A partial has its function's name, and a callable object has its class's."""
    if isinstance(name := getattr(fn, "__name__", None), str):
        return name
    return name_of(fn.func) if isinstance(fn, partial) else type(fn).__name__


def signature_of(fn: Callable[..., Any], *, follow_wrapped: bool = True) -> inspect.Signature | None:
    """Return the callable's signature, or None for a built-in that has none."""
    if follow_wrapped:
        fn = inspect.unwrap(fn, stop=_has_own_signature)
    if isinstance(fn, partial):  # After `update_wrapper`, inspect would overlook what the partial binds.
        fn = partial(fn.func, *fn.args, **fn.keywords)
    try:
        return inspect.signature(fn, follow_wrapped=follow_wrapped)
    except (TypeError, ValueError):
        return None


def _has_own_signature(fn: Any) -> bool:
    return isinstance(fn, partial) or inspect.ismethod(fn) or hasattr(fn, "__signature__")


def bound_keywords(fn: Any) -> set[str]:
    """Return the keywords that a partial has fixed. Python lets a caller override them; we must not."""
    return {name for layer in layers_of(fn) if isinstance(layer, partial) for name in layer.keywords}


def docstring_of(fn: Any) -> str:
    """Return the docstring that the author wrote, never the one that `partial` or `dataclass` supplies."""
    if isinstance(fn, partial):
        return inspect.cleandoc(vars(fn).get("__doc__") or "") or docstring_of(fn.func)
    text, inner = inspect.getdoc(fn) or "", _inner(fn)
    if hasattr(fn, "__wrapped__"):
        return docstring_of(inner) if fn.__doc__ == inner.__doc__ else text
    if inspect.isroutine(fn) or inner is None:
        return text
    of_class = "" if text.startswith(f"{type(fn).__name__}(") else text
    return "\n\n".join(filter(None, (of_class, inspect.cleandoc(inner.__doc__ or ""))))


def call_sync(fn: Callable[..., Any], what: str, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function that the engine cannot await. A decorator may have hidden that it is async."""
    result = fn(*args, **kwargs)
    if inspect.iscoroutine(result):
        result.close()
    if inspect.isawaitable(result) or inspect.isgenerator(result) or inspect.isasyncgen(result):
        raise FlowError(f"{what} is async or a generator, so its body never ran. Use a plain def and return.")
    return result


def wanted_keywords(fn: Callable[..., Any]) -> list[str] | None:
    """Return the names of the arguments that `fn` takes, or None if it takes any."""
    if (signature := signature_of(fn)) is None:
        return []
    if any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values()):
        return None
    return [name for name in signature.parameters if name not in bound_keywords(fn)]


def call_with_wanted(fn: Callable[..., Any], what: str, args: Mapping[str, Any]) -> Any:
    """Call a sync function with those of an action's arguments that it names."""
    wanted = wanted_keywords(fn)
    return call_sync(fn, what, **(args if wanted is None else {name: args.get(name) for name in wanted}))


def names_context(name: str) -> bool:
    """Say whether a parameter with this name is meant to receive the context."""
    return name.strip("_") in ("ctx", "context", "")


def _takes_context_first(parameters: list[inspect.Parameter]) -> bool:
    if not parameters:
        return False
    first = parameters[0]
    if names_context(first.name) or "Context" in str(first.annotation):
        return True
    return first.annotation is first.empty and all(each.name != "ctx" for each in parameters)


def _binds_context(fn: Any) -> bool:
    """Say whether a partial has filled the place of `ctx`, as `partial(orders, "ours")` does."""
    signature = signature_of(fn.func) if isinstance(fn, partial) else None
    return signature is not None and "ctx" in list(signature.parameters)[: len(fn.args)]
