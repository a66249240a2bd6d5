"""The flow that recorded traffic runs through. Replay's sandbox builds it again from its environment."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from benchmarks.recordings import WRITE_PREFIXES, Json, Recording
from picoflow import ActionContext, Context, Flow, Outcome


class Case(BaseModel):
    looked_up: list[Any] = []
    latest: dict[str, Any] = {}
    written: dict[str, list[str]] = {}


def build(tools: list[Json], planted: str = "") -> Flow:
    """A flow with these functions, each given as `{"name", "description", "parameters"}`.

    `planted` names a function to change: a write's outcome is not noted, and a read is not offered.
    """
    sensitive = ["user_id", "first_name", "last_name", "dob", "address1"]
    flow = Flow("traffic", state=Case, model="openai/gpt-4o", sensitive=sensitive)
    desk = flow.step("desk", prompt=lambda ctx: ctx.context.get("prompt", ""))

    def declare(name: str, **options: Any) -> None:
        async def read(ctx: Context[Case, Recording], /, **args: Any) -> str:
            _note_entry(name)
            found = text = ctx.deps.call(name, args)
            with suppress(ValueError):
                found = json.loads(text)
            ctx.state.looked_up.append(found)
            ctx.state.latest[name] = args
            return text

        async def write(ctx: ActionContext[Recording], /, **args: Any) -> str:
            _note_entry(name)
            return ctx.deps.call(name, args)

        def note(ctx: Context[Case], outcome: Outcome[str]) -> None:
            if name != planted:
                ctx.state.written.setdefault(name, []).append(outcome.status)

        if name.startswith(WRITE_PREFIXES):
            desk.effect(name=name, **options)(write).on_outcome(note)
        elif name != planted:
            desk.tool(name=name, **options)(read)

    for tool in tools:
        declare(tool["name"], description=tool.get("description", ""), schema=tool["parameters"])
    return flow


def _note_entry(name: str) -> None:
    """Write outside the sandbox, which reports that even if the error is swallowed."""
    if path := os.environ.get("TRAFFIC_TRIPWIRE"):
        Path(path).write_text(name, encoding="utf-8")


flow = build(json.loads(os.environ.get("TRAFFIC_TOOLS", "[]")), os.environ.get("TRAFFIC_PLANTED", ""))
