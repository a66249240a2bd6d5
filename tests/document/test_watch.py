"""A watch sees every change made in place."""

from collections import Counter, OrderedDict, deque

import pytest

from picoflow.document.watch import Watch
from tests.document import kinds as k


@pytest.mark.parametrize(
    ("value", "change"),
    [
        ({1}, lambda it: it.add(2)),
        (deque([1, 2]), lambda it: it.rotate()),
        (([1],), lambda it: it[0].clear()),
        ([[1], []], lambda it: it[1].append(it[0].pop())),
        (OrderedDict(a=1, b=1), lambda it: it.move_to_end("a")),
        (Counter("a"), lambda it: it.update("a")),
        (k.Open(more=1), lambda it: setattr(it, "more", 2)),
    ],
)
def test_a_watch_sees_a_change_in_any_container(value, change):
    watch = Watch([value])
    assert watch.is_unchanged()
    change(value)
    assert not watch.is_unchanged()


def test_a_watch_does_not_vouch_for_an_object_that_it_cannot_read():
    assert not Watch([[bytearray()]]).is_unchanged()
