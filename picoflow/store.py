"""The `Store` protocol, and finding a store by its URL."""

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
    """What a search finds of a session, and all that a search can filter by."""

    id: str
    flow: str
    owner: str | None
    tenant: str | None
    status: Status
    step: str
    revision: int
    commit_id: str
    errors: int
    pending: int
    """How many approvals wait for a decision."""
    updated_at: datetime
    due_at: datetime | None

    @classmethod
    def of(cls, head: SessionFields) -> Self:
        pending = len(ActionIndex(head).pending_approvals())
        return cls(pending=pending, **{name: getattr(head, name) for name in _FROM_HEAD})


_FROM_HEAD = Summary.model_fields.keys() - {"pending"}


@dataclass(frozen=True, kw_only=True)
class Query:
    """A search. Results come by `(updated_at, id)`, the greatest first. None means any."""

    flow: str | None = None
    status: Status | None = None
    owner: str | None = None
    tenant: str | None = None
    """The empty string finds the sessions that have no tenant."""
    pending_approval: bool = False
    has_errors: bool = False
    updated_before: datetime | None = None
    updated_after: datetime | None = None
    due_by: datetime | None = None
    after: tuple[datetime, str] | None = None
    """The `(updated_at, id)` of the last result of the page before."""
    limit: int = 50


class Page(list[Summary]):
    """The results of a bundled store's search. Another store may return any sequence."""

    def __init__(self) -> None:
        self.unreadable: dict[str, str] = {}
        """The rows that were left out: for each id, the reason."""


class StoreTimeout(StoreUnavailable):
    """A bundled store used up its whole timeout, so the engine does not make the caller wait for it again."""


class Store(Protocol):
    """Where sessions live. `picoflow.testing.StoreContract` tests an implementation.

    A store that cannot be reached raises `StoreUnavailable`.
    """

    async def load(self, session_id: str, *, after: Version | None = None) -> Change | None:
        """The head, with the commits since `after`; with all of them if `after` is not in this history."""

    async def save(self, change: Change, *, expected: Version | None) -> bool:
        """Write atomically and durably if the session is at `expected`, or with None, if it is absent."""

    async def delete(self, session_id: str, *, expected: Version | None = None) -> bool:
        """Remove the session, if it is at `expected` when that is given. False if nothing was removed."""

    async def search(self, query: Query) -> Sequence[Summary]:
        """One page of results, which is short only if it is the last. Log and leave out unreadable rows."""

    async def close(self) -> None:
        """Release the connections. A later call opens them again."""


def open_store(url: str) -> Store:
    """The store for a URL, from the entry point in the group "picoflow.stores" that its scheme names."""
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
    """Every result of a search, a page at a time. The rows that were left out are added to `unreadable`."""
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
