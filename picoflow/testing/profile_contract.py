"""The tests of how a store keeps a profile. One that takes it for a session passes them."""

import asyncio
from dataclasses import replace

from picoflow.document.draft import random_id
from picoflow.document.head import Head
from picoflow.search import PROFILE_FLOW, PROFILE_STEP, profile_id
from picoflow.sessions.profiles import load_profile_by_id, save_profile
from picoflow.store import Query, Store, Summary, Version, search_all
from picoflow.testing.fixtures import at, first_draft, on_its_own_loop, save

_FIELDS = {"a.b": {"$ref": "\0 é😀"}, "size": 2**80}


def profile_head(owner: str = "ann", revision: int = 1, seconds: float = 0) -> Head:
    """Return the head of a profile that was last changed `seconds` after `START`."""
    fields = {"flow": PROFILE_FLOW, "step": PROFILE_STEP, "revision": revision, "commit_id": random_id()}
    head = first_draft(profile_id(owner, None)).head
    return head.model_copy(update=fields | {"updated_at": at(seconds), "state": _FIELDS, "outline": None})


class ProfileContract:
    """The part of `StoreContract` that covers profiles."""

    @on_its_own_loop
    async def test_a_profile_is_loaded_as_it_was_last_saved(self, store: Store) -> None:
        first, second = profile_head(), profile_head(revision=2)
        assert await load_profile_by_id(store, first.id) is None
        assert await save_profile(store, first, None)
        assert await save_profile(store, second, first)
        await store.close()
        assert await load_profile_by_id(store, first.id) == second

    @on_its_own_loop
    async def test_one_of_many_racing_saves_of_a_profile_wins(self, store: Store) -> None:
        winner = None
        for revision in (1, 2):
            heads = [profile_head(revision=revision) for _ in range(8)]
            won = await asyncio.gather(*[save_profile(store, head, winner) for head in heads])
            assert won.count(True) == 1
            winner = heads[won.index(True)]
            assert await load_profile_by_id(store, winner.id) == winner

    @on_its_own_loop
    async def test_a_late_writer_neither_revives_a_profile_nor_changes_a_new_one(self, store: Store) -> None:
        old, late, new = profile_head(), profile_head(revision=2), profile_head()
        assert await save_profile(store, old, None)
        assert await store.delete(old.id)
        assert not await store.delete(old.id)
        assert not await save_profile(store, late, old)
        assert await save_profile(store, new, None)
        assert not await save_profile(store, late, old)
        assert not await store.delete(old.id, expected=Version(old.revision, old.commit_id))
        assert await load_profile_by_id(store, old.id) == new
        assert await store.delete(new.id, expected=Version(new.revision, new.commit_id))
        assert await store.load(new.id) is None

    @on_its_own_loop
    async def test_profiles_are_found_by_their_flow_a_page_at_a_time(self, store: Store) -> None:
        await save(store, first_draft("s", owner="a"))
        heads = [profile_head(name, 3, index // 3) for index, name in enumerate("abcdefg")]
        for head in heads:
            assert await save_profile(store, head, None)
        query, found = Query(flow=PROFILE_FLOW, limit=2), list[Summary]()
        while (page := await store.search(query)) and len(found) < 20:
            found += page
            query = replace(query, after=(page[-1].updated_at, page[-1].id))
        heads.sort(key=lambda head: (head.updated_at, head.id), reverse=True)
        assert found == [Summary.of(head) for head in heads]
        assert [each.id async for each in search_all(store, Query())] == ["s"]
        assert [each.id for each in await store.search(Query(owner="a"))] == ["s"]
