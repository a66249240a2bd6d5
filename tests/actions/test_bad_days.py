"""Effects when callers leave, deps fail, stores go down and sessions fill."""

import asyncio
import threading
from contextlib import asynccontextmanager, suppress
from datetime import timedelta

import anyio
import pytest

from picoflow import Approval, EffectFailed, Flow, Limits, TurnFailed, say
from picoflow.errors import SessionFull, StoreUnavailable
from picoflow.runtime import action_runner
from picoflow.testing import FunctionModel, ScriptedModel, call
from tests.actions.test_effects import shop, statuses
from tests.kit import GUEST, OPERATOR, Gate, Tampered, eventually, holding


async def leave_by_anyio(work, gate):
    with anyio.CancelScope() as scope:
        waiting = asyncio.ensure_future(gate.reached())
        waiting.add_done_callback(lambda _: scope.cancel())
        await work


async def leave_by_cancelling_twice(work, gate):
    task = asyncio.ensure_future(work)
    await gate.reached()
    for _ in "12":
        task.cancel()
        await asyncio.sleep(0)
    await asyncio.wait([task])


@pytest.mark.parametrize("leave", [leave_by_anyio, leave_by_cancelling_twice])
@pytest.mark.parametrize("place", ["loading", "asking", "saving"])
async def test_a_caller_who_leaves_at_any_point_holds_the_queued_effect(engines, store, leave, place):
    flow, sent = shop()
    await (worker := engines(flow, store=store, dispatch="worker")).run("shop", "a", session_id="s")
    gate, passed = Gate(), []

    async def once_at(here):
        if here == place and not passed:
            passed.append(here)
            await gate.passing()

    async def save(kind, save):
        await once_at("saving")
        await asyncio.sleep(0.02)  # A worker would get in first, unless the caller waits for this save.
        return await save()

    async def load(*args, **options):
        await once_at("loading")
        return await store.load_excerpt(*args, **options)

    async def model(request):
        await once_at("asking")
        return "Changed"

    front = engines(flow, store=Tampered(store, save), model=FunctionModel(model), dispatch="worker")
    front.store.load_excerpt = load
    await leave(front.run("shop", "change it", session_id="s"), gate)
    if leave is leave_by_cancelling_twice:
        await front.close()
    assert (await worker.work(), sent) == (0, [])
    assert (await worker.get("s")).journal[-1].error.code == "caller_left"


async def test_a_caller_who_leaves_once_the_turn_is_saved_holds_nothing(engines, store):
    flow, sent = shop()
    front = engines(flow, store=holding(store, "message", gate := Gate(), after=True), dispatch="worker")
    await leave_by_anyio(front.run("shop", "a", session_id="s"), gate)
    await engines(flow, store=store).work()
    assert (len(sent), (await front.get("s")).errors) == (1, 0)


async def test_deps_that_cannot_be_opened_leave_an_effect_unclaimed_until_they_can(engines, store, clock):
    @asynccontextmanager
    async def deps(identity):
        if down:
            raise ConnectionError("the pool is exhausted")
        yield

    flow, sent = shop()
    engine, down = engines(flow, store=store, clock=clock, deps_factory=deps, dispatch="worker"), False
    await engine.run("shop", "a", session_id="s")
    down = True
    await engine.work()
    session = await engine.get("s")
    assert (session.actions[0].status, session.actions[0].claims, session.errors) == ("queued", 0, 1)
    down = False
    clock.advance(minutes=1)
    await engine.work()
    assert (await statuses(engine), len(sent)) == (["succeeded"], 1)


async def test_deps_that_swallow_an_exception_make_no_success_of_it(engines):
    @asynccontextmanager
    async def deps(identity):
        with suppress(KeyError):
            yield

    async def fail():
        raise KeyError

    engine = engines(shop(fail)[0], deps_factory=deps)
    await engine.run("shop", "a", session_id="s")
    assert await statuses(engine) == ["unknown"]
    with pytest.raises(TurnFailed, match="hid the exception"):
        await engines(shop()[0], deps_factory=deps, model=ScriptedModel(KeyError())).run("shop", "a")


async def test_a_result_is_saved_however_long_the_store_is_down(engines, store, monkeypatch):
    monkeypatch.setattr(action_runner, "_PATIENCE_SECONDS", 0.05)
    refused = []

    async def around(kind, save):
        if kind == "outcome" and down:
            refused.append(kind)
            raise StoreUnavailable("down")
        return await save()

    async def tried_often():
        return len(refused) > 15

    async def saved():
        return await statuses(engine) == ["succeeded"]

    flow, sent = shop()
    engine, down = engines(flow, store=Tampered(store, around)), True
    with pytest.raises(StoreUnavailable, match="not saved yet"):
        await engine.run("shop", "a", session_id="s")
    await eventually(tried_often)
    down = False
    await eventually(saved)
    assert len(sent) == 1


async def test_closing_keeps_to_an_effects_timeout_after_its_caller_has_left(engines, sqlite_url):
    flow, _ = shop((gate := Gate()).passing, timeout=timedelta(seconds=0.2))
    engine = engines(flow, store=sqlite_url)
    await leave_by_anyio(engine.run("shop", "a", session_id="s"), gate)
    await asyncio.wait_for(engine.close(), 20)
    assert await statuses(engine) == ["unknown"]


async def filled(engines, words):
    flow, _ = shop(approval=Approval(), depends_on=None)
    flow.find_action("send").on_outcome(lambda ctx, outcome: say(words))
    engine = engines(flow, limits=Limits(document_bytes=400_000))
    (approval,) = (await engine.run("shop", "a", session_id="s", owner="guest")).approvals
    for size in (20_000, 1):
        with pytest.raises(SessionFull):
            while True:
                await engine.run("shop", " " * size, session_id="s")
    return engine, await engine.decide("s", approval.id, "approve", by=GUEST)


async def test_a_full_session_still_announces_an_outcome(engines):
    assert (await filled(engines, "Booked. " * 500))[1].text.startswith("Booked.")


async def test_an_outcome_that_cannot_fit_is_parked_and_redelivering_it_says_why(engines):
    engine, reply = await filled(engines, "x" * 30_000)
    assert [(action.status, action.parked) for action in reply.actions] == [("succeeded", True)]
    with pytest.raises(SessionFull):
        await engine.resolve("s", reply.actions[0].id, "redeliver", by=OPERATOR)


async def test_a_stream_takes_back_the_words_of_an_outcome_that_cannot_fit(engines):
    flow = Flow("f", model=ScriptedModel(call("send"), "x" * 500_000))
    flow.step("only").effect(name="send")(lambda ctx: "sent")
    engine = engines(flow, limits=Limits(document_bytes=400_000))
    *_, last, done = [event async for event in engine.stream("f", "go")]
    assert (last.type, last.text, done.reply.text, done.reply.actions[0].parked) == ("restart", "", "", True)


@pytest.mark.parametrize("kind", ["tool", "effect"])
async def test_sync_functions_share_a_bounded_number_of_threads(engines, kind):
    flow = Flow("f", model=FunctionModel(lambda request: "ok" if request.messages[1:] else call("work")))
    three_in, inside, most = threading.Barrier(3, timeout=20), [], []

    @getattr(flow.step("only"), kind)
    def work(ctx):
        inside.append(1)
        three_in.wait()
        most.append(len(inside))
        three_in.wait()
        inside.pop()

    engine = engines(flow, limits=Limits(threads=3))
    await asyncio.gather(*[engine.run("f", "go") for _ in range(12)])
    assert (len(most), max(most)) == (12, 3)


async def test_an_async_effect_that_forgot_to_await_its_call_still_makes_it(engines):
    async def order():
        raise EffectFailed("sold out")

    async def forgetful():
        return order()

    await (engine := engines(shop(forgetful)[0])).run("shop", "a", session_id="s")
    assert await statuses(engine) == ["failed"]
