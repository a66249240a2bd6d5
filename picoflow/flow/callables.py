"""Reading an author's callable: its parameters, its annotations and its docstring."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, get_type_hints

from picoflow.errors import FlowError


@dataclass(frozen=True)
class Inspected:
    """What a tool, an effect, a job or an event's hook says about itself."""

    parameters: list[inspect.Parameter]
    """The parameters after `ctx`."""
    returns: Any
    """The return annotation, as it was written."""
    description: str
    notes: dict[str, str | None]
    """What the docstring says of each argument."""
    scope: dict[str, Any]
    """The names that annotations written as text may use."""

    def resolve(self, annotation: Any) -> Any:
        """The type that an annotation stands for. Raises `NameError` if it names something unknown."""
        if annotation is inspect.Parameter.empty:
            return Any
        holder = SimpleNamespace(__annotations__={"it": annotation})
        return get_type_hints(holder, self.scope, include_extras=True)["it"]


def inspect_callable(fn: Callable[..., Any], name: str) -> Inspected:
    import docstring_parser

    signature = inspect.signature(fn)
    parameters = list(signature.parameters.values())
    if not parameters or not _may_be_context(parameters[0]):
        raise FlowError(f'"{name}" must take the context first: def {name}(ctx, ...).')
    doc = docstring_parser.parse(inspect.getdoc(fn) or "")
    return Inspected(
        parameters=parameters[1:],
        returns=signature.return_annotation,
        description="\n\n".join(filter(None, (doc.short_description, doc.long_description))),
        notes={each.arg_name: each.description for each in doc.params},
        scope=getattr(inspect.unwrap(fn), "__globals__", {}),
    )


def names_context(name: str) -> bool:
    return name.strip("_") in ("ctx", "context", "")


def _may_be_context(parameter: inspect.Parameter) -> bool:
    named_so = names_context(parameter.name)
    return named_so or parameter.annotation is parameter.empty or "Context" in str(parameter.annotation)
