"""The application as the sandbox holds it: its flows, and the stubs and deps that stand in for the world."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from picoflow.engine import Engine
from picoflow.errors import InvalidInput, suggest
from picoflow.flow.flow import Flow
from picoflow.flow.functions import ActionDefinition, DeclaredFunction
from picoflow.flow.validation.flows import validate_flow
from picoflow.limits import Limits
from picoflow.operations.loader import flows_of, load_app, load_object
from picoflow.replay.plan import Plan


class LoadedApp:
    """Imports all that a plan names. Raises `InvalidInput` if something is missing or does not fit."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._checked = plan, set[str]()
        self.app = load_app(plan.app, plan.folder)
        self.limits = self.app.limits if isinstance(self.app, Engine) else Limits()
        self.stubs = load_object(plan.stubs, plan.folder) if plan.stubs else {}
        self.deps = load_object(plan.deps, plan.folder) if plan.deps else None
        _check_substitutes(flows_of(self.app), self.stubs, plan.live)

    def flow(self, name: str) -> Flow:
        """Return the flow of a session, once it is known to be sound."""
        flows = flows_of(self.app)
        if name not in flows:
            raise InvalidInput(
                f'The session is of flow "{name}", and {self._plan.app} has {", ".join(flows)}.'
            )
        if name not in self._checked:
            validate_flow(flows[name], needs_model=False)
            self._checked.add(name)
        return flows[name]


def _check_substitutes(by_name: Mapping[str, Flow], stubs: Any, live: list[str]) -> None:
    """Refuse stubs and live tools that the app lacks, or that would run a real effect or job."""
    if not isinstance(stubs, Mapping):
        raise InvalidInput("--stubs must name a mapping from names to functions.")
    flows = [inner for flow in by_name.values() for inner in flow.with_inner_flows()]
    functions = [function for each in flows for function in each.functions()]
    names = {function.name for function in functions}
    for name in (*stubs, *live):
        if name not in names and name not in live and any(each.servers() for each in flows):
            continue  # It may be an MCP server's tool.
        if name not in names:
            owners = '" or "'.join(by_name)
            raise InvalidInput(f'Flow "{owners}" has nothing named "{name}". {suggest(name, names)}')
    for function in functions:  # Two flows may each have a function of one name.
        name = function.name
        if (name in stubs or name in live) and getattr(function, "pure", False):
            raise InvalidInput(f'"{name}" is a pure tool, which always runs for real.')
        is_a_stub = any(_function_in(stub) == _function_in(function) for stub in stubs.values())
        if isinstance(function, ActionDefinition) and (name in live or is_a_stub):
            raise InvalidInput(f'The {function.kind} "{name}" can never be made live. Give it a stub.')


def _function_in(given: Any) -> Any:
    """Return the function that a declared tool, effect or job, or a partial, would call."""
    given = given.fn if isinstance(given, DeclaredFunction) else given
    while isinstance(given, partial):
        given = given.func
    return given
