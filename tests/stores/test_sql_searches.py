"""A search of a SQL store costs what it finds, however many other sessions there are."""

from functools import partial

import pytest

from picoflow.store import ApprovalQuery, DueQuery, PendingApproval, Query
from picoflow.testing.fixtures import at, first_draft, save
from picoflow.testing.search_contract import failed, pending, unknown_effect

pytestmark = pytest.mark.damages_the_store  # Its sessions are copies of rows.

SEARCHES = {
    "due in a rare flow": ("search_due", DueQuery(flows=["mine", "none"], due_by=at(99)), 2),
    "due in a common flow": ("search_due", DueQuery(flows=["f"], due_by=at(99), limit=5), 5),
    "due, a later page": (
        "search_due",
        DueQuery(flows=["f", "mine"], due_by=at(99), after=(at(5), "due2"), limit=5),
        5,
    ),
    "all approvals": ("search_approvals", ApprovalQuery(limit=5), 5),
    "a rare role": ("search_approvals", ApprovalQuery(tenant="", deciders=["role/mine", "owner/x"]), 1),
    "approvals, a later page": (
        "search_approvals",
        ApprovalQuery(tenant="", newest_first=True, after=PendingApproval(at(5), "waits2", "p"), limit=5),
        5,
    ),
    "failed": ("search", Query(last_turn_failed=True, limit=5), 5),
    "failed, a later page": ("search", Query(last_turn_failed=True, after=(at(5), "failed2"), limit=5), 5),
    "failed, of one owner": ("search", Query(last_turn_failed=True, owner="me"), 2),
    "needs an operator": ("search", Query(needs_operator=True, tenant=""), 2),
    "format 1": ("search", Query(schema_version=1, limit=1), 1),
    "pending in format 1": ("search", Query(schema_version=1, pending_approval=True, tenant=""), 1),
}


async def multiply(meter, first, last):
    """Copy each session that has no owner, once for each of these numbers."""
    counting = f"SELECT {first} UNION ALL SELECT i + 1 FROM n WHERE i < {last}"
    numbers = f"(WITH RECURSIVE n(i) AS ({counting}) SELECT * FROM n) n"
    originals = "('due', 'waits', 'erred', 'failed', 'plain')"
    await meter.execute(
        "INSERT INTO picoflow_sessions SELECT id || i, flow, owner, tenant, status, step, revision, "
        "commit_id, errors, pending, updated_at, due_at, head "
        f"FROM {numbers}, picoflow_sessions WHERE id IN {originals}"
    )
    await meter.execute(
        "INSERT INTO picoflow_listings SELECT session_id || i, list, at, item "
        f"FROM {numbers}, picoflow_listings WHERE session_id IN {originals}"
    )


@pytest.mark.slow
@pytest.mark.parametrize("format_1", [False, True], ids=["among format 2", "among both formats"])
async def test_a_search_does_no_more_work_among_forty_times_the_sessions(meter, format_1):
    store = meter.store
    await save(store, first_draft("due", 5, expires_at=at(5)), format_1=format_1)
    await save(store, first_draft("plain", 5), format_1=format_1)
    await save(store, first_draft("waits", 5, approvals=[pending("p", 5, "other")]))
    await save(store, first_draft("erred", 5, errors=1))
    await save(store, failed(first_draft("failed", 5)))
    rare = {"flow": "mine", "owner": "me", "approvals": [pending("p", 50, "mine")], "expires_at": at(50)}
    for name in ("new", "old"):
        draft = failed(first_draft(name, actions=[unknown_effect()], **rare))
        await save(store, draft, format_1=name == "old")

    work = {name: [] for name in SEARCHES}
    for first, last in (1, 50), (51, 2000):
        await multiply(meter, first, last)
        if not hasattr(store, "path"):
            await meter.execute("ANALYZE")  # PostgreSQL does this by itself, and SQLite never does.
        for name, (method, query, results) in SEARCHES.items():
            search = partial(getattr(store, method), query)
            assert len(await search()) == results, name
            work[name].append(await meter.work(search))
    assert {name: (few, many) for name, (few, many) in work.items() if many > 2 * few} == {}


async def test_a_search_may_name_more_flows_and_deciders_than_fit_in_one_union(meter):
    store, names = meter.store, [str(number) for number in range(510)]
    for name in ("0", "254", "509"):
        approvals = [pending("p", -int(name), name)]
        await save(store, first_draft(name, flow=name, expires_at=at(-int(name)), approvals=approvals))
    due = await store.search_due(DueQuery(flows=names, due_by=at(0), limit=2))
    deciders = [f"role/{name}" for name in names]
    waiting = await store.search_approvals(ApprovalQuery(tenant="", deciders=deciders, limit=2))
    assert [each.id for each in due] == [each.session_id for each in waiting] == ["509", "254"]


async def test_an_operator_is_shown_the_parked_outcomes_of_format_1_and_not_every_session(meter):
    done = unknown_effect().model_copy(update={"status": "succeeded", "trail": []})
    parked = done.model_copy(update={"id": "y", "delivery_failures": 10})
    await save(meter.store, first_draft("done", actions=[done]), format_1=True)
    await save(meter.store, first_draft("parked", actions=[done, parked]), format_1=True)
    assert [each.id for each in await meter.store.search(Query(needs_operator=True))] == ["parked"]


async def test_a_due_row_that_cannot_be_read_gives_its_place_to_the_next(meter):
    for seconds, name in enumerate(("bad", "a", "b")):
        await save(meter.store, first_draft(name, expires_at=at(seconds)))
    await meter.execute("UPDATE picoflow_sessions SET status = 'archived' WHERE id = 'bad'")
    page = await meter.store.search_due(DueQuery(flows=["f"], due_by=at(9), limit=2))
    assert ([each.id for each in page], list(page.unreadable)) == (["a", "b"], ["bad"])
