"""Standing in for an ordinary tool by repeating what a recorded call of it did."""

from collections.abc import Callable
from typing import Any

from picoflow.document import patch
from picoflow.document.journal import CommitRecords, ToolCall
from picoflow.document.json_form import DisplayText
from picoflow.document.records import Attachment
from picoflow.flow.routes import Route
from picoflow.replay.exceptions import rebuild
from picoflow.turn.io import ToolInvocation
from picoflow.turn.tool_results import DONE

ChangeState = Callable[[ToolInvocation, patch.Patch], None]
"""Applies a recorded change to the state, and decides what happens if it does not fit."""


def repeat_changes(invocation: ToolInvocation, call: ToolCall, change_state: ChangeState) -> None:
    """Make the tool's recorded proposals, cancellations and changes to the state, in their order."""
    for proposal in call.proposals:
        if proposal.patch:
            change_state(invocation, proposal.patch)
        if proposal.name is None:
            invocation.ctx.cancel(**proposal.args)
        else:
            invocation.ctx.propose(proposal.name, **proposal.args)
    if call.patch:
        change_state(invocation, call.patch)
    for card in call.cards:
        invocation.ctx.emit(card)
    for timer in call.timers:
        invocation.ctx.set_timer(timer)


def repeat_result(call: ToolCall, commit: CommitRecords) -> Any:
    """Return or raise as the tool did."""
    if call.error:
        raise rebuild(call.error, call.result)
    answer = _answer_to_model(call, commit)
    if (route := call.route) is None:
        return call.result if answer is None else answer
    data = answer if route.kind == "goto" and answer not in (None, DONE) else route.data
    return Route(route.kind, route.step, route.text, data, role=route.role)


def as_given_to_model(text: str, attachments: tuple[Attachment, ...]) -> Any:
    """Return a result that reaches a model as exactly this text and these attachments."""
    return [DisplayText(text), *attachments] if attachments else DisplayText(text)


def _answer_to_model(call: ToolCall, commit: CommitRecords) -> Any:
    """Return what the tool gave for the model, before any `around_tool` hook, or None if code called it."""
    if call.call_id is None:
        return None
    if call.result is not None:
        return as_given_to_model(call.result, call.attachments)
    found = [m for m in commit.messages if (m.call_id, m.branch) == (call.call_id, call.branch)]
    return as_given_to_model(found[0].content, found[0].attachments) if found else None
