"""What a replay was asked to do, and what it found."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from pydantic import BaseModel, Field

from picoflow.document.json_values import as_text


class Plan(BaseModel):
    app: str
    folder: str
    stubs: str | None = None
    live: list[str] = []
    deps: str | None = None
    model: str | None = None
    from_revision: int | None = None
    say: list[str] = []


class Difference(BaseModel):
    path: str
    recorded: Any
    replayed: Any


class Divergence(BaseModel):
    revision: int
    message: str | None
    """What the user wrote in that turn."""
    differences: list[Difference]


class Exchange(BaseModel):
    message: str
    reply: str
    step: str
    actions: list[str]


class Report(BaseModel):
    """One session's replay. "same" covers only the turns in `compared`, and nothing in `stubbed`."""

    version: Literal[1] = 1
    source: str = ""
    status: Literal["same", "diverged", "unusable", "violation"] = "same"
    isolation: str = ""
    problem: str | None = None
    compared: list[int] = []
    """The turns that were run again."""
    taken_from_record: list[int] = []
    """Decisions, claims, outcomes, stops and the like, which come from outside the flow."""
    not_compared: dict[int, str] = {}
    failures: dict[int, str] = {}
    """The turns that failed when they were run again, whether or not they had before."""
    divergence: Divergence | None = None
    changed_prompts: list[str] = []
    """The steps whose prompt is not the recorded one. That alone is no divergence."""
    stubbed: dict[str, int] = {}
    """What was served and not run, and how often."""
    live: dict[str, int] = {}
    branch: list[Exchange] = []
    violations: list[str] = []
    document: str | None = Field(default=None, exclude=True, repr=False)
    """The session as today's code made it, as far as it got."""

    @property
    def exit_status(self) -> int:
        return ("same", "diverged", "unusable", "violation").index(self.status)

    def __str__(self) -> str:
        verdict = "branched" if self.branch and self.status == "same" else self.status
        lines = [f"{self.source}: {verdict}", *filter(None, [self.problem])]
        lines += [f"Refused: {violation}" for violation in self.violations]
        if divergence := self.divergence:
            after = f", after {_short(divergence.message)}" if divergence.message else ""
            lines.append(f"First divergence at revision {divergence.revision}{after}:")
            for each in divergence.differences:
                lines += [
                    f"  {each.path}",
                    f"    recorded: {_short(each.recorded)}",
                    f"    replayed: {_short(each.replayed)}",
                ]
        lines += [f"Revision {revision} fails with {failure}." for revision, failure in self.failures.items()]
        for exchange in self.branch:
            lines += [
                f"> {exchange.message}",
                f"[{exchange.step}] {exchange.reply}",
                *(f"  {a}" for a in exchange.actions),
            ]
        if self.status != "unusable" and not self.branch:
            lines.append(f"Turns run again: {len(self.compared)}.")
            lines[-1] += f" Revisions taken from the record: {len(self.taken_from_record)}."
        for reason in dict.fromkeys(self.not_compared.values()):
            revisions = [revision for revision, why in self.not_compared.items() if why == reason]
            lines.append(
                f"Not compared ({reason}): {len(revisions)}, from revision {revisions[0]} to {revisions[-1]}."
            )
        if self.changed_prompts:
            lines.append(
                f"Changed prompts, whose effect only --model can show: {', '.join(self.changed_prompts)}."
            )
        for title, counts in (("Stubbed", self.stubbed), ("Live", self.live)):
            if counts:
                lines.append(f"{title}: {', '.join(f'{name} ×{count}' for name, count in counts.items())}.")
        return "\n".join([*lines, f"Isolation: {self.isolation}."] if self.isolation else lines)


def summarise(reports: Sequence[Report]) -> str:
    """The verdicts on many sessions, with everything that one report alone would have warned of."""
    totals = Counter(report.status for report in reports)
    lines = [f"{len(reports)} sessions: {', '.join(f'{n} {status}' for status, n in totals.items())}."]
    warnings: dict[str, list[Iterable[str]]] = {
        "Changed prompts, whose effect only --model can show": [r.changed_prompts for r in reports],
        "Turns not compared": [r.not_compared.values() for r in reports],
        "Turns that fail": [r.failures.values() for r in reports],
        "Run live": [r.live for r in reports],
        "Taken from --stubs": [[name for name in r.stubbed if "--stubs" in name] for r in reports],
    }
    for title, found in warnings.items():
        if counts := Counter(name for names in found for name in dict.fromkeys(names)):
            parts = [f"{name} in {n} of the sessions" for name, n in counts.most_common()]
            lines.append(f"{title}: {'; '.join(parts)}.")
    if idle := sum(r.status == "same" and not (r.compared or r.branch) for r in reports):
        lines.append(f"No turn was run again in {idle} of the sessions.")
    return "\n".join(lines)


def _short(value: Any) -> str:
    text = as_text([value])[1:-1]
    return text if len(text) <= 600 else f"{text[:600]}…"
