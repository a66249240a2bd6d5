"""`engine.sessions(last_turn_failed=, needs_operator=)`, which a store may ignore."""

import pytest

from picoflow import Flow, TurnFailed
from picoflow.document.draft import Draft
from picoflow.store import offers
from picoflow.testing.fixtures import at, first_draft, save
from picoflow.testing.search_contract import failed, unknown_effect
from tests.kit import OPERATOR, PlainStore
from tests.searches.conftest import Counted


async def ids(engine, limit=50, **filters):
    """The ids of all the results. It takes a short page for the last, as a caller does."""
    found = []
    while True:
        page = await engine.sessions(limit=limit, after=found[-1] if found else None, **filters)
        found += page
        assert len(page) <= limit and len(found) < 1000
        if len(page) < limit:
            return [summary.id for summary in found]


async def test_a_session_is_listed_from_a_failed_turn_until_one_succeeds(engines, store, clock):
    flow = Flow("divide")
    flow.logic(name="only")(lambda ctx: str(1 / int(ctx.message)) and None)
    engine = engines(flow, store=store, clock=clock)
    await engine.run("divide", "1", session_id="s")
    assert await ids(engine, last_turn_failed=True) == []
    with pytest.raises(TurnFailed):
        await engine.run("divide", "0", session_id="s")
    await engine.post("s", "We are looking into it.", by=OPERATOR)
    assert (await ids(engine, last_turn_failed=True), await ids(engine, needs_operator=True)) == (["s"], [])
    await engine.run("divide", "2", session_id="s")
    assert (await ids(engine, last_turn_failed=True), await ids(engine, has_errors=True)) == ([], ["s"])


async def test_pages_are_full_and_exact_in_either_format(engines, store, clock):
    parked = unknown_effect().model_copy(update={"status": "succeeded", "delivery_failures": 3})
    for version, tenant in ("1", "acme"), ("2", None):
        options = {"format_1": version == "1"}
        for name, actions in ("unknown", [unknown_effect()]), ("parked", [parked]), ("quiet", []):
            await save(store, first_draft(name + version, actions=actions, tenant=tenant), **options)
        await save(store, failed(first_draft("both" + version, actions=[parked], tenant=tenant)), **options)
        await save(store, failed(first_draft("failed" + version, tenant=tenant)), **options)
        earlier = await save(store, failed(first_draft("recovered" + version, tenant=tenant)), **options)
        recovery = Draft(earlier, "message", at(1))
        recovery.result = "answered"
        await save(store, recovery, **options)
    engine = engines(store=store, clock=clock)
    for limit in 1, 2, 50:
        assert await ids(engine, limit, last_turn_failed=True) == ["failed2", "failed1", "both2", "both1"]
        stuck = [name + version for name in ("unknown", "parked", "both") for version in "21"]
        assert await ids(engine, limit, needs_operator=True) == stuck
        assert await ids(engine, limit, needs_operator=True, last_turn_failed=True) == ["both2", "both1"]
    assert await ids(engine, last_turn_failed=True, tenant="acme") == ["failed1", "both1"]


async def test_sessions_that_are_well_are_not_loaded(engines, store, clock):
    await save(store, failed(first_draft("bad", actions=[unknown_effect()])))
    for number in range(20):
        await save(store, first_draft(f"s{number}", 1))
    engine = engines(store=store, clock=clock)
    assert (await ids(engine, last_turn_failed=True), store.cost()) == (["bad"], (1, 1))
    loads = 1 if offers(store, "search_due") else 21
    assert (await ids(engine, needs_operator=True), store.cost()) == (["bad"], (1, loads))
    assert (len(await ids(engine)), store.cost()) == (21, (1, 0))


async def test_a_result_is_found_behind_whole_pages_that_the_store_should_have_left_out(engines, clock):
    store = Counted(PlainStore())
    for number in range(450):
        draft = first_draft(f"s{number}", number, actions=[unknown_effect()] * (number in (0, 1, 449)))
        await save(store, draft)
    engine = engines(store=store, clock=clock)
    assert await ids(engine, 2, needs_operator=True) == ["s449", "s1", "s0"]
    assert store.cost() == (4, 450)
