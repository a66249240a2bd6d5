"""Running one tool, and recording enough that replay need not run it."""

from typing import Any

from picoflow.document import patch
from picoflow.document.records import Failure, Proposal, RouteRecord, ToolCall
from picoflow.document.values import as_text, clean, cut, plain
from picoflow.errors import LimitExceeded
from picoflow.flow.functions import Tool
from picoflow.flow.routes import Route
from picoflow.limits import Limits
from picoflow.threads import call_blocking, call_inline
from picoflow.tracing import span
from picoflow.turn.branch import Branch
from picoflow.turn.narrator import ToolStarted
from picoflow.turn.port import Use
from picoflow.turn.states import States


class Deeds:
    """What an ordinary tool has done so far, in order."""

    def __init__(self, states: States) -> None:
        self.proposals: list[Proposal] = []
        self._states, self._noted = states, states.dump()

    def changes(self) -> patch.Patch:
        """What has happened to the state since this was last asked."""
        before, self._noted = self._noted, self._states.dump()
        return patch.diff(before, self._noted)

    def add(self, name: str | None, args: dict[str, Any]) -> None:
        self.proposals.append(Proposal(name=name, args=plain(args, "arguments"), patch=self.changes()))


async def use_tool(
    branch: Branch,
    tool: Tool[..., Any],
    ctx: Any,
    args: dict[str, Any],
    values: dict[str, Any],
    call_id: str | None = None,
) -> Any:
    """The tool's route or result. A result is plain JSON, or text when a model asked (`call_id`)."""
    turn, deeds = branch.turn, ctx.deeds
    branch.announce(ToolStarted(tool.name))
    started, record = turn.elapsed_ms(), dict[str, Any]()
    attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": tool.name}

    async def run(instead: Any) -> Any:
        return await call_blocking(instead or tool.fn, ctx, **values)

    try:
        with span(f"execute_tool {tool.name}", attributes):
            if deeds is None:
                result = await call_inline(tool.fn, ctx, **values)
            else:
                try:
                    result = await turn.port.use(Use(branch.path, tool.name, args, ctx, branch.states, run))
                finally:
                    record.update(proposals=tuple(deeds.proposals), patch=deeds.changes() or None)
            return _keep(result, tool.name, call_id is not None, turn.limits, record)
    except BaseException as error:
        record["error"] = Failure.of(error)
        raise
    finally:
        turn.draft.tool_calls.append(
            ToolCall(
                name=tool.name,
                step=branch.step.name,
                branch=branch.path,
                call_id=call_id,
                pure=tool.pure,
                args=args,
                started_ms=started,
                latency_ms=turn.elapsed_ms(started),
                **record,
            )
        )


def _keep(result: Any, name: str, for_model: bool, limits: Limits, record: dict[str, Any]) -> Any:
    route = result if isinstance(result, Route) else None
    value = kept = plain(route.data if route else result, f"the result of {name}", limits.json_depth)
    if for_model and (route is None or route.kind == "goto"):
        # It is stored once, in the message that answers the call.
        value, kept = None if route and value is None else cut(as_text(value), limits.result_bytes), None
    elif len(as_text(value).encode()) > limits.result_bytes:
        raise LimitExceeded(
            f'The result of "{name}" is over {limits.result_bytes} bytes (Limits.result_bytes).'
        )
    if route is None:
        record["result"] = kept
        return value
    record["route"] = RouteRecord(kind=route.kind, step=route.step, text=clean(route.text), data=kept)
    return Route(route.kind, route.step, route.text, value)
