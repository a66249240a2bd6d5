"""What of a turn is compared with its record."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from picoflow.document.head import Head
from picoflow.document.records import Records, answers_in
from picoflow.document.values import plain
from picoflow.errors import InvalidInput
from picoflow.flow.flow import Flow
from picoflow.replay.report import Difference
from picoflow.turn.narrator import join
from picoflow.turn.states import restore


def observe(flow: Flow, head: Head, commit: Records) -> dict[str, Any]:
    said = answers_in(commit.messages)
    error = commit.journal[0].error
    states = {"state": head.state, "step_states": dict(head.step_states)}
    with suppress(InvalidInput):  # read as today's code reads it: a new field with a default is no change
        states["state"] = plain(restore(flow.state, head.state, "state"), "state")
        for step in flow.steps:
            if step.state:
                states["step_states"][step.name] = plain(
                    restore(step.state, head.step_states.get(step.name, {}), ""), ""
                )
    return {
        "error": error.type if error else None,
        "step": head.step,
        "status": head.status,
        **states,
        "reply": join(*[message.content for message in said]),
        "data": [message.data for message in said if message.data is not None],
        "proposals": proposals(head),
    }


def proposals(head: Head) -> list[dict[str, Any]]:
    return [{"name": action.name, "args": action.args, "status": action.status} for action in head.actions]


def differences(recorded: Any, replayed: Any, path: str = "") -> Iterator[Difference]:
    if recorded == replayed:  # so 3.0 is 3, as a tool such as jq rewrites it
        return
    if isinstance(recorded, list) and isinstance(replayed, list):
        recorded, replayed = ({str(i): item for i, item in enumerate(each)} for each in (recorded, replayed))
    if not (isinstance(recorded, dict) and isinstance(replayed, dict)):
        yield Difference(path=path, recorded=recorded, replayed=replayed)
        return
    for key in recorded | replayed:
        yield from differences(
            recorded.get(key, "(absent)"), replayed.get(key, "(absent)"), f"{path}.{key}".lstrip(".")
        )
