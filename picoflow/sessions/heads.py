"""Reading the heads of the sessions that a search has found.

These reads pass the cache by. A search may visit thousands of sessions, which would push out the ones that
are in conversation. A session that is gone or cannot be read gives None, so that it cannot spoil a search.
"""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager

from picoflow.document.change import Change, Selection, Version
from picoflow.document.head import Head, needs_operator
from picoflow.errors import IncompatibleSession, InvalidDocument
from picoflow.exception_log import log_background_error
from picoflow.sessions import loader
from picoflow.store import Query, Store, Summary, offers, search_all


async def head_of(store: Store, summary: Summary) -> Head | None:
    """Return a fresh head for a search result, without its history."""
    with _logging_damage(summary.id):
        change = await store.load(summary.id, after=Version(summary.revision, summary.commit_id))
        return _head_in(change, summary.id)
    return None


async def head_by_id(store: Store, session_id: str) -> Head | None:
    """Return a fresh head for a session in format 2, of which an index gave only the id."""
    with _logging_damage(session_id):
        if not offers(store, "load_excerpt"):
            return _head_in(await store.load(session_id), session_id)
        excerpt = await store.load_excerpt(session_id, Selection())
        if excerpt and excerpt.head_json:
            return _head_in(Change.from_json(excerpt.head_json, []), session_id)
    return None


def wants_marks(query: Query) -> bool:
    """Return whether a query has one of the filters in `MARKS`, which a store may ignore."""
    return query.last_turn_failed or query.needs_operator or query.handed_over


async def search_exactly(
    store: Store, query: Query, unreadable: dict[str, str] | None = None
) -> AsyncIterator[Summary]:
    """Do as `search_all` does, and also apply the filters that a store may ignore."""
    async for summary in search_all(store, query, unreadable):
        if not wants_marks(query) or await _has_marks(store, summary, query):
            yield summary


async def _has_marks(store: Store, summary: Summary, query: Query) -> bool:
    if query.last_turn_failed and not summary.errors:  # Every failed turn counts as an error.
        return False
    head = await head_of(store, summary)
    if head is None or (query.needs_operator and not needs_operator(head)):
        return False
    if query.handed_over and not head.handover:
        return False
    return not query.last_turn_failed or await _last_turn_failed(store, head)


async def _last_turn_failed(store: Store, head: Head) -> bool:
    if head.outline:
        return head.outline.last_turn_failed
    with _logging_damage(head.id):  # In format 1, only the journal tells.
        whole = await loader.load_whole(store, head.id, None)
        return whole is not None and whole.outline.last_turn_failed
    return False


def _head_in(change: Change | None, session_id: str) -> Head | None:
    if change is None:
        return None
    loader.check_id(change, session_id)
    return change.head


@contextmanager
def _logging_damage(session_id: str) -> Iterator[None]:
    try:
        yield
    except (IncompatibleSession, InvalidDocument) as error:
        log_background_error(session_id, error)
