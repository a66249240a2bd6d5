"""Five mistakes that the engine could have, to show that the simulation would find them."""

import itertools
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from picoflow.actions.lifecycle import update_action

_NUMBERS = itertools.count()


def _nothing(*args, **options):
    return None


def _queue_again(draft, action):
    update_action(draft, action, status="queued", due_at=draft.now)


# For each fault: what the simulation says when it finds it, and what is replaced by what.
FAULTS = {
    "lost-claim-is-queued-again": (
        "was called twice",
        {"picoflow.actions.expiry.expire_claim": _queue_again},
    ),
    "lost-acknowledgement-is-a-lost-race": (
        "stored twice",
        {"picoflow.document.snapshot.Snapshot.includes": _nothing},
    ),
    "stop-leaves-queued-effects": (
        "was claimed after",
        {
            "picoflow.actions.cancellation.cancel_unclaimed": _nothing,
            "picoflow.actions.claims.predates_stop_or_copy": _nothing,
        },
    ),
    "rewind-brings-back-spent-timers": (
        "committed twice",
        {"picoflow.actions.rewind._timers_to_keep": lambda draft, then, since: then.timers},
    ),
    "profile-forgets-what-it-applied": (
        "a change twice",
        {"picoflow.sessions.profiles._mark_of": lambda snapshot: f"{next(_NUMBERS)}/{snapshot.head.id}"},
    ),
}


@contextmanager
def planted(name):
    """Put the fault of this name into the engine, or none for None."""
    with ExitStack() as patches:
        for target, replacement in (FAULTS[name][1] if name else {}).items():
            patches.enter_context(patch(target, replacement))
        yield
