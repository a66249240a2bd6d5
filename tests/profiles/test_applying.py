"""A saved change reaches the profile once, whoever races it and wherever it is interrupted."""

import asyncio
from contextlib import suppress
from functools import partial

import pytest

from picoflow.errors import SessionConflict, StoreUnavailable
from picoflow.sessions import profiles
from picoflow.sessions.profiles import load_profile
from picoflow_stores.memory import MemoryStore
from tests.kit import Gate
from tests.over_time.kit import ALEX, started
from tests.profiles.kit import (
    MOMENTS,
    Anything,
    Watched,
    assert_all_replay,
    kinds,
    leave_waiting,
    once,
    remembering,
    tell,
)


async def updates(store):
    """How many changes have been written to the profile."""
    return (await load_profile(store, "ann", None)).revision - 1


@pytest.mark.parametrize("save", ["message", "empty", "fields"])
async def test_sessions_that_set_different_fields_both_win(engines, store, save):
    other = engines(flow := remembering(), store=store)
    racing = once(store, "before", save, partial(tell, other, "b", size="S"))
    await tell(engines(flow, store=racing), "a", language="fr")
    assert (await other.profile("ann"), await updates(store)) == ({"language": "fr", "size": "S"}, 2)
    await assert_all_replay(flow, other)


async def test_many_sessions_at_once_all_win(engines):
    store = MemoryStore()
    engine = engines(remembering(Anything), store=store)
    await asyncio.gather(*[tell(engine, f"s{n}", **{f"$field.{n}": n}) for n in range(20)])
    assert await engine.profile("ann") == {f"$field.{n}": n for n in range(20)}
    assert await updates(store) == 20


@pytest.mark.parametrize(("moment", "save"), MOMENTS[1:-1])
async def test_a_worker_that_races_the_caller_applies_it_once(engines, clock, moment, save):
    store = MemoryStore()
    worker = engines(flow := remembering(), store=store, clock=clock)

    async def work_and_move_on():
        assert await worker.work() == 1
        await tell(worker, "b", language="de")

    await tell(
        engines(flow, store=once(store, moment, save, work_and_move_on), clock=clock), "a", language="fr"
    )
    assert (await worker.profile("ann"), await updates(store)) == ({"language": "de"}, 2)
    assert await kinds(worker, "a") == ["create", "message", "profile"]


async def test_a_change_that_was_written_but_not_noted_is_not_written_again(engines, store, clock):
    engine = engines(remembering(), store=store, clock=clock)
    await leave_waiting(engine, "a", ("before", "profile"), language="fr")
    await tell(engine, "b", language="de")
    assert (await engine.work(), await engine.work()) == (1, 0)
    assert (await engine.profile("ann"), await updates(store)) == ({"language": "de"}, 2)


async def test_old_marks_are_dropped_but_not_while_their_change_waits(engines, clock):
    engine = engines(remembering(), clock=clock)
    await leave_waiting(engine, "a", ("before", "profile"), language="fr")
    for number in range(40):
        await tell(engine, f"s{number}", language=str(number))
    assert len((await load_profile(engine.store, "ann", None)).context["marks"]) <= 18
    assert await engine.work() == 1
    assert await engine.profile("ann") == {"language": "39"}


async def test_a_slow_worker_does_not_apply_a_change_whose_mark_has_since_been_dropped(engines, clock):
    engine = engines(flow := remembering(), clock=clock)
    await leave_waiting(engine, "a", language="fr")

    async def overtake():
        await engine.work()
        for number in range(20):
            await tell(engine, f"s{number}", language=str(number))

    await engines(flow, store=once(engine.store, "before", "load profile", overtake), clock=clock).work()
    assert await engine.profile("ann") == {"language": "19"}


async def test_a_new_session_with_an_old_id_is_not_taken_for_the_old_one(engines):
    await tell(engine := engines(remembering()), "a", language="fr")
    await engine.delete("a")
    await tell(engine, "a", language="de")
    assert await engine.profile("ann") == {"language": "de"}


@pytest.mark.parametrize("save", ["empty", "fields"])
async def test_a_save_whose_answer_is_lost_is_not_made_twice(engines, store, save):
    async def lose():
        raise StoreUnavailable("no answer")

    await tell(engine := engines(remembering(), store=once(store, "after", save, lose)), "a", language="fr")
    assert (await engine.profile("ann"), await updates(store)) == ({"language": "fr"}, 1)
    assert await kinds(engine, "a") == ["create", "message", "profile"]


@pytest.mark.parametrize("finisher", ["the same request", "the next turn"])
async def test_the_session_finishes_a_waiting_change_without_a_worker(engines, finisher):
    engine = engines(flow := remembering())
    await leave_waiting(engine, "a", request_id="r", language="fr")
    assert await engine.profile("ann") is None
    if finisher == "the same request":
        assert (await tell(engine, "a", request_id="r", language="fr"))["language"] == "en"
    else:
        assert (await tell(engine, "a"))["language"] == "fr"
    assert (await engine.profile("ann"), await engine.work()) == ({"language": "fr"}, 0)
    await assert_all_replay(flow, engine)


@pytest.mark.parametrize(
    "meanwhile",
    [
        lambda engine: engine.cancel("a"),
        lambda engine: engine.cancel("a", end=True),
        lambda engine: engine.take_over("a", by=ALEX),
        lambda engine: engine.rewind("a", 1),
    ],
    ids=["stop", "end", "takeover", "rewind"],
)
async def test_a_waiting_change_outlasts_what_happens_to_its_session(engines, meanwhile):
    engine = engines(flow := remembering())
    await leave_waiting(engine, "a", language="fr")
    await meanwhile(engine)
    await engine.work()
    assert (await engine.profile("ann"), await engine.work()) == ({"language": "fr"}, 0)
    await assert_all_replay(flow, engine)


async def test_a_change_that_comes_late_yields_to_a_later_turn_field_by_field(engines, store, clock):
    engine = engines(remembering(), store=store, clock=clock)
    await leave_waiting(engine, "a", language="fr", size="S")
    clock.advance(seconds=1)
    await tell(engine, "b", language="de")
    assert await engine.work() == 1
    assert await engine.profile("ann") == {"language": "de", "size": "S"}


async def test_a_turn_wins_over_what_it_read_although_its_clock_is_behind(engines, clock):
    await tell(engine := engines(remembering(), clock=clock), "a", language="fr")
    clock.advance(hours=-1)
    await tell(engine, "b", language="de")
    assert await engine.profile("ann") == {"language": "de"}


async def test_a_turn_that_runs_again_reads_the_profile_again(engines):
    store = MemoryStore()
    gate, engine = Gate(), engines(remembering(), store=store)
    turn = await started(tell(engines(remembering(during=gate.passing), store=store), "a", size="S"), gate)
    await tell(engine, "a", language="fr")
    gate.open()
    assert (await turn)["language"] == "fr"
    assert (await engine.profile("ann"), await updates(store)) == ({"language": "fr", "size": "S"}, 2)


async def test_a_caller_that_leaves_after_its_turn_was_saved_leaves_the_change_to_a_worker(engines):
    gate, engine = Gate(), engines(flow := remembering())
    held = engines(flow, store=once(engine.store, "before", "fields", gate.passing))
    (turn := await started(tell(held, "a", language="fr"), gate)).cancel()
    with suppress(asyncio.CancelledError):
        await turn
    await engine.work()
    assert await engine.profile("ann") == {"language": "fr"}
    assert await kinds(engine, "a") == ["create", "message", "profile"]


@pytest.mark.parametrize("on_busy", ["queue", "merge"])
async def test_a_change_that_keeps_losing_is_left_to_a_worker(engines, monkeypatch, on_busy):
    monkeypatch.setattr(profiles, "_MOST_RACES", 3)
    engine = engines(flow := remembering(on_busy=on_busy), store=MemoryStore())

    async def overtake(*now):
        if now == ("before", "fields"):
            await tell(engine, "b", notes=[str(len(await kinds(engine, "b")))])

    await tell(engine, "b", size="S")
    with pytest.raises(SessionConflict, match="The turn was saved"):
        await tell(engines(flow, store=Watched(engine.store, overtake)), "a", language="fr")
    assert not (await engine.get("a")).journal[-1].failed
    assert await engine.work() == 1
    assert (await engine.profile("ann"))["language"] == "fr"
