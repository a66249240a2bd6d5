"""Describing what followed a message, in the same terms for the record and for the eval."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import get_args

from picoflow.document.actions import Action, Transition, Withdrawal
from picoflow.document.failure import Failure
from picoflow.document.head import Head
from picoflow.document.journal import CommitRecords
from picoflow.document.records import Call, Message, Usage, assistant_replies
from picoflow.flow.flow import Flow
from picoflow.replay.evals.arguments import Arguments
from picoflow.replay.evals.case import Side
from picoflow.replay.evals.library import effects_of
from picoflow.turn.reply_stream import join_texts

APPROVED, WITHDRAWN, LEFT_WAITING = "approved", "withdrawn", "left waiting"


@dataclass(frozen=True)
class Proposal:
    """A proposed effect. Two are equal if they have one name and equal arguments."""

    name: str
    arguments: Arguments
    withdrawn: str | None = field(default=None, compare=False)
    """Its status, if a turn of the same call withdrew it again."""

    @classmethod
    def of(cls, flow: Flow, action: Action, withdrawn: str | None = None) -> "Proposal":
        function = flow.definition_of(action)
        return cls(
            action.name, Arguments.of(function.signature if function else None, action.args), withdrawn
        )

    @property
    def call(self) -> Call:
        return Call(name=self.name, args=self.arguments.as_json)


@dataclass
class Decisions:
    """A `Side`, with what else its verdict rests on."""

    side: Side
    proposals: list[Proposal]
    answers: dict[str, tuple[str, str]] = field(default_factory=dict)
    """By id, each effect that was waiting before the message: its name, and what the turn did about it."""
    attempted: list[Proposal] = field(default_factory=list)
    """What a model or a tool proposed in a turn that then failed, and so was never stored."""
    errors: list[Failure] = field(default_factory=list)
    """What its turns raised, even if `on_error` then answered."""


def of_transcript(flow: Flow, answer: Sequence[Message]) -> Decisions:
    calls = _calls(answer)
    proposals = _effects_among(flow, calls)
    side = Side(text=_text(answer), proposals=[each.call for each in proposals], calls=calls)
    return Decisions(side, proposals)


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
    proposals = [Proposal.of(flow, a, _withdrawal(a, turns)) for a in effects if a.trail[0].revision in turns]
    side = Side(
        text=_text(messages),
        proposals=[each.call for each in proposals],
        calls=[*_calls([m for m in messages if not m.hidden or m in failed]), *by_code],
        timers=[Call(name=each.event, args=each.data) for each in after.timers if each.revision in turns],
        state=dict(after.state),
        step=after.step,
        status=_status(after),
        usage=Usage.total([call.usage for call in model_calls]),
        seconds=sum(call.latency_ms for call in model_calls) / 1000,
    )
    answers = {a.id: (a.name, _answer(a, turns)) for a in effects if a.id in waiting}
    errors = [entry.error for entry in entries if entry.error]
    by_tools = [each for e in entries if e.error for call in e.tool_calls for each in call.proposals]
    attempted = [*_calls(failed), *[Call(name=each.name, args=each.args) for each in by_tools if each.name]]
    return Decisions(side, proposals, answers, _effects_among(flow, attempted), errors)


def _status(head: Head) -> str:
    if head.handover is None:
        return head.status
    return f"handed over to {head.handover.role}" if head.handover.role else "handed over"


def _answer(action: Action, turns: set[int]) -> str:
    if _withdrawal(action, turns):  # It may have been approved first, which then counts for nothing.
        return WITHDRAWN
    return APPROVED if _changes(action, turns) else LEFT_WAITING


def _withdrawal(action: Action, turns: set[int]) -> str | None:
    """Say how these turns withdrew an action, or return None if they did not."""
    return next(
        (line.status for line in _changes(action, turns) if line.status in get_args(Withdrawal)), None
    )


def _changes(action: Action, turns: set[int]) -> list[Transition]:
    steps = pairwise(action.trail)
    return [line for before, line in steps if line.revision in turns and line.status != before.status]


def _text(messages: Sequence[Message]) -> str:
    return join_texts(*[message.content for message in assistant_replies(messages)])


def _calls(messages: Sequence[Message]) -> list[Call]:
    return [Call(name=call.name, args=call.args) for message in messages for call in message.calls]


def _effects_among(flow: Flow, calls: Sequence[Call]) -> list[Proposal]:
    """Return the calls that would be proposals. One whose arguments the effect refuses would not be."""
    effects = effects_of(flow)
    found = [
        Proposal(c.name, Arguments.of(effects[c.name].signature, c.args)) for c in calls if c.name in effects
    ]
    return [each for each in found if each.arguments.are_valid]
