from collections import Counter

import pytest

from picoflow.store import offers, open_store
from picoflow.testing.fixtures import at, first_draft, save
from picoflow.testing.search_contract import pending
from tests.kit import PlainStore, Tampered

READS = ("load", "load_excerpt", "search", "search_due", "search_approvals")


class Counted(Tampered):
    """A store that counts its loads and its searches. `after[name]` is awaited once, after that method."""

    def __init__(self, store):
        super().__init__(store, lambda kind, save: save())
        self.calls, self.after = Counter(), {}
        for name in READS:
            if name in ("load", "search") or offers(store, name):
                setattr(self, name, self._counting(name))

    def _counting(self, name):
        async def counted(*args, **options):
            self.calls["loads" if name.startswith("load") else "searches"] += 1
            result = await getattr(self._store, name)(*args, **options)
            if then := self.after.pop(name, None):
                await then()
            return result

        return counted

    def cost(self):
        """The searches and the loads since this was last asked."""
        calls, self.calls = self.calls, Counter()
        return calls["searches"], calls["loads"]


@pytest.fixture(params=["memory", "plain", "sqlite", "mongo", "postgres"])
def new_store(request):
    """Every bundled store, and one that has only the five methods."""
    if request.param == "plain":
        return Counted(PlainStore())
    url = "memory://" if request.param == "memory" else request.getfixturevalue(f"{request.param}_url")
    return Counted(open_store(url))


@pytest.fixture
def clock(clock):
    clock.now = at(1000)
    return clock


async def waiting(store, session_id, changed, *asked, format_1=False, **fields):
    """Store a session with a pending approval for each (id, seconds, role) in `asked`."""
    approvals = [pending(*each, session_id=session_id) for each in asked]
    return await save(
        store, first_draft(session_id, changed, approvals=approvals, **fields), format_1=format_1
    )
