"""The `Store` protocol, the types of a search, and the function that opens a store from its URL."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal, NamedTuple, Protocol, Self, TypeGuard

from picoflow.document.action_index import ActionIndex
from picoflow.document.actions import ApprovalRequest
from picoflow.document.change import Change, Excerpt, Selection, Version
from picoflow.document.head import Head, SessionFields
from picoflow.document.records import Record, Status
from picoflow.errors import InvalidInput, StoreUnavailable, suggest

__all__ = [
    "Change",
    "Excerpt",
    "IndexedStore",
    "Query",
    "Selection",
    "Store",
    "Summary",
    "Version",
    "open_store",
]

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
    schema_version: Literal[1] | None = None
    """1 finds only the sessions that are still stored in format 1. A store may return others too."""
    pending_approval: bool = False
    """True finds only the sessions with an approval that waits for a decision."""
    has_errors: bool = False
    """True finds only the sessions that have recorded an error."""
    last_turn_failed: bool = False
    """True finds only the sessions whose latest turn failed. A store may return others too."""
    needs_operator: bool = False
    """True finds only the sessions with an unknown effect or a parked outcome. A store may return others
    too.
    """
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


@dataclass(frozen=True, kw_only=True)
class DueQuery:
    """A search for the sessions of some flows that have work due. Results are ordered by `(due_at, id)`."""

    flows: Sequence[str]
    due_by: datetime
    """Finds the sessions whose `due_at` is at or before this time."""
    after: tuple[datetime, str] | None = None
    """To get the next page, pass the `(due_at, id)` of the last result of the one before."""
    limit: int = 50


class PendingApproval(NamedTuple):
    """One result of an `ApprovalQuery`. Results are ordered as these tuples are."""

    at: datetime
    """When the approval was requested, or for `newest_first`, when its session was last changed."""
    session_id: str
    approval_id: str


@dataclass(frozen=True, kw_only=True)
class ApprovalQuery:
    """A search for the pending approvals of sessions in format 2."""

    tenant: str | None = None
    """The tenant to match. The empty string finds the sessions that have no tenant."""
    deciders: Sequence[str] | None = None
    """Finds the approvals whose `decider_of` is one of these. It is given together with `tenant`."""
    newest_first: bool = False
    """True gives the greatest results first, and dates each by its session's `updated_at`."""
    after: PendingApproval | None = None
    """To get the next page, pass the last result of the one before."""
    limit: int = 50


def decider_of(head: SessionFields, approval: ApprovalRequest) -> str:
    """Return who may decide an approval, as one string that a store can index."""
    return f"owner/{head.owner}" if approval.role is None else f"role/{approval.role}"


def marks_of(head: Head) -> list[str]:
    """Return the names of the `Query` filters in `MARKS` that a session in format 2 passes."""
    passed = bool(head.outline and head.outline.last_turn_failed), ActionIndex(head).needs_operator()
    return [name for name, is_passed in zip(MARKS, passed, strict=True) if is_passed]


MARKS = ("last_turn_failed", "needs_operator")
"""The filters that format 1 has no index for. Few sessions pass one, so a store indexes only those."""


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


class IndexedStore(Store, Protocol):
    """A `Store` that can also read a part of a session, and search by more indexes. The bundled ones can.

    These methods are optional, and each only makes the engine faster. One is used if the store's class has
    it, unless a subclass then overrides `load`, `save` or `search`, which the method would bypass.
    """

    async def load_excerpt(self, session_id: str, selection: Selection) -> Excerpt | None:
        """Return the selected parts of a session, or None if there is no such session.

        For a session in format 1, only the excerpt's `head_json` is read.
        """

    async def search_due(self, query: DueQuery) -> Sequence[Summary]:
        """Return one page of the sessions that have work due, the longest due first, in either format."""

    async def search_approvals(self, query: ApprovalQuery) -> Sequence[PendingApproval]:
        """Return one page of pending approvals."""


def offers(store: Store, method: str) -> TypeGuard[IndexedStore]:
    """Return whether the engine may use this optional method of the store.

    A wrapper that passes on unknown attributes does not offer it, and nor does a subclass that changes how
    sessions are loaded or saved. Either may encrypt or reroute them, which the method would not.
    """
    for holder in (store, *type(store).__mro__):
        names = getattr(holder, "__dict__", {})
        if method in names:
            return holder is not IndexedStore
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
