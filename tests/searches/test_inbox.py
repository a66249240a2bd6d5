"""`engine.approvals`: who finds what, in which order, and at what cost."""

import random

import pytest

from picoflow import Actor
from picoflow.document.draft import Draft
from picoflow.errors import InvalidInput
from picoflow.store import PendingApproval, offers
from picoflow.testing.fixtures import at, first_draft, save
from picoflow.testing.search_contract import pending
from picoflow_stores.memory import MemoryStore
from tests.kit import KIM
from tests.searches.conftest import Counted, waiting

ORDERS = ("newest", "oldest")


def names(approvals):
    return [each.session_id + each.id for each in approvals]


async def paged(engine, limit, **options):
    found = []
    while True:
        page = await engine.approvals(
            order="oldest", after=found[-1] if found else None, limit=limit, **options
        )
        found += page
        assert len(found) < 1000
        if len(page) < limit:
            return found


async def test_each_reviewer_gets_what_reading_every_session_would_give(engines, store, clock, monkeypatch):
    monkeypatch.setattr("picoflow.sessions.inbox._PAGE", 3)
    chance, heads = random.Random(14), []
    for number in range(36):
        session_id = f"{chance.choice('aBé')}{number}"
        approvals = [
            pending(name, chance.randrange(4), chance.choice([None, "clerk", "boss"]), session_id=session_id)
            for name in chance.sample("pQrS", chance.randrange(4))
        ]
        changes = [{}, {}, {}, {"status": "approved"}, {"expires_at": clock()}]
        draft = first_draft(
            session_id,
            chance.randrange(5, 9),
            approvals=[each.model_copy(update=chance.choice(changes)) for each in approvals],
            owner=chance.choice(["ann", "bob", None]),
            tenant=chance.choice([None, None, "acme"]),
        )
        heads.append((await save(store, draft, format_1=chance.random() < 0.4)).head)
    heads.sort(key=lambda head: (head.updated_at, head.id), reverse=True)

    def may_decide(by, head, approval):
        as_reviewer = approval.role in by.roles and by.id != head.owner
        return by.tenant == head.tenant and (as_reviewer if approval.role else by.id == head.owner)

    engine = engines(store=store, clock=clock)
    for by in (
        None,
        Actor("ann"),
        Actor("ann", roles=["clerk"]),
        Actor("None", roles=["boss", "clerk", "boss"]),
        Actor("bob", roles=["boss"], tenant="acme"),
    ):
        expected = [
            each
            for head in heads
            for each in head.approvals
            if each.status == "pending"
            and each.expires_at > clock()
            and (not by or may_decide(by, head, each))
        ]
        assert len(expected) > 1
        assert await engine.approvals(by=by) == expected
        assert await engine.approvals(by=by, limit=2) == expected[:2]
        expected.sort(key=lambda each: (each.requested_at, each.session_id, each.id))
        assert await engine.approvals(by=by, order="oldest") == await paged(engine, 4, by=by) == expected


@pytest.mark.parametrize("order", ORDERS)
async def test_a_reviewer_loads_only_their_own_sessions_and_the_unindexed(engines, store, clock, order):
    for number in range(30):
        tenant, role = [(None, "clerk"), ("acme", "supervisor"), (None, None)][number % 3]
        await waiting(store, f"s{number}", number, ("p", number, role), tenant=tenant, owner="ann")
    await waiting(store, "new", 9, ("p", 1, "supervisor"), ("q", 3, "supervisor"))
    await waiting(store, "old", 8, ("p", 2, "supervisor"), format_1=True)
    await save(store, first_draft("idle"), format_1=True)
    found = await engines(store=store, clock=clock).approvals(by=KIM, order=order)
    assert names(found) == (["newp", "newq", "oldp"] if order == "newest" else ["newp", "oldp", "newq"])
    assert store.cost() == ((2, 2) if offers(store, "search_approvals") else (1, 22))


@pytest.mark.parametrize("order", ORDERS)
async def test_a_page_of_a_long_inbox_costs_a_load_for_each_result(engines, clock, order):
    store = Counted(MemoryStore())
    for number in range(450):
        await waiting(store, f"s{number}", number, ("p", number, "supervisor"))
    engine = engines(store=store, clock=clock)
    everything = await engine.approvals(by=KIM, order=order, limit=1000)
    assert (len(everything), store.cost()) == (450, (4, 450))
    start = 400 if order == "oldest" else 0
    page = await engine.approvals(by=KIM, order=order, after=everything[399] if start else None, limit=5)
    assert (page, store.cost()) == (everything[start : start + 5], (2, 5))


async def test_a_cursor_outlives_its_approval_and_changes_to_other_sessions(engines, store, clock):
    saved = [await waiting(store, name, n, ("p", n), format_1=name in "bc") for n, name in enumerate("abcd")]
    engine = engines(store=store, clock=clock)
    first = await engine.approvals(order="oldest", limit=2)
    await store.delete("b")
    for snapshot in saved[0], saved[2]:
        await save(store, Draft(snapshot, "post", at(50)))
    assert names(first + await engine.approvals(order="oldest", after=first[-1])) == ["ap", "bp", "cp", "dp"]


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("moment", ["search", "search_approvals"])
async def test_a_session_that_is_upgraded_during_the_search_is_listed_once(engines, clock, order, moment):
    store = Counted(MemoryStore())
    old = await waiting(store, "a", 0, ("p", 0), ("q", 0), format_1=True)
    store.after[moment] = lambda: save(store, Draft(old, "post", at(1)))
    assert names(await engines(store=store, clock=clock).approvals(order=order)) == ["ap", "aq"]
    assert not store.after


@pytest.mark.parametrize("order", ORDERS)
async def test_an_index_that_is_wrong_shows_nobody_what_is_not_theirs(engines, clock, order):
    class Careless(MemoryStore):
        async def search_approvals(self, query):
            return [PendingApproval(at(0), name, "p") for name in ("gone", "mine", "own", "role", "tenant")]

    store = Careless()
    await waiting(store, "mine", 0, ("p", 0, "supervisor"))
    await waiting(store, "own", 0, ("p", 0, "supervisor"), owner="kim")
    await waiting(store, "role", 0, ("p", 0, "clerk"))
    await waiting(store, "tenant", 0, ("p", 0, "supervisor"), tenant="acme")
    assert names(await engines(store=store, clock=clock).approvals(by=KIM, order=order)) == ["minep"]


@pytest.mark.parametrize("order", ORDERS)
async def test_a_damaged_session_is_logged_and_hides_no_other(engines, clock, caplog, order):
    store = MemoryStore()
    for name in "abcd":
        await waiting(store, name, 0, ("p", 0), format_1=name == "b")
    store._sessions["a"].head = store._sessions["b"].head = "{"
    store._sessions["c"].head = store._sessions["d"].head
    assert names(await engines(store=store, clock=clock).approvals(order=order)) == ["dp"]
    assert sorted(record.getMessage()[:10] for record in caplog.records) == [f"session {n}:" for n in "abc"]


async def test_a_reviewer_may_have_many_roles_and_odd_ones(engines, store, clock):
    await waiting(store, "a", 0, ("p", 0, "group 700"), ("q", 0, "o'b\n%"), ("r", 0, "other"))
    by = Actor("k\0m", roles=[*[f"group {n}" for n in range(1200)], "o'b\n%", "", "nul\0", "half\ud800"])
    for order in ORDERS:
        assert names(await engines(store=store, clock=clock).approvals(by=by, order=order)) == ["ap", "aq"]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"order": "latest"}, "newest, oldest"),
        ({"after": pending("p")}, 'Only the order "oldest"'),
        ({"order": "oldest", "after": "p"}, "must be an ApprovalRequest"),
        ({"by": "kim"}, "must be an Actor"),
    ],
)
async def test_a_mistaken_argument_is_named(engines, options, complaint):
    with pytest.raises(InvalidInput, match=complaint):
        await engines().approvals(**options)
