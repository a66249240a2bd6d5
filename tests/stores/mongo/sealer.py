"""Each operation that writes or removes parts."""

from picoflow.sessions.repository import SessionRepository
from picoflow.store import Change
from picoflow.testing.fixtures import first_draft, next_draft, save
from picoflow_stores.memory import MemoryStore

LARGE = "x" * 300_000
"""A commit with this as a message and a log line takes two parts."""


async def small(store, *, format_1=False):
    first = await save(store, first_draft(), format_1=format_1)
    return await save(store, next_draft(first, "old"), format_1=format_1)


async def sealed(store):
    return await save(store, next_draft(await small(store), "y" * len(LARGE)))


async def append(store):
    """Add a large commit as the engine does, which sends a save again if it fails."""
    repository = SessionRepository(store, None, 0)
    base = await repository.load("s")
    return await repository.try_commit(base, await repository.build(next_draft(base, LARGE)))


async def create(store):
    """Save a large session at once, as an import does."""
    whole = await save(source := MemoryStore(), next_draft(await small(source), LARGE))
    empty = first_draft().base
    return await SessionRepository(store, None, 0).try_commit(empty, Change(whole.head, whole.all_records()))


async def delete(store):
    return await store.delete("s")
