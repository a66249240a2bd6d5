"""What a worker takes, in which order, and what looking for it costs."""

import asyncio
from datetime import timedelta

import pytest

from picoflow import Flow, Limits
from picoflow.errors import InvalidInput
from picoflow.store import StoreTimeout, offers
from picoflow.testing.fixtures import at, first_draft, save
from picoflow_stores.memory import MemoryStore
from tests.kit import Gate, Tampered, eventually
from tests.searches.conftest import Counted

ONE_AT_A_TIME = Limits(concurrency=1)


def idle_flow(name):
    flow = Flow(name)
    flow.logic(name="a")(lambda ctx: None)
    return flow


async def expiring(store, session_id, seconds, flow="f", format_1=False):
    """The sooner it is due, the earlier it was changed, so a plain search gives the opposite order."""
    draft = first_draft(session_id, seconds, flow=flow, expires_at=at(seconds))
    await save(store, draft, format_1=format_1)


class Noting(Tampered):
    """A store that notes each session that is saved. The saves of those in `stuck` time out."""

    def __init__(self, store, stuck=""):
        super().__init__(store, None)
        self.saved, self.stuck = "", stuck

    async def save(self, change, *, expected):
        if change.head.id in self.stuck:
            raise StoreTimeout("The row is locked.")
        self.saved += change.head.id
        return await self._store.save(change, expected=expected)


def busy_flow(gate, done, **options):
    """The message "send" proposes an effect, and any other a job, which waits at the gate."""
    flow = Flow("busy", **options)

    @flow.job(depends_on=None)
    async def research(ctx, topic: str):
        await gate.passing()
        done.append(topic)

    @flow.effect(depends_on=None)
    async def send(ctx):
        done.append("sent")

    @flow.logic(name="only")
    def only(ctx):
        ctx.propose(send) if ctx.message == "send" else ctx.propose(research, ctx.message)

    return flow


@pytest.fixture
async def serving():
    """Starts a worker, and gives a function that waits until it has made some more whole passes."""
    stop, tasks = asyncio.Event(), []

    def start(engine):
        store, first = engine.store, "search_due" if offers(engine.store, "search_due") else "search"
        tasks.append(asyncio.ensure_future(engine.serve(stop, interval=0.001)))

        async def passes(count):
            for _ in range(count + 1):
                searched = asyncio.Event()
                store.after[first] = lambda event=searched: asyncio.sleep(0, event.set())
                await asyncio.wait_for(searched.wait(), 20)

        return passes

    yield start
    stop.set()
    await asyncio.gather(*tasks)


@pytest.mark.parametrize("page", [2, 200])
async def test_a_worker_takes_its_own_flows_oldest_first(engines, store, clock, monkeypatch, page):
    monkeypatch.setattr("picoflow.sessions.due._PAGE", page)
    for number, name in enumerate("gFeDcBa"):
        await expiring(store, name, number // 2, "fg"[number % 2], format_1=name in "eD")
    await expiring(store, "x", 0, "another")
    await expiring(store, "y", 1001)
    noting = Noting(store)
    engine = engines(idle_flow("f"), idle_flow("g"), store=noting, clock=clock, limits=ONE_AT_A_TIME)
    assert (await engine.work(), noting.saved) == (7, "FgDeBca")


async def test_a_worker_that_meets_another_leaves_the_order_for_that_pass(engines, store, clock, monkeypatch):
    monkeypatch.setattr("picoflow.sessions.due._PAGE", 20)
    names = "abcdefghijklmnopqrstuvwxyz"
    for name in names:
        await expiring(store, name, 0)
    noting, gate = Noting(store), Gate()
    store.after["search_due" if offers(store, "search_due") else "search"] = gate.passing
    engine = engines(idle_flow("f"), store=noting, clock=clock, limits=ONE_AT_A_TIME)
    working = asyncio.ensure_future(engine.work())
    await gate.reached()
    await engines(store=store, clock=clock).cancel("a", end=True)
    gate.open()
    assert (await working, sorted(noting.saved[:19])) == (25, [*names[1:20]])
    assert noting.saved != names[1:]

    noting.saved = ""
    for name in names.upper():
        await expiring(store, name, 0)
    assert (await engine.work(), noting.saved) == (26, names.upper())


async def test_jobs_that_are_only_started_do_not_look_like_another_worker(engines, store, clock):
    gate, done = Gate(), []
    gate.open()
    engine = engines(busy_flow(gate, done), store=store, clock=clock, dispatch="worker", limits=ONE_AT_A_TIME)
    for name in "abcdefghij":
        await engine.run("busy", name, session_id=name)
    await engine.work()
    assert "".join(done) == "abcdefghij"


async def test_another_flows_due_sessions_cost_one_search(engines, store, clock):
    worker = engines(idle_flow("f"), store=store, clock=clock)
    of_two_flows = engines(idle_flow("f"), idle_flow("g"), store=store, clock=clock)
    await expiring(store, "first", 0, "another")
    assert (await of_two_flows.work(), store.cost()) == (0, (1, 0))
    for number in range(210):
        await expiring(store, f"s{number}", number, "another", format_1=number % 2)
    assert (await worker.work(), store.cost()) == (0, (1, 0))
    assert (await of_two_flows.work(), store.cost()) == (0, (1 if offers(store, "search_due") else 3, 0))


async def test_jobs_that_wait_for_a_slot_are_loaded_once(engines, store, clock, serving):
    gate, done = Gate(), []
    engine = engines(busy_flow(gate, done), store=store, clock=clock, dispatch="worker", limits=ONE_AT_A_TIME)
    for name in "edcba":
        clock.advance(seconds=1)
        await engine.run("busy", name, session_id=name)
    passes = serving(engine)
    await gate.reached()
    await passes(3)
    store.cost()
    await passes(5)
    assert store.cost()[1] == 0

    await engine.run("busy", "send", session_id="a")
    await eventually(lambda: asyncio.sleep(0, done))
    gate.open()
    await eventually(lambda: asyncio.sleep(0, len(done) == 6))
    assert done == ["sent", *"edcba"]


async def test_a_session_expires_on_time_while_its_job_waits_for_a_slot(engines, clock, serving):
    gate, done = Gate(), []
    flow = busy_flow(gate, done, idle_ttl=timedelta(seconds=10))
    engine = engines(flow, store=Counted(MemoryStore()), clock=clock, limits=ONE_AT_A_TIME)
    for name in "ab":
        await engine.run("busy", name, session_id=name)
    await gate.reached()
    await serving(engine)(2)
    clock.advance(seconds=11)
    assert await eventually(lambda: has_expired(engine, "b"), 5)
    gate.open()


async def has_expired(engine, session_id):
    return (await engine.get(session_id)).status == "expired"


async def test_a_job_whose_claim_could_not_be_saved_is_taken_up_again(engines, clock):
    gate, done, outage = Gate(), [], [True]

    async def around(kind, save):
        if kind == "claim" and outage and outage.pop():
            raise StoreTimeout("no answer")
        return await save()

    gate.open()
    engine = engines(busy_flow(gate, done), store=Tampered(MemoryStore(), around), dispatch="worker")
    await engine.run("busy", "a")
    assert (await engine.work(), done) == (0, [])
    await engine.work()
    assert done == ["a"]


async def test_a_session_that_falls_due_again_waits_for_the_next_pass(engines, clock, monkeypatch):
    monkeypatch.setattr("picoflow.sessions.due._PAGE", 1)
    flow, asked = Flow("unsure"), []

    @flow.effect(depends_on=None)
    async def send(ctx):
        raise TimeoutError

    send.reconcile(lambda ctx: asked.append(ctx.session_id) or "sent")
    flow.logic(name="only")(lambda ctx: ctx.propose(send) and None)
    engine = engines(flow, clock=clock, dispatch="worker", limits=ONE_AT_A_TIME)
    for name in "abc":
        await engine.run("unsure", session_id=name)
        clock.advance(seconds=1)
    await engine.work()
    assert (len(await engine.sessions(needs_operator=True)), asked) == (3, [])
    await engine.work()
    assert (await engine.sessions(needs_operator=True), asked) == ([], ["a", "b", "c"])


async def test_old_sessions_that_always_time_out_do_not_starve_the_rest(engines, store, clock):
    for number, name in enumerate("abcdef"):
        await expiring(store, name, number)
    noting = Noting(store, stuck="abcd")
    engine = engines(idle_flow("f"), store=noting, clock=clock, limits=ONE_AT_A_TIME)
    assert (await engine.work(), await engine.work(), noting.saved) == (0, 2, "ef")
    assert await engine.work() == 0  # This pass ends after "c", and the next must still reach all four.
    noting.stuck = ""
    assert (await engine.work(), noting.saved) == (4, "efdabc")


@pytest.mark.parametrize("interval", [-1, float("nan"), "1", None, True, timedelta(seconds=1)])
async def test_an_interval_that_is_not_a_number_of_seconds_is_refused(engines, interval):
    with pytest.raises(InvalidInput, match="interval must be a number of seconds"):
        await asyncio.wait_for(engines().serve(asyncio.Event(), interval=interval), 5)
