"""Finding the approvals that wait for a decision, in either order.

They come from two places. A store's index of approvals lists those of sessions in format 2, by who may
decide them. The rest are in *unindexed* sessions: those still in format 1, or all of them if the store has no
such index. Each of those that has a pending approval must be read.

The index only says where to look. What is returned, and to whom, is always decided from the session's head.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, Literal, NamedTuple, TypeVar

from picoflow.actions.approvals import has_approved, has_authority
from picoflow.document.action_index import ActionIndex
from picoflow.document.actions import Action, ApprovalRequest
from picoflow.document.head import Head
from picoflow.document.records import Actor
from picoflow.search import deciders_for
from picoflow.sessions.heads import head_by_id, head_of
from picoflow.store import ApprovalQuery, PendingApproval, Query, Store, Summary, offers, search_all

Order = Literal["newest", "oldest"]
T = TypeVar("T")

_PAGE = 200
_SETTLED_AFTER = timedelta(seconds=1)
_KEPT_FOR = timedelta(minutes=5)


class InboxItem(NamedTuple):
    """An approval that waits for a decision, and the session that it is in."""

    session: Summary
    approval: ApprovalRequest
    actions: list[Action]
    """The session's open actions. The approval's own is one of them."""


class _Pending(NamedTuple):
    """What a count needs of one session: its pending approvals, without their arguments and words."""

    session: Summary
    approvals: list[ApprovalRequest]


class CountCache:
    """What earlier counts have read, by the time of a session's latest commit and its id.

    It holds nothing that depends on who counted. What no count has used for some minutes is dropped.
    """

    def __init__(self) -> None:
        self._used: dict[tuple[datetime, str], _Pending] = {}
        self._used_before: dict[tuple[datetime, str], _Pending] = {}
        self._since: datetime | None = None

    def get(self, key: tuple[datetime, str], now: datetime) -> _Pending | None:
        if self._since is None or now - self._since > _KEPT_FOR:
            self._used_before, self._used, self._since = self._used, {}, now
        if found := self._used.get(key) or self._used_before.get(key):
            self._used[key] = found
        return found

    def put(self, key: tuple[datetime, str], pending: _Pending, now: datetime) -> None:
        # A session that has only just changed may change again before a coarse clock moves on.
        if now - key[0] > _SETTLED_AFTER:
            self._used[key] = pending


def place_of(approval: ApprovalRequest) -> PendingApproval:
    """Return where an approval stands in the order "oldest". That stays true after it is decided."""
    return PendingApproval(approval.requested_at, approval.session_id, approval.id)


class Inbox:
    """The approvals that `by` may decide at the time `now`, or with None, all that anyone may."""

    def __init__(self, store: Store, by: Actor | None, now: datetime) -> None:
        self._store, self._by, self._now = store, by, now

    async def newest_first(self) -> AsyncIterator[InboxItem]:
        """Yield those of the latest changed session first, and each session's in the order of asking."""
        async for (_, session_id), summary in self._sessions():
            for item in self._items_in(await self._head(session_id, summary)):
                yield item

    async def count(self, cache: CountCache, allows: Callable[[Summary], Awaitable[bool]]) -> int:
        """Count those of the sessions that `allows` accepts.

        The index cannot do that alone: it knows nothing of expiry, of owners or of who has approved. So each
        session is read, but only once for as long as it stays unchanged.
        """
        total = 0
        async for key, summary in self._sessions():
            pending = cache.get(key, self._now)
            if pending is None and (head := await self._head(key[1], summary)):
                cache.put(key, pending := _pending_in(head), self._now)
            if pending:
                waiting = sum(self._waits(pending.session, each) for each in pending.approvals)
                total += waiting if waiting and await allows(pending.session) else 0
        return total

    async def _sessions(self) -> AsyncIterator[tuple[tuple[datetime, str], Summary | None]]:
        """Yield each session to look in, the latest first: its time and id, and its summary if unindexed."""

        async def unindexed() -> AsyncIterator[tuple[tuple[datetime, str], Summary | None]]:
            async for summary in self._unindexed_sessions():
                yield (summary.updated_at, summary.id), summary

        indexed = (((each.at, each.session_id), None) async for each in self._indexed(newest_first=True))
        # The index lists a session once for each approval, and one that is being upgraded can be in both.
        seen: set[str] = set()
        async for (at, session_id), summary in _merged(unindexed(), indexed, max):
            if session_id not in seen:
                seen.add(session_id)
                yield (at, session_id), summary

    async def _head(self, session_id: str, summary: Summary | None) -> Head | None:
        return await (head_of(self._store, summary) if summary else head_by_id(self._store, session_id))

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
        summary, index = Summary.of(head), ActionIndex(head)
        actions = index.open()
        return [
            InboxItem(summary, each, actions)
            for each in index.pending_approvals()
            if self._waits(summary, each)
        ]

    def _waits(self, session: Summary, approval: ApprovalRequest) -> bool:
        """Whether a pending approval belongs in this inbox."""
        if self._now >= approval.expires_at:
            return False
        if (by := self._by) is None:
            return True
        is_asked = by.tenant == session.tenant and has_authority(session.owner, approval, by)
        return is_asked and not has_approved(approval, by)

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


def _pending_in(head: Head) -> _Pending:
    bare: dict[str, Any] = {"args": {}, "summary": None}
    approvals = [each.model_copy(update=bare) for each in ActionIndex(head).pending_approvals()]
    return _Pending(Summary.of(head), approvals)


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
