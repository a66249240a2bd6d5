"""Splits a docstring into the description of a function and a note on each of its arguments."""

import inspect
import re
from collections.abc import Collection, Sequence

_ENTRY = re.compile(r"\s*(?:[:@]\w+\s+(?:[^:]*\s)?)?(?P<name>\w+)\s*(?:\(.*?\))?\s*(?::(?P<text>.*))?")
"""Matches the first line about an argument, in the Google, NumPy, Sphinx or Epydoc style."""
_HEADING = re.compile(r"^(?:(?:Args|Arguments|Parameters|Params):|Parameters\n-+)\n*(?=\0)", re.MULTILINE)
_MOVED = "\0"
"""This takes the place of a line that has been moved to an argument's note."""


def split_docstring(
    text: str, parameters: Sequence[inspect.Parameter], hidden: Collection[str]
) -> tuple[str, dict[str, str]]:
    """Return the function's description, and a note for each of the `parameters` that `text` explains.

    The parser drops text that it does not expect, so its description is not used. The description is the
    whole docstring, less the lines that went into a note. Notes on `hidden` arguments are removed, because
    the model cannot pass those.
    """
    import docstring_parser

    annotations = {each.name: str(each.annotation) for each in parameters}
    try:
        entries = docstring_parser.parse(text).params
    except (docstring_parser.ParseError, IndexError, ValueError):
        return text, {}
    lines, notes = text.splitlines(), dict[str, str]()
    for entry in entries:
        name, note, kind = entry.arg_name, entry.description or "", entry.type_name or ""
        if name in hidden:
            _mark_moved_lines(lines, name, note, kind)
        elif name in annotations and name not in notes and note:
            _mark_moved_lines(lines, name, note, kind)
            # What stands in the place of a type may say more than the annotation, as in "amount (in cents)".
            says_more = any(word not in annotations[name] for word in re.findall(r"\w+", kind))
            notes[name] = f"({kind}) {note}" if says_more else note
    rest = _HEADING.sub("", "\n".join(lines)).replace(f"{_MOVED}\n", "").replace(_MOVED, "")
    return re.sub(r"\n{3,}", "\n\n", rest).strip(), notes


def _mark_moved_lines(lines: list[str], name: str, note: str, kind: str) -> None:
    """Mark the lines that hold an argument's note, and no line that says anything else."""
    for start, line in enumerate(lines):
        entry = _ENTRY.fullmatch(line)
        if not entry or entry["name"] != name:
            continue
        first = (entry["text"] or "").strip()
        if first not in note and first.removesuffix(", optional") != kind:
            continue
        lines[start] = _MOVED
        for index, later in enumerate(lines[start + 1 :], start + 1):
            if not later.strip():
                continue
            if _indent(later) <= _indent(line) or later.strip() not in note:
                break
            lines[index] = _MOVED
        return


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
