"""Deleting many sessions at once."""

from collections.abc import AsyncIterator

from picoflow.document.action_index import ActionIndex
from picoflow.document.change import Version
from picoflow.sessions.heads import head_of
from picoflow.store import Query, Store, search_all


async def purge(store: Store, query: Query, *, dry_run: bool) -> AsyncIterator[tuple[str, str | None]]:
    """Delete the sessions that a query finds, and yield each id with None, or with why it was kept.

    A session is kept if one of its effects may still be under way, or if it has changed since it was found.
    With `dry_run`, nothing is deleted.
    """
    unreadable: dict[str, str] = {}
    async for found in search_all(store, query, unreadable):
        head = await head_of(store, found)
        if head is None:
            yield found.id, "it is gone, or cannot be read"
        elif any(action.unsettled for action in ActionIndex(head).open()):
            yield found.id, "it has an unsettled effect"
        elif dry_run or await store.delete(found.id, expected=Version(found.revision, found.commit_id)):
            yield found.id, None
        else:
            yield found.id, "it became active"
    for name, why in unreadable.items():
        yield name, why
