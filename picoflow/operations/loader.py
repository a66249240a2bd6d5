"""Importing an application by the name that a command was given.

The name always comes from the operator. A session's document never names code to import.
"""

import importlib
import os
import sys
from collections.abc import Mapping
from functools import reduce
from importlib.metadata import entry_points
from typing import Any

from picoflow.engine import Engine
from picoflow.errors import InvalidInput, suggest
from picoflow.flow.flow import Flow


def load_object(name: str, folder: str | None = None) -> Any:
    """Import and return `module:attr`, or raise `InvalidInput`.

    The module may also be in `folder`, which by default is the working directory.
    """
    module, _, attribute = name.partition(":")
    if not module or not attribute:
        raise InvalidInput(f'"{name}" must have the form module:attribute.')
    if (folder := folder or os.getcwd()) not in sys.path:
        sys.path.insert(0, folder)
    dotted = module.removeprefix("./").removesuffix(".py").replace("/", ".")
    if not all(dotted.split(".")):
        raise InvalidInput(f'"{module}" is not a module. Run this in its folder, or put that on PYTHONPATH.')
    try:
        found = importlib.import_module(dotted)
    except ModuleNotFoundError as error:
        raise InvalidInput(f'"{name}" cannot be imported: {error}.') from None
    try:
        return reduce(getattr, attribute.split("."), found)
    except AttributeError:
        raise InvalidInput(
            f'Module "{module}" has no "{attribute}". {suggest(attribute, dir(found))}'
        ) from None


def bundled_flows() -> list[str]:
    """Return the names of the flows that installed packages offer through entry points."""
    return sorted(entry_points(group="picoflow.flows").names)


def load_app(name: str, folder: str | None = None) -> Flow | Engine:
    """Return the `Flow` or `Engine` that `name` refers to, or raise `InvalidInput`.

    The name is that of a bundled flow, or has the form `module:attr`.
    """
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


def flows_of(app: Flow | Engine) -> Mapping[str, Flow]:
    """Return an app's flows by their names."""
    return app.flows if isinstance(app, Engine) else {app.name: app}
