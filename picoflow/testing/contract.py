"""The tests of the behaviour that the engine relies on in a store."""

import asyncio
from dataclasses import replace
from datetime import timedelta
from typing import Any

from picoflow.document.actions import ApprovalRequest
from picoflow.document.change import Change, Version
from picoflow.document.session import Session
from picoflow.document.snapshot import Snapshot
from picoflow.store import Query, Store
from picoflow.testing.excerpt_contract import ExcerptContract
from picoflow.testing.fixtures import START, first_draft, next_draft, on_its_own_loop, save
from picoflow.testing.profile_contract import ProfileContract
from picoflow.testing.search_contract import SearchContract

AWKWARD_JSON = {
    "a.b": {"$ref": "x", "$id": 1},
    "nul\0": "\0\\u0000",
    "": [2**80, -0.5, 1.0, None, True],
    "é😀": "'\"\\%",
}
"""Keys and values that databases tend to refuse or to change."""


async def _stored(store: Store, session_id: str = "s") -> Session | None:
    change = await store.load(session_id)
    return Session.from_change(change) if change else None


class StoreContract(ExcerptContract, ProfileContract, SearchContract):
    """The pytest tests that every `Store` must pass.

    Subclass it, and give it a fixture `store` that returns an empty store. Each test closes the store.

        class TestMyStore(StoreContract):
            @pytest.fixture
            def store(self, tmp_path):
                return MyStore(tmp_path)
    """

    @on_its_own_loop
    async def test_an_absent_session_is_none(self, store: Store) -> None:
        assert await store.load("s") is None
        assert not await store.delete("s")

    @on_its_own_loop
    async def test_what_was_saved_is_loaded_whole_after_a_close(self, store: Store) -> None:
        draft = next_draft(await save(store, first_draft(context=AWKWARD_JSON)), "\0 \\u0000 😀", "data")
        draft.head.state, draft.input = AWKWARD_JSON, AWKWARD_JSON
        saved = await save(store, next_draft(await save(store, draft)))
        await store.close()
        stored = await _stored(store)
        assert stored is not None
        assert stored.to_json() == saved.session().to_json()

    @on_its_own_loop
    async def test_a_whole_session_is_saved_at_once_and_carries_on(self, store: Store) -> None:
        first = first_draft()
        saved = first.base.extend(first.build_commit())
        for _ in range(3):
            saved = saved.extend(next_draft(saved).build_commit())
        assert await store.save(Change(saved.head, saved.all_records()), expected=None)
        saved = await save(store, next_draft(saved))
        assert await _stored(store) == saved.session()

    @on_its_own_loop
    async def test_a_session_is_created_only_once(self, store: Store) -> None:
        saved = await save(store, first_draft())
        assert not await store.save(first_draft().build_commit(), expected=None)
        assert await _stored(store) == saved.session()

    @on_its_own_loop
    async def test_one_of_many_racing_saves_wins_and_the_rest_leave_nothing(self, store: Store) -> None:
        base = await save(store, first_draft())
        changes = [next_draft(base, str(index)).build_commit() for index in range(16)]
        won = await asyncio.gather(*[store.save(change, expected=base.version) for change in changes])
        assert won.count(True) == 1
        assert await _stored(store) == base.extend(changes[won.index(True)]).session()

    @on_its_own_loop
    async def test_a_late_writer_neither_revives_a_session_nor_appends_to_its_namesake(
        self, store: Store
    ) -> None:
        old = await save(store, first_draft())
        assert await store.delete("s")
        assert not await store.save(next_draft(old).build_commit(), expected=old.version)
        assert await store.load("s") is None
        namesake = await save(store, first_draft())
        assert not await store.save(next_draft(old).build_commit(), expected=old.version)
        assert await _stored(store) == namesake.session()

    @on_its_own_loop
    async def test_a_load_after_a_known_version_brings_it_up_to_date(self, store: Store) -> None:
        known = await save(store, next_draft(await save(store, first_draft())))
        latest = await save(store, next_draft(await save(store, next_draft(known, "two", "other"))))
        for base in (known, latest):
            change = await store.load("s", after=base.version)
            assert change is not None
            assert len(change.commits) in (latest.revision - base.revision, latest.revision)
            whole = len(change.commits) == latest.revision
            assert (Snapshot.of(change) if whole else base.extend(change)).session() == latest.session()

    @on_its_own_loop
    async def test_a_load_after_a_version_of_another_history_is_whole(self, store: Store) -> None:
        saved = await save(store, next_draft(await save(store, first_draft())))
        for revision in (1, 2, 3):
            change = await store.load("s", after=Version(revision, "another", saved.version.lengths))
            assert change is not None
            assert Session.from_change(change) == saved.session()

    @on_its_own_loop
    async def test_a_checked_delete_spares_a_session_that_has_moved(self, store: Store) -> None:
        old = await save(store, first_draft())
        new = await save(store, next_draft(old))
        assert not await store.delete("s", expected=old.version)
        assert not await store.delete("s", expected=Version(new.revision, "another"))
        assert await store.delete("s", expected=new.version)
        assert not await store.search(Query())

    @on_its_own_loop
    async def test_search_filters(self, store: Store) -> None:
        later = START + timedelta(hours=1)
        approval = ApprovalRequest(
            id="p", session_id="c", action_id="x", name="book", args={}, digest="", request_version=1,
            status="pending", requested_at=START, expires_at=later,
        )  # fmt: skip
        await save(store, first_draft("a", 0, owner="ann", tenant="t", flow="g"))
        await save(store, first_draft("b", 1, owner="bob", status="completed", errors=1))
        waiting = await save(store, first_draft("c", 2, approvals=[approval]))

        async def found(**filters: Any) -> str:
            return "".join(summary.id for summary in await store.search(Query(**filters)))

        assert await found() == "cba"
        assert await found(flow="g") == await found(owner="ann") == await found(tenant="t") == "a"
        assert await found(tenant="") == "cb"
        assert await found(status="completed") == await found(has_errors=True) == "b"
        assert await found(updated_before=START + timedelta(seconds=1)) == "a"
        assert await found(updated_after=START + timedelta(seconds=1)) == "c"
        assert await found(pending_approval=True) == await found(due_by=later) == "c"
        assert (
            await found(due_by=later - timedelta(microseconds=1)) == await found(owner="ann", flow="f") == ""
        )
        decided = next_draft(waiting)
        decided.actions.replace_approval(approval.model_copy(update={"status": "rejected"}))
        await save(store, decided)
        assert await found(pending_approval=True) == await found(due_by=later) == ""

    @on_its_own_loop
    async def test_pages_miss_and_repeat_nothing_even_when_times_are_equal(self, store: Store) -> None:
        for index, name in enumerate("aBcDeFg"):
            await save(store, first_draft(name, index // 3))
        query, seen = Query(limit=2), ""
        while page := await store.search(query):
            seen += "".join(summary.id for summary in page)
            query = replace(query, after=(page[-1].updated_at, page[-1].id))
        assert seen == "geFDcaB"
