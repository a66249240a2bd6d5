"""The rows that a SQL store writes beside a commit, so that a part of a session is found by index.

Only a session in format 2 has them. The first release writes format 1 and knows nothing of these tables, so
rows for such a session would go stale.
"""

import asyncio
import json
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import NamedTuple

from picoflow.document.action_index import ActionIndex
from picoflow.document.change import parse_stored
from picoflow.document.head import Head, window_starts
from picoflow.document.journal import CommitRecords
from picoflow.document.keys import keys_of
from picoflow.store import Change, Store, Version, decider_of, marks_of
from picoflow_stores._columns import micros
from picoflow_stores._messages import runs_of

_ROWS_AT_ONCE = 50
"""How many commits are indexed between pauses, so that a long session does not stall the event loop."""
_LARGE_ROW = 16_000
"""A database reads a whole row to give a slice of it. In a longer row than this, a short run is copied."""


class RunRow(NamedTuple):
    """A row of `picoflow_runs`. It says where in a commit's row some of a memory's messages are."""

    memory: int
    last_number: int
    revision: int
    place: int
    """How many runs come before it in its commit."""
    start: int
    """The position of its first byte in the row, counting from 1."""
    size: int
    copy: str | None
    """The messages themselves, if they are not to be cut from the row."""


class Listing(NamedTuple):
    """A row of `picoflow_listings`. It puts a session, or an approval of its, in a list ordered by time."""

    list: str
    at: int
    item: str = ""


@dataclass
class SideRows:
    """What one save writes to the side tables. Each row is without its session's id."""

    runs: list[RunRow] = field(default_factory=list)
    keys: list[tuple[int, int]] = field(default_factory=list)
    """Each is the `hashed` key and the revision."""
    windows: list[tuple[int, int]] | None = None
    """Each memory's `hashed` name and its window's start, or None if they stay as they are."""
    listings: list[Listing] | None = None
    """All of the session's listings, or None if they stay as they are."""

    def add_commit(self, revision: int, commit: CommitRecords, row: str) -> None:
        self.keys += [(key, revision) for key in {hashed(key) for key in keys_of(commit)}]
        encoded = row.encode()
        for place, run in enumerate(runs_of(commit)):
            if run.memory:
                text = run.text[1:-1]
                start, size = encoded.rfind(piece := text.encode()) + 1, len(piece)
                # It is not found if another release spelled the row's JSON in another way.
                copy = text if not start or len(encoded) > max(_LARGE_ROW, 4 * size) else None
                self.runs.append(
                    RunRow(hashed(run.memory), run.last_number, revision, place, start, size, copy)
                )


async def side_rows_of(change: Change, expected: Version | None, store: Store) -> SideRows | None:
    """Return what to write beside `change`, or None if the session turns out not to be at `expected`.

    A change that upgrades a session also indexes its earlier commits, which are loaded from `store`.
    """
    head, side = change.head, SideRows()
    if head.schema_version == 1:
        return side
    if expected and change.upgrades:
        stored = await store.load(head.id)
        if stored is None or Version(stored.head.revision, stored.head.commit_id) != expected:
            return None
        for revision, row in enumerate(stored.rows, 1):
            if revision % _ROWS_AT_ONCE == 0:
                await asyncio.sleep(0)
            side.add_commit(revision, parse_stored(CommitRecords, row), row)
    for index, (commit, row) in enumerate(zip(change.commits, change.rows, strict=True), 1):
        if index % _ROWS_AT_ONCE == 0:
            await asyncio.sleep(0)
        side.add_commit(index + (expected.revision if expected else 0), commit, row)
    windows, listings = _windows_and_listings(head)
    earlier = expected.head if expected else None
    # A caller need not give the earlier head. Without it, what the tables hold is not known.
    before = None if expected and not earlier else _windows_and_listings(earlier)
    if before is None or windows != before[0]:
        side.windows = [(hashed(name), start) for name, start in windows.items()]
    if before is None or listings != before[1]:
        side.listings = listings
    return side


def hashed(name: str) -> int:
    """Return the number that stands for a key or a memory's name, which may be too long for an index.

    Two names of one session that had the same number would only make a read return more than it needs.
    """
    return int.from_bytes(blake2b(name.encode(errors="surrogatepass"), digest_size=8).digest(), signed=True)


def approval_list(newest_first: bool, tenant: str | None, decider: str | None) -> str:
    """Return the name of a list of pending approvals. A tenant or a decider of None stands for any."""
    return blake2b(json.dumps([newest_first, tenant, decider]).encode(), digest_size=16).hexdigest()


def _windows_and_listings(head: Head | None) -> tuple[dict[str, int], list[Listing]]:
    """Return what the side tables hold for a session with this head, or for none."""
    if head is None or head.schema_version == 1:
        return {}, []
    found = {Listing(mark, micros(head.updated_at)) for mark in marks_of(head)}
    tenant = head.tenant or ""
    for approval in ActionIndex(head).pending_approvals():
        for scope in (None, None), (tenant, None), (tenant, decider_of(head, approval)):
            found.add(Listing(approval_list(False, *scope), micros(approval.requested_at), approval.id))
            found.add(Listing(approval_list(True, *scope), micros(head.updated_at), approval.id))
    return window_starts(head), sorted(found)
