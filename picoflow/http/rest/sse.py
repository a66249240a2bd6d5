"""Server-sent events: of one turn as it runs, and of whatever commits later."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Any

from pydantic_core import to_json
from sse_starlette import EventSourceResponse
from starlette.responses import Response

from picoflow.document.snapshot import Snapshot
from picoflow.errors import PicoflowError, SessionNotFound, TurnFailed
from picoflow.events import Event
from picoflow.http.access import Caller
from picoflow.http.problems import Problem
from picoflow.http.views import ReplyView, SessionView, Update, messages_since

_POLL_SECONDS = 0.25


def _frame(name: str, data: Any, **more: Any) -> dict[str, Any]:
    return {"event": name, "data": to_json(data).decode(), **more}


async def turn_response(caller: Caller, events: AsyncIterator[Event], status: int) -> Response:
    """Text as it comes, then one `done` or `error`. A request that is refused outright gets its status."""
    first = await anext(events)
    if first.type == "failed" and not isinstance(first.error, TurnFailed):
        raise first.error

    async def frames() -> AsyncIterator[dict[str, Any]]:
        event = first
        while event.type != "done" and event.type != "failed":
            if event.type == "text" or event.type == "restart":  # steps and tools are not for the owner
                yield _frame(event.type, {"text": event.text})
            event = await anext(events)
        if event.type == "failed":
            yield _frame("error", Problem.of(event.error))
        else:
            yield _frame(
                "done", ReplyView.of(event.reply, caller.actor.id, caller.actor), id=str(event.reply.revision)
            )

    # With a grace period, a shutdown waits for the final event.
    return EventSourceResponse(frames(), status, sep="\n", shutdown_grace_period=30)


def updates_response(caller: Caller, snapshot: Snapshot, after: int, seconds: float) -> Response:
    """The store is asked, so commits from any worker arrive. The stream ends, so access is checked again."""

    async def frames() -> AsyncIterator[dict[str, Any]]:
        current, seen, deadline = snapshot, after, time.monotonic() + seconds
        first_commit = snapshot.entry_at(1).commit_id
        yield {"id": str(seen), "retry": 1000}
        while True:
            if current.revision > seen:
                update = Update(
                    session=SessionView.of(current.head, caller.actor), messages=messages_since(current, seen)
                )
                seen = current.revision
                yield _frame("update", update, id=str(seen))
            if time.monotonic() >= deadline:
                return
            await asyncio.sleep(_POLL_SECONDS)
            try:
                current = await caller.engine.queries.snapshot(snapshot.head.id)
                if not current.includes(1, first_commit):
                    raise SessionNotFound(snapshot.head.id)
            except PicoflowError as error:
                yield _frame("error", Problem.of(error))
                return

    return EventSourceResponse(frames(), sep="\n")
