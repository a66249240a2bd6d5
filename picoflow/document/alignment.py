"""Lining up two versions of a list, so that an item that only shifted is not taken for a changed one.

The result is a guess that decides how small a patch is, never whether it is right. `difflib` is not used
because it takes quadratic time on a list with many equal items.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, count, repeat
from operator import eq, is_, is_not
from typing import Any, NamedTuple
from zlib import crc32

from pydantic_core import to_json

_MOST_SPLITS = 10
"""How many times over a list is split around a run. With `_MOST_PROBES`, it keeps the time linear."""
_MOST_PROBES = 16


class Run(NamedTuple):
    """A stretch of equal items: where it starts in each list, and its length."""

    old: int
    new: int
    length: int


def common_runs(old: list[Any], new: list[Any], splits: int = _MOST_SPLITS) -> list[Run]:
    """Return, in order, stretches of items that are in both lists. Some may be empty."""
    head = _leading(old, new)
    old, new = old[head:], new[head:]
    tail = _leading(old[::-1], new[::-1])
    last = Run(head + len(old) - tail, head + len(new) - tail, tail)
    old, new = old[: len(old) - tail], new[: len(new) - tail]
    runs = [Run(0, 0, head)]
    if splits and old and new and (run := _run_through_middle(old, new) or _long_run(old, new)):
        old_end, new_end = run.old + run.length, run.new + run.length
        runs += _shifted([*common_runs(old[: run.old], new[: run.new], splits - 1), run], head, head)
        runs += _shifted(
            common_runs(old[old_end:], new[new_end:], splits - 1), head + old_end, head + new_end
        )
    return [*runs, last]


def _shifted(runs: Iterable[Run], old: int, new: int) -> list[Run]:
    return [Run(run.old + old, run.new + new, run.length) for run in runs]


def _leading(old: Sequence[Any], new: Sequence[Any]) -> int:
    """Return how many items at the start of the two are equal."""
    distinct = compress(count(), map(is_not, old, new))
    return next((index for index in distinct if old[index] != new[index]), min(len(old), len(new)))


def _run_through(old: list[Any], new: list[Any], at_old: int, at_new: int) -> Run:
    before = _leading(old[:at_old][::-1], new[:at_new][::-1])
    return Run(at_old - before, at_new - before, before + _leading(old[at_old:], new[at_new:]))


def _run_through_middle(old: list[Any], new: list[Any]) -> Run | None:
    """Find a long run quickly, if the middle item of `new` is in one, and is in `old` only once."""
    middle = len(new) // 2
    places = list(compress(count(), map(is_, old, repeat(new[middle]))))
    places = places or list(compress(count(), map(eq, old, repeat(new[middle]))))
    run = _run_through(old, new, places[0], middle) if len(places) == 1 else None
    return run if run and 2 * run.length > min(len(old), len(new)) else None


def _long_run(old: list[Any], new: list[Any]) -> Run | None:
    """Look in `old` for ever shorter pieces of `new`, and return the longest run around the first found."""
    old_text, new_text = _as_text(old), _as_text(new)
    size = min(len(old), len(new))
    while size:
        starts = range(0, len(new) - size + 1, max(size, len(new) // _MOST_PROBES))
        runs = [
            _run_through(old, new, place, start)
            for start in starts
            for place in _nearest(old_text, new_text[start : start + size], start)
        ]
        if runs:
            best = max(runs, key=lambda run: (run.length, -abs(run.old - run.new)))
            return best if best.length else None
        size //= 2
    return None


def _as_text(items: list[Any]) -> str:
    """Return one character for each item, so that `str.find` can search for a stretch of them."""
    return "".join([chr(crc32(to_json(item)) % 0x110000) for item in items])


def _nearest(text: str, piece: str, start: int) -> Iterator[int]:
    """Yield the nearest place of `piece` on each side of `start`. Among equal items, it is everywhere."""
    places = {text.find(piece, start), text.rfind(piece, 0, start + len(piece))}
    yield from sorted(places - {-1})
