"""Timers, handovers, merged messages, rewinds, forks, sub-flows and profiles, with approvals and effects."""

import pytest

from tests.machine.together.machine import MEANWHILE, TogetherMachine
from tests.machine.together.moves import SEEN
from tests.machine.together.pairs import MOMENTS, meet
from tests.machine.world import explore

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("meanwhile", MEANWHILE)
@pytest.mark.parametrize("moment", MOMENTS)
def test_no_pair_breaks_a_promise(moment, meanwhile):
    meet(moment, meanwhile)


def test_no_history_breaks_a_promise_and_each_replays_the_same():
    SEEN.clear()
    explore(TogetherMachine, 40, steps=12)
    wanted = ["timer", "takeover", "handback", "merged", "rewind", "copy", "profile", "failed"]
    wanted += ["with a person", "booked free", "booked book", "booked in a sub-flow"]
    assert [each for each in wanted if not SEEN[each]] == [], SEEN  # so that it cannot pass by doing nothing
