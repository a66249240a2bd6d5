"""The `Store` protocol, the names that a store's author needs, and the function that opens a store."""

from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import replace
from typing import Protocol, TypeGuard

from picoflow.document.change import Change, Excerpt, Selection, Version
from picoflow.errors import InvalidInput, StoreUnavailable, suggest
from picoflow.search import MARKS as MARKS
from picoflow.search import (
    PROFILE_FLOW,
    ApprovalQuery,
    DueQuery,
    PendingApproval,
    Query,
    Summary,
    decider_of,
    marks_of,
)
from picoflow.search import Page as Page

__all__ = [
    "ApprovalQuery",
    "Change",
    "DueQuery",
    "IndexedStore",
    "PendingApproval",
    "Query",
    "Store",
    "Summary",
    "Version",
    "decider_of",
    "marks_of",
    "open_store",
]

_SQLALCHEMY_DRIVERS = {
    "postgresql": ("asyncpg", "psycopg", "psycopg2", "psycopg_async", "pg8000"),
    "postgres": ("asyncpg", "psycopg", "psycopg2"),
    "sqlite": ("aiosqlite", "pysqlite"),
}
"""A scheme such as "postgresql+asyncpg" names the same database, whichever of these drivers it adds."""


class StoreTimeout(StoreUnavailable):
    """A bundled store waited for its whole timeout. The engine does not retry, which would double it."""


class Store(Protocol):
    """Where sessions are kept. Implement this to use a database of your own.

    A store keeps each session's *head*, which every commit replaces, and one row of records for each commit,
    which never changes. A `Change` carries both, as models and as JSON text. Every method raises
    `StoreUnavailable` if the database cannot be reached. `picoflow.testing.StoreContract` tests an
    implementation.

    An owner's profile goes through the same methods, as a head whose `flow` is "picoflow.profile". A store
    may treat it as any session. Or it may keep only its head, load no commits for it, and find it only for a
    `Query` with that `flow`, as the bundled stores do.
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


class IndexedStore(Store, Protocol):
    """A `Store` that can also search by more indexes, as the bundled ones can.

    These methods are optional, and each only makes the engine faster. One is used if the store's class has
    it, unless a subclass then overrides `load`, `save` or `search`, which the method would bypass.
    """

    async def search_due(self, query: DueQuery) -> Sequence[Summary]:
        """Return one page of the sessions that have work due, the longest due first, in either format."""

    async def search_approvals(self, query: ApprovalQuery) -> Sequence[PendingApproval]:
        """Return one page of pending approvals."""

    async def commit_ids(self, session_ids: Sequence[str]) -> Mapping[str, str]:
        """Return the id of each session's latest commit, and leave out the sessions that do not exist.

        It is asked a few times a second, for up to 1,000 of the sessions that someone listens to.
        """


class ExcerptStore(IndexedStore, Protocol):
    """A store that can also read a part of a session, which keeps a cold turn cheap.

    Only the bundled stores can, and this is not promised to others. It rests on the keys of each commit and
    the windows of each memory, which are private, and change with the stored format.
    """

    async def load_excerpt(self, session_id: str, selection: Selection) -> Excerpt | None:
        """Return the selected parts of a session, or None if there is no such session.

        For a session in format 1, only the excerpt's `head_json` is read.
        """


def offers(store: Store, method: str) -> TypeGuard[ExcerptStore]:
    """Return whether the engine may use this optional method of the store.

    A wrapper that passes on unknown attributes does not offer it, and nor does a subclass that changes how
    sessions are loaded or saved. Either may encrypt or reroute them, which the method would not.
    """
    for holder in (store, *type(store).__mro__):
        names = getattr(holder, "__dict__", {})
        if method in names:
            return holder not in (IndexedStore, ExcerptStore)
        if "load" in names or "save" in names or "search" in names:
            break
    return False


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
    """Yield every result of a search, page by page. Rows that were left out are added to `unreadable`.

    A store may list profiles among its sessions. They are left out, unless the query names their flow.
    """
    query = replace(query, limit=200)
    while True:
        page = await store.search(query)
        if unreadable is not None and isinstance(page, Page):
            unreadable.update(page.unreadable)
        for summary in page:
            if (summary.flow == PROFILE_FLOW) == (query.flow == PROFILE_FLOW):
                yield summary
        if len(page) < query.limit:
            return
        query = replace(query, after=(page[-1].updated_at, page[-1].id))
