"""Each of the machine's checks can fail: it notices when the rule behind it is broken."""

import itertools
from types import SimpleNamespace

import pytest

from picoflow_stores.memory import MemoryStore
from tests.machine.together.pairs import meet

pytestmark = pytest.mark.slow
SAVE, NUMBERS = MemoryStore.save, itertools.count()


def nothing(*args, **options):
    return None


async def unchecked_claim(self, change, *, expected):
    return await SAVE(self, change, expected=expected) or change.commits[-1].journal[0].kind == "claim"


async def no_answer(services, snapshot):
    return snapshot, None


def every_question(turn):
    return {each.id for each in turn.draft.actions.asked_in_chat()}


# For each fault: what is replaced, by what, the pair that shows it, and what the machine then says.
FAULTS = {
    "a claim has no revision check": (
        "picoflow_stores.memory.MemoryStore.save",
        unchecked_claim,
        ("an effect is being claimed", "worker"),
        "two bookings",
    ),
    "a hand-back withdraws nothing": (
        "picoflow.actions.handover.transition",
        nothing,
        ("an effect is being claimed", "person"),
        "after it was withdrawn",
    ),
    "a waiting message holds nothing": (
        "picoflow.actions.cancellation.set_held",
        nothing,
        ("an effect is being claimed", "slow message"),
        "while a message was unanswered",
    ),
    "leaving a sub-flow withdraws nothing": (
        "picoflow.turn.subflows.cancellation",
        SimpleNamespace(cancel_unclaimed=nothing),
        ("an approval waits", "outer route"),
        "after it was withdrawn",
    ),
    "a merged yes consents": (
        "picoflow.turn.confirmation.still_shown",
        every_question,
        ("the user agrees after a doubt", "worker"),
        "without consent",
    ),
    "a request id is forgotten": (
        "picoflow.document.snapshot.Snapshot.entry_for_request",
        nothing,
        ("a message is being answered", "message"),
        "stored twice",
    ),
    "no worker answers": (
        "picoflow.runtime.merging.claim_overdue",
        no_answer,
        ("a caller has died", "worker"),
        "never answered",
    ),
    "a stopped message stays in sight": (
        "picoflow.turn.branch.is_shown_to_models",
        lambda *_: True,
        ("a message is being answered", "stop"),
        "a model was shown",
    ),
    "a rewind brings back spent timers": (
        "picoflow.actions.rewind._timers_to_keep",
        lambda draft, then, since: then.timers,
        ("a timer has fired", "rewind"),
        "committed twice",
    ),
    "a timer is not removed": (
        "picoflow.actions.timers.remove",
        nothing,
        ("a timer is firing", "worker"),
        "committed twice",
    ),
    "a profile keeps no marks": (
        "picoflow.sessions.profiles._mark_of",
        lambda snapshot: f"{next(NUMBERS)}/s",
        ("the profile has changed", "worker"),
        "a change twice",
    ),
    "merging is not recorded": (
        "picoflow.turn.triggers._IN_JOURNAL",
        ("arrived_at", "stored_text", "fingerprint"),
        ("a message is being answered", "message"),
        "does not replay",
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_the_machine_notices(monkeypatch, name):
    target, replacement, pair, breach = FAULTS[name]
    monkeypatch.setattr(target, replacement)
    with pytest.raises(AssertionError, match=breach):
        meet(*pair)
