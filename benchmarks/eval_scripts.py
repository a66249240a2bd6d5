"""Models that follow recorded conversations, faithfully or with planted changes, for testing evals."""

import json
import random
from collections.abc import Mapping
from dataclasses import replace
from itertools import groupby
from typing import Any

from benchmarks.recordings import THE_END, WRITE_PREFIXES, Json, Recording
from picoflow.models import Call, ModelReply, ModelRequest
from picoflow.testing import FunctionModel

Turn = tuple[str, int]
"""A session's id, and how many messages its user has sent so far."""
Script = dict[Turn, list[ModelReply]]
"""The replies that a model gives in each turn, in order."""


def script_of(recordings: Mapping[str, Recording]) -> Script:
    """Return the recorded replies of conversations, which are given by the ids of their sessions."""
    script: Script = {}
    for session_id, recording in recordings.items():
        count = 0
        for message in recording.messages:
            if message["role"] == "user":
                count += 1
                script[session_id, count] = []
            elif message["role"] == "assistant":
                script[session_id, count].append(_reply_of(message))
    return script


def _reply_of(message: Json) -> ModelReply:
    functions = [call["function"] for call in message.get("tool_calls") or ()]
    calls = [Call(name=each["name"], args=json.loads(each["arguments"])) for each in functions]
    return ModelReply(text=message.get("content") or "", calls=calls)


def following(script: Script) -> FunctionModel:
    def reply(request: ModelRequest) -> ModelReply:
        roles = [message.role for message in reversed(request.messages)]
        given = roles[: roles.index("user")].count("assistant")
        return next(iter(script[request.session_id, roles.count("user")][given:]), ModelReply(text=THE_END))

    return FunctionModel(reply)


def reworded(script: Script) -> Script:
    def reword(reply: ModelReply) -> ModelReply:
        return replace(reply, text=f"In other words: {' '.join(reversed(reply.text.split()))}")

    return {turn: [reword(reply) for reply in replies] for turn, replies in script.items()}


def reordered(script: Script) -> Script:
    """Reverse each run of reads between two writes."""

    def reorder(replies: list[ModelReply]) -> list[ModelReply]:
        runs = groupby(replies, key=lambda reply: bool(reply.calls) and not _writes(reply))
        return [reply for are_reads, run in runs for reply in list(run)[:: -1 if are_reads else 1]]

    return {turn: reorder(replies) for turn, replies in script.items()}


def with_other_writes(
    script: Script, changed: int, dropped: int, added: int
) -> tuple[Script, dict[Turn, str]]:
    """Return a script with so many writes changed, dropped and added, and what was done in which turn."""
    chance, script = random.Random(0), {turn: list(replies) for turn, replies in script.items()}
    writing = [turn for turn, replies in script.items() if any(map(_writes, replies))]
    samples = [reply for turn in writing for reply in script[turn] if _writes(reply)]
    kinds = ["changed"] * changed + ["dropped"] * dropped
    planted = dict(zip(chance.sample(writing, len(kinds)), kinds, strict=True))
    for turn, kind in planted.items():
        place = chance.choice([index for index, reply in enumerate(script[turn]) if _writes(reply)])
        script[turn][place : place + 1] = [_changed(script[turn][place])] if kind == "changed" else []
    for turn in chance.sample([turn for turn in script if turn not in writing], added):
        script[turn].insert(max(len(script[turn]) - 1, 0), chance.choice(samples))
        planted[turn] = "added"
    return script, planted


def _writes(reply: ModelReply) -> bool:
    return any(call.name.startswith(WRITE_PREFIXES) for call in reply.calls)


def _changed(reply: ModelReply) -> ModelReply:
    """Change the first argument of a reply's write, and keep its type."""
    write = next(call for call in reply.calls if call.name.startswith(WRITE_PREFIXES))
    args: dict[str, Any] = dict(write.args)
    name = next(iter(args))
    args[name] += "X" if isinstance(args[name], str) else 1
    calls = [Call(name=call.name, args=args) if call is write else call for call in reply.calls]
    return replace(reply, calls=calls)
