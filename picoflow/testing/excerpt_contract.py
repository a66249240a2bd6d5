"""The tests of a store's optional `load_excerpt`. A store that does not offer it passes them."""

import json
from collections.abc import Iterable
from typing import Any

from picoflow.document import keys
from picoflow.document.change import Change, Excerpt, Selection, Version
from picoflow.document.head import Window
from picoflow.document.journal import CommitRecords
from picoflow.document.records import Message
from picoflow.document.snapshot import Snapshot
from picoflow.store import ExcerptStore, Store, offers
from picoflow.testing.fixtures import first_draft, next_draft, on_its_own_loop, save

_REQUEST_IDS = ("r", "R", "r ", "r%", "r_", "$r", "r.a", "é😀'\"\\", "x" * 200)
"""Ids that a pattern, a collation or a path could take for one another."""


async def _excerpt(store: ExcerptStore, **selection: Any) -> Excerpt:
    excerpt = await store.load_excerpt("s", Selection(**selection))
    assert excerpt is not None
    return excerpt


async def _talk(
    store: Store, base: Snapshot, request_ids: Iterable[str], *, format_1: bool = False
) -> Snapshot:
    """Add one commit under each request id, with a message that holds the id."""
    for request_id in request_ids:
        draft = next_draft(base, f"\0 {request_id}")
        draft.request_id = request_id
        base = await save(store, draft, format_1=format_1)
    return base


def _commits(excerpt: Excerpt) -> dict[int, CommitRecords]:
    return {revision: CommitRecords.model_validate_json(row) for revision, row in excerpt.rows.items()}


def _shown(excerpt: Excerpt, memory: str, start: int = 0) -> list[str]:
    """Return the text of each message that the engine would take from the excerpt for one memory."""
    messages = [Message.model_validate(each) for array in excerpt.messages for each in json.loads(array)]
    return [
        each.content
        for each in messages
        if each.memory == memory and each.number >= start and not each.hidden
    ]


class ExcerptContract:
    """The part of `StoreContract` that covers `load_excerpt`."""

    @on_its_own_loop
    async def test_an_excerpt_says_how_a_known_version_stands(self, store: Store) -> None:
        if not offers(store, "load_excerpt"):
            return
        assert await store.load_excerpt("s", Selection()) is None
        old = await save(store, first_draft())
        new = await _talk(store, old, "ab")
        for known, has_head, continues in [
            (None, True, False),
            (old.version, True, True),
            (new.version, False, True),
            *[(Version(revision, "another"), True, False) for revision in (1, 3, 4)],
            (Version(2, old.head.commit_id), True, False),
        ]:
            excerpt = await _excerpt(store, known=known)
            assert (excerpt.head_json is not None, excerpt.continues) == (has_head, continues)
            assert not excerpt.head_json or Change.from_json(excerpt.head_json, []).head == new.head
            assert not excerpt.rows

    @on_its_own_loop
    async def test_an_excerpt_has_the_commits_with_the_chosen_revisions_or_keys(self, store: Store) -> None:
        if not offers(store, "load_excerpt"):
            return
        await _talk(store, await save(store, first_draft("other")), _REQUEST_IDS)
        saved = await _talk(store, await save(store, first_draft()), [*_REQUEST_IDS, "r"])
        last = saved.revision
        chosen: list[tuple[range, list[str], list[int]]] = [
            (range(1, 3), [], [1, 2]),
            (range(last, last + 64), [], [last]),
            (range(last + 1, last + 64), ["absent"], []),
            (range(2, 4), ["r", "r "], [2, 3, 4, last]),
            *[(range(0), [each], [at]) for at, each in enumerate(_REQUEST_IDS, 2) if each != "r"],
        ]
        for revisions, request_ids, expected in chosen:
            for known in (None, saved.version):
                wanted = [keys.for_request(each) for each in request_ids]
                excerpt = await _excerpt(store, known=known, revisions=revisions, keys=wanted)
                assert _commits(excerpt) == {at: saved.history.commit(at) for at in expected}

    @on_its_own_loop
    async def test_an_excerpt_has_the_messages_of_each_window_wherever_it_moves(self, store: Store) -> None:
        if not offers(store, "load_excerpt"):
            return
        names, saved = ("main", "a.b", "$é'"), await save(store, first_draft())
        for turn in range(12):
            draft = next_draft(saved, f"\0{turn}", names[turn % 3])
            draft.add_message("assistant", f"😀{turn}", "a", "main")
            draft.messages[-1] = draft.messages[-1].model_copy(update={"hidden": turn == 10})
            saved = await save(store, draft)
        for starts in ((0, 0, 0), (19, 3, 24), (7, 0, 0)):
            draft = next_draft(saved)
            draft.head.memories = {name: Window(start=at) for name, at in zip(names, starts, strict=True)}
            saved = await save(store, draft)
            for known in (None, saved.version):
                excerpt = await _excerpt(store, known=known, messages=True)
                for name, start in zip(names, starts, strict=True):
                    assert _shown(excerpt, name, start) == [
                        m.content for m in saved.model_messages(name, start)
                    ]
                assert not excerpt.rows

    @on_its_own_loop
    async def test_an_excerpt_for_a_new_request_has_the_messages_too(self, store: Store) -> None:
        if not offers(store, "load_excerpt"):
            return
        await _talk(store, await save(store, first_draft("other")), "c")
        await _talk(store, await save(store, first_draft()), "ab")
        old, new = [
            await _excerpt(store, keys=[keys.for_request(each)], messages=True, unless_found=True)
            for each in "ac"
        ]
        assert (list(old.rows), list(new.rows), _shown(new, "main")) == ([2], [], ["\0 a", "\0 b"])

    @on_its_own_loop
    async def test_a_whole_session_that_is_saved_at_once_is_indexed(self, store: Store) -> None:
        if not offers(store, "load_excerpt"):
            return
        saved = await _talk(store, await save(store, first_draft()), "abc")
        assert await store.delete("s")
        assert await store.save(Change(saved.head, saved.all_records()), expected=None)
        excerpt = await _excerpt(store, keys=[keys.for_request("b")], messages=True)
        assert (list(excerpt.rows), _shown(excerpt, "main")) == ([3], ["\0 a", "\0 b", "\0 c"])

    @on_its_own_loop
    async def test_the_commit_that_leaves_format_1_indexes_the_earlier_ones(self, store: Store) -> None:
        if not offers(store, "load_excerpt"):
            return
        old = await _talk(store, await save(store, first_draft(), format_1=True), "ab", format_1=True)
        assert Change.from_json((await _excerpt(store)).head_json or "", []).head == old.head
        await _talk(store, old, "c")
        excerpt = await _excerpt(store, known=old.version, keys=[keys.for_request("a")], messages=True)
        assert (excerpt.continues, _commits(excerpt)) == (True, {2: old.history.commit(2)})
        assert _shown(excerpt, "main") == ["\0 a", "\0 b", "\0 c"]

    @on_its_own_loop
    async def test_neither_a_lost_save_nor_a_deleted_namesake_shows_in_an_excerpt(self, store: Store) -> None:
        if not offers(store, "load_excerpt"):
            return
        deleted = await _talk(store, await save(store, first_draft()), "ab")
        assert await store.delete("s")
        base = await save(store, first_draft())
        await _talk(store, base, "c")
        loser = next_draft(base)
        loser.request_id = "a"
        assert not await store.save(loser.build_commit(), expected=base.version)
        wanted = [keys.for_request("a"), keys.for_request("b")]
        excerpt = await _excerpt(store, known=deleted.version, keys=wanted, messages=True)
        assert (excerpt.continues, dict(excerpt.rows), _shown(excerpt, "main")) == (False, {}, ["\0 c"])
