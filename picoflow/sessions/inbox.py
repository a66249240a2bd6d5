"""Finding the approvals that wait for a decision, in either order.

They come from two places. A store's index of approvals lists those of sessions in format 2, by who may
decide them. The rest are in *unindexed* sessions: those still in format 1, or all of them if the store has no
such index. Each of those that has a pending approval must be read.

The index only says where to look. What is returned, and to whom, is always decided from the session's head.
"""

from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from datetime import datetime
from typing import Any, Literal, NamedTuple, TypeVar

from picoflow.actions.approvals import has_approved, may_decide
from picoflow.document.action_index import ActionIndex
from picoflow.document.actions import ApprovalRequest
from picoflow.document.head import Head
from picoflow.document.records import Actor
from picoflow.search import deciders_for
from picoflow.sessions.heads import head_by_id, head_of
from picoflow.store import ApprovalQuery, PendingApproval, Query, Store, Summary, offers, search_all

Order = Literal["newest", "oldest"]
T = TypeVar("T")

_PAGE = 200


class InboxItem(NamedTuple):
    """An approval that waits for a decision, and the session that it is in."""

    session: Summary
    approval: ApprovalRequest


def place_of(approval: ApprovalRequest) -> PendingApproval:
    """Return where an approval stands in the order "oldest". That stays true after it is decided."""
    return PendingApproval(approval.requested_at, approval.session_id, approval.id)


class Inbox:
    """The approvals that `by` may decide at the time `now`, or with None, all that anyone may."""

    def __init__(self, store: Store, by: Actor | None, now: datetime) -> None:
        self._store, self._by, self._now = store, by, now

    async def newest_first(self) -> AsyncIterator[InboxItem]:
        """Yield those of the latest changed session first, and each session's in the order of asking."""

        async def unindexed() -> AsyncIterator[tuple[tuple[datetime, str], Summary | None]]:
            async for summary in self._unindexed_sessions():
                yield (summary.updated_at, summary.id), summary

        indexed = (((each.at, each.session_id), None) async for each in self._indexed(newest_first=True))
        # The index lists a session once for each approval, and one that is being upgraded can be in both.
        seen: set[str] = set()
        async for (_, session_id), summary in _merged(unindexed(), indexed, max):
            if session_id not in seen:
                seen.add(session_id)
                head = await (
                    head_of(self._store, summary) if summary else head_by_id(self._store, session_id)
                )
                for item in self._items_in(head):
                    yield item

    async def oldest_first(self, after: PendingApproval | None) -> AsyncIterator[InboxItem]:
        """Yield them in the order of `place_of`, starting after the place `after`."""

        async def unindexed() -> AsyncIterator[tuple[PendingApproval, InboxItem | None]]:
            # Nothing orders these by age, so all are read before the first is known. A session that is
            # upgraded meanwhile is not missed, because the index is searched afterwards.
            found: dict[PendingApproval, InboxItem] = {}
            async for summary in self._unindexed_sessions():
                items = self._items_in(await head_of(self._store, summary))
                found |= {place_of(item.approval): item for item in items}
            for place in sorted(found):
                if after is None or place > after:
                    yield place, found[place]

        indexed = ((place, None) async for place in self._indexed(after=after))
        read: dict[str, dict[str, InboxItem]] = {}
        previous = None
        async for place, known in _merged(unindexed(), indexed, min):
            if known is None and place.session_id not in read:
                items = self._items_in(await head_by_id(self._store, place.session_id))
                read[place.session_id] = {item.approval.id: item for item in items}
            item = known or read[place.session_id].get(place.approval_id)
            if item and place != previous:
                previous = place
                yield item

    def _items_in(self, head: Head | None) -> list[InboxItem]:
        if head is None:
            return []
        by = self._by
        approvals = [
            each
            for each in ActionIndex(head).pending_approvals()
            if self._now < each.expires_at
            and (by is None or (may_decide(head, each, by) and not has_approved(each, by)))
        ]
        summary = Summary.of(head)
        return [InboxItem(summary, each) for each in approvals]

    def _unindexed_sessions(self) -> AsyncIterator[Summary]:
        query = Query(pending_approval=True)
        if offers(self._store, "search_approvals"):
            query = replace(query, schema_version=1)
        if by := self._by:
            query = replace(query, tenant=by.tenant or "", owner=None if by.roles else by.id)
        return search_all(self._store, query)

    async def _indexed(
        self, *, newest_first: bool = False, after: PendingApproval | None = None
    ) -> AsyncIterator[PendingApproval]:
        if not offers(store := self._store, "search_approvals"):
            return
        query = ApprovalQuery(newest_first=newest_first, after=after, limit=_PAGE)
        if by := self._by:
            query = replace(query, tenant=by.tenant or "", deciders=deciders_for(by))
        while True:
            page = await store.search_approvals(query)
            for each in page:
                yield each
            if len(page) < query.limit:
                return
            query = replace(query, after=page[-1])


async def _merged(
    first: AsyncIterator[tuple[Any, T]], second: AsyncIterator[tuple[Any, T]], pick: Callable[[Any, Any], Any]
) -> AsyncIterator[tuple[Any, T]]:
    """Merge two streams of (key, value) that are each in order. `pick` says which of two keys goes first."""
    left, right = await anext(first, None), await anext(second, None)
    while pair := left or right:
        if right and (left is None or pick(left[0], right[0]) != left[0]):
            yield right
            right = await anext(second, None)
        else:
            yield pair
            left = await anext(first, None)
