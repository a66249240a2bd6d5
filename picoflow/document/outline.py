"""The outline: what a stored head says about the rest of its session, so that a turn need not read it."""

from typing import Literal, Self

from picoflow.document.records import Record
from picoflow.document.skim import AnyCommit
from picoflow.errors import TurnCancelled

ListName = Literal["actions", "approvals", "stops"]
LISTS: tuple[ListName, ...] = ("actions", "approvals", "stops")
"""The lists of which a stored head keeps only the items in play. The others are in the commits' archives."""


class Kept(Record):
    """Which items of one list the stored head keeps."""

    count: int = 0
    """The length of the whole list."""
    positions: tuple[int, ...] = ()
    """The position in the whole list of each item that is kept."""


class PromptChain(Record):
    """The prompts from which a step's latest prompt is rebuilt. See `prompts.py`."""

    keys: tuple[str, ...]
    """Each is stored as an edit of the one before it. The last is the step's latest prompt."""
    edits: int = 0
    """How many edits have been stored since the first of them."""


class Outline(Record):
    """Counts and pointers that stand in for a session's history. All can be derived from the commits."""

    first_commit_id: str = ""
    """It tells this session from a later one with the same id."""
    history_bytes: int = 0
    """The size of all the commits as JSON."""
    lengths: dict[str, int] = {"sequence": 0, "logs": 0}
    """The length of each list that only grows, by its dotted path in the document."""
    next_message_number: int = 0
    last_success: int = 0
    """The revision of the latest turn that did not fail, or 0 if there is none."""
    last_turn_failed: bool = False
    """Whether the latest turn failed. One that was cancelled does not count either way."""
    actions: Kept = Kept.model_construct()
    approvals: Kept = Kept.model_construct()
    stops: Kept = Kept.model_construct()
    earlier_stop_count: int = 0
    """How many cancellations are recorded by the stops that the head no longer keeps."""
    archived: tuple[str, ...] = ()
    """The ids of the kept actions and approvals that have not changed since a commit archived them."""
    prompts: dict[str, PromptChain] = {}
    """The latest prompt of each step, by the step's name."""
    reads_actions: bool = False
    """Whether a turn has read `ctx.actions`, in which case later turns load the closed actions first."""

    def after(self, commit: AnyCommit, size: int, **others: object) -> Self:
        """Return the outline once a commit of `size` bytes is appended. `others` are fields to set as
        well.
        """
        entry, lengths = commit.journal[0], self.lengths.copy()
        changes = {"history_bytes": self.history_bytes + size, "lengths": lengths, **others}
        lengths["sequence"] += len(commit.sequence)
        lengths["logs"] += len(commit.logs)
        for message in commit.messages:
            path = f"memories.{message.memory}.messages"
            lengths[path] = lengths.get(path, 0) + 1
            changes["next_message_number"] = message.number + 1
        if entry.revision == 1:
            changes["first_commit_id"] = entry.commit_id
        if entry.result in ("answered", "continuing"):
            changes |= {"last_success": entry.revision, "last_turn_failed": False}
        elif entry.result in ("failed", "interrupted") and not (
            entry.error and entry.error.code == TurnCancelled.code
        ):
            changes["last_turn_failed"] = True
        return self.model_copy(update=changes)
