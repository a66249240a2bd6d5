"""Running one tool, and recording enough that replay need not run it."""

import copy
import math
from dataclasses import replace
from typing import Any

from picoflow.concurrency import call_on_loop
from picoflow.document.failure import Failure, message_of
from picoflow.document.journal import Proposal, RouteRecord, TimerCall, ToolCall
from picoflow.document.json_form import to_display_json
from picoflow.document.json_values import as_text, names_a_secret, replace_surrogates, to_json_value
from picoflow.errors import LimitExceeded
from picoflow.events import ToolFinished, ToolStarted
from picoflow.flow.functions import Tool
from picoflow.flow.routes import Route
from picoflow.limits import Limits
from picoflow.tracing import attributes_for, span
from picoflow.turn import tool_results
from picoflow.turn.branch import Branch
from picoflow.turn.io import ToolInvocation
from picoflow.turn.typed_state import TypedState

_OS_FIELDS = ("errno", "strerror", "filename")


class ToolRecorder:
    """Records what an ordinary tool proposes and cancels, in order, with the state changes before each."""

    def __init__(self, states: TypedState) -> None:
        self.proposals: list[Proposal] = []
        self.cards: list[Any] = []
        self.timers: list[TimerCall] = []
        self._states = states

    def add(self, name: str | None, args: dict[str, Any]) -> None:
        self.proposals.append(
            Proposal(name=name, args=to_json_value(args, "arguments"), patch=self._states.changes())
        )


async def call_tool(
    branch: Branch,
    tool: Tool[..., Any],
    ctx: Any,
    args: dict[str, Any],
    values: dict[str, Any],
    call_id: str | None = None,
) -> Any:
    """Run a tool and return its route or its result.

    `args` are the arguments as JSON, and `values` the same once validated. It is a `ForModel` when a model
    made the call, and so `call_id` is set. Otherwise it is plain JSON.
    """
    turn = branch.turn
    turn.draft.raise_if_incomplete()
    event_id = call_id or f"code_{turn.draft.revision}_{next(turn.tool_call_numbers)}"
    if turn.stream:
        branch.announce(ToolStarted(tool.name, id=event_id, args=copy.deepcopy(args), visible=tool.visible))
    started, record = turn.elapsed_ms(), dict[str, Any]()
    attributes = attributes_for("TOOL", tool.name, turn.identity.session_id)

    try:
        with span(f"execute_tool {tool.name}", attributes), branch.withdrawing_on_error():
            if ctx.recorder is None:  # It is a pure tool, which replay runs again.
                result = await call_on_loop(tool.fn, ctx, **values)
            else:
                invocation = ToolInvocation(
                    branch.path,
                    tool.name,
                    args,
                    ctx,
                    branch.states,
                    tool.fn,
                    values,
                    tool.signature,
                    call_id is not None,
                )
                result = await _call_and_record_changes(branch, ctx, invocation, record)
            if isinstance(result, Route) and not isinstance(result.target, str | None):
                branch.flow.require_step(
                    result.target, f'the route of "{tool.name}"'
                )  # Only its name is kept.
            return _record_result(result, tool, call_id is not None, turn.limits, record)
    except BaseException as error:
        record.update(error=Failure.of(error), result=_simple_attributes(error) or None)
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
        if turn.stream:
            failed = "error" in record
            branch.announce(ToolFinished(tool.name, id=event_id, failed=failed, visible=tool.visible))


async def _call_and_record_changes(
    branch: Branch, ctx: Any, invocation: ToolInvocation, record: dict[str, Any]
) -> Any:
    """Call an ordinary tool. Whether or not it raises, put what it proposed and changed into `record`."""
    dumped = None
    with branch.states.tracking():
        try:
            result = await branch.turn.io.call_tool(invocation)
            dumped = branch.states.dump_storable()  # The patch could not record what JSON would change.
            return result
        finally:
            ctx.close()
            record.update(proposals=tuple(ctx.recorder.proposals), cards=tuple(ctx.recorder.cards))
            record["timers"] = tuple(ctx.recorder.timers)
            record["patch"] = branch.states.changes(dumped) or None


def _simple_attributes(error: BaseException) -> dict[str, Any]:
    """What flow code may read from an exception, such as a status, for replay to give it again."""

    def is_simple(value: Any) -> bool:
        if type(value) is float:
            return math.isfinite(value)
        return value is None or (type(value) in (bool, int, str) and len(str(value)) <= 200)

    found = vars(error) | {name: getattr(error, name) for name in _OS_FIELDS if isinstance(error, OSError)}
    kept = {n: v for n, v in found.items() if is_simple(v) and not (n.startswith("_") or names_a_secret(n))}
    if error.args != (message_of(error),) and all(map(is_simple, error.args)):
        kept["args"] = error.args
    return dict(to_json_value(kept, "the exception"))


def _record_result(
    result: Any, tool: Tool[..., Any], for_model: bool, limits: Limits, record: dict[str, Any]
) -> Any:
    """Turn what a tool returned into what its caller gets, and put into `record` what must be stored."""
    route = result if isinstance(result, Route) else None
    name, codec = tool.name, tool.signature.result
    value: Any = route.data if route else result
    if for_model and (route is None or route.kind == "goto"):
        kept = None  # It is stored once, in the message that answers the call.
        if route is None:
            value = tool_results.for_model(value, name, limits, codec.display)
        elif value is not None:
            value = tool_results.for_model(value, name, limits)
    else:
        write = to_display_json if route else codec.encode_result
        value = kept = write(value, f"the result of {name}", limits.json_depth)
        if len(as_text(value).encode()) > limits.result_bytes:
            raise LimitExceeded(
                f'The result of "{name}" is over {limits.result_bytes} bytes (Limits.result_bytes).'
            )
    if route is None:
        record["result"] = kept
        return value
    record["route"] = RouteRecord(
        kind=route.kind, step=route.step, text=replace_surrogates(route.text), data=kept, role=route.role
    )
    return replace(route, data=value, target=None)
