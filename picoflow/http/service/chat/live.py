"""The requests that this process is serving now, which a client that lost its connection can follow again."""

import asyncio
from collections.abc import AsyncIterator
from weakref import WeakKeyDictionary

from picoflow.events import Failed
from picoflow.http.service.chat.events import ChatEvent
from picoflow.http.service.threads import ChatThread
from picoflow.runtime.tasks import BackgroundTasks

_BY_APP: WeakKeyDictionary[BackgroundTasks, dict[str, list["LiveRequest"]]] = WeakKeyDictionary()
"""Each app's requests, by session and oldest first. An app is known by the tasks that it runs them in."""


class LiveRequest:
    """Runs a request to its end whoever listens, and keeps its events until then."""

    def __init__(self, thread: ChatThread, message_id: str | None, events: AsyncIterator[ChatEvent]) -> None:
        self.message_id = message_id
        """The id of the message that it answers, if it takes a turn."""
        self._events: list[ChatEvent] = []
        self._changed, self._is_over = asyncio.Event(), False
        by_session = _BY_APP.setdefault(thread.context.tasks, {})
        by_session.setdefault(thread.session_id, []).append(self)

        def forget(_: object) -> None:
            by_session[thread.session_id].remove(self)
            if not by_session[thread.session_id]:
                del by_session[thread.session_id]
            self._is_over = True
            self._changed.set()

        thread.context.tasks.spawn(self._collect(events)).add_done_callback(forget)

    async def _collect(self, events: AsyncIterator[ChatEvent]) -> None:
        try:
            async for event in events:
                self._events.append(event)
                self._changed.set()
        except Exception as error:
            self._events.append(Failed(error))

    async def follow(self) -> AsyncIterator[ChatEvent]:
        """Yield every event, from the first."""
        given = 0
        while given < len(self._events) or not self._is_over:
            if given < len(self._events):
                yield self._events[given]
                given += 1
            else:
                self._changed.clear()
                await self._changed.wait()


def live_turn(thread: ChatThread, message_id: str | None) -> LiveRequest | None:
    """Return the latest request that is answering the message with this id, or with None any message."""
    requests = _BY_APP.get(thread.context.tasks, {}).get(thread.session_id, [])
    turns = (each for each in reversed(requests) if each.message_id is not None)
    return next((each for each in turns if message_id in (None, each.message_id)), None)
