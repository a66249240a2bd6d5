"""Which tools, effects and jobs a step's model is offered."""

from typing import Any

from picoflow.document.journal import Reading
from picoflow.document.notices import CONFIRMATION_TOOL
from picoflow.errors import ToolServerUnavailable
from picoflow.flow.callables import call_sync
from picoflow.flow.context import Context
from picoflow.flow.functions import DeclaredFunction, Tool
from picoflow.flow.servers import ToolServer
from picoflow.turn.branch import Branch
from picoflow.turn.confirmation import confirmation_tool

Functions = dict[str, DeclaredFunction[..., Any]]


async def functions_of_step(branch: Branch) -> Functions:
    """Return all that the step has, by name. `is_offered` says which of them a model may use now."""
    if branch.turn.draft.head.status != "running":
        return {}
    functions = {function.name: function for function in branch.step.functions}
    for server in branch.step.servers:
        if server not in branch.listings:
            branch.listings[server] = await _recorded_listing(branch, server)
        for function in server._functions(branch.listings[server]):
            name = function.name
            if name in functions or name == CONFIRMATION_TOOL or branch.flow.find_action(name):
                server._warn(f'its tool "{name}" is not offered, because that name is taken. Pass prefix=.')
            elif isinstance(function, Tool) or not branch.path:  # A nested step cannot propose.
                functions[name] = function
    if tool := confirmation_tool(branch):
        functions[tool.name] = tool
    return functions


def is_offered(function: DeclaredFunction[..., Any], ctx: Context) -> bool:
    return function.when is None or bool(call_sync(function.when, f'The `when` of "{function.name}"', ctx))


async def _recorded_listing(branch: Branch, server: ToolServer) -> str:
    """Ask a server for its tools. The list is stored as a prompt is, and so only when it has changed."""
    turn = branch.turn

    def record(value: str) -> None:
        turn.draft.readings.append(Reading(of="tools", value=value, branch=branch.path, server=server.name))

    try:
        listing = await turn.io.list_tools(branch.path, server, turn.identity)
    except ToolServerUnavailable:
        record("")
        raise
    record(turn.draft.remember_prompt(listing))
    return listing
