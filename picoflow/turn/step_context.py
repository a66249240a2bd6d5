"""What running a step needs of its `ctx`. `context.py` cannot be imported here without a cycle."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from picoflow.document.actions import Action
from picoflow.flow.context import Context
from picoflow.flow.functions import Tool


class StepContext(Context, Protocol):
    """The `ctx` that a step is run with."""

    def propose_function(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Action:
        """Do as `propose` does, with a function that is known to belong here, such as an MCP server's."""

    def for_tool(self, tool: Tool[..., Any]) -> Any:
        """The `ctx` to call a tool with."""
