"""Dividing a docstring between a function's description and those of its arguments."""

import inspect
import re
from collections.abc import Collection, Sequence

_ENTRY = re.compile(r"\s*(?:[:@]\w+\s+(?:[^:]*\s)?)?(?P<name>\w+)\s*(?:\(.*?\))?\s*(?::(?P<text>.*))?")
"""The first line about an argument, in the Google, NumPy, Sphinx or Epydoc style."""
_HEADING = re.compile(r"^(?:(?:Args|Arguments|Parameters|Params):|Parameters\n-+)\n*(?=\0)", re.MULTILINE)
_TAKEN = "\0"
"""Stands for a line that has been moved to an argument's note."""


def split_docstring(
    text: str, parameters: Sequence[inspect.Parameter], hidden: Collection[str]
) -> tuple[str, dict[str, str]]:
    """The description, and a note for each of the `parameters` that the docstring explains.

    The parser skips text that it does not expect. So the description is not the parser's: it is the docstring
    without the lines that are found in a note. Notes on `hidden` arguments are not for the model.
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
            _take(lines, name, note, kind)
        elif name in annotations and name not in notes and note:
            _take(lines, name, note, kind)
            # What stands in the place of a type may say more than the annotation, as in "amount (in cents)".
            says_more = any(word not in annotations[name] for word in re.findall(r"\w+", kind))
            notes[name] = f"({kind}) {note}" if says_more else note
    rest = _HEADING.sub("", "\n".join(lines)).replace(f"{_TAKEN}\n", "").replace(_TAKEN, "")
    return re.sub(r"\n{3,}", "\n\n", rest).strip(), notes


def _take(lines: list[str], name: str, note: str, kind: str) -> None:
    """Mark the lines that hold an argument's note, and no line that says anything else."""
    for start, line in enumerate(lines):
        entry = _ENTRY.fullmatch(line)
        if not entry or entry["name"] != name:
            continue
        first = (entry["text"] or "").strip()
        if first not in note and first.removesuffix(", optional") != kind:
            continue
        lines[start] = _TAKEN
        for index, later in enumerate(lines[start + 1 :], start + 1):
            if not later.strip():
                continue
            if _indent(later) <= _indent(line) or later.strip() not in note:
                break
            lines[index] = _TAKEN
        return


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
