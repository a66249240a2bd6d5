"""Finding the sessions of some flows that have work due, the longest due first."""

import random
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from picoflow.store import DueQuery, Query, Store, Summary, offers, search_all

Place = tuple[datetime, str]
"""Where a session stands in that order: when its work fell due, and its id."""

_PAGE = 200


def place_of(summary: Summary) -> Place:
    return summary.due_at or summary.updated_at, summary.id


async def due_sessions(
    store: Store, flows: Sequence[str], now: datetime, after: Place | None, has_rivals: Callable[[], bool]
) -> AsyncIterator[Summary]:
    """Yield each session of these flows that has work due by `now`, starting after the place `after`.

    While `has_rivals()`, each page is taken in a random order. Workers that all kept to the one order would
    run the same turns at the same time, and pay for the model calls of all those that lose.
    """
    if not offers(store, "search_due"):
        found = sorted(await _all_due(store, flows, now), key=place_of)
        for summary in _take([each for each in found if after is None or place_of(each) > after], has_rivals):
            yield summary
        return
    query = DueQuery(flows=flows, due_by=now, after=after, limit=_PAGE)
    while True:
        page = await store.search_due(query)
        for summary in _take(page, has_rivals):
            yield summary
        if len(page) < query.limit:
            return
        query = replace(query, after=place_of(page[-1]))


def _take(found: Sequence[Summary], has_rivals: Callable[[], bool]) -> Iterator[Summary]:
    for start in range(0, len(found), _PAGE):
        rest = list(found[start : start + _PAGE])
        while rest:
            yield rest.pop(random.randrange(len(rest)) if has_rivals() else 0)


async def _all_due(store: Store, flows: Sequence[str], now: datetime) -> list[Summary]:
    """Return them in any order, with the search that every store has. That takes one flow, or all."""
    if len(flows) > 1:  # Little is due as a rule, and then one search serves for every flow.
        page = await store.search(Query(due_by=now, limit=_PAGE))
        if len(page) < _PAGE:
            return [summary for summary in page if summary.flow in flows]
    return [each for flow in flows async for each in search_all(store, Query(flow=flow, due_by=now))]
