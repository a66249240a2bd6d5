"""The `ctx` that an author's code is given. `Context`, in `flow/context.py`, describes each member."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Literal

from picoflow.actions import cancellation, proposals, timers
from picoflow.concurrency import call_on_loop
from picoflow.document.actions import Action, ApprovalRequest
from picoflow.document.journal import Reading, TimerCall
from picoflow.document.json_form import to_display_json
from picoflow.document.json_values import as_text, check_name, size_of
from picoflow.document.records import Attachment, Level
from picoflow.document.subflows import is_within
from picoflow.errors import InvalidInput, LimitExceeded
from picoflow.flow.context import Log, StepOf
from picoflow.flow.functions import ActionDefinition, Tool
from picoflow.flow.routes import Route
from picoflow.turn import nested
from picoflow.turn.branch import Branch
from picoflow.turn.confirmation import decide_in_chat
from picoflow.turn.lease import Lease
from picoflow.turn.memory import StepMemory
from picoflow.turn.proposing import approval_needed, run_validators
from picoflow.turn.scheduling import timer_call
from picoflow.turn.scopes import Scope
from picoflow.turn.steps import run_nested_step
from picoflow.turn.tool_call import ToolRecorder, call_tool


class FlowContext:
    """The `ctx` of flow code: prompts, hooks, logic steps and pure tools. It has no `deps`."""

    recorder: ToolRecorder | None = None

    def __init__(self, branch: Branch) -> None:
        self._own_branch, self._turn = branch, branch.turn
        self._lease = branch.lease
        self.session_id, self.owner = branch.turn.identity.session_id, branch.turn.identity.owner
        self.tenant: str | None = branch.turn.identity.tenant
        self.context: Mapping[str, Any] = branch.turn.identity.context

    @property
    def _branch(self) -> Branch:
        self._lease.check()
        return nested.current_branch(self._own_branch)

    @property
    def state(self) -> Any:
        return self._branch.states.state

    @state.setter
    def state(self, value: Any) -> None:
        raise self._branch.flow_error("ctx.state cannot be replaced. Assign to its fields.")

    @property
    def profile(self) -> Any:
        with self._lease:
            return self._branch.states.profile.get().value

    @profile.setter
    def profile(self, value: Any) -> None:
        raise self._branch.flow_error("ctx.profile cannot be replaced. Assign to its fields.")

    @property
    def deps(self) -> Any:
        raise self._branch.flow_error(
            "flow code has no ctx.deps. Put the I/O in a tool, and use ctx.call(tool)."
        )

    @property
    def message(self) -> str | None:
        return self._branch.message

    @property
    def attachments(self) -> Sequence[Attachment]:
        return self._branch.attachments

    @property
    def actions(self) -> Sequence[Action]:
        with self._lease:
            self._branch.supersede_stale_actions()
        actions, scope = self._turn.draft.all_actions(), self._branch.scope.id
        return [each.model_copy(deep=True) for each in actions if is_within(each.scope, scope)]

    @property
    def approvals(self) -> Sequence[ApprovalRequest]:
        with self._lease:
            self._branch.supersede_stale_actions()
        index, scope = self._turn.draft.actions, self._branch.scope.id
        own = {each.id for each in index.open() if is_within(each.scope, scope)}
        return [each.model_copy(deep=True) for each in index.pending_approvals() if each.action_id in own]

    @property
    def step(self) -> str:
        return self._branch.step.name

    @property
    def memory(self) -> StepMemory:
        return StepMemory(self._branch, not self._branch.path)

    @property
    def log(self) -> Log:
        return Log(self._write_log)

    def _write_log(self, level: Level, message: str, data: Any) -> None:
        with self._lease:
            self._turn.draft.log(level, message, data, step=self._branch.step.name)

    def state_of(self, step: StepOf[Any, Any]) -> Any:
        return self._branch.states.of_step(self._branch.flow.require_step(step, "ctx.state_of").name)

    def now(self) -> datetime:
        now = self._turn.io.now(self._branch.path)
        self._turn.draft.readings.append(Reading(of="clock", value=now.isoformat(), branch=self._branch.path))
        return now

    def new_id(self) -> str:
        value = self._turn.io.new_id(self._branch.path)
        self._turn.draft.readings.append(Reading(of="id", value=value, branch=self._branch.path))
        return value

    def propose(self, action: Any, /, *args: Any, **kwargs: Any) -> Action:
        self._require_root("propose")
        return self.propose_function(self._branch.flow.require_action(action, "ctx.propose"), args, kwargs)

    def propose_function(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Action:
        with self._lease:
            branch, draft = self._require_root("propose"), self._turn.draft
            values = function.signature.validate(function.signature.bind(args, kwargs))
            self._turn.allowance.check_room_for_action(len(draft.new_actions()), self._turn.limits)
            run_validators(branch, function, values, ValidatorContext)
            rule = approval_needed(branch, function, values, FlowContext(branch))
            state = branch.states.copy_of_state() if function.depends_on else None
            proposals.supersede_if_changed(draft, function, state, branch.scope.id)
            return proposals.propose(draft, function, values, rule, branch.scope.id).model_copy(deep=True)

    def decide(self, approval_id: str, decision: Literal["approve", "reject"]) -> None:
        if decision not in ("approve", "reject"):
            raise InvalidInput('The decision of ctx.decide must be "approve" or "reject".')
        with self._lease:
            decide_in_chat(self._require_root("decide"), approval_id, decision)

    def emit(self, data: Any) -> None:
        self._show(data)

    def _show(self, data: Any) -> Any:
        """Show a card, and return it as JSON."""
        limits = self._turn.limits
        if (card := to_display_json(data, "the data of ctx.emit", limits.json_depth)) is None:
            raise InvalidInput("ctx.emit takes the card's data, which cannot be None.")
        if size_of(as_text(card)) > limits.result_bytes:
            raise LimitExceeded(f"The card is over {limits.result_bytes} bytes (Limits.result_bytes).")
        with self._lease:
            self._branch.add_card(card)
        return card

    def schedule(
        self,
        event: str,
        *,
        after: timedelta | None = None,
        at: datetime | None = None,
        data: Any = None,
        key: str | None = None,
        unless_user_writes: bool = False,
    ) -> None:
        self.set_timer(
            timer_call(self._require_root("schedule"), event, after, at, data, key, unless_user_writes)
        )

    def unschedule(self, key: str) -> None:
        self.set_timer(TimerCall(key=check_name(key, "The key of ctx.unschedule")))

    def set_timer(self, call: TimerCall) -> None:
        with self._lease:
            scope = self._require_root("schedule").scope.id
            timers.set_timer(self._turn.draft, call, scope, self._turn.allowance.timer_overdue)

    def result_of(self, job: ActionDefinition[..., Any]) -> Any:
        job = self._branch.flow.require_action(job, "ctx.result_of")
        with self._lease:
            self._branch.supersede_stale_actions()
        action = proposals.usable_result(self._turn.draft, job, self._branch.scope.id)
        if action and not action.result_whole:
            raise LimitExceeded(f'The result of "{job.name}" could not be kept whole (Limits.result_bytes).')
        return job.signature.typed_result(action.result) if action else None

    def cancel(self, reason: str) -> None:
        with self._lease:
            scope = self._require_root("cancel").scope.id
            cancellation.cancel_unclaimed(self._turn.draft, reason, scope)
            cancellation.bar_further_claims(self._turn.draft, scope)

    def _require_root(self, verb: str) -> Branch:
        if self._branch.path:
            raise self._branch.flow_error(
                f"nested and gathered work cannot {verb}. Return a value to its parent."
            )
        return self._branch

    async def call(self, tool: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(tool, Tool):
            raise self._branch.flow_error("ctx.call takes a tool. For an effect or a job, use ctx.propose.")
        named = tool.signature.bind(args, kwargs)
        result = await call_tool(
            self._branch, tool, self.for_tool(tool), named, tool.signature.validate(named)
        )
        return result if isinstance(result, Route) else tool.signature.typed_result(result)

    def for_tool(self, tool: Tool[..., Any]) -> "FlowContext":
        return self if tool.pure else ToolContext(self._branch)

    async def call_in(self, scope: Scope, hook: Callable[..., Any], *args: Any) -> Any:
        """Call a hook with a `ctx` of the flow that declared it. A route that it gives is that flow's."""
        if scope is self._branch.scope:
            return scope.claiming(await call_on_loop(hook, self, *args))
        branch = self._branch.seen_from(scope)
        work = call_on_loop(hook, FlowContext(branch), *args)
        return scope.claiming(await (nested.await_read_only(branch, work) if branch.path else work))

    async def run(self, step: StepOf[Any, Any], input: Any = None) -> Any:
        name = self._branch.flow.require_step(step, "ctx.run").name
        child = nested.child_for(self._branch, name, input)
        return await nested.run_child(self._branch, child, run_nested_step(child, FlowContext(child)))

    async def gather(self, *children: Any, return_exceptions: bool = False) -> Any:
        return await nested.gather(self._own_branch, children, return_exceptions)


class ToolContext(FlowContext):
    """The `ctx` of an ordinary tool. Replay will not run the tool, so all that it does is recorded."""

    recorder: ToolRecorder

    def __init__(self, branch: Branch) -> None:
        super().__init__(branch)
        self.recorder, self._lease = ToolRecorder(branch.states), Lease(branch.lease)

    def close(self) -> None:
        """End the call. What a thread or a task of the tool's did after this would be in no record."""
        self._lease.close()

    @property
    def deps(self) -> Any:
        self._lease.check()
        return self._turn.io.deps

    @property
    def memory(self) -> StepMemory:
        return StepMemory(self._branch, False)

    def now(self) -> datetime:
        return self._turn.io.now("tool")

    def new_id(self) -> str:
        return self._turn.io.new_id("tool")

    def propose(self, action: Any, /, *args: Any, **kwargs: Any) -> Action:
        with self._lease:
            proposed = super().propose(action, *args, **kwargs)
            self.recorder.add(proposed.name, proposed.args)
        return proposed

    def cancel(self, reason: str) -> None:
        with self._lease:
            super().cancel(reason)
            self.recorder.add(None, {"reason": reason})

    def emit(self, data: Any) -> None:
        with self._lease:
            self.recorder.cards.append(self._show(data))

    def set_timer(self, call: TimerCall) -> None:
        with self._lease:
            super().set_timer(call)
            self.recorder.timers.append(call)

    def decide(self, *args: Any, **kwargs: Any) -> None:
        raise self._branch.flow_error("only flow code may use ctx.decide. Use tool(pure=True).")

    async def call(self, *args: Any, **kwargs: Any) -> Any:
        raise self._branch.flow_error(
            "only flow code may use ctx.call, ctx.run or ctx.gather. Use tool(pure=True)."
        )

    run = gather = call


class ValidatorContext(FlowContext):
    """The `ctx` of a `validate` hook. It only reads, because a reviewer's correction runs it with no turn."""

    @property
    def memory(self) -> StepMemory:
        return StepMemory(self._branch, False)

    def now(self) -> datetime:
        return self._turn.draft.now

    def _refuse(self, *args: Any, **kwargs: Any) -> Any:
        raise self._branch.flow_error("a `validate` may only read ctx, and raise Retry.")

    propose = cancel = decide = emit = set_timer = new_id = call = run = gather = _refuse
