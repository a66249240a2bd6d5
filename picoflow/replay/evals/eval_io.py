"""The `TurnIO` of an eval, which asks a real model and serves all else from the record."""

import json
import time
import uuid
from collections import deque
from collections.abc import Callable
from datetime import datetime
from typing import Any

from picoflow.concurrency import ControlSignal
from picoflow.document import patch
from picoflow.document.journal import Reading
from picoflow.document.json_values import as_text
from picoflow.document.records import Usage
from picoflow.flow.servers import ToolServer
from picoflow.flow.step import Step
from picoflow.models.protocol import Identity, ModelRequest
from picoflow.operations.record_mapper import REDACTED_URL
from picoflow.replay.evals.library import Library
from picoflow.replay.evals.recording import RecordedTurn, Recording
from picoflow.replay.exceptions import error_text
from picoflow.replay.served_tools import repeat_changes, repeat_result
from picoflow.replay.substitutes import Substitutes
from picoflow.turn.io import ModelResult, ToolInvocation

MODEL_FAILED = "The model failed"


class CannotGoOn(ControlSignal):
    """Stops a case that needs something which it cannot have. Flow code cannot catch it."""

    def __init__(self, reason: str, detail: str = "") -> None:
        self.reason, self.detail = reason, detail


class EvalIO:
    """Serves every turn of one case, and adds up what its model calls took."""

    def __init__(
        self, recording: Recording, turn: RecordedTurn, library: Library, substitutes: Substitutes
    ) -> None:
        self._recording, self._turn, self._library, self._substitutes = recording, turn, library, substitutes
        self.at = (turn.commits or recording.commits)[0].journal[0].at
        """The time of the recorded turn, which the case takes for the present."""
        self._unused = deque(each for commit in turn.commits for each in commit.journal[0].readings)
        self.usage, self.seconds, self.notes = Usage(), 0.0, list[str]()
        self.before_model_call: Callable[[], None] = lambda: None

    @property
    def deps(self) -> Any:
        return self._substitutes.deps

    def now(self, branch: str) -> datetime:
        reading = self._next_reading("clock", branch)
        return datetime.fromisoformat(reading) if reading else self.at

    def new_id(self, branch: str) -> str:
        return self._next_reading("id", branch) or str(uuid.uuid4())

    def _next_reading(self, of: str, branch: str) -> str | None:
        found = next((each for each in self._unused if (each.of, each.branch) == (of, branch)), None)
        if found:
            self._unused.remove(found)
        return found.value if found else None

    def profile(self) -> dict[str, Any]:
        if self._turn.is_transcript:  # Its profile starts empty, as its state does.
            return {}
        if not (readings := self._nearest("profile")):
            raise CannotGoOn("The profile was never recorded")
        return dict(json.loads(self._recording.prompts[readings[0].value]))

    async def list_tools(self, branch: str, server: ToolServer, identity: Identity) -> str:
        readings = self._nearest("tools")
        # A server's name comes from its address, which may be another where the eval runs.
        if len({each.server for each in readings}) > 1:
            readings = [each for each in readings if each.server == server.name]
        if not readings:
            raise CannotGoOn(f'The tools of MCP server "{server.name}" were never recorded')
        return self._recording.prompts[readings[0].value]

    def _nearest(self, of: str) -> list[Reading]:
        """List the session's readings of one kind: this turn's, then earlier ones, then later ones."""
        start, journal = (self._turn.revisions or [1])[0], self._recording.session.journal
        entries = [*[c.journal[0] for c in self._turn.commits], *reversed(journal[:start]), *journal[start:]]
        known = self._recording.prompts
        return [each for entry in entries for each in entry.readings if each.of == of and each.value in known]

    async def call_model(
        self, branch: str, step: Step, request: ModelRequest, retract: Callable[[], None]
    ) -> ModelResult:
        self.before_model_call()
        if any(each.url == REDACTED_URL for message in request.messages for each in message.attachments):
            raise CannotGoOn("An attachment was redacted", "To keep attachments, export with --raw.")
        started = time.perf_counter()
        try:
            result = await self._substitutes.ask(step, request)
        except Exception as error:
            raise CannotGoOn("The model could not be asked", error_text(error)) from None
        assert result, "An eval has no recorded answers to fall back on."
        self.usage, self.seconds = (
            Usage.total([self.usage, result.usage]),
            self.seconds + time.perf_counter() - started,
        )
        if isinstance(result.reply_or_error, Exception):  # `on_error` must not pass this off as a decision.
            raise CannotGoOn(MODEL_FAILED, str(result.reply_or_error))
        return result

    async def call_tool(self, invocation: ToolInvocation) -> Any:
        name, substitutes = invocation.name, self._substitutes
        if name in substitutes.live or name in substitutes.stubs:
            fn = invocation.fn if name in substitutes.live else substitutes.stub(name)
            return await substitutes.threads.call(fn, invocation.ctx, **invocation.values)
        read = self._library.read(name, invocation.signature, invocation.args, by_model=invocation.by_model)
        if read is None:
            raise CannotGoOn(
                f"A call of {name} was never recorded", f"It needed {name} {as_text(invocation.args)}."
            )
        repeat_changes(invocation, read.call, self._change_state)
        return repeat_result(read.call, read.commit)

    def _change_state(self, invocation: ToolInvocation, changes: patch.Patch) -> None:
        """Apply what fits of a recorded change. Reads in a new order meet another state than they did."""
        if _applies(invocation, changes):
            return
        for change in changes:
            parent, _, last = change["path"].rpartition("/")
            at_the_end = (
                [{**change, "path": f"{parent}/-"}] if change["op"] == "add" and last.isdigit() else []
            )
            if not any(_applies(invocation, [each]) for each in (change, *at_the_end)):
                self.notes.append(
                    f"The recorded change of {invocation.name} to {change['path']} did not fit."
                )


def _applies(invocation: ToolInvocation, changes: patch.Patch) -> bool:
    try:
        invocation.states.apply(changes)
    except ValueError:
        return False
    return True
