"""Running the calls in a model's reply, each inside the flow's `around_tool` hooks."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from picoflow.concurrency import call_on_loop
from picoflow.document.json_values import replace_surrogates, truncate
from picoflow.document.records import Call, Message
from picoflow.errors import InvalidInput, suggest
from picoflow.flow.functions import DeclaredFunction, Tool
from picoflow.flow.routes import Retry, Route
from picoflow.flow.subflow import first_step
from picoflow.turn.action_notices import tell
from picoflow.turn.branch import Branch
from picoflow.turn.offering import Functions, is_offered
from picoflow.turn.step_context import StepContext
from picoflow.turn.tool_call import call_tool
from picoflow.turn.tool_results import ForModel, as_message, for_model


async def run_calls(branch: Branch, ctx: StepContext, reply: Message, functions: Functions) -> Route | None:
    """Run the calls in order. Each gets exactly one result, and the first route wins."""
    winner, added = None, list[Message]()
    for call in reply.calls:
        before = len(branch.messages)
        try:
            result = await _CallRunner(branch, ctx, functions, call).run()
        except Exception:
            branch.messages[before:], latest = [], branch.messages[before:]
            branch.append_renumbered([*added, *latest])  # Replay needs the nested steps' answers.
            raise
        if isinstance(result, Route):
            winner = winner or result
            if (result.kind, result.step, result.text) != (winner.kind, winner.step, winner.text):
                branch.turn.draft.log_engine_event(
                    "warning", f'The route of "{call.name}" lost to an earlier one.'
                )
        # What a tool adds to the memory waits, so that nothing comes between a call and its result.
        added += branch.messages[before:]
        del branch.messages[before:]
        text, attachments = as_message(result)
        branch.add_message("tool", text, call.name, call_id=call.id, attachments=attachments)
    branch.append_renumbered(added)
    if winner and winner.kind == "goto":
        target = (winner._scope or branch.scope).step(
            winner.step or "", f'a tool of step "{branch.step.name}"'
        )
        if first_step(target).memory == branch.memory:  # Its model will find the result in the memory.
            return replace(winner, data=None)
    return winner


@dataclass
class _CallRunner:
    """One of the model's calls. A mistake in it is not raised: it becomes the result."""

    branch: Branch
    ctx: StepContext
    functions: Functions
    call: Call
    _results: dict[int, ForModel] = field(default_factory=dict)
    """What each run of a tool gave, by the place of its record in the draft."""

    async def run(self) -> ForModel:
        try:
            if self.branch.hooks.around_tool:
                return await self._run_inside_hooks()
            return await self._run(self.call)
        except Retry as retry:
            text = f"Error: {replace_surrogates(str(retry))}"
            return truncate(text, self.branch.turn.limits.result_bytes)

    async def _run_inside_hooks(self) -> ForModel:
        self._checked(self.call)  # A hook sees only calls that could run.
        result = None
        try:
            with self.branch.withdrawing_on_error():
                result = await self._through(0, self.call.model_copy(deep=True))
                return result
        finally:
            self._record_replaced_results(result)

    async def _through(self, position: int, call: Call) -> ForModel:
        """Run the hooks from this position on, and inside them the call."""
        turn = self.branch.turn
        if not isinstance(call, Call):
            raise self.branch.flow_error("the call_next of around_tool takes a Call.")
        if position == len(self.branch.hooks.around_tool):
            return await self._run(call)
        hook = self.branch.hooks.around_tool[position]
        result = await call_on_loop(hook, self.ctx, call, partial(self._through, position + 1))
        if result is None:
            raise self.branch.flow_error("around_tool returned None. Return the result of call_next(call).")
        if isinstance(result, Route) and not (result.kind == "goto" and result.data is not None):
            return result
        if isinstance(result, Route):
            return replace(result, data=for_model(result.data, call.name, turn.limits))
        return for_model(result, call.name, turn.limits)

    def _record_replaced_results(self, final: ForModel | None) -> None:
        """Replay reads a tool's result from the message that answers its call, unless the record has one."""
        records = self.branch.turn.draft.tool_calls
        for place, result in self._results.items():
            if final is None or as_message(result) != as_message(final):
                text, attachments = as_message(result)
                records[place] = records[place].model_copy(
                    update={"result": text, "attachments": attachments}
                )

    async def _run(self, call: Call) -> ForModel:
        function, values = self._checked(call)
        if not isinstance(function, Tool):
            return tell(self.branch, self.ctx.propose_function(function, (), call.args))
        ctx = self.ctx.for_tool(function)
        result: ForModel = await call_tool(self.branch, function, ctx, call.args, values, self.call.id)
        self._results[len(self.branch.turn.draft.tool_calls) - 1] = (
            result[:] if type(result) is list else result
        )
        return self.branch.scope.claiming(result)  # An outer flow's hook may pass it on.

    def _checked(self, call: Call) -> tuple[DeclaredFunction[..., Any], dict[str, Any]]:
        """Return the function and its validated arguments, or raise `Retry` if the call cannot run now."""
        function = self.functions.get(call.name)
        if function is None or not is_offered(function, self.ctx):
            offered = [name for name, each in self.functions.items() if is_offered(each, self.ctx)]
            raise self._refusal(f"There is no such tool here. {suggest(call.name, offered)}")
        if not isinstance(call.args, dict):
            raise self._refusal("The arguments were not a whole JSON object.")
        try:
            return function, function.signature.validate(call.args)
        except InvalidInput as error:
            raise self._refusal(f"{error} {error.detail}") from None

    def _refusal(self, why: str) -> Retry:
        warning = f'The model made a call that step "{self.branch.step.name}" could not run.'
        self.branch.turn.draft.log_engine_event("warning", warning)
        return Retry(f"nothing was run. {why}".strip())
