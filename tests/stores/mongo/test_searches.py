"""A search on MongoDB reads about what it returns, in either format, however many sessions there are."""

import random
from dataclasses import replace

import pytest

from picoflow.document.draft import Draft
from picoflow.store import ApprovalQuery, DueQuery, PendingApproval, Query
from picoflow.testing.fixtures import at, first_draft, save
from picoflow.testing.search_contract import failed, pending, unknown_effect
from picoflow_stores.memory import MemoryStore

CROWD = 400
MINE = {"tenant": "", "deciders": ["owner/ann", "role/mine"]}
SEARCHES = [
    ("search", Query(limit=2), 2),
    ("search", Query(limit=2, after=(at(200), "")), 2),
    ("search", Query(owner="ann"), 2),
    ("search", Query(due_by=at(0)), 2),
    ("search", Query(has_errors=True), 2),
    ("search", Query(last_turn_failed=True), 2),
    ("search", Query(needs_operator=True), 2),
    ("search", Query(pending_approval=True, schema_version=1, tenant=""), 1),
    ("search_due", DueQuery(flows=["rare", "absent"], due_by=at(10_000)), 2),
    ("search_due", DueQuery(flows=["f", "rare"], due_by=at(10_000), after=(at(3600), "c200"), limit=2), 2),
    ("search_approvals", ApprovalQuery(**MINE), 1),
    ("search_approvals", ApprovalQuery(newest_first=True, **MINE), 1),
    ("search_approvals", ApprovalQuery(after=PendingApproval(at(200), "", ""), limit=2), 2),
    ("search_approvals", ApprovalQuery(newest_first=True, tenant="", limit=2), 2),
]


@pytest.mark.slow
async def test_each_search_reads_few_documents_among_many(direct, database):
    for old in (False, True):
        rare = {"owner": "ann", "flow": "rare", "expires_at": at(-1), "actions": [unknown_effect()]}
        draft = first_draft(f"rare {old}", -5, approvals=[pending("p", 5000, "mine")], **rare)
        await save(direct, failed(draft), format_1=old)
    for number in range(CROWD):
        await save(direct, first_draft(f"c{number}", number, approvals=[pending("p", number, "theirs")]))
        await save(direct, first_draft(f"o{number}", number, expires_at=at(9000)), format_1=True)
    await direct.search(Query())
    # The server remembers a plan for each shape of query, so each is also asked after all the others.
    for method, query, count in SEARCHES * 2:
        database.system.profile.drop()
        database.command("profile", 2)
        found = await getattr(direct, method)(query)
        database.command("profile", 0)
        reads = list(database.system.profile.find({"command.find": "sessions"}))
        assert (len(found), bool(reads)) == (count, True), query
        assert sum(each["docsExamined"] for each in reads) <= 12, (query, [r["planSummary"] for r in reads])
        assert sum(each["keysExamined"] for each in reads) <= 20, (query, [r["planSummary"] for r in reads])


@pytest.mark.parametrize("seed", range(3))
async def test_pages_of_approvals_are_those_of_the_memory_store(direct, seed):
    rng, model = random.Random(seed), MemoryStore()
    for number in range(25):
        approvals = [pending(f"p{n}", rng.randrange(8), rng.choice("rst")) for n in range(rng.randrange(4))]
        change = first_draft(f"s{number}", rng.randrange(4), approvals=approvals).build_commit()
        assert [await store.save(change, expected=None) for store in (direct, model)] == [True, True]
    for scope in (
        {},
        {"tenant": "", "deciders": ["role/r"]},
        {"tenant": "", "deciders": ["role/s", "role/t"]},
    ):
        for newest_first in (False, True):
            query = ApprovalQuery(newest_first=newest_first, limit=seed + 1, **scope)
            while page := await model.search_approvals(query):
                assert await direct.search_approvals(query) == page
                query = replace(query, after=page[-1])
            assert query.after
            assert await direct.search_approvals(query) == []


async def test_a_session_that_is_upgraded_during_a_search_is_found_once(wire, wired, direct):
    for skip in range(3):
        old = await save(direct, first_draft(), format_1=True)
        wire.once(
            "after", "find sessions", lambda old=old: save(direct, Draft(old, "post", at(1))), skip=skip
        )
        assert [each.id for each in await wired.search(Query(flow="f"))] == ["s"]
        assert wire.hook is None
        await direct.delete("s")
