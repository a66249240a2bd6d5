"""Server-sent events, both for one turn as it runs and for whatever a session commits later."""

from collections.abc import AsyncIterator
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json
from sse_starlette import EventSourceResponse
from starlette.responses import Response

from picoflow.errors import PicoflowError, TurnFailed
from picoflow.http.problems import Problem
from picoflow.http.rest import schemas
from picoflow.http.service import SessionFeed, TurnEvent
from picoflow.http.views import ReplyView, Update

_PROGRESS: dict[str, type[BaseModel]] = {
    "text": schemas.TextEvent,
    "restart": schemas.RestartEvent,
    "card": schemas.CardEvent,
    "tool": schemas.ToolEvent,
    "tool_finished": schemas.ToolFinishedEvent,
}
TURN_EVENTS: dict[str, type[BaseModel]] = {**_PROGRESS, "done": ReplyView, "error": Problem}
UPDATE_EVENTS: dict[str, type[BaseModel]] = {"update": Update, "error": Problem}


async def turn_response(events: AsyncIterator[TurnEvent], status: int) -> Response:
    """Stream a turn's text, cards and visible tools as they come, and then one `done` or `error` event.

    The response waits for the first event, so that a message which is refused before its turn begins raises,
    and gets the status of its error.
    """
    first = await anext(events)
    if first.type == "failed" and not isinstance(first.error, TurnFailed):
        raise first.error

    async def frames() -> AsyncIterator[dict[str, Any]]:
        event = first
        while event.type != "done" and event.type != "failed":
            if model := _PROGRESS.get(event.type):
                yield _frame(event.type, {name: getattr(event, name) for name in model.model_fields})
            event = await anext(events)
        if event.type == "failed":
            yield _frame("error", Problem.of(event.error))
        else:
            yield _frame("done", event.reply, id=str(event.reply.revision))

    # With a grace period, a shutdown waits for the final event.
    return EventSourceResponse(frames(), status, sep="\n", shutdown_grace_period=30)


def updates_response(feed: SessionFeed, after: int, seconds: float) -> Response:
    """Stream an `update` event for what is committed after the revision `after`, for `seconds`."""

    async def frames() -> AsyncIterator[dict[str, Any]]:
        # A client that reconnects before the first update then still knows where to resume.
        yield {"id": str(after), "retry": 1000}
        try:
            async for update in feed.updates(after, seconds):
                yield _frame("update", update, id=str(update.session.revision))
        except PicoflowError as error:
            yield _frame("error", Problem.of(error))

    return EventSourceResponse(frames(), sep="\n")


def _frame(name: str, data: Any, **fields: Any) -> dict[str, Any]:
    return {"event": name, "data": to_json(data).decode(), **fields}
