"""Following a session's state through its journal, to tell each change beside the value that it replaced."""

import json
from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest
from typing import Any

from picoflow.document import patch
from picoflow.document.alignment import common_runs
from picoflow.document.journal import JournalEntry
from picoflow.document.records import Record
from picoflow.document.subflows import path_of

_STATES = ("state", "step_states")
_ABSENT: Any = object()


class StateChange(Record):
    """One value that a revision changed."""

    path: str
    """Where it is, such as "state.rooms.0". In a sub-flow, it begins with that sub-flow's name."""
    before: str | None
    """The earlier value as JSON text, or None if there was none."""
    after: str | None
    """The new value as JSON text, or None if it was removed."""


def state_changes(journal: Sequence[JournalEntry], first: int, last: int) -> dict[int, list[StateChange]]:
    """Return the changes that each revision from `first` to `last` made, in any flow of the session."""
    before, found = _patched({}, journal[: first - 1]), {}
    for entry in journal[first - 1 : last]:
        after = _patched(before, [entry])
        old, new = _states_in(before), _states_in(after)
        found[entry.revision] = [
            change
            for scope, name in old | new
            for change in _changes(
                ".".join([*path_of(scope), name]), old.get((scope, name), {}), new.get((scope, name), {})
            )
        ]
        before = after
    return found


def _patched(head: dict[str, Any], entries: Sequence[JournalEntry]) -> Any:
    """Apply only what the entries did to the fields that hold state."""
    changes = chain.from_iterable(entry.patch for entry in entries)
    return patch.apply(
        head, [each for each in changes if each["path"].split("/")[1] in (*_STATES, "subflows")]
    )


def _states_in(head: dict[str, Any]) -> dict[tuple[str | None, str], Any]:
    holders = {None: head} | {each["id"]: each for each in head.get("subflows", ())}
    return {(scope, name): holder.get(name, {}) for scope, holder in holders.items() for name in _STATES}


def _changes(path: str, old: Any, new: Any) -> Iterator[StateChange]:
    if old is not _ABSENT and new is not _ABSENT and patch.same(old, new):
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _changes(f"{path}.{key}", old.get(key, _ABSENT), new.get(key, _ABSENT))
    elif isinstance(old, list) and isinstance(new, list):
        for place, earlier, later in _aligned(old, new):
            yield from _changes(f"{path}.{place}", earlier, later)
    else:
        yield StateChange(path=path, before=_as_json(old), after=_as_json(new))


def _aligned(old: list[Any], new: list[Any]) -> Iterator[tuple[int, Any, Any]]:
    """Pair two lists' items so that adding or removing one does not seem to change all that follow it."""
    at_old = at_new = 0
    for run in common_runs(old, new):
        between = zip_longest(old[at_old : run.old], new[at_new : run.new], fillvalue=_ABSENT)
        for offset, (earlier, later) in enumerate(between):
            yield offset + (at_old if later is _ABSENT else at_new), earlier, later
        for offset in range(run.length):
            yield run.new + offset, old[run.old + offset], new[run.new + offset]
        at_old, at_new = run.old + run.length, run.new + run.length


def _as_json(value: Any) -> str | None:
    return None if value is _ABSENT else json.dumps(value, ensure_ascii=False)
