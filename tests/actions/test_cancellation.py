import asyncio
import tempfile

import pytest

from picoflow import Actor, Cancellation, NotAuthorized, Session, SessionEnded, TurnCancelled
from picoflow_flows.report import report
from picoflow_stores.memory import MemoryStore
from tests.actions.conftest import HeldVendor
from tests.actions.test_effects import shop
from tests.kit import Gate, counting_flow, eventually, holding, said, spawn
from tests.release.test_promises import CORPUS

ASK = "Send the sales report to ops@example.com"


@pytest.fixture
def queue():
    return HeldVendor("report")


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


@pytest.fixture
def office(engines, clock, queue):
    return lambda store, **options: engines(
        report, store=store, clock=clock, deps=queue, **{"dispatch": "worker"} | options
    )


async def delivered(engine, queue, clock):
    """What is in the queue after watching it for a while, beside a session that nobody cancelled."""
    await engine.run("report", "Send the control report to control@example.com", session_id="control")
    for _ in range(3):
        await engine.work()
        clock.advance(minutes=10)
    recipients = [order["recipient"] for order in await queue.orders()]
    recipients.remove("control@example.com")
    return recipients


async def test_a_stop_while_queued_starts_no_work(office, store, queue, clock):
    await (engine := office(store)).run("report", ASK, session_id="s")
    stop = await engine.cancel("s", reason="changed my mind")
    assert (stop.status, stop.reason, stop.last_claim_at) == ("confirmed", "changed my mind", None)
    assert await delivered(engine, queue, clock) == []
    assert [(action.status, action.claims) for action in (await engine.get("s")).actions] == [
        ("cancelled", 0)
    ]


async def test_a_stop_during_retrieval_cleans_up_and_resumes_nothing(office, store, queue, clock, scratch):
    queue.gate = gate = Gate()
    await (engine := office(store, dispatch="inline")).run("report", ASK, session_id="s")
    await gate.reached()
    assert len(list(scratch.glob("*/report.txt"))) == 1
    assert (await engine.cancel("s")).status == "confirmed"
    await eventually(lambda: asyncio.sleep(0, not list(scratch.iterdir())))
    queue.gate = None
    assert await delivered(office(store), queue, clock) == []


@pytest.mark.parametrize("delay", [60, 0.1], ids=["interrupted", "finishes first"])
async def test_a_stop_reaches_a_retrieval_in_another_process(office, url, queue, clock, scratch, delay):
    await (engine := office(url)).run("report", ASK, session_id="s")
    worker = await spawn("tests.child", url, delay)
    await eventually(lambda: asyncio.sleep(0, list(scratch.glob("*/report.txt"))))
    assert (await engine.cancel("s")).status == "confirmed"
    assert await asyncio.wait_for(worker.wait(), 20) == 0
    assert (list(scratch.iterdir()), await delivered(engine, queue, clock)) == ([], [])


async def before_the_delivery_is_claimed(office, store, after):
    """A worker that is stopped just before, or just after, its claim of the delivery."""
    await (engine := office(store)).run("report", ASK, session_id="s")
    first = asyncio.ensure_future(office(holding(store, "delivery", proposed := Gate(), after=True)).work())
    await proposed.reached()
    worker = asyncio.ensure_future(office(holding(store, "claim", gate := Gate(), after=after)).work())
    await gate.reached()

    async def release():
        gate.open()
        await worker
        proposed.open()  # that one holds a copy of the session from before the stop
        await first

    return engine, release


async def test_a_stop_just_before_the_claim_delivers_nothing(office, store, queue, clock):
    engine, release = await before_the_delivery_is_claimed(office, store, after=False)
    stop = await engine.cancel("s")
    await release()
    assert (stop.status, await delivered(engine, queue, clock)) == ("confirmed", [])
    assert await office(store).cancel("s", reason="again, after a restart") == stop


async def test_a_stop_in_flight_is_requested_and_then_the_truth(office, store, queue, clock):
    engine, release = await before_the_delivery_is_claimed(office, store, after=True)
    claimed_at = clock()
    clock.advance(seconds=1)
    stop = await engine.cancel("s")
    job, effect = (action.id for action in (await engine.get("s")).actions)
    assert (stop.status, stop.completed, stop.uncertain, stop.prevented) == ("requested", [job], [effect], [])
    told = said(await engine.get("s"), "assistant")
    clock.advance(seconds=1)
    await release()
    truth = (await engine.get("s")).cancellation
    assert (truth.status, truth.effects, truth.receipts) == (
        "already_submitted",
        {effect: "already_submitted"},
        {effect: "R-1001"},
    )
    assert (
        claimed_at
        == truth.last_claim_at
        < truth.requested_at
        == truth.acknowledged_at
        < truth.last_completion_at
    )
    assert await delivered(engine, queue, clock) == ["ops@example.com"]
    assert said(await engine.get("s"), "assistant") == told  # no hook and no model ran


@pytest.mark.parametrize("lost", [0, 1])
async def test_a_stop_after_delivery_gives_the_receipt_and_allows_a_recall(office, store, queue, lost):
    queue.lose_responses = lost
    await (engine := office(store)).run("report", ASK, session_id="s")
    await engine.work()
    assert (await engine.cancel("s")).status == ("outcome_unknown" if lost else "already_submitted")
    await engine.work()
    assert list((await engine.cancel("s")).receipts.values()) == ["R-1001"]
    await office(store, dispatch="inline").run("report", "Please recall it", session_id="s")
    assert [order.get("recalls") for order in await queue.orders()] == [None, "R-1001"]


@pytest.mark.parametrize("from_afar", [False, True])
async def test_a_stop_ends_the_running_turn_and_those_behind_it(engines, store, from_afar, monkeypatch):
    loaded, load = asyncio.Queue(), store.load

    async def counting(*args, **options):
        loaded.put_nowait(change := await load(*args, **options))
        return change

    monkeypatch.setattr(store, "load", counting)
    engine = engines(
        counting_flow(lambda text: gate.passing() if text != "later" else asyncio.sleep(0)), store=store
    )
    gate = Gate()
    turns = [asyncio.ensure_future(engine.run("count", text, session_id="s")) for text in "ab"]
    await gate.reached()
    for _ in turns:  # A turn that has not yet seen the session takes a stop from afar for an earlier one.
        await loaded.get()
    await (engines(store=store) if from_afar else engine).cancel("s")
    assert [type(result) for result in await asyncio.gather(*turns, return_exceptions=True)] == [
        TurnCancelled
    ] * 2
    await engine.run("count", "later", session_id="s")
    session = await engine.get("s")
    assert (session.state["seen"], session.usage.calls, session.errors) == (["later"], 3, 0)


async def test_even_a_repeated_stop_beats_a_turn_at_its_commit(engines, store):
    flow, sent = shop()
    other = engines(flow, store=store)
    await other.run("shop", "", session_id="s")
    await other.cancel("s")
    turn = asyncio.ensure_future(
        engines(flow, store=holding(store, "message", gate := Gate())).run("shop", "a", session_id="s")
    )
    await gate.reached()
    await other.cancel("s")
    gate.open()
    with pytest.raises(TurnCancelled):
        await turn
    assert (sent, (await other.get("s")).actions) == ([], [])


async def test_a_run_stopped_during_its_effect_reports_what_happened(engines, store):
    flow, _ = shop((gate := Gate()).passing)
    turn = asyncio.ensure_future((engine := engines(flow, store=store)).run("shop", "a b", session_id="s"))
    await gate.reached()
    assert (await engine.cancel("s")).status == "requested"
    gate.open()
    with pytest.raises(TurnCancelled) as caught:
        await turn
    assert [action.status for action in caught.value.actions] == ["succeeded", "cancelled"]


async def test_a_stop_can_end_the_session_but_not_from_another_tenant(engines):
    await (engine := engines(counting_flow())).run("count", "a", session_id="s", tenant="acme")
    with pytest.raises(NotAuthorized):
        await engine.cancel("s", by=Actor("eve"))
    await engine.cancel("s", reason="left", by=Actor("ann", tenant="acme"), end=True)
    with pytest.raises(SessionEnded, match="cancelled"):
        await engine.run("count", "b", session_id="s")
    assert (await engine.get("s")).status_reason == "left"


async def test_a_stop_tells_of_what_was_open_apart_from_what_came_before(office, store, queue):
    await (engine := office(store)).run("report", ASK, session_id="s")
    await engine.work()
    await engine.run("report", "Send the stock report to ops@example.com", session_id="s")
    stop = await engine.cancel("s")
    *_, second_job = (session := await office(store).get("s")).actions
    assert (stop.status, stop.open_status) == ("already_submitted", "confirmed")
    assert (stop.open_actions, session.cancellation) == ([second_job.id], stop)
    await engine.run("report", "Thanks", session_id="s")
    stop = await engine.cancel("s")
    assert (stop.open_status, stop.open_actions) == ("confirmed", [])


@pytest.mark.parametrize(("kind", "at_first"), [("claim", "requested"), ("outcome", "already_submitted")])
async def test_an_effect_is_open_to_a_stop_until_its_outcome_is_delivered(engines, kind, at_first):
    (flow, sent), store = shop(), MemoryStore()
    held = engines(flow, store=holding(store, kind, gate := Gate(), after=True))
    turn = asyncio.ensure_future(held.run("shop", "a", session_id="s"))
    await gate.reached()
    engine = engines(flow, store=store)
    assert (await engine.cancel("s")).open_status == at_first
    gate.open()
    with pytest.raises(TurnCancelled):
        await turn
    again = await engine.cancel("s")
    assert (again.open_status, again.open_actions, len(sent)) == ("already_submitted", again.completed, 1)


def test_a_stop_in_format_1_tells_of_what_was_open():
    session = Session.from_json((CORPUS / "cancelled.json").read_text())
    stop = session.cancellation
    assert session.schema_version == 1
    assert (stop.open_status, stop.open_actions) == ("confirmed", [session.actions[-1].id])


def test_an_answer_of_the_first_release_still_parses_and_claims_no_more_than_it_did():
    stop = Session.from_json((CORPUS / "cancelled.json").read_text()).cancellation
    released = stop.model_dump(exclude={"open_actions", "open_status"}) | {"status": "requested"}
    assert Cancellation(**released).open_status == "requested"
