"""The `TurnIO` of a replay, which serves a turn its models, tools, times and ids from the record."""

import asyncio
import json
import uuid
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import takewhile
from typing import Any

from picoflow.concurrency import ControlSignal
from picoflow.document import patch
from picoflow.document.journal import CommitRecords, ToolCall, prompt_key
from picoflow.document.json_values import as_text, canonical
from picoflow.errors import ToolServerUnavailable
from picoflow.flow.servers import ToolServer
from picoflow.flow.step import Step
from picoflow.models.protocol import Identity, ModelReply, ModelRequest
from picoflow.replay.exceptions import rebuild
from picoflow.replay.report import Report, tally
from picoflow.replay.served_tools import repeat_changes, repeat_result
from picoflow.replay.substitutes import Substitutes
from picoflow.turn.io import ModelResult, ToolInvocation


class NoRecord(ControlSignal):
    """Raised when today's code makes a call that the record lacks.

    It is not an `Exception`, so that flow code cannot swallow it. `what` is the kind of call, `recorded`
    lists the calls that the record does have, and `wanted` describes the one that was made.
    """

    def __init__(self, what: str, recorded: Sequence[str], wanted: str) -> None:
        self.what, self.recorded, self.wanted = what, list(recorded), wanted


@dataclass
class ReplayIO:
    """Answers one turn's calls from the record, unless there is a substitute for them."""

    substitutes: Substitutes
    report: Report
    at: datetime
    """The time to give flow code that reads the clock more often than the record did."""
    commit: CommitRecords | None
    """The record of the turn. It is None for a new message, which has no record."""
    history: Sequence[CommitRecords] = ()
    """For a new message, every recorded commit. A tool is served from its latest matching call."""
    prompts: Mapping[str, str] = field(default_factory=dict)
    """Every text that the session stores by its hash, among which are the MCP servers' listings."""
    _seen: Counter[tuple[str, ...]] = field(default_factory=Counter)
    """How many times each distinct call has been made so far."""
    _served: set[int] = field(default_factory=set)
    """The `id()` of each recorded tool call that has been served."""

    @property
    def deps(self) -> Any:
        return self.substitutes.deps

    def now(self, branch: str) -> datetime:
        reading = self._reading("clock", branch)
        return datetime.fromisoformat(reading) if reading else self.at

    def new_id(self, branch: str) -> str:
        return self._reading("id", branch) or str(uuid.uuid4())

    def profile(self) -> dict[str, Any]:
        commits = [self.commit] if self.commit else reversed(self.history)
        read = [r.value for commit in commits for r in commit.journal[0].readings if r.of == "profile"]
        if self.commit and not (read and read[0] in self.prompts):
            raise NoRecord("reading of the profile", [], "ctx.profile")
        return dict(json.loads(self.prompts.get(read[0], "{}"))) if read else {}

    def _reading(self, of: str, branch: str) -> str | None:
        readings = self.commit.journal[0].readings if self.commit else ()
        found: str | None = self._next_occurrence(
            [r.value for r in readings if (r.of, r.branch) == (of, branch)], of, branch
        )
        return found

    def _next_occurrence(self, candidates: Sequence[Any], *key: str) -> Any:
        """Return the first candidate the first time that `key` is asked for, then the second, and so on."""
        self._seen[key] += 1
        return candidates[self._seen[key] - 1] if self._seen[key] <= len(candidates) else None

    async def list_tools(self, branch: str, server: ToolServer, identity: Identity) -> str:
        commits = [self.commit] if self.commit else reversed(self.history)
        listed = [r for commit in commits for r in commit.journal[0].readings if r.of == "tools"]
        listed = [each for each in listed if (each.branch == branch if self.commit else each.value)]
        # A server's name comes from its address, which may be another where the session is replayed.
        in_order = self._next_occurrence(listed, "tools", branch)
        own = [each for each in listed if each.server == server.name]
        # A turn asks a server again only if it was unavailable, and `on_error` went on to another step.
        reading = self._next_occurrence(own, "tools", branch, server.name) if own else in_order
        if reading and not reading.value:
            error = self.commit and self.commit.journal[0].error
            if error and error.code == ToolServerUnavailable.code:
                raise rebuild(error)
            raise ToolServerUnavailable(f'MCP server "{reading.server}" is unavailable.')
        if reading is None or reading.value not in self.prompts:
            raise NoRecord("list of tools", [str(each.server) for each in listed], server.name)
        return self.prompts[reading.value]

    async def call_model(
        self, branch: str, step: Step, request: ModelRequest, retract: Callable[[], None]
    ) -> ModelResult:
        if asked := await self.substitutes.ask(step, request):
            tally(self.report.live, f"model {asked.model}")
            return asked
        commit = self.commit or CommitRecords()
        calls = [
            c for entry in commit.journal for c in entry.model_calls if c.branch == branch and not c.discarded
        ]
        answers = iter(
            [m for m in commit.messages if (m.role, m.author, m.branch) == ("assistant", "model", branch)]
        )
        pairs = [(call, None if call.error else next(answers, None)) for call in calls]
        call, answer = self._next_occurrence(
            [p for p in pairs if p[0].step == step.name], "model", branch, step.name
        ) or (None, None)
        if call is None or not (answer or call.error):
            raise NoRecord("model call", [f"step {each.step}" for each in calls], f"step {step.name}")
        tally(self.report.stubbed, "model")
        if call.prompt != prompt_key(request.prompt) and step.name not in self.report.changed_prompts:
            self.report.changed_prompts.append(step.name)
        if call.error and call.error.type == "CancelledError":
            await _wait_to_be_cancelled("model answer", f"step {step.name}", call.latency_ms)
        if answer is None:
            return ModelResult(call.model, rebuild(call.error), call.usage, call.retries)
        reply = ModelReply(
            text=answer.content, calls=answer.calls, usage=call.usage, provider_data=answer.provider_data
        )
        return ModelResult(call.model, reply, call.usage, call.retries)

    async def call_tool(self, invocation: ToolInvocation) -> Any:
        if invocation.name in self.substitutes.live:
            tally(self.report.live, f"tool {invocation.name}")
            return await self.substitutes.threads.call(invocation.fn, invocation.ctx, **invocation.values)
        if invocation.name in self.substitutes.stubs:
            tally(self.report.stubbed, f"tool {invocation.name} (from --stubs)")
            return await self.substitutes.threads.call(
                self.substitutes.stub(invocation.name), invocation.ctx, **invocation.values
            )
        return await self._serve_from_record(invocation)

    async def _serve_from_record(self, invocation: ToolInvocation) -> Any:
        commits = [self.commit] if self.commit else reversed(self.history)
        calls = [
            (call, commit) for commit in commits for call in commit.journal[0].tool_calls if not call.pure
        ]
        calls = [
            (call, commit) for call, commit in calls if not self.commit or call.branch == invocation.branch
        ]
        same = [pair for pair in calls if pair[0].name == invocation.name and pair[0].args == invocation.args]
        found = (
            self._next_occurrence(
                same, "tool", invocation.branch, invocation.name, canonical(invocation.args)
            )
            if self.commit
            else next(iter(same), None)
        )
        if found is None:
            recorded = dict.fromkeys(f"{call.name} {as_text(call.args)}" for call, _ in calls)
            raise NoRecord("tool call", list(recorded), f"{invocation.name} {as_text(invocation.args)}")
        tally(self.report.stubbed, f"tool {invocation.name}")
        if self.commit:
            await self._wait_for_earlier(found[0], [call for call, _ in calls])
        repeat_changes(invocation, found[0], _change_state)
        if found[0].error and found[0].error.type == "CancelledError":
            await _wait_to_be_cancelled("tool result", invocation.name, found[0].latency_ms)
        return repeat_result(*found)

    async def _wait_for_earlier(self, call: ToolCall, recorded: list[ToolCall]) -> None:
        """Let calls that ran side by side on one state, under `asyncio.gather`, end in the same order."""
        earlier = {id(each) for each in takewhile(lambda each: each is not call, recorded)}
        # A served call needs a few passes of the event loop, and today's code may never make the others.
        for _ in range(20):
            if earlier <= self._served:
                break
            await asyncio.sleep(0)
        self._served.add(id(call))


async def _wait_to_be_cancelled(what: str, name: str, latency_ms: float) -> None:
    """Serve a call that flow code cancelled, as by a timeout, by giving it time to do so again."""
    await asyncio.sleep(2 * latency_ms / 1000 + 1)
    raise NoRecord(what, [f"{name} was cancelled"], f"{name} is awaited to its end")


def _change_state(invocation: ToolInvocation, changes: patch.Patch) -> None:
    try:
        invocation.states.apply(changes)
    except ValueError:
        raise NoRecord(
            f"state change by {invocation.name}", [as_text(changes)], "a state that it does not fit"
        ) from None
