"""The `Store` protocol, the types of a search, and the function that opens a store from its URL."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Protocol, Self

from picoflow.document.actions import ActionIndex
from picoflow.document.change import Change, Version
from picoflow.document.head import SessionFields, Status
from picoflow.document.records import Record
from picoflow.errors import InvalidInput, StoreUnavailable, suggest

__all__ = ["Change", "Query", "Store", "Summary", "Version", "open_store"]

_SQLALCHEMY_DRIVERS = {
    "postgresql": ("asyncpg", "psycopg", "psycopg2", "psycopg_async", "pg8000"),
    "postgres": ("asyncpg", "psycopg", "psycopg2"),
    "sqlite": ("aiosqlite", "pysqlite"),
}
"""A scheme such as "postgresql+asyncpg" names the same database, whichever of these drivers it adds."""


class Summary(Record):
    """One session in the results of a search. It has every field that a `Query` can filter by."""

    id: str
    flow: str
    """The name of the session's flow."""
    owner: str | None
    tenant: str | None
    status: Status
    step: str
    """The name of the step that the session is at."""
    revision: int
    """How many commits the session has."""
    commit_id: str
    """The random id of the latest commit."""
    errors: int
    """How many failures and exceptions the session has recorded."""
    pending: int
    """How many approvals wait for a decision."""
    updated_at: datetime
    """When the latest commit was made."""
    due_at: datetime | None
    """When `Engine.work` next has something to do for the session, or None if it has nothing."""

    @classmethod
    def of(cls, head: SessionFields) -> Self:
        """Return the summary of the session with this head. A store indexes it at each save."""
        pending = len(ActionIndex(head).pending_approvals())
        return cls(pending=pending, **{name: getattr(head, name) for name in _FROM_HEAD})


_FROM_HEAD = Summary.model_fields.keys() - {"pending"}


@dataclass(frozen=True, kw_only=True)
class Query:
    """A search for sessions. A session must pass every filter, and a filter left at its default passes all.

    Results are ordered by `(updated_at, id)`, the greatest first.
    """

    flow: str | None = None
    status: Status | None = None
    owner: str | None = None
    tenant: str | None = None
    """The tenant to match. The empty string finds the sessions that have no tenant."""
    pending_approval: bool = False
    """True finds only the sessions with an approval that waits for a decision."""
    has_errors: bool = False
    """True finds only the sessions that have recorded an error."""
    updated_before: datetime | None = None
    """Finds the sessions whose latest commit is strictly before this time."""
    updated_after: datetime | None = None
    """Finds the sessions whose latest commit is strictly after this time."""
    due_by: datetime | None = None
    """Finds the sessions whose `due_at` is at or before this time."""
    after: tuple[datetime, str] | None = None
    """To get the next page, pass the `(updated_at, id)` of the last result of the one before."""
    limit: int = 50
    """The most results in one page."""


class Page(list[Summary]):
    """The results of a bundled store's search. Another store may return any sequence."""

    def __init__(self) -> None:
        self.unreadable: dict[str, str] = {}
        """The rows that were left out: for each id, the reason."""


class StoreTimeout(StoreUnavailable):
    """A bundled store waited for its whole timeout. The engine does not retry, which would double it."""


class Store(Protocol):
    """Where sessions are kept. Implement this to use a database of your own.

    A store keeps each session's *head*, which every commit replaces, and one row of records for each commit,
    which never changes. A `Change` carries both, as models and as JSON text. Every method raises
    `StoreUnavailable` if the database cannot be reached. `picoflow.testing.StoreContract` tests an
    implementation.
    """

    async def load(self, session_id: str, *, after: Version | None = None) -> Change | None:
        """Return a session's head and commits, or None if there is no such session.

        Args:
            session_id: The session to load.
            after: A version that the caller already has. If its revision and its commit id are both in the
                stored history, only the later commits need be returned. Otherwise all of them must be.
        """

    async def save(self, change: Change, *, expected: Version | None) -> bool:
        """Replace the head and append the commits, atomically and durably, and return True.

        Args:
            change: The new head, and the commits that lead to it from `expected`.
            expected: The version that the session must be at, by both revision and commit id. None means that
                it must not exist. If that is not so, nothing is written and the result is False.
        """

    async def delete(self, session_id: str, *, expected: Version | None = None) -> bool:
        """Remove a session, and return whether one was removed.

        If `expected` is given, a session that is at any other version is left alone.
        """

    async def search(self, query: Query) -> Sequence[Summary]:
        """Return one page of the sessions that match `query`.

        Callers take a page shorter than `query.limit` for the last one. A row that cannot be read is logged
        and left out, and a later row takes its place.
        """

    async def close(self) -> None:
        """Release the connections. A later call opens them again."""


def open_store(url: str) -> Store:
    """Return the store for a URL such as "sqlite:///chat.db".

    The URL's scheme names an entry point in the group "picoflow.stores", which is called with the URL.

    Raises:
        InvalidInput: The URL has no scheme, no store has that scheme, or the store cannot use the URL.
        MissingExtra: The store's driver is not installed.
    """
    from importlib.metadata import entry_points

    scheme, separator, _ = url.partition("://")
    if not separator:
        raise InvalidInput('A store is given as a URL, such as "sqlite:///chat.db" or "memory://".')
    known = entry_points(group="picoflow.stores")
    database, _, driver = scheme.partition("+")
    if scheme not in known.names and driver in _SQLALCHEMY_DRIVERS.get(database, ()):
        scheme = database
    if scheme not in known.names:
        raise InvalidInput(f'There is no store for "{scheme}://". {suggest(scheme, known.names)}')
    store: Store = known[scheme].load()(url)
    return store


async def search_all(
    store: Store, query: Query, unreadable: dict[str, str] | None = None
) -> AsyncIterator[Summary]:
    """Yield every result of a search, page by page. Rows that were left out are added to `unreadable`."""
    query = replace(query, limit=200)
    while True:
        page = await store.search(query)
        if unreadable is not None and isinstance(page, Page):
            unreadable.update(page.unreadable)
        for summary in page:
            yield summary
        if len(page) < query.limit:
            return
        query = replace(query, after=(page[-1].updated_at, page[-1].id))
