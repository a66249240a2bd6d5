"""Listeners share one watch on the store. Its polls are counted here, and timed in the benchmarks."""

import asyncio
from collections import Counter
from contextlib import AsyncExitStack, aclosing

import pytest

from picoflow.errors import SessionNotFound, StoreUnavailable
from picoflow.sessions import watch
from picoflow.store import offers, open_store
from tests.http.conftest import events_of
from tests.kit import KIM, PlainStore, counting_flow, eventually

READS = ("load", "load_excerpt", "search", "commit_ids")


class Watched:
    """A store that counts its reads, and fails them while it is `down`."""

    def __init__(self, store):
        self.calls, self.down = Counter(), False
        self.save, self.delete, self.close = store.save, store.delete, store.close
        for name in READS:
            if name in ("load", "search") or offers(store, name):
                setattr(self, name, self._counting(name, getattr(store, name)))

    def _counting(self, name, read):
        async def counted(*args, **options):
            self.calls[name] += 1
            if self.down:
                raise StoreUnavailable("It is down.")
            return await read(*args, **options)

        return counted

    async def polled(self, times):
        goal = self.calls["commit_ids"] + self.calls["search"] + times
        await eventually(lambda: asyncio.sleep(0, self.calls["commit_ids"] + self.calls["search"] >= goal))


@pytest.fixture(autouse=True)
def _quick_polls(monkeypatch):
    monkeypatch.setattr(watch, "_POLL_SECONDS", 0.01)


@pytest.fixture(params=["memory", "plain", "sqlite", "mongo", "postgres"])
def new_store(request):
    if request.param == "plain":
        return PlainStore()
    url = "memory://" if request.param == "memory" else request.getfixturevalue(f"{request.param}_url")
    return open_store(url)


@pytest.fixture
async def listen():
    """Starts to follow sessions. For each it gives a task, whose result is the session's next revision."""
    async with AsyncExitStack() as stack:

        async def start(engine, *session_ids):
            tasks = []
            for session_id in session_ids:
                following = engine.queries.follow(await engine.queries.snapshot(session_id), 60)
                await anext(await stack.enter_async_context(aclosing(following)))
                tasks.append(task := asyncio.ensure_future(anext(following)))
                stack.push_async_callback(asyncio.gather, task, return_exceptions=True)
                stack.callback(task.cancel)
            return tasks

        start.stop = stack.aclose
        yield start


async def start_sessions(engine, count):
    return [(await engine.run("count", "hi")).session_id for _ in range(count)]


async def soon(task):
    return await asyncio.wait_for(task, 10)


async def test_idle_listeners_share_each_poll_and_hear_of_another_engines_commit(store, engines, listen):
    here, there = engines(counting_flow(), store=Watched(store)), engines(counting_flow(), store=store)
    ids = await start_sessions(there, 12)
    tasks = await listen(here, *ids, ids[5])
    here.store.calls.clear()
    await here.store.polled(5)
    polls = here.store.calls["commit_ids"] + here.store.calls["search"]
    # Without `commit_ids` each poll leads to one load, as may a poll from before the counting began.
    assert here.store.calls.total() <= (polls if offers(store, "commit_ids") else 2 * polls + 1)

    reply = await there.post(ids[5], "Hello", by=KIM)
    assert [(await soon(task)).revision for task in (tasks[5], tasks[-1])] == [reply.revision] * 2
    await there.delete(ids[7])
    with pytest.raises(SessionNotFound):
        await soon(tasks[7])
    assert sum(task.done() for task in tasks) == 3
    await listen.stop()


async def test_a_commit_or_a_delete_by_the_same_engine_needs_no_poll(engines, listen, monkeypatch):
    monkeypatch.setattr(watch, "_POLL_SECONDS", 3600)
    engine = engines(counting_flow())
    ids = await start_sessions(engine, 2)
    written, deleted = await listen(engine, *ids)
    reply = await engine.run("count", "again", session_id=ids[0])
    await engine.delete(ids[1])
    assert (await soon(written)).revision == reply.revision
    with pytest.raises(SessionNotFound):
        await soon(deleted)


@pytest.mark.parametrize("listeners", [1, 5])
async def test_a_plain_store_gives_up_a_commit_that_is_dated_long_ago(
    engines, listen, clock, monkeypatch, listeners
):
    monkeypatch.setattr(watch, "_RECENT", watch.Query(limit=1))
    store = PlainStore()
    here, there = (engines(counting_flow(), store=store, clock=clock) for _ in range(2))
    ids = await start_sessions(there, 5)
    *_, task = await listen(here, *ids[-listeners:])
    clock.advance(hours=-1)
    reply = await there.post(ids[-1], "Hello", by=KIM)
    assert (await soon(task)).revision == reply.revision


async def test_more_sessions_than_one_query_takes_are_all_watched(engines, listen, monkeypatch):
    monkeypatch.setattr(watch, "_IDS_IN_A_QUERY", 2)
    there = engines(counting_flow())
    here = engines(counting_flow(), store=Watched(there.store))
    ids = await start_sessions(there, 5)
    *_, task = await listen(here, *ids)
    here.store.calls.clear()
    await here.store.polled(6)
    assert here.store.calls.keys() == {"commit_ids"}
    reply = await there.post(ids[-1], "Hello", by=KIM)
    assert (await soon(task)).revision == reply.revision


async def test_an_outage_reaches_the_listeners_and_the_watch_outlives_it(engines, listen):
    there = engines(counting_flow())
    here = engines(counting_flow(), store=Watched(there.store))
    ids = await start_sessions(there, 1)
    (task,) = await listen(here, *ids)
    here.store.down = True
    with pytest.raises(StoreUnavailable):
        await soon(task)
    here.store.down = False
    (task,) = await listen(here, *ids)
    reply = await there.post(ids[0], "Hello", by=KIM)
    assert (await soon(task)).revision == reply.revision


async def test_the_polling_ends_when_the_last_client_drops_its_connection(engines, serve):
    engine = engines(counting_flow())
    client = await serve(engine, work=False)
    session_id = (await engine.run("count", "hi", owner="ann")).session_id

    def is_polling():
        return any(task.get_coro().__name__ == "_poll" for task in asyncio.all_tasks())

    stream = client.stream("GET", f"/sessions/{session_id}/events?after=0")
    async with stream as response, aclosing(events_of(response)) as events:
        assert (await anext(events))[0] == "update"
        assert is_polling()
    await eventually(lambda: asyncio.sleep(0, not is_polling()))
