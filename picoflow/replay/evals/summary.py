"""An eval's results as plain text, which leads with what a person must look at."""

from collections.abc import Iterator

from picoflow.replay.evals import outline
from picoflow.replay.evals.case import Case
from picoflow.replay.evals.results import Results

_MOST_IN_A_GROUP = 5
_LONGEST_LINE = 400


def summary_of(results: Results) -> str:
    blocks = ["\n".join(map(_one_line, outline.warnings(results)))]
    for group in outline.groups(results):
        lines = [group.title, *[line for case in group.cases[:_MOST_IN_A_GROUP] for line in _lines(case)]]
        if (more := len(group.cases) - _MOST_IN_A_GROUP) > 0:
            lines.append(f"  And {more:,} more, which --html and --json show.")
        blocks.append("\n".join(lines))
    return "\n\n".join(filter(None, [*blocks, "\n".join(outline.figures(results))]))


def _lines(case: Case) -> Iterator[str]:
    yield f"  {_one_line(outline.heading(case))}"
    yield f"    The user wrote: {_one_line(case.message)}"
    for title, before, after in map(outline.both_sides, case.findings):
        yield f"    {_one_line(title)}."
        yield from (f"      recorded: {_one_line(before)}", f"      now:      {_one_line(after)}")
    for label, side in (("Recorded", case.recorded), ("New", case.replayed)):
        if side.text and case.verdict != "inconclusive":
            yield f"    {label} reply: {_one_line(side.text)}"
    yield from (f"    {_one_line(note)}" for note in case.notes)


def _one_line(text: str) -> str:
    """Keep a user's text on its line, where it cannot pass for a line of the summary."""
    line = " ".join(text.split())
    return line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}…"
