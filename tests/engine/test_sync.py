"""`engine.sync` has each of the engine's calls."""

import inspect

import pytest

from picoflow import Engine, RewindRefused
from tests.helpdesk import flow
from tests.over_time.kit import ALEX


def test_every_call_of_the_engine_has_a_blocking_twin():
    engine = Engine([flow])
    calls = {
        name
        for name, method in vars(Engine).items()
        if not name.startswith("_")
        and (inspect.iscoroutinefunction(method) or inspect.isasyncgenfunction(method))
    }
    # `serve` is stopped by an event of the caller's loop, and `close` also ends the loop.
    twins = calls - {"serve", "close"}
    assert {name: inspect.unwrap(getattr(engine.sync, name)) for name in twins} == {
        name: inspect.unwrap(getattr(engine, name)) for name in twins
    }
    assert {"take_over", "rewind", "forget"} < twins


def test_a_conversation_over_time_needs_no_event_loop(sqlite_url, clock):
    engine = Engine([flow], store=sqlite_url, clock=clock).sync
    named = engine.run("helpdesk", "call_me nnA", session_id="s", owner="ann")
    assert engine.profile("ann") == {"nickname": "Ann"}
    engine.run("helpdesk", "later nudge 60", session_id="s")
    engine.take_over("s", by=ALEX)
    assert [each.id for each in engine.sessions(handed_over=True)] == ["s"]
    engine.post("s", "Alex here.", by=ALEX)
    engine.hand_back("s", by=ALEX, note="Nothing to do.")
    clock.advance(minutes=1)
    engine.work()
    copy = engine.fork("s")
    with pytest.raises(RewindRefused, match="handover"):
        engine.rewind("s", named.revision)
    engine.rewind("s", named.revision, force=True)
    assert [each.content for each in engine.get(copy.id).transcript[-2:]] == ["Alex here.", "Still there?"]
    assert [each.content for each in engine.get("s").transcript] == ["call_me nnA", "Noted."]
    assert (engine.forget("ann"), engine.sessions(), engine.profile("ann")) == (2, [], None)
    engine.close()
