"""Effects that one supervisor approves, under crashes, races and lost answers."""

import pytest

from picoflow_stores.memory import MemoryStore
from tests.machine.machine import BOOKINGS, Machine
from tests.machine.world import explore, play

pytestmark = pytest.mark.slow


def test_no_history_books_twice_or_without_authority_and_each_replays_the_same():
    BOOKINGS.clear()
    explore(Machine, 200)
    assert BOOKINGS.total() > 25  # so that it cannot pass by never booking


def a_second_worker_overtakes_a_claim(machine):
    machine.begin("book", voids=True, approved=True)
    machine.work(both=False, fault=("claim", "hangs before"), vendor="answers")
    machine.work(both=False, fault=None, vendor="answers")
    machine.let_go(0)


def test_the_machine_notices_a_claim_with_no_revision_check(monkeypatch):
    save = MemoryStore.save

    async def unchecked(self, change, *, expected):
        return await save(self, change, expected=expected) or change.commits[-1].journal[0].kind == "claim"

    play(Machine, a_second_worker_overtakes_a_claim)
    monkeypatch.setattr(MemoryStore, "save", unchecked)
    with pytest.raises(AssertionError, match=r"two bookings|no valid claim|booked after"):
        play(Machine, a_second_worker_overtakes_a_claim)


def test_the_machine_notices_that_nothing_is_superseded(monkeypatch):
    monkeypatch.setattr(
        "picoflow.actions.proposals.canonical", lambda value: "" if isinstance(value, str) else repr(value)
    )
    with pytest.raises(AssertionError, match="without a standing approval"):
        explore(Machine, 2000)
