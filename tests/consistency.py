"""The check that ends every test: the cache, the store and the journal's patches give the same session."""

import asyncio
from collections import defaultdict
from functools import cache

from picoflow import Session
from picoflow.document.action_index import ActionIndex, length_of, numbered
from picoflow.document.head import window_starts
from picoflow.document.outline import LISTS
from picoflow.document.session import head_after
from picoflow.sessions.repository import SessionRepository
from tests.kit import Tampered


class SessionsInUse:
    """Notes every session that any engine in this process loads or saves."""

    def __init__(self, monkeypatch):
        self._ids, build = defaultdict(set), SessionRepository.__init__

        def build_noting(repository, *args):
            build(repository, *args)
            put = repository._cache.put

            def put_noting(snapshot):
                self._ids[repository].add(snapshot.head.id)
                return put(snapshot)

            repository._cache.put = put_noting

        monkeypatch.setattr(SessionRepository, "__init__", build_noting)

    async def check(self):
        by_store = defaultdict(lambda: defaultdict(list))
        for repository, ids in self._ids.items():
            store = repository.store
            while isinstance(store, Tampered):
                store = store._store
            for session_id in ids:
                by_store[store][session_id].append(repository._cache.get(session_id))
        self._ids.clear()
        for store, sessions in by_store.items():
            try:
                for session_id, cached in sessions.items():
                    if change := await store.load(session_id):
                        assert_consistent(Session.from_change(change), filter(None, cached))
            finally:
                await store.close()

    def check_on_a_new_loop(self):
        loop = asyncio.new_event_loop()
        try:
            loop.run_until_complete(self.check())
        finally:
            loop.close()


def assert_consistent(stored, snapshots):
    """JSON text is compared, because `==` takes True for 1 and ignores the order of keys."""
    patched = head_after(stored.journal)
    assert patched.model_dump_json() == stored.whole_head().model_dump_json(), (
        "the patches do not add up to the head"
    )
    at = cache(stored.at)
    for snapshot in snapshots:
        # A cache may be behind the store, or hold a session that was deleted and whose id is in use again.
        if any(entry.commit_id == snapshot.head.commit_id for entry in stored.journal):
            then = stored if snapshot.revision == stored.revision else at(snapshot.revision)
            assert_same(snapshot, then)


def assert_same(snapshot, session):
    """As much as a snapshot has loaded is as in the session, and its outline is true of the session."""
    differs, head, whole = "the cache differs from the store", snapshot.head, session.whole_head()
    if snapshot.is_whole:
        assert snapshot.session().to_json() == session.to_json(), differs
    assert head.model_dump_json(exclude={*LISTS, "outline"}) == whole.model_dump_json(exclude=set(LISTS)), (
        differs
    )
    for name in LISTS:
        assert length_of(head, name) == len(getattr(whole, name)), differs
        assert all(getattr(whole, name)[at] == item for at, item in numbered(head, name).items()), differs
    assert ActionIndex(whole).ids_to_keep() <= snapshot.actions.kept().keys(), (
        "the head lacks what is in play"
    )
    assert head.stop_count == whole.stop_count, differs
    if snapshot.windows and not snapshot.windows.have_references:
        for name, start in window_starts(head).items():
            shown = [m for m in session.memories[name].messages if m.number >= start and not m.hidden]
            assert snapshot.model_messages(name, start) == shown, differs
