"""A message that waited in line while its session was deleted goes to the next session with that id."""

import asyncio

import pytest

from picoflow.errors import SessionNotFound, TurnCancelled
from tests.kit import Gate
from tests.over_time.kit import gates_for, listener, started
from tests.turn.kit import ASK_IN_CHAT, cancelling, clerk, help_desk, write


async def in_line(engine, text):
    """Start a message, and let it take its first look at the session."""
    task = asyncio.ensure_future(write(engine, text))
    for _ in range(20):
        await asyncio.sleep(0)
    return task


async def test_the_old_sessions_stops_do_not_hide_one_in_the_new(engines):
    flow, _, _ = help_desk(model=listener(gates := gates_for("first", "second")))
    engine = engines(flow)
    other = engines(flow, store=engine.store)
    await write(engine, "hello")
    await engine.cancel("s")
    first = await started(write(engine, "first"), gates["first"])
    second = await in_line(engine, "second")
    await other.delete("s")
    gates["first"].open()
    with pytest.raises(SessionNotFound):
        await first
    await gates["second"].reached()
    await other.cancel("s")
    gates["second"].open()
    with pytest.raises(TurnCancelled):
        await second


async def test_a_yes_to_the_old_session_does_not_answer_the_new_ones_question(engines):
    gate = Gate()
    flow, step, _ = help_desk(model=clerk(lambda text: gate.passing() if text == "hm" else asyncio.sleep(0)))
    cancelling(step, cancelled := [], **ASK_IN_CHAT)
    engine = engines(flow)
    other = engines(flow, store=engine.store)
    await write(engine, "cancel 1")
    first = await started(write(engine, "hm"), gate)
    yes = await in_line(engine, "yes")
    await other.delete("s")
    await write(other, "cancel 2")
    gate.open()
    with pytest.raises(SessionNotFound):
        await first
    assert ((await yes).text.endswith("Cancel order 2?"), cancelled) == (True, [])
