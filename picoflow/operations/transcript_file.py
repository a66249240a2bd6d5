"""Finding the records in a file of transcripts, which is JSON or JSON Lines, and the line of each."""

import io
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

from picoflow.errors import InvalidInput

_SPACE = re.compile(r"\s*")
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")
_DECODER = json.JSONDecoder()


@dataclass(frozen=True)
class FileRecord:
    """One conversation's JSON, or the reason why it cannot be read."""

    line: int
    item: int | None = None
    """Its place in a JSON list, counting from 1, since a whole list may be on one line."""
    value: Any = None
    problem: str | None = None


@contextmanager
def open_records(path: Path) -> Iterator[Iterator[FileRecord]]:
    """Open the file and yield its records. JSON Lines are read one at a time, and JSON is read whole."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read: {error.strerror}.") from None
    with file, io.TextIOWrapper(file, json.detect_encoding(file.peek(4)[:4]), "surrogateescape") as text:
        try:
            yield _records(text)
        except UnicodeDecodeError:
            raise InvalidInput(f"{path} is not valid {text.encoding}. Save it as UTF-8.") from None


def is_message(value: object) -> bool:
    return isinstance(value, dict) and "role" in value and "messages" not in value


def _records(lines: Iterator[str]) -> Iterator[FileRecord]:
    start = list(islice(lines, 10))  # The first lines of JSON Lines may be the damaged ones.
    opens_a_list = "".join(start).lstrip().partition("\n")[0].strip() == "["
    if opens_a_list or not any(map(_is_whole_value, start)):
        yield from _Scanner("".join(chain(start, lines)), 1).records()
        return
    for number, line in enumerate(chain(start, lines), 1):
        yield from _Scanner(line.rstrip("\n"), number).records()


def _is_whole_value(line: str) -> bool:
    if not line.startswith(("{", "[")):  # An indented value is part of a larger one.
        return False
    try:
        value = json.loads(line)
    except (ValueError, RecursionError):
        return False
    return isinstance(value, dict | list) and not is_message(value)


class _Scanner:
    """Reads the values in a text. The items of a list are read one by one, to learn the line of each."""

    def __init__(self, text: str, line: int) -> None:
        self._text, self._at, self._line = text, 0, line

    def records(self) -> Iterator[FileRecord]:
        try:
            while self._next_character():
                yield from self._list() if self._next_character() == "[" else [self._record()]
        except json.JSONDecodeError as error:
            self._move_to(error.pos)
            has_more = "\n" in self._text[self._at :].strip()
            problem = f"This is not valid JSON, at column {error.colno}: {error.msg.removesuffix(' at')}."
            yield FileRecord(self._line, problem=problem + " Nothing after it was read." * has_more)
        except (ValueError, RecursionError):
            problem = "This JSON is nested too deeply or has too large a number, so the rest was not read."
            yield FileRecord(self._line, problem=problem)

    def _list(self) -> Iterator[FileRecord]:
        start, item = (self._at, self._line), 0
        self._at += 1
        while self._next_character() != "]":
            if item:
                if self._next_character() != ",":
                    raise json.JSONDecodeError("Expecting ',' or ']'", self._text, self._at)
                self._at += 1
            record = self._record(item := item + 1)
            if item == 1 and is_message(record.value):  # The list is itself one conversation.
                self._at, self._line = start
                yield self._record()
                return
            yield record
        self._at += 1

    def _record(self, item: int | None = None) -> FileRecord:
        self._next_character()
        start, line = self._at, self._line
        value, end = _DECODER.raw_decode(self._text, start)
        self._move_to(end)
        if _UNDECODED_BYTE.search(self._text, start, end):
            return FileRecord(line, item, value, "This is not valid UTF-8. Save the file as UTF-8.")
        return FileRecord(line, item, value)

    def _next_character(self) -> str:
        """Skip any space, and return the character after it, or the empty string at the end."""
        if space := _SPACE.match(self._text, self._at):
            self._move_to(space.end())
        return self._text[self._at : self._at + 1]

    def _move_to(self, position: int) -> None:
        self._line += self._text.count("\n", self._at, position)
        self._at = position
