"""`engine.forget` leaves each database as it was before the owner came."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import pytest

from picoflow import Approval, Attachment, Flow, hand_over
from picoflow.errors import InvalidInput, SessionConflict, SessionNotFound, StoreUnavailable, TurnFailed
from picoflow.testing import call, fixtures
from picoflow_stores.memory import MemoryStore
from picoflow_stores.mongo import MongoStore
from tests.kit import Gate
from tests.over_time.kit import started
from tests.profiles.databases import contents
from tests.profiles.kit import MOMENTS, Watched, leave_waiting, once, remembering, tell
from tests.stores.dict_store import DictStore
from tests.stores.mongo.kit import Cut, Wire, shrink
from tests.turn.kit import cancelling, help_desk, write


async def test_nothing_of_the_owner_is_left_and_nothing_else_is_touched(engines, url, clock):
    desk, step, _ = help_desk(call("cancel_order", order_id="1"), "Asked.", RuntimeError("down"))
    cancelling(step, [], approval=Approval(role="supervisor"), depends_on=lambda case: case.customer)
    (human := Flow("human")).logic(name="only")(lambda ctx: hand_over("Wait."))
    engine = engines(remembering(), desk, human, store=url, clock=clock)
    await tell(engine, "bob", owner="bob", language="de", timer=True)
    await tell(engine, "elsewhere", tenant="acme", language="it")
    before = await contents(url)

    for _ in range(3):  # On MongoDB, this is enough to be sealed.
        await tell(engine, "long", padding="x" * 60_000 + "é" * 20_000, language="fr", timer=True)
    await engine.fork("long")
    await leave_waiting(engine, "waiting", request_id="r", size="S")
    photo = Attachment(media_type="image/png", data="QUJD" * 1000)
    await engine.run("desk", "cancel", session_id="asked", owner="ann", attachments=[photo])
    with pytest.raises(TurnFailed):
        await engine.run("desk", "fail", session_id="failed", owner="ann")
    await engine.run("human", "help", owner="ann")
    await fixtures.save(engine.store, fixtures.first_draft("released", owner="ann"), format_1=True)
    during = await contents(url)
    assert len(during) == (3 if url.startswith("mongo") else 7)
    assert all(rows != before.get(name) for name, rows in during.items())

    assert await engine.forget("ann") == 7
    assert await contents(url) == before
    assert await engine.forget("ann") == 0
    clock.advance(hours=1)
    assert await engine.work() == 1
    assert (await engine.profile("ann"), await engine.profile("ann", "acme")) == (None, {"language": "it"})


async def test_no_tenant_is_not_every_tenant(engines, store):
    engine, tenants = engines(remembering(), store=store), [None, "acme", "None"]
    for tenant in tenants:
        await tell(engine, f"in {tenant!r}", tenant=tenant, language=repr(tenant))
    while tenants:
        assert await engine.forget("ann", gone := tenants.pop(0)) == 1
        assert await engine.profile("ann", gone) is None
        assert {each.tenant for each in await engine.sessions()} == set(tenants)
        assert [(await engine.profile("ann", each))["language"] for each in tenants] == [*map(repr, tenants)]


@pytest.mark.parametrize("names", [(None, None), ("", None), (7, None), ("ann", "")])
async def test_an_owner_or_tenant_that_is_no_name_is_refused(engines, names):
    await tell(engine := engines(remembering()), "a", language="fr")
    for method in (engine.forget, engine.profile):
        with pytest.raises(InvalidInput):
            await method(*names)
    assert len(await engine.sessions()) == 1


async def test_a_store_that_ignores_the_filters_loses_nobody_else(engines):
    class Careless(DictStore):
        async def search(self, query):
            return await super().search(replace(query, owner=None, tenant=None))

    engine = engines(remembering(), store=Careless())
    for owner, tenant in [("ann", None), ("ann", "acme"), ("bob", None)]:
        await tell(engine, f"{owner} {tenant}", owner=owner, tenant=tenant, size="S")
    assert await engine.forget("ann") == 1
    assert len(engine.store.heads) == 4


async def test_more_sessions_than_a_page_holds_are_all_deleted(engines, clock):
    engine = engines(remembering(), store=DictStore(), clock=clock)
    for number in range(205):
        await tell(engine, f"s{number}")
    assert (await engine.forget("ann"), engine.store.heads) == (205, {})


@pytest.mark.parametrize("has_profile", [False, True])
async def test_a_turn_that_it_races_at_any_save_leaves_nothing(engines, url, has_profile, monkeypatch):
    shrink(monkeypatch)
    other = engines(flow := remembering(), store=url)
    for moment, save in [("after", "load profile"), *MOMENTS]:
        if has_profile and save == "empty":
            continue
        if has_profile:
            await tell(other, "earlier", size="S")
        racing = once(other.store, moment, save, partial(other.forget, "ann"))
        with nullcontext() if (moment, save) == ("after", "profile") else pytest.raises(SessionNotFound):
            await tell(engines(flow, store=racing), "a", language="fr", timer=True, padding="x" * 5000)
        assert (racing.reached, await contents(url)) == (True, {}), (moment, save)


async def test_a_worker_that_it_races_leaves_nothing(engines, url):
    engine = engines(flow := remembering(), store=url)
    for moment in [("after", "load profile"), ("before", "empty"), ("before", "fields"), ("after", "fields")]:
        await leave_waiting(engine, "a", ("before", "empty"), language="fr")
        racing = once(engine.store, *moment, partial(engine.forget, "ann"))
        await engines(flow, store=racing).work()
        assert (racing.reached, await contents(url)) == (True, {}), moment


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("deleting", ["delete session", "delete profile"])
async def test_a_turn_that_is_saved_while_it_runs_is_deleted_too(engines, moment, deleting):
    store = MemoryStore()
    await tell(other := engines(flow := remembering(), store=store), "a", language="fr")
    racing = once(store, moment, deleting, partial(tell, other, "a", size="S"))
    await engines(flow, store=racing).forget("ann")
    assert (racing.reached, await other.sessions(), await other.profile("ann")) == (True, [], None)


async def test_a_session_id_that_has_passed_to_someone_else_is_spared(engines):
    store = MemoryStore()
    await tell(other := engines(flow := remembering(), store=store), "a")

    async def reuse():
        await other.delete("a")
        await tell(other, "a", owner="bob")

    assert await engines(flow, store=once(store, "before", "delete session", reuse)).forget("ann") == 0
    assert (await other.get("a")).owner == "bob"


async def test_the_owner_who_comes_back_starts_afresh_even_in_a_process_that_knew_them(engines, store):
    await tell(engine := engines(flow := remembering(), store=store), "a", language="fr")
    await engines(flow, store=store).forget("ann")
    assert (await tell(engine, "a", size="S"))["language"] == "en"
    assert await engine.profile("ann") == {"size": "S"}


async def test_an_effect_that_is_running_does_not_bring_its_session_back(engines, url):
    gate, (flow, desk, _) = Gate(), help_desk(call("ship"))

    @desk.effect
    async def ship(ctx):
        await gate.passing()

    turn = await started(write(engine := engines(flow, store=url), "hi"), gate)
    assert await engine.forget("guest") == 1
    gate.open()
    with pytest.raises(SessionNotFound):
        await turn
    assert await contents(url) == {}


async def test_it_gives_up_by_name_on_an_owner_who_keeps_starting_sessions(engines):
    other = engines(flow := remembering())

    async def start_another(*now):
        if now == ("after", "delete profile"):
            await tell(other, None)

    with pytest.raises(SessionConflict, match="Stop their requests"):
        await engines(flow, store=Watched(other.store, start_another)).forget("ann")


@pytest.mark.parametrize("cut_at", ["delete sessions_parts", "delete sessions_profiles"])
async def test_calling_it_again_removes_the_parts_that_an_interruption_left(
    engines, mongo_url, monkeypatch, cut_at
):
    shrink(monkeypatch)
    await tell(engine := engines(flow := remembering(), store=mongo_url), "a", size="S", padding="x" * 5000)

    async def cut(moment, command):
        if str(command) == cut_at:
            raise Cut

    async with Wire(mongo_url) as wire:
        wire.hook, interrupted = cut, engines(flow, store=MongoStore(wire.url, timeout=2))
        with pytest.raises(StoreUnavailable):
            await interrupted.forget("ann")
        await interrupted.store.close()
    assert cut_at.split()[1] in await contents(mongo_url)
    assert await engine.forget("ann") == 0
    assert await contents(mongo_url) == {}


async def test_a_long_copy_that_was_cut_short_is_removed(engines, mongo_url, monkeypatch):
    shrink(monkeypatch)
    await tell(engine := engines(flow := remembering(), store=mongo_url), "a", padding="x" * 5000)

    async def cut(moment, command):
        if str(command) == "update sessions":
            raise Cut

    async with Wire(mongo_url) as wire:
        wire.hook, interrupted = cut, engines(flow, store=MongoStore(wire.url, timeout=2))
        with pytest.raises(StoreUnavailable):
            await interrupted.fork("a")
        await interrupted.store.close()
    assert len((await contents(mongo_url))["sessions"]) == 2
    assert await engine.forget("ann") == 1
    assert await contents(mongo_url) == {}


@pytest.mark.damages_the_store  # The proxy is gone when the store would be checked.
@pytest.mark.parametrize("moment", ["before", "after"])
async def test_a_turn_that_it_races_while_sealing_leaves_no_part(engines, mongo_url, monkeypatch, moment):
    shrink(monkeypatch)
    other = engines(flow := remembering(), store=mongo_url)
    async with Wire(mongo_url) as wire:
        wire.once(moment, "insert sessions_parts", partial(other.forget, "ann"))
        with pytest.raises(SessionNotFound):
            await tell(engine := engines(flow, store=wire.url), "a", size="S", padding="x" * 5000)
        await engine.store.close()
    assert await contents(mongo_url) == {}


async def test_a_search_that_lags_neither_keeps_it_going_nor_costs_a_newcomer_their_session(engines):
    class Lagging(DictStore):
        listed = ()

        async def search(self, query):
            self.listed = self.listed or await super().search(query)
            return self.listed

    await tell(other := engines(flow := remembering(), store=Lagging()), "a", size="S")
    assert await other.forget("ann") == 1
    racing = once(other.store, "after", "load session", partial(tell, other, "a", owner="bob"))
    assert await engines(flow, store=racing).forget("ann") == 0
    assert (await other.get("a")).owner == "bob"
