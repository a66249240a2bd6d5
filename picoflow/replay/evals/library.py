"""The recorded calls of a session, and the choice of which one answers a call in an eval.

A read's result may be wrong once the world has been written to. So the session is cut into *periods* at each
effect that may have happened, and a call from another turn is used only within its period.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from picoflow.actions.claims import AttemptResult
from picoflow.document.actions import Action
from picoflow.document.journal import CommitRecords, ToolCall
from picoflow.document.json_values import to_json_value
from picoflow.document.records import Message
from picoflow.flow.flow import Flow
from picoflow.flow.functions import ActionDefinition, Effect
from picoflow.flow.signature import Signature
from picoflow.models.transcript import NO_RESULT
from picoflow.replay.evals.arguments import Arguments
from picoflow.replay.evals.recording import RecordedTurn, Recording

Place = tuple[int, int]
"""Where in a session something is: its revision, and within a transcript its message's number."""


@dataclass(frozen=True)
class RecordedRead:
    """A run of an ordinary tool. One from a transcript is made up from its call and its result."""

    call: ToolCall
    commit: CommitRecords


@dataclass(frozen=True)
class RecordedWrite:
    """How an effect ended. If it was `blocked`, that is the result of its check, and it never ran."""

    result: AttemptResult
    blocked: bool = False

    @property
    def may_have_happened(self) -> bool:
        return not self.blocked and self.result.kind != "failed"


@dataclass(eq=False)
class RecordedCall:
    """A read or a write, and where in its session it was made."""

    place: Place
    name: str
    args: Any
    what: RecordedRead | RecordedWrite
    period: int = 0

    @property
    def raised(self) -> bool:
        return isinstance(self.what, RecordedRead) and self.what.call.error is not None

    @property
    def ends_period(self) -> bool:
        return isinstance(self.what, RecordedWrite) and self.what.may_have_happened


def effects_of(flow: Flow) -> dict[str, ActionDefinition[..., Any]]:
    """Return the effects of a flow and its sub-flows by name. The outer flow's wins, if two share one."""
    functions = [function for each in reversed(flow.with_inner_flows()) for function in each.functions()]
    return {function.name: function for function in functions if isinstance(function, Effect)}


def recorded_calls(recording: Recording, flow: Flow) -> list[RecordedCall]:
    """List all that a session read and wrote, in order, each with its period."""
    found = [*_from_transcript(recording.commits[0], flow), *_reads(recording), *_writes(recording)]
    found.sort(key=lambda item: item.place)
    period = 0
    for item in found:
        item.period = period
        period += item.ends_period
    return found


class Library:
    """Answers the calls of one case, and follows the period that its own effects have brought it to."""

    def __init__(self, items: list[RecordedCall], turn: RecordedTurn) -> None:
        start = (1, turn.asked[-1].number) if turn.is_transcript else (turn.revisions[0], 0)
        own = {(1, message.number) for message in turn.answer} | {(each, 0) for each in turn.revisions}
        earlier = [item for item in items if item.place < start]
        self._period = sum(item.ends_period for item in earlier)
        self._own = [item for item in items if item.place in own]
        others = [item for item in items if item.place not in own]
        # The turn stands between two positions in `others`, a little closer to the earlier, which wins a tie.
        here = len(earlier) - 0.6
        nearest_first = sorted(enumerate(others), key=lambda pair: abs(pair[0] - here))
        self._others = [item for _, item in nearest_first]
        self._used: set[RecordedCall] = set()

    def read(self, name: str, signature: Signature, args: Any, *, by_model: bool) -> RecordedRead | None:
        # What a model was given is text, from which the value that flow code needs cannot be had.
        reads = {
            item: item.what
            for item in self._matching(name, signature, args)
            if isinstance(item.what, RecordedRead) and (by_model or item.what.call.call_id is None)
        }
        chosen = self._choose(list(reads))
        return reads[chosen] if chosen else None

    def write(self, name: str, signature: Signature, args: Any) -> RecordedWrite | None:
        matching = self._matching(name, signature, args)
        writes = {item: item.what for item in matching if isinstance(item.what, RecordedWrite)}
        chosen = self._choose(list(writes))
        return writes[chosen] if chosen else None

    def note_write(self) -> None:
        """Move to the next period, because an effect of the case's own may have happened."""
        self._period += 1

    def _matching(self, name: str, signature: Signature, args: Any) -> list[RecordedCall]:
        wanted = Arguments.of(signature, args)
        usable = [*self._own, *[item for item in self._others if item.period == self._period]]
        return [i for i in usable if i.name == name and Arguments.of(signature, i.args) == wanted]

    def _choose(self, matching: list[RecordedCall]) -> RecordedCall | None:
        """Prefer the turn's own calls, of the nearest period, in their order. The last may be used again."""
        own = [item for item in matching if item in self._own]
        if not own:
            # That a tool raised in another turn may have been an outage, which says nothing about this one.
            return min(matching, key=lambda item: item.raised, default=None)
        least = min(abs(item.period - self._period) for item in own)
        nearest = [item for item in own if abs(item.period - self._period) == least]
        chosen = next((item for item in nearest if item not in self._used), nearest[-1])
        self._used.add(chosen)
        return chosen


def _reads(recording: Recording) -> Iterator[RecordedCall]:
    for commit in recording.commits:
        entry = commit.journal[0]
        for call in entry.tool_calls:
            if not call.pure and not (call.error and call.error.type == "CancelledError"):
                yield RecordedCall((entry.revision, 0), call.name, call.args, RecordedRead(call, commit))


def _writes(recording: Recording) -> Iterator[RecordedCall]:
    for action in recording.session.actions:
        if action.kind == "effect" and (ended := _first_outcome(action)):
            yield RecordedCall((ended[0], 0), action.name, action.args, ended[1])


def _first_outcome(action: Action) -> tuple[int, RecordedWrite] | None:
    """Return the outcome that the flow was first given, and its revision. It may have been settled later."""
    for line in action.trail:
        if line.status == "blocked":
            return line.revision, RecordedWrite(AttemptResult("failed", reason=line.reason), blocked=True)
        if line.status == "succeeded":
            result = AttemptResult("succeeded", action.result, action.result_whole, line.reason)
            return line.revision, RecordedWrite(result)
        if line.status == "failed" or line.status == "unknown":
            return line.revision, RecordedWrite(AttemptResult(line.status, reason=line.reason))
    return None


def _from_transcript(first: CommitRecords, flow: Flow) -> Iterator[RecordedCall]:
    effects, answers = effects_of(flow), {message.call_id: message for message in first.messages}
    for call in (call for message in first.messages for call in message.calls):
        answer, effect = answers[call.id], effects.get(call.name)
        place = (1, answer.number)
        if effect and Arguments.of(effect.signature, call.args).are_valid:
            yield RecordedCall(place, call.name, call.args, RecordedWrite(_result_of(effect, answer)))
        elif not effect and isinstance(call.args, dict) and answer.content != NO_RESULT:
            made_up = ToolCall(
                name=call.name, step="", args=call.args, started_ms=0, latency_ms=0, call_id=call.id
            )
            yield RecordedCall(place, call.name, call.args, RecordedRead(made_up, first))


def _result_of(effect: ActionDefinition[..., Any], answer: Message) -> AttemptResult:
    """Read a transcript's text as the result of an effect, in the type that the effect declares."""
    if answer.content == NO_RESULT:
        return AttemptResult("unknown", reason=NO_RESULT)
    codec = effect.signature.result
    with suppress(ValueError, RecursionError):
        if codec.accepts(parsed := to_json_value(json.loads(answer.content), "result")):
            return AttemptResult("succeeded", parsed)
    return AttemptResult("succeeded", answer.content, whole=codec.accepts(answer.content))
