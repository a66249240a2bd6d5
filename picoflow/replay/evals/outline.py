"""What a person is shown of an eval, in order and in words. `summary` and `page` only lay this out."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean

from picoflow.document.json_values import as_text, first_difference
from picoflow.document.records import Usage
from picoflow.replay.evals.case import Case, Finding
from picoflow.replay.evals.results import Results, Spending, wilson_interval
from picoflow.replay.report import counted


@dataclass(frozen=True)
class Group:
    """Cases that need a person's attention for one reason."""

    title: str
    cases: list[Case]


def groups(results: Results) -> list[Group]:
    """Return the cases that differ by their effect, then those that fail a check, then the inconclusive."""
    differing, failing, unsure = (defaultdict[str, list[Case]](list) for _ in range(3))
    # Those that always differ come first.
    for case in sorted(results.differed, key=lambda case: -case.runs.count("differed") / len(case.runs)):
        for subject in dict.fromkeys(map(_subject, case.findings)):
            differing[f"Differs in {subject}"].append(case)
    for case in results.cases:
        for name in case.failed_checks:
            failing[f"Fails the check {name}"].append(case)
    for case in results.inconclusive:
        unsure[f"Inconclusive. {case.reason}"].append(case)
    return [
        Group(f"{title}: {counted(len(cases), 'case')}", cases)
        for kind in (differing, failing, unsure)
        for title, cases in sorted(kind.items(), key=lambda pair: -len(pair[1]))
    ]


def _subject(finding: Finding) -> str:
    return finding.effect or {"failed": "that the flow failed"}.get(finding.kind, f"the {finding.kind}")


def heading(case: Case) -> str:
    """Say where a case is, and with repeats, whether it always has its verdict."""
    place = f"message {case.number} of its transcript" if case.revision == 1 else f"revision {case.revision}"
    text, times, total = f"{case.session_id}, {place}", case.runs.count(case.verdict), len(case.runs)
    if total < 2 or case.verdict == "agreed":
        return text
    return f"{text}: {'always' if times == total else 'sometimes'}, in {times} of {total} runs"


def both_sides(finding: Finding) -> tuple[str, str, str]:
    """Return what a finding is in words, and then what the record and the eval each had."""
    name, before, after = finding.effect, as_text(finding.recorded), as_text(finding.replayed)
    if finding.kind == "added":
        return f"{name} was added", "(none)", f"{name} {after}"
    if finding.kind == "dropped":
        return f"{name} was dropped", f"{name} {before}", "(none)"
    if finding.kind == "changed":
        where = first_difference(finding.recorded, finding.replayed, name or "")
        return f"{where} changed", f"{name} {before}", f"{name} {after}"
    if finding.kind == "answered":
        return f"{name}, which was waiting, was answered in another way", before, after
    if finding.kind == "failed":
        return "The flow failed", "(no error)", after
    return f"It ended with another {finding.kind}", before, after


def warnings(results: Results) -> Iterator[str]:
    """Yield what makes the eval itself unsound, which goes before all else."""
    yield from (f"Refused by the sandbox: {violation}." for violation in results.violations)
    yield from (f"Unusable: {problem}" for problem in results.unusable.values())
    if results.interrupted:
        yield f"Interrupted, with {counted(results.not_run, 'case')} not run. The figures are for the rest."
    elif not results.cases:
        yield "There is no message of a user's to make a case of."


def figures(results: Results) -> Iterator[str]:
    cases, agreed = results.cases, len(results.agreed)
    if cases:
        others = f"{len(results.differed):,} differed, {len(results.inconclusive):,} inconclusive"
        yield f"{counted(len(cases), 'case')}: {agreed:,} agreed, {others}."
        yield f"Agreement: {_rate(agreed, len(cases))}. Required: {results.min_agreement * 100:g}%."
    for name in dict.fromkeys(name for case in cases for name in case.checks):
        found = [case.checks[name] for case in cases if name in case.checks]
        if scores := [each for each in found if not isinstance(each, bool)]:
            yield f"Check {name}: a mean of {fmean(scores):.3g} over {counted(len(scores), 'case')}."
        if answers := [each for each in found if isinstance(each, bool)]:
            passed = sum(answers)
            yield f"Check {name}: passes {passed:,} of {len(answers):,}, {_rate(passed, len(answers))}."
    if results.recorded.usage.calls:
        yield f"Recorded: {_spending(results.recorded)}."
        yield f"Now, for the same cases: {_spending(results.replayed)}."
    seconds = sum(case.replayed.seconds for case in cases)
    if cases:
        yield f"This eval spent {_usage(results.usage)}. Models took {seconds / len(cases):.2f} s for a case."
    for reason, number in results.left_out.items():
        yield f"No case of its own: {counted(number, 'message')} {reason}."
    if results.other_turns:
        turns = counted(results.other_turns, "turn")
        yield f"Not judged: {turns} in which a model spoke with no message to answer, as in a greeting."
    yield f"Model: {results.model or 'as the app has it'}. Isolation: {results.isolation}."


def _rate(hits: int, total: int) -> str:
    low, high = wilson_interval(hits, total)
    rate = hits / total if hits == total else min(hits / total, 0.999)  # Only all of them may read 100%.
    return f"{rate:.1%} (95% interval {low:.1%} to {high:.1%})"


def _spending(spending: Spending) -> str:
    return f"{_usage(spending.usage)}, {spending.seconds:.1f} s"


def _usage(usage: Usage) -> str:
    cost = "cost unknown" if usage.cost is None else f"${usage.cost:.4f}"
    calls = counted(usage.calls, "model call")
    return f"{calls}, {usage.input_tokens:,} tokens in and {usage.output_tokens:,} out, {cost}"
