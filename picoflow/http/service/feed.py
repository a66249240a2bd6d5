"""Following a session's commits, once `Service` has authorised it."""

from collections.abc import AsyncIterator
from contextlib import aclosing

from picoflow.document.records import Actor
from picoflow.document.snapshot import Snapshot
from picoflow.errors import SessionNotFound
from picoflow.http.access import rules_allow
from picoflow.http.views import Update
from picoflow.sessions.queries import SessionQueries


class SessionFeed:
    """The updates to one session, whichever process commits them."""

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
        seen = after

        def update(latest: Snapshot) -> Update:
            return Update.of(latest, seen, self._actor)

        async with aclosing(self._queries.follow(self._snapshot, seconds)) as snapshots:
            async for snapshot in snapshots:
                if not rules_allow("read", snapshot.head, self._actor):
                    raise SessionNotFound(snapshot.head.id)
                if snapshot.revision > seen:
                    yield await self._queries.read(snapshot, update)
                    seen = snapshot.revision
