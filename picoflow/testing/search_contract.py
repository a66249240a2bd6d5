"""The tests of a store's optional searches. A store that does not offer one passes its tests."""

from dataclasses import replace
from typing import Any

from picoflow.document.actions import Action, ApprovalRequest, Transition
from picoflow.document.draft import Draft
from picoflow.document.waiting import Handover
from picoflow.store import (
    ApprovalQuery,
    DueQuery,
    IndexedStore,
    PendingApproval,
    Query,
    Store,
    Version,
    offers,
)
from picoflow.testing.fixtures import START, at, first_draft, on_its_own_loop, save

_LOOKALIKES = ("ann", "Ann", "ann ", "an%", "an_", "änn", "ann/x", "role/ann", "owner/ann", "$ann", "a'n\\")
"""Names that a pattern, a collation or a joined key could take for one another."""


def pending(approval_id: str, seconds: float = 0, role: str | None = None, **fields: Any) -> ApprovalRequest:
    """Return an approval that was requested `seconds` after `START`, and expires an hour after `START`."""
    return ApprovalRequest(
        id=approval_id, session_id="s", action_id="x", name="book", args={}, digest="", request_version=1,
        status="pending", requested_at=at(seconds), expires_at=at(3600), role=role,
    ).model_copy(update=fields)  # fmt: skip


def unknown_effect() -> Action:
    return Action(
        id="x", kind="effect", name="book", args={}, digest="", request_version=1, idempotency_key="k",
        status="unknown", trail=[Transition(status="unknown", at=START, revision=1)],
    )  # fmt: skip


def failed(draft: Draft) -> Draft:
    draft.kind, draft.result = "message", "failed"
    draft.head.errors += 1
    return draft


async def _due(store: IndexedStore, *flows: str, by: float = 100) -> str:
    """Return the ids of all the results, read two at a time."""
    query, ids = DueQuery(flows=flows, due_by=at(by), limit=2), ""
    while True:
        page = await store.search_due(query)
        ids += "".join(summary.id for summary in page)
        assert len(page) <= 2 and len(ids) < 100
        if len(page) < 2:
            return ids
        assert page[-1].due_at
        query = replace(query, after=(page[-1].due_at, page[-1].id))


async def _approvals(store: IndexedStore, **filters: Any) -> list[str]:
    """Return each result as its session's id and its own, read two at a time."""
    query, names = ApprovalQuery(limit=2, **filters), list[str]()
    while True:
        page = await store.search_approvals(query)
        names += [each.session_id + each.approval_id for each in page]
        assert len(page) <= 2 and len(names) < 100
        if len(page) < 2:
            return names
        query = replace(query, after=page[-1])


async def _candidates(store: Store, **filters: Any) -> list[str]:
    """Return the ids of all the results, read two at a time, and check their order."""
    query, places = Query(limit=2, **filters), list[Any]()
    while True:
        page = await store.search(query)
        places += [(summary.updated_at, summary.id) for summary in page]
        assert places == sorted(set(places), reverse=True)
        if len(page) < 2:
            return [session_id for _, session_id in places]
        query = replace(query, after=places[-1])


class SearchContract:
    """The part of `StoreContract` that covers the optional searches and the optional filters."""

    @on_its_own_loop
    async def test_commit_ids_are_the_latest_of_the_sessions_that_were_named_and_exist(
        self, store: Store
    ) -> None:
        if not offers(store, "commit_ids"):
            return
        saved = {name: await save(store, first_draft(name), format_1=name == "Ann") for name in _LOOKALIKES}
        saved["ann"] = await save(store, Draft(saved["ann"], "post", at(1)))
        await store.delete("an%")
        named = ["ann", "Ann", "$ann", "a'n\\", "änn"]
        absent = ["an%", *(f"absent {number}" for number in range(994))]
        assert await store.commit_ids(absent + named) == {name: saved[name].head.commit_id for name in named}

    @on_its_own_loop
    async def test_due_work_is_of_the_given_flows_and_oldest_first_in_either_format(
        self, store: Store
    ) -> None:
        if not offers(store, "search_due"):
            return
        for index, name in enumerate("gFeDcBa"):
            draft = first_draft(name, -index, flow="fg"[index % 2], expires_at=at(index // 3))
            await save(store, draft, format_1=name in "eD")
        await save(store, first_draft("x", flow="F", expires_at=at(0)))
        await save(store, first_draft("y"))
        assert await _due(store, "f", "g") == await _due(store, "g", "f", "g", "absent") == "FegBDca"
        assert await _due(store, "f") == "egca"
        assert await _due(store, "f", "g", by=1) == "FegBDc"
        assert await _due(store, "f", "g", by=0.999999) == "Feg"
        assert await _due(store) == await _due(store, "%") == ""
        assert list(await store.search_due(DueQuery(flows=["F"], due_by=START))) == list(
            await store.search(Query(flow="F"))
        )

    @on_its_own_loop
    async def test_due_work_follows_each_save_and_delete(self, store: Store) -> None:
        if not offers(store, "search_due"):
            return
        saved = [await save(store, first_draft(name, expires_at=at(1))) for name in "abcd"]
        for base, expires_at in zip(saved, (at(2), None), strict=False):
            draft = Draft(base, "message", at(1))
            draft.head.expires_at = expires_at
            await save(store, draft)
        await store.delete("c")
        assert await _due(store, "f") == "da"

    @on_its_own_loop
    async def test_approvals_are_paged_in_both_orders_even_when_times_are_equal(self, store: Store) -> None:
        if not offers(store, "search_approvals"):
            return
        await save(store, first_draft("a", 9, approvals=[pending("p", 1, "r"), pending("Q", 1, "s")]))
        await save(store, first_draft("B", 9, approvals=[pending("p", 1, "s"), pending("q", 3, "r")]))
        await save(store, first_draft("c", 8, approvals=[pending("p", 0, "r"), pending("q", 2, "r")]))
        await save(store, first_draft("d", 7, approvals=[pending("p", 1, "s")]))
        scopes: list[dict[str, Any]] = [{}, {"tenant": ""}, {"tenant": "", "deciders": ["role/s", "role/r"]}]
        for scope in scopes:
            assert await _approvals(store, **scope) == ["cp", "Bp", "aQ", "ap", "dp", "cq", "Bq"]
            newest_first = await _approvals(store, newest_first=True, **scope)
            assert newest_first == ["ap", "aQ", "Bq", "Bp", "cq", "cp", "dp"]
        assert list(await store.search_approvals(ApprovalQuery(limit=1))) == [(at(0), "c", "p")]
        (newest,) = await store.search_approvals(ApprovalQuery(newest_first=True, limit=1))
        assert newest == PendingApproval(at(9), "a", "p")

    @on_its_own_loop
    async def test_approvals_are_found_by_their_exact_tenant_and_decider(self, store: Store) -> None:
        if not offers(store, "search_approvals"):
            return
        for index, name in enumerate(_LOOKALIKES):
            approvals = [pending("o"), pending("r", role=name)]
            await save(store, first_draft(f"s{index}", owner=name, approvals=approvals))
            await save(store, first_draft(f"t{index}", owner="ann", tenant=name, approvals=[pending("o")]))
        for index, name in enumerate(_LOOKALIKES):
            assert await _approvals(store, tenant="", deciders=[f"owner/{name}"]) == [f"s{index}o"]
            assert await _approvals(store, tenant="", deciders=[f"role/{name}"] * 2) == [f"s{index}r"]
            assert await _approvals(store, tenant=name, deciders=["owner/ann"]) == [f"t{index}o"]
            assert await _approvals(store, tenant=name) == [f"t{index}o"]
        assert await _approvals(store, tenant="", deciders=[]) == []
        assert len(await _approvals(store, tenant="")) == 2 * len(_LOOKALIKES)
        assert len(await _approvals(store)) == 3 * len(_LOOKALIKES)

    @on_its_own_loop
    async def test_approvals_follow_each_save_and_delete(self, store: Store) -> None:
        if not offers(store, "search_approvals"):
            return
        first = await save(store, first_draft("a", 0, approvals=[pending("p"), pending("q")]))
        await save(store, first_draft("b", 1, approvals=[pending("p")]))
        touched = await save(store, Draft(first, "post", at(2)))
        assert await _approvals(store, newest_first=True) == ["aq", "ap", "bp"]
        loser, winner = Draft(first, "decision", at(3)), Draft(touched, "decision", at(3))
        loser.actions.add_approval(pending("lost"))
        winner.actions.replace_approval(pending("p", status="approved"))
        await save(store, winner)
        assert not await store.save(loser.build_commit(), expected=first.version)
        assert await _approvals(store) == ["aq", "bp"]
        await store.delete("a")
        await save(store, first_draft("a", 4))
        assert await _approvals(store) == await _approvals(store, newest_first=True) == ["bp"]

    @on_its_own_loop
    async def test_a_session_leaves_the_searches_with_its_last_pending_approval(self, store: Store) -> None:
        for name, gives_head in ("a", True), ("b", False):
            base = await save(store, first_draft(name, owner="ann", approvals=[pending("p")]))
            assert await _candidates(store, pending_approval=True) == [name]
            draft = Draft(base, "decision", at(1))
            draft.actions.replace_approval(pending("p", status="rejected"))
            expected = base.version if gives_head else Version(base.revision, base.head.commit_id)
            assert await store.save(draft.build_commit(), expected=expected)
            assert await _candidates(store, pending_approval=True) == []
            if offers(store, "search_approvals"):
                scopes: list[dict[str, Any]] = [{}, {"tenant": ""}, {"tenant": "", "deciders": ["owner/ann"]}]
                for scope in scopes:
                    assert await _approvals(store, **scope) == []
                    assert await _approvals(store, newest_first=True, **scope) == []

    @on_its_own_loop
    async def test_an_approval_in_format_1_is_found_before_and_after_the_upgrade(self, store: Store) -> None:
        old = await save(store, first_draft("a", approvals=[pending("p")]), format_1=True)
        assert await _candidates(store, pending_approval=True, schema_version=1) == ["a"]
        await save(store, Draft(old, "post", at(1)))
        if offers(store, "search_approvals"):
            assert await _approvals(store) == ["ap"]

    @on_its_own_loop
    async def test_the_optional_filters_miss_no_session_in_either_format(self, store: Store) -> None:
        for name in "aBcD":
            old = name in "cD"
            await save(store, failed(first_draft(f"failed {name}", owner=name)), format_1=old)
            await save(store, first_draft(f"stuck {name}", actions=[unknown_effect()]), format_1=old)
        later = await save(store, first_draft("both", 1, actions=[unknown_effect()]))
        await save(store, failed(Draft(later, "message", at(2))))
        for mark, word in ("last_turn_failed", "failed"), ("needs_operator", "stuck"):
            assert {"both", *[f"{word} {name}" for name in "aBcD"]} <= {
                *await _candidates(store, **{mark: True})
            }
        assert "both" in await _candidates(store, last_turn_failed=True, needs_operator=True)
        assert await _candidates(store, last_turn_failed=True, owner="a") == ["failed a"]
        assert {"failed c", "failed D", "stuck c", "stuck D"} <= {*await _candidates(store, schema_version=1)}
        await store.delete("both")
        assert "both" not in await _candidates(store, needs_operator=True)

    @on_its_own_loop
    async def test_a_session_that_is_with_a_person_is_found_whenever_it_is(self, store: Store) -> None:
        handover = Handover(role="agent", since=START)
        await save(store, first_draft("old"), format_1=True)
        await save(store, first_draft("a", 1, owner="ann", handover=handover))
        await save(store, failed(first_draft("B", 1, handover=handover)))
        draft = Draft(await save(store, first_draft("c")), "takeover", at(2))
        draft.head.handover = handover
        touched = await save(store, Draft(await save(store, draft), "post", at(3)))
        assert {*"aBc"} <= {*await _candidates(store, handed_over=True)}
        assert await _candidates(store, handed_over=True, owner="ann") == ["a"]
        assert "B" in await _candidates(store, handed_over=True, last_turn_failed=True)
        draft = Draft(touched, "handback", at(4))
        draft.head.handover = None
        await save(store, draft)
        await store.delete("a")
        found = await _candidates(store, handed_over=True)
        assert "B" in found
        assert "a" not in found
