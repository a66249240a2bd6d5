"""What an eval found over all of its cases."""

from collections.abc import Sequence
from math import sqrt
from statistics import fmean
from typing import Literal

from pydantic import BaseModel, computed_field

from picoflow.document.records import Usage
from picoflow.replay.evals.case import BEST_TO_WORST, Case, Side, Verdict


class Spending(BaseModel):
    """What the model calls of several cases took."""

    usage: Usage
    seconds: float

    @classmethod
    def of(cls, sides: Sequence[Side]) -> "Spending":
        return cls(usage=Usage.total([each.usage for each in sides]), seconds=sum(s.seconds for s in sides))


class Results(BaseModel):
    """The cases and the figures of an `EvalReport`, which adds the ways of showing them."""

    version: Literal[1] = 1
    """The version of this format."""
    model: str | None = None
    """The name of the model that was asked, or None if it was the app's own."""
    isolation: str = ""
    """A description of the isolation that the sandboxes had."""
    min_agreement: float = 1
    """The agreement below which `exit_status` is 1."""
    cases: list[Case] = []
    """Every case that was run, in the order of the files' names and then of the messages."""
    usage: Usage = Usage()
    """The tokens and the cost of the whole eval, with every repeat."""
    unusable: dict[str, str] = {}
    """Why a file could not be used, by its path."""
    left_out: dict[str, int] = {}
    """How many of the users' messages were not cases of their own, by the reason."""
    other_turns: int = 0
    """How many turns asked a model and were not judged, since an event, a timer or the like began them."""
    violations: list[str] = []
    """All that the sandboxes refused, in a case or while the app was imported."""
    interrupted: bool = False
    """Whether Ctrl-C ended the eval. The report then holds the runs that had ended."""
    not_run: int = 0
    """How many cases had no run, because it was interrupted."""

    @property
    def agreed(self) -> list[Case]:
        """The cases that agreed with the record in every run."""
        return self._with("agreed")

    @property
    def differed(self) -> list[Case]:
        """The cases that differed from the record in at least one run."""
        return self._with("differed")

    @property
    def inconclusive(self) -> list[Case]:
        """The cases that never differed, and could not be judged in at least one run."""
        return self._with("inconclusive")

    def _with(self, verdict: Verdict) -> list[Case]:
        return [case for case in self.cases if case.verdict == verdict]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def agreement(self) -> float:
        """The share of all cases that agree, from 0 to 1. An inconclusive case counts against it."""
        return len(self.agreed) / len(self.cases) if self.cases else 0

    @computed_field  # type: ignore[prop-decorator]
    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval of `agreement`, by Wilson's method, which takes the cases to be independent."""
        return wilson_interval(len(self.agreed), len(self.cases))

    @computed_field  # type: ignore[prop-decorator]
    @property
    def recorded(self) -> Spending:
        """The recorded tokens, cost and time of the cases that have them and that ran to their end."""
        return Spending.of([case.recorded for case in self._comparable()])

    @computed_field  # type: ignore[prop-decorator]
    @property
    def replayed(self) -> Spending:
        """The tokens, cost and time of one run of each of the same cases."""
        return Spending.of([case.replayed for case in self._comparable()])

    def _comparable(self) -> list[Case]:
        return [case for case in self.cases if case.recorded.step and case.replayed.step]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def exit_status(self) -> int:
        """0 if all is well, 1 for too little agreement or a failed check, 2 for an unusable file or no
        case at all, 3 for a violation, and otherwise 130 if it was interrupted.
        """
        if self.violations:
            return 3
        if self.interrupted:
            return 130
        if self.unusable or not self.cases:
            return 2
        return int(self.agreement < self.min_agreement or any(case.failed_checks for case in self.cases))


def wilson_interval(hits: int, total: int) -> tuple[float, float]:
    """Return the 95% interval of a rate. Unlike the normal one, it is sound near 0, near 1 and for few."""
    if not total:
        return 0, 1
    z = 1.96
    middle = (hits + z**2 / 2) / (total + z**2)
    half = z * sqrt(hits * (total - hits) / total + z**2 / 4) / (total + z**2)
    return max(middle - half, 0), min(middle + half, 1)


def worst_of(runs: Sequence[Case]) -> Case:
    """Return one case for all the runs of a message: the worst, with every run's verdict and checks."""
    worst = max(runs, key=lambda run: (BEST_TO_WORST.index(run.verdict), len(run.failed_checks)))
    checks: dict[str, bool | float] = {}
    for name in dict.fromkeys(name for run in runs for name in run.checks):
        results = [run.checks[name] for run in runs if name in run.checks]
        scores = [result for result in results if not isinstance(result, bool)]
        checks[name] = all(result is not False for result in results) and (fmean(scores) if scores else True)
    violations = list(dict.fromkeys(each for run in runs for each in run.violations))
    update = {"runs": [run.verdict for run in runs], "checks": checks, "violations": violations}
    return worst.model_copy(update=update)
