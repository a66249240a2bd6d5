"""What a replay found, and how that is printed."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from pydantic import BaseModel, Field

from picoflow.document.json_values import as_text


class Difference(BaseModel):
    """One value that was not the same when a turn was run again."""

    path: str
    """What differs, such as "reply" or "state.day"."""
    recorded: Any
    """The value in the record."""
    replayed: Any
    """The value that today's code gave."""


class Divergence(BaseModel):
    """The first revision at which today's code departed from the record."""

    revision: int
    message: str | None
    """What the user wrote in that turn, or None if no message began it."""
    differences: list[Difference]


class Exchange(BaseModel):
    """One new message that was sent with the option `say`, and what came of it."""

    message: str
    reply: str
    step: str
    """The step that the session was at afterwards."""
    actions: list[str]
    """One line for each action that was proposed or changed."""


class Report(BaseModel):
    """The result of replaying one session. `str(report)` is what the command line prints.

    The status "same" vouches only for the turns in `compared`, and for none of the code in `stubbed`.
    """

    version: Literal[1] = 1
    """The version of this format."""
    source: str = ""
    """The path of the file that was replayed, or the session's id if a `Session` was given."""
    status: Literal["same", "diverged", "unusable", "violation"] = "same"
    """The verdict.

    - "same": every turn that was compared matched its record.
    - "diverged": one did not, and `divergence` says how.
    - "unusable": the session could not be replayed, and `problem` says why.
    - "violation": the code tried something that the sandbox forbids, and `violations` says what.
    """
    isolation: str = ""
    """A description of the isolation that the sandbox had."""
    problem: str | None = None
    """Why the replay could not start or could not go on, if that happened."""
    compared: list[int] = []
    """The revisions of the turns that were run again and compared."""
    taken_from_record: list[int] = []
    """The revisions that were copied because they are not turns, such as decisions and claims."""
    not_compared: dict[int, str] = {}
    """Why a turn was copied and not run again, by its revision."""
    failures: dict[int, str] = {}
    """The error of each turn that failed in the replay, by revision, even if it also failed before."""
    divergence: Divergence | None = None
    """The first difference from the record, or None if there was none."""
    changed_prompts: list[str] = []
    """The steps whose prompt is not the recorded one. That alone is not a divergence."""
    stubbed: dict[str, int] = {}
    """How often each model, tool or action was served from the record or a stub, and not run."""
    live: dict[str, int] = {}
    """How often each model or tool was called for real."""
    branch: list[Exchange] = []
    """The new messages that were sent with the option `say`, and what came of each."""
    violations: list[str] = []
    """What the sandbox refused, such as a connection or a write outside its folder."""
    document: str | None = Field(default=None, exclude=True, repr=False)
    """The JSON of the session as today's code made it, as far as it got. Dumps leave this out."""

    @property
    def exit_status(self) -> int:
        """The command's exit status: 0 for same, 1 for diverged, 2 for unusable and 3 for a violation."""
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
                f"Changed prompts, whose effect an eval can show: {', '.join(self.changed_prompts)}."
            )
        for title, counts in (("Stubbed", self.stubbed), ("Live", self.live)):
            if counts:
                lines.append(f"{title}: {', '.join(f'{name} ×{count}' for name, count in counts.items())}.")
        return "\n".join([*lines, f"Isolation: {self.isolation}."] if self.isolation else lines)


def tally(counts: dict[str, int], name: str) -> None:
    """Add one to the count of `name` in a report's `stubbed` or `live`."""
    counts[name] = counts.get(name, 0) + 1


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def summarise(reports: Sequence[Report]) -> str:
    """Return a summary of many reports, which includes every warning that any of them gives."""
    totals = Counter(report.status for report in reports)
    statuses = ", ".join(f"{n:,} {status}" for status, n in totals.items())
    lines = [f"{counted(len(reports), 'session')}: {statuses}."]
    warnings: dict[str, list[Iterable[str]]] = {
        "Changed prompts, whose effect an eval can show": [r.changed_prompts for r in reports],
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
