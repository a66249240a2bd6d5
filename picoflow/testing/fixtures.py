"""What the tests of a store are built from: sessions with chosen fields, and an event loop for each test."""

import asyncio
import functools
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta
from typing import Any

from picoflow.document.draft import Draft
from picoflow.document.head import Head
from picoflow.document.records import Message, Usage, Visit
from picoflow.document.snapshot import Snapshot
from picoflow.store import Store

START = datetime(2030, 1, 1, 12, 0, 0, 123456, UTC)


def at(seconds: float) -> datetime:
    return START + timedelta(seconds=seconds)


def first_draft(session_id: str = "s", seconds: float = 0, **fields: Any) -> Draft:
    """Return the draft of a session's first commit, made `seconds` after `START`, with these head fields."""
    now = at(seconds)
    head = Head(
        id=session_id,
        flow="f",
        step="a",
        revision=0,
        commit_id="",
        created_at=now,
        updated_at=now,
        usage=Usage(),
    )
    return Draft(Snapshot.empty(head.model_copy(update=fields)), "create", now)


def next_draft(base: Snapshot, text: str = "hello", memory: str = "main") -> Draft:
    """Return the draft of a commit that adds one message, one visit and one log line."""
    draft = Draft(base, "message", base.head.updated_at + timedelta(microseconds=1))
    number = base.next_message_number
    draft.messages.append(
        Message(role="user", content=text, memory=memory, number=number, revision=draft.revision)
    )
    draft.sequence.append(Visit(step="a", revision=draft.revision))
    draft.log("info", text)
    return draft


async def save(store: Store, draft: Draft, *, format_1: bool = False) -> Snapshot:
    """Commit a draft, and return the session after it. `format_1` stores it as the first release did."""
    if format_1:
        draft.head.schema_version = 1
    change = draft.build_whole_commit() if format_1 else draft.build_commit()
    assert await store.save(change, expected=draft.base.version if draft.base.revision else None)
    return draft.base.extend(change)


def on_its_own_loop(test: Callable[[Any, Store], Awaitable[None]]) -> Callable[[Any, Store], None]:
    """Make an async test sync, so that the suite needs no pytest plugin, and close the store after it."""

    @functools.wraps(test)
    def run(self: Any, store: Store) -> None:
        async def main() -> None:
            try:
                await test(self, store)
            finally:
                await store.close()

        asyncio.run(main())

    return run
