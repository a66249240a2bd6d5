"""The typed state of a flow and of its steps, between its JSON form and an author's code."""

from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from picoflow.document.values import plain, problems
from picoflow.errors import FlowError, InvalidInput
from picoflow.flow.flow import Flow


def restore(model: type[BaseModel], stored: Any, path: str) -> BaseModel:
    try:
        return model.model_validate_json(to_json(stored), by_name=True, by_alias=False)
    except ValidationError as error:
        raise InvalidInput(f"{path} does not fit {model.__name__}. {problems(error)}") from None


class States:
    """Fresh models for one turn. A step's is made when it is first asked for."""

    def __init__(self, flow: Flow, state: Any, step_states: dict[str, Any], depth: int) -> None:
        self._flow, self._stored, self._depth = flow, step_states, depth
        self.state: Any = restore(flow.state, state, "state")
        self._steps: dict[str, BaseModel] = {}

    def of(self, name: str) -> Any:
        if name not in self._steps:
            model = self._flow.require_step(name, "ctx.state_of").state
            if model is None:
                raise FlowError(
                    f'Flow "{self._flow.name}": step "{name}" has no state. Declare it with state=.'
                )
            self._steps[name] = restore(model, self._stored.get(name, {}), f"step_states.{name}")
        return self._steps[name]

    def dump(self) -> dict[str, Any]:
        """The `state` and the `step_states`, as plain JSON."""
        steps = {name: plain(own, f"step_states.{name}", self._depth) for name, own in self._steps.items()}
        return {"state": plain(self.state, "state", self._depth), "step_states": self._stored | steps}

    def load(self, dumped: dict[str, Any]) -> None:
        """Take on other values in place, since the author's code may hold these models."""
        vars(self.state).update(vars(restore(self._flow.state, dumped["state"], "state")))
        for name, stored in dumped["step_states"].items():
            own = self.of(name)
            vars(own).update(vars(restore(type(own), stored, f"step_states.{name}")))

    def copy(self) -> "States":
        dumped = self.dump()
        return States(self._flow, dumped["state"], dumped["step_states"], self._depth)

    def reloaded(self) -> "States":
        """The states as the next turn will get them. A wrong assignment must fail this turn, not that one."""
        copy = self.copy()
        for name in self._steps:
            copy.of(name)
        return copy
