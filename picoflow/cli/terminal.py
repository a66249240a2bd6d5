"""Printing. Whatever users wrote stays plain text, which cannot move the cursor or be read as markup."""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pydantic_core import to_json

from picoflow.document.records import Message

# These are the control characters, except tab and newline, and the marks that reorder text.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escape_controls(text: str) -> str:
    return _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def one_line(text: str, width: int = 100) -> str:
    """Collapse the whitespace in `text`, and shorten it to `width` characters."""
    text = escape_controls(" ".join(text[: width * 4].split()))
    return text if len(text) <= width else f"{text[: width - 1]}…"


def card_line(card: Any) -> str:
    """Return a card as one line of JSON."""
    return f"[card: {to_json(card).decode()}]"


def as_shown(message: Message) -> str:
    """Return what the user saw of a message, which is its text or its card."""
    return message.content if message.card is None else card_line(message.card)


def show(text: str = "", *, end: str = "\n") -> None:
    print(escape_controls(text), end=end, flush=True)


def warn(text: str) -> None:
    print(escape_controls(text), file=sys.stderr, flush=True)


def show_json(value: Any) -> None:
    # The escapes that `escape_controls` adds are JSON's own, so this is still the same value.
    sys.stdout.buffer.write(escape_controls(to_json(value, indent=2).decode()).encode() + b"\n")


def show_table(header: Sequence[str], rows: Sequence[Sequence[object]], empty: str) -> None:
    """Print rows, or `empty` if there are none. No column is fitted to the screen, so ids stay whole."""
    if not rows:
        return show(empty)
    cells = [[one_line("-" if cell is None else str(cell), 4000) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return show("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells))


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int | None], None]]:
    """Yield a function of a stage, how much is done and how much there is, which moves a terminal's bar."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console, columns = Console(stderr=True), [*Progress.get_default_columns(), MofNCompleteColumn()]
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Starting", total=None)
        yield lambda stage, done, total: bar.update(task, description=stage, completed=done, total=total)
