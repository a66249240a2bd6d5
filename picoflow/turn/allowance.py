"""The bound on all that one message, event or decision leads to, across commits and processes.

A turn proposes an action, whose outcome begins another turn, which may propose again. All of those turns are
one *chain*. It starts at a message, an event, a timer, or a person's decision or resolution, and it shares
one allowance of model calls and actions. Nothing is stored for this: what a chain has spent is read off the
journal.
"""

from dataclasses import dataclass, field

from picoflow.document.actions import Action
from picoflow.document.failure import Failure
from picoflow.document.journal import JournalEntry
from picoflow.document.snapshot import Snapshot
from picoflow.errors import LimitExceeded
from picoflow.limits import Limits

_SPENT = "One message or event, with the outcomes that followed it, needed more than"


@dataclass
class Allowance:
    """What a chain has spent so far."""

    model_calls: int = 0
    action_ids: set[str] = field(default_factory=set)
    """The actions of the chain's earlier commits."""
    stopped: bool = False
    """Whether an earlier turn of the chain went past a limit. Then the chain gets nothing more."""
    timer_overdue: int | None = None
    """If a timer began the chain, that timer's `overdue_streak`."""

    def take_model_call(self, limits: Limits) -> None:
        if self.stopped or self.model_calls >= limits.model_calls:
            raise LimitExceeded(f"{_SPENT} {limits.model_calls} model calls (Limits.model_calls).")
        self.model_calls += 1

    def check_room_for_action(self, proposed_in_this_turn: int, limits: Limits) -> None:
        if self.stopped or len(self.action_ids) + proposed_in_this_turn >= limits.actions:
            raise LimitExceeded(f"{_SPENT} {limits.actions} effects and jobs (Limits.actions).")


def is_overrun(failure: Failure | None) -> bool:
    """Whether a turn failed because its chain had spent its allowance."""
    return failure is not None and failure.code == LimitExceeded.code and failure.message.startswith(_SPENT)


def allowance_for_delivery(snapshot: Snapshot, action_id: str | None, follows: int | None) -> Allowance:
    """What has been spent by the chain that a delivery belongs to. With no action, it is that of
    `follows`.
    """
    actions = snapshot.actions
    starts: dict[int, int] = {}

    def start_at(revision: int) -> int:
        """The revision that began the chain to which this one belongs."""
        walked = []
        while revision not in starts and (entry := snapshot.entry_at(revision)).kind == "delivery":
            walked.append(revision)
            revision = _cause_of(actions.get(entry.input["action_id"]), entry.follows, revision)
        start = starts.get(revision, revision)
        starts.update(dict.fromkeys(walked, start))
        return start

    start = start_at(_cause_of(actions.get(action_id), follows, snapshot.revision + 1))
    chain = [entry for entry in snapshot.entries_since(start) if start_at(entry.revision) == start]
    return _spent_by(chain, actions.changed_since(start))


def _cause_of(action: Action | None, follows: int | None, revision: int) -> int:
    """What led to the delivery at `revision`: its action's latest decision or resolution, or its proposal."""
    if action is None:
        return follows or revision - 1
    by_people = [line.revision for line in action.trail if line.actor and line.revision < revision]
    return by_people[-1] if by_people else action.trail[0].revision


def _spent_by(chain: list[JournalEntry], actions: list[Action]) -> Allowance:
    revisions = {entry.revision for entry in chain}
    return Allowance(
        model_calls=sum(not call.discarded for entry in chain for call in entry.model_calls),
        action_ids={action.id for action in actions if action.trail[0].revision in revisions},
        stopped=any(entry.failed and is_overrun(entry.error) for entry in chain),
        timer_overdue=next((entry.input["overdue_streak"] for entry in chain if entry.kind == "timer"), None),
    )
