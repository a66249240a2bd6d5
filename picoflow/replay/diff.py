"""Comparing a turn that was run again with its record. `_observe` lists what is compared."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic import BaseModel

from picoflow.document import patch
from picoflow.document.action_index import ActionIndex
from picoflow.document.head import Head
from picoflow.document.journal import CommitRecords
from picoflow.document.json_values import canonical, to_json_value
from picoflow.document.records import assistant_replies
from picoflow.document.subflows import path_of, request_key
from picoflow.document.tracked_state import as_json, restore
from picoflow.errors import InvalidInput
from picoflow.flow.flow import Flow
from picoflow.flow.functions import Tool
from picoflow.replay.report import Difference
from picoflow.turn.model_step import NOT_SENT
from picoflow.turn.reply_guards import MUST_FIT
from picoflow.turn.reply_stream import join_texts

_ABSENT = object()
_TIMER_TERMS = {"event", "data", "at", "unless_user_writes"}


def compare(
    flow: Flow, recorded: tuple[Head, CommitRecords], replayed: tuple[Head, CommitRecords]
) -> list[Difference]:
    """Return every way in which a replayed turn differs. Each side is a commit and the head after it."""
    before, after = _observe(flow, *recorded), _observe(flow, *replayed)
    _read_states_as_today(flow, before, after)
    for entry in before["sub-flows"].keys() & after["sub-flows"].keys():
        if inner := flow.inner_flow(path_of(entry)):
            _read_states_as_today(inner, before["sub-flows"][entry], after["sub-flows"][entry])
    found = list(_differences(before, after, ""))
    return found or list(_reorderings(flow, recorded[1].journal[0].patch, before, after))


def _read_states_as_today(flow: Flow, before: dict[str, Any], after: dict[str, Any]) -> None:
    """Read the states that differ as today's code reads them, so a new field with a default is no change."""
    if before["state"] != after["state"]:
        for side in (before, after):
            side["state"] = _as_read_today(flow.state, side["state"])
    for step in flow.steps:
        if step.state and before["step_states"].get(step.name) != after["step_states"].get(step.name):
            for side in (before["step_states"], after["step_states"]):
                side[step.name] = _as_read_today(step.state, side.get(step.name, {}))


def _reorderings(flow: Flow, changes: patch.Patch, before: Any, after: Any) -> Iterator[Difference]:
    """Yield each dict in the state that the recorded turn reordered and today's code did not.

    Any other order in the record may be the work of an editor that sorts keys, and so is not compared.
    """
    from jsonpatch import JsonPointer

    changes = [change for change in changes if change["path"].startswith(("/state/", "/step_states/"))]
    moves = [JsonPointer(change["path"]).parts for change in changes if patch.is_reordering(change)]
    for change in filter(patch.holds_reordering, changes):
        moves += _keys_within(change["value"], JsonPointer(change["path"]).parts)
    if not moves:
        return
    for side in (before, after):  # The order of a model's fields is the code's, and no part of its value.
        side["state"] = _as_read_today(flow.state, side["state"])
        side["step_states"] = {
            step.name: _as_read_today(step.state, side["step_states"].get(step.name, {}))
            for step in flow.steps
            if step.state
        }
    first_moved = {tuple(parent): key for *parent, key in reversed(moves)}
    for parent, key in first_moved.items():
        old, new = (list(JsonPointer.from_parts(parent).resolve(side, ())) for side in (before, after))
        if key in old and old[old.index(key) :] != new[old.index(key) :]:
            yield Difference(path=f"the order of {'.'.join(parent)}", recorded=old, replayed=new)


def _keys_within(value: Any, path: list[str]) -> Iterator[list[str]]:
    """Yield the path of the first key of each dict in the value."""
    if isinstance(value, dict) and value:
        yield [*path, next(iter(value))]
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _keys_within(item, [*path, str(key)])


def proposals(head: Head) -> list[dict[str, Any]]:
    """Return the name, the arguments and the status of each action that the session has had."""
    return [
        {"name": action.name, "args": action.args, "status": action.status}
        for action in ActionIndex(head).all()
    ]


def _observe(flow: Flow, head: Head, commit: CommitRecords) -> dict[str, Any]:
    """Return the parts of a turn's result that must be the same, under the names that a report uses."""
    replies, entry = assistant_replies(commit.messages), commit.journal[0]
    flows = flow.with_inner_flows()
    pure = {f.name for each in flows for f in each.functions() if isinstance(f, Tool) and f.pure}
    # A pure tool that only code calls is a helper, which may come and go without changing anything.
    calls = [call for call in entry.tool_calls if call.call_id or not (call.pure or call.name in pure)]
    terms = {"role", "editable", "expires_at", "summary", "count", "in_chat", "status"}
    return {
        "error": entry.error.type if entry.error else None,
        "step": head.step,
        "status": head.status,
        "handed over to": head.handover and head.handover.role,
        "state": head.state,
        "step_states": dict(head.step_states),
        "sub-flows": {
            entry.id: {"state": entry.state, "step_states": dict(entry.step_states), "left": entry.left}
            for entry in head.subflows
        },
        "profile changes": head.profile_change.fields if head.profile_change else {},
        "reply": join_texts(*[message.content for message in replies]),
        "data": [message.data for message in replies if message.data is not None],
        "cards": [message.card for message in replies if message.card is not None],
        "proposals": proposals(head),
        "timers": {
            request_key(timer.scope, timer.key): timer.model_dump(mode="json", include=_TIMER_TERMS)
            for timer in head.timers
        },
        "approvals": [
            approval.model_dump(mode="json", include=terms) for approval in ActionIndex(head).all_approvals()
        ],
        # Calls that run side by side end in any order.
        "tool calls": sorted(([call.name, call.args] for call in calls), key=canonical),
        "told to the model": _told_by_flow_code(commit, pure, any(each.hooks.around_tool for each in flows)),
        # Where the flow sets no window, only `ctx.memory.clear()` moves the start.
        "memory starts": {
            name: window.start
            for name, window in head.memories.items()
            if window.start and not any(name in each.memories for each in flows)
        },
    }


def _told_by_flow_code(commit: CommitRecords, pure_tools: set[str], wraps_tools: bool) -> list[Any]:
    """Return what flow code told the model: its results for calls, notes, refusals and nested inputs.

    The recorded answers were answers to these, so they say nothing about a turn in which these differ.
    """
    ran = {(call.branch, call.call_id) for call in commit.journal[0].tool_calls if call.name in pure_tools}
    told: list[Any] = []
    for message in commit.messages:
        from_tool = message.role == "tool" and (wraps_tools or (message.branch, message.call_id) in ran)
        from_hook = message.content.startswith(NOT_SENT) and MUST_FIT not in message.content
        if (
            from_tool
            or (from_hook and message.role == "notice")
            or (message.author == "flow" and message.role in ("notice", "user"))
        ):
            told.append(message.content)
            with suppress(ValueError, RecursionError):  # JSON is compared by value, as in the state.
                told[-1] = to_json_value(json.loads(message.content), "")
    return told


def _as_read_today(model: type[BaseModel], stored: Any) -> Any:
    with suppress(InvalidInput):
        return as_json(restore(model, stored, ""), "")
    return stored


def _differences(recorded: Any, replayed: Any, path: str) -> Iterator[Difference]:
    if isinstance(recorded, list) and isinstance(replayed, list):
        recorded, replayed = ({str(i): item for i, item in enumerate(each)} for each in (recorded, replayed))
    if isinstance(recorded, dict) and isinstance(replayed, dict):
        for key in recorded | replayed:
            before, after = recorded.get(key, _ABSENT), replayed.get(key, _ABSENT)
            if before is not after:
                yield from _differences(before, after, f"{path}.{key}" if path else key)
    # A tool such as jq rewrites 3.0 as 3, so those are the same. True and 1 are not.
    elif recorded != replayed or isinstance(recorded, bool) != isinstance(replayed, bool):
        recorded, replayed = ("(absent)" if each is _ABSENT else each for each in (recorded, replayed))
        yield Difference(path=path, recorded=recorded, replayed=replayed)
