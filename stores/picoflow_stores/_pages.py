"""Builds a full page from the rows that a search found, even if some of them are unreadable."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from pydantic import ValidationError

from picoflow.exception_log import logger
from picoflow.store import DueQuery, Page, Query
from picoflow_stores._columns import summary_of

Q = TypeVar("Q", Query, DueQuery)

_MAX_LOGGED_ROWS = 10_000


class PageReader:
    """Reads one store's search results. It logs each bad row once, since a worker searches every second."""

    def __init__(self) -> None:
        self._logged: set[tuple[str, str]] = set()

    async def read(self, query: Q, fetch: Callable[[Q], Awaitable[Sequence[Sequence[Any]]]]) -> Page:
        """Return one page of results. `fetch` runs a query, and gives rows in the order of `COLUMNS`.

        Callers take a short page for the last one, so good rows must take the place of bad ones. A bad row
        may have no usable time to carry on from, so the search is repeated with a higher limit.
        """
        limit = query.limit
        while True:
            page, rows = Page(), await fetch(replace(query, limit=limit))
            for row in rows:
                if len(page) == query.limit:
                    break
                try:
                    page.append(summary_of(row))
                except ValidationError as error:
                    fields = ", ".join(str(problem["loc"][0]) for problem in error.errors())
                    self.leave_out(page, row[0], f"it has no valid {fields}")
                except (TypeError, OverflowError):
                    self.leave_out(page, row[0], "it has no valid updated_at or due_at")
            if len(page) == query.limit or len(rows) < limit:
                return page
            limit *= 4

    def leave_out(self, page: Page, row_id: object, reason: str) -> None:
        """Note on the page, and in the log, that a row is missing from it."""
        name = str(row_id)[:256]
        name = name if name.isprintable() else ascii(name)
        page.unreadable[name] = reason
        if (name, reason) not in self._logged:
            if len(self._logged) >= _MAX_LOGGED_ROWS:
                self._logged.clear()
            self._logged.add((name, reason))
            logger.warning(
                "session %s: left out of searches, because %s. Repair or delete it, "
                "or upgrade picoflow if a newer release wrote it.",
                name,
                reason,
            )
