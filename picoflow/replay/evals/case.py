"""One user's message in an eval: what was recorded, what happened this time, and how the two compare."""

from typing import Any, Literal

from pydantic import BaseModel

from picoflow.document.records import Call, Usage

Verdict = Literal["agreed", "inconclusive", "differed"]
BEST_TO_WORST: tuple[Verdict, ...] = ("agreed", "inconclusive", "differed")


class Side(BaseModel):
    """All that followed one message, either in the record or in the eval."""

    text: str = ""
    """What was said to the user."""
    proposals: list[Call] = []
    """The effects that were proposed, each with its `name` and its validated `args`."""
    calls: list[Call] = []
    """Every call that a model made, in order, and then the tools that flow code called."""
    timers: list[Call] = []
    """The timers that were set and still stand, each with its event as `name` and its data as `args`."""
    state: dict[str, Any] = {}
    """The flow's state afterwards, as JSON. A transcript has none."""
    step: str | None = None
    """The step afterwards. A transcript has none, and nor has a run that was stopped halfway."""
    status: str | None = None
    """The session's status afterwards, or that it was handed over. It is None whenever `step` is."""
    usage: Usage = Usage()
    """The tokens and the cost of the calls to models. A transcript has none."""
    seconds: float = 0
    """How long those calls took in all."""


class Finding(BaseModel):
    """One way in which a case differs."""

    kind: Literal["added", "dropped", "changed", "answered", "step", "status", "failed"]
    """What differs.

    An effect was "added" to the record's proposals, "dropped" from them, or "changed" in its arguments. One
    that was already waiting was "answered" in another way. The turn ended at another "step" or in another
    "status", or the flow's code "failed".
    """
    effect: str | None = None
    """The name of the effect, for the first four kinds."""
    recorded: Any = None
    """The record's arguments, answer, step or status."""
    replayed: Any = None
    """The same for the eval, or the error."""


class Case(BaseModel):
    """The result for one message of a user's. If it was run several times, this shows its worst run."""

    session_id: str
    revision: int
    """The revision that stored the message. All of an imported transcript is in revision 1."""
    number: int
    """The message's position among all of its session's messages, counting from 0."""
    source: str = ""
    """The path of the session's file."""
    message: str
    """What the user wrote. Messages that were answered together are joined by line breaks."""
    verdict: Verdict = "inconclusive"
    runs: list[Verdict] = []
    """The verdict of each run, with `repeat`."""
    findings: list[Finding] = []
    """How it differs. It is empty unless the verdict is "differed"."""
    reason: str | None = None
    """Why it is inconclusive, in a few words that cases with the same cause share."""
    recorded: Side = Side()
    replayed: Side = Side()
    checks: dict[str, bool | float] = {}
    """What each check returned, by its name. Over several runs, one False wins, and scores are averaged."""
    notes: list[str] = []
    """Details, such as the read that was never recorded, or the error of a model or a check."""
    violations: list[str] = []
    """What the sandbox refused, such as a connection."""

    @property
    def failed_checks(self) -> list[str]:
        """The names of the checks that returned False or raised."""
        return [name for name, result in self.checks.items() if result is False]
