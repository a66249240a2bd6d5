"""Timers, handovers, merged messages, rewinds, forks, sub-flows and profiles, with approvals and effects."""

import pytest

from tests.machine.together.machine import SEEN, TogetherMachine
from tests.machine.world import explore

pytestmark = pytest.mark.slow


def test_no_history_breaks_a_promise_and_each_replays_the_same():
    SEEN.clear()
    explore(TogetherMachine, 70, steps=25)
    wanted = ["timer", "takeover", "handback", "merged", "rewind", "copy", "profile", "retry", "failed"]
    wanted += ["with a person", "booked ask", "booked book", "booked in a sub-flow"]
    assert [each for each in wanted if not SEEN[each]] == [], SEEN  # so that it cannot pass by doing nothing
