"""Describing what followed a message, in the same terms for the record and for the eval."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import get_args

from picoflow.document.actions import Action, Withdrawal
from picoflow.document.head import Head
from picoflow.document.journal import CommitRecords
from picoflow.document.records import Call, Message, Usage, assistant_replies
from picoflow.flow.flow import Flow
from picoflow.replay.evals.arguments import as_today, validated
from picoflow.replay.evals.case import Side
from picoflow.replay.evals.library import effects_of
from picoflow.turn.reply_stream import join_texts

APPROVED, WITHDRAWN, LEFT_WAITING = "approved", "withdrawn", "left waiting"


@dataclass
class Decisions:
    """A `Side`, with what else its verdict rests on."""

    side: Side
    answers: dict[str, tuple[Call, str]] = field(default_factory=dict)
    """Each effect that was waiting before the message, by its id, with what the turn did about it."""
    attempted: list[Call] = field(default_factory=list)
    """The effects that a model called in a turn which then failed, and so which were never stored."""


def of_transcript(flow: Flow, answer: Sequence[Message]) -> Decisions:
    calls = _calls(answer)
    return Decisions(Side(text=_text(answer), proposals=_effects_among(flow, calls), calls=calls))


def of_commits(flow: Flow, before: Head, commits: Sequence[CommitRecords], after: Head) -> Decisions:
    """Describe the commits of one call, given the head before them and the head after them."""
    entries = [commit.journal[0] for commit in commits]
    turns = {entry.revision for entry in entries if entry.result}
    messages = [message for commit in commits for message in commit.messages]
    failed = [m for commit in commits if commit.journal[0].error for m in commit.messages]
    by_code = [Call(name=c.name, args=c.args) for e in entries for c in e.tool_calls if c.call_id is None]
    model_calls = [call for entry in entries for call in entry.model_calls if not call.discarded]
    effects = [action for action in after.actions if action.kind == "effect"]
    waiting = {action.id for action in before.actions if action.unclaimed}
    side = Side(
        text=_text(messages),
        proposals=[as_call(flow, action) for action in effects if action.trail[0].revision in turns],
        calls=[*_calls([m for m in messages if not m.hidden or m in failed]), *by_code],
        state=dict(after.state),
        step=after.step,
        status=_status(after),
        usage=Usage.total([call.usage for call in model_calls]),
        seconds=sum(call.latency_ms for call in model_calls) / 1000,
    )
    answers = {a.id: (as_call(flow, a), _answer(a, turns)) for a in effects if a.id in waiting}
    return Decisions(side, answers, _effects_among(flow, _calls(failed)))


def as_call(flow: Flow, action: Action) -> Call:
    function = flow.definition_of(action)
    return Call(name=action.name, args=as_today(function.signature if function else None, action.args))


def _status(head: Head) -> str:
    if head.handover is None:
        return head.status
    return f"handed over to {head.handover.role}" if head.handover.role else "handed over"


def _answer(action: Action, turns: set[int]) -> str:
    for before, line in zip(action.trail, action.trail[1:], strict=False):
        if line.revision in turns and line.status != before.status:
            return WITHDRAWN if line.status in get_args(Withdrawal) else APPROVED
    return LEFT_WAITING


def _text(messages: Sequence[Message]) -> str:
    return join_texts(*[message.content for message in assistant_replies(messages)])


def _calls(messages: Sequence[Message]) -> list[Call]:
    return [Call(name=call.name, args=call.args) for message in messages for call in message.calls]


def _effects_among(flow: Flow, calls: Sequence[Call]) -> list[Call]:
    """Return the calls that would be proposals. One whose arguments the effect refuses would not be."""
    effects = effects_of(flow)
    found = [
        (call, validated(effects[call.name].signature, call.args)) for call in calls if call.name in effects
    ]
    return [Call(name=call.name, args=args) for call, args in found if args is not None]
