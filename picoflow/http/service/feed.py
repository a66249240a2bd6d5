"""Following a session's commits, once `Service` has authorised it."""

import asyncio
import time
from collections.abc import AsyncIterator

from picoflow.document.records import Actor
from picoflow.document.snapshot import Snapshot
from picoflow.errors import SessionNotFound
from picoflow.http.access import rules_allow
from picoflow.http.views import Update
from picoflow.sessions.queries import SessionQueries

_POLL_SECONDS = 0.25


class SessionFeed:
    """The updates to one session. It polls the store, so it sees the commits of every process."""

    def __init__(self, queries: SessionQueries, snapshot: Snapshot, actor: Actor) -> None:
        self._queries, self._snapshot, self._actor = queries, snapshot, actor
        self.revision = snapshot.revision
        """The session's revision when the feed was authorised."""

    async def updates(self, after: int, seconds: float) -> AsyncIterator[Update]:
        """Yield what is committed after the revision `after`, for `seconds`.

        The feed ends so that the client must reconnect, which checks its access again.

        Raises:
            SessionNotFound: The session was deleted, or the handover that let the actor read it has ended.
        """
        snapshot, seen, deadline = self._snapshot, after, time.monotonic() + seconds
        session_id = snapshot.head.id

        def update(latest: Snapshot) -> Update:
            return Update.of(latest, seen, self._actor)

        while True:
            if snapshot.revision > seen:
                yield await self._queries.read(snapshot, update)
                seen = snapshot.revision
            if time.monotonic() >= deadline:
                return
            await asyncio.sleep(_POLL_SECONDS)
            snapshot = await self._queries.snapshot(session_id)
            # The id may now name a new session, which may be someone else's.
            if not snapshot.is_same_session(self._snapshot):
                raise SessionNotFound(session_id)
            if not rules_allow("read", snapshot.head, self._actor):
                raise SessionNotFound(session_id)
