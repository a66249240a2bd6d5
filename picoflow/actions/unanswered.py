"""The messages that a flow with `on_busy="merge"` has stored, and will answer in one turn."""

from datetime import timedelta

from picoflow.document.draft import Draft
from picoflow.document.journal import Closed, Closing, RouteRecord
from picoflow.document.undone import Undone
from picoflow.document.waiting import Unanswered

MOST_TRIES = 3
"""How often a worker may begin to answer them."""
_STRENGTH = {"goto": 0, "say": 1, "finish": 2, "hand_over": 2}
"""A step must not run for a message that a guard has answered, and a reply must not undo a guard's exit."""


def add(draft: Draft, seconds: float) -> None:
    """Count this commit's message among them. A worker answers them if nobody has in `seconds`."""
    earlier = draft.head.unanswered
    draft.head.unanswered = Unanswered(
        revisions=(*(earlier.revisions if earlier else ()), draft.revision),
        due_at=draft.now + timedelta(seconds=seconds),
        route=earlier.route if earlier else None,
    )


def keep_route(draft: Draft, route: RouteRecord) -> None:
    """Keep the strongest of the routes that `on_message` gave, and of equals the first."""
    if waiting := draft.head.unanswered:
        strongest = max(filter(None, [waiting.route, route]), key=lambda each: _STRENGTH[each.kind])
        draft.head.unanswered = waiting.model_copy(update={"route": strongest})


def count_try(draft: Draft, seconds: float) -> None:
    """Note that a worker is about to answer them, so that no other does for `seconds`."""
    if waiting := draft.head.unanswered:
        later = {"tries": waiting.tries + 1, "due_at": draft.now + timedelta(seconds=seconds)}
        draft.head.unanswered = waiting.model_copy(update=later)


def close(draft: Draft, how: Closing) -> None:
    """End their wait for good. Unless they are answered or go to a person, no model will see them."""
    if waiting := draft.head.unanswered:
        draft.head.unanswered, draft.closed = None, Closed(revisions=waiting.revisions, how=how)
        if how not in ("answered", "handed_over"):
            draft.head.undone = with_unheard(draft.head.undone, waiting)


def with_unheard(undone: list[Undone], waiting: Unanswered) -> list[Undone]:
    """Return `undone` with these messages added, and its stretches still in order and apart.

    A message whose turn a rewind ended may have been saved, as a stretch of its own, while these waited.
    """
    first, last = waiting.revisions[0], waiting.revisions[-1]
    added = []
    for stretch in undone:
        if first <= stretch.last and stretch.first <= last:
            if first < stretch.first:
                added.append(Undone(first=first, last=stretch.first - 1, rewound=False))
            first = stretch.last + 1
    added.append(Undone(first=first, last=last, rewound=False))
    return sorted([*undone, *added], key=lambda stretch: stretch.first)
