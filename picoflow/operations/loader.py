"""Finding an application by the name that a command was given. A document never names code."""

import importlib
import os
import sys
from functools import reduce
from importlib.metadata import entry_points
from typing import Any

from picoflow.engine import Engine
from picoflow.errors import InvalidInput, suggest
from picoflow.flow.flow import Flow


def load_object(name: str, folder: str | None = None) -> Any:
    """`module:attr`, where the module may also be in `folder`, by default the working one."""
    module, _, attribute = name.partition(":")
    if not module or not attribute:
        raise InvalidInput(f'"{name}" must have the form module:attribute.')
    if (folder := folder or os.getcwd()) not in sys.path:
        sys.path.insert(0, folder)
    try:
        found = importlib.import_module(module.removesuffix(".py").replace("/", "."))
    except ModuleNotFoundError as error:
        raise InvalidInput(f'"{name}" cannot be imported: {error}.') from None
    try:
        return reduce(getattr, attribute.split("."), found)
    except AttributeError:
        raise InvalidInput(
            f'Module "{module}" has no "{attribute}". {suggest(attribute, dir(found))}'
        ) from None


def bundled_flows() -> list[str]:
    return sorted(entry_points(group="picoflow.flows").names)


def load_app(name: str, folder: str | None = None) -> Flow | Engine:
    """A bundled flow's name, or `module:attr` of a `Flow` or an `Engine`."""
    if ":" in name:
        app = load_object(name, folder)
    elif name in bundled_flows():
        app = entry_points(group="picoflow.flows")[name].load()
    else:
        raise InvalidInput(
            f'"{name}" is neither module:attribute nor a bundled flow. {suggest(name, bundled_flows())}'
        )
    if not isinstance(app, Flow | Engine):
        raise InvalidInput(f'"{name}" is a {type(app).__name__}, not a Flow or an Engine.')
    return app
