"""A commit's messages in *runs*, so that a store can read a memory's window and nothing else."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from pydantic import TypeAdapter

from picoflow.document.journal import CommitRecords
from picoflow.document.records import Message

_MESSAGES = TypeAdapter(list[Message], config={"defer_build": True})


class Run(NamedTuple):
    """Messages that follow one another in one commit, and that a model is shown or not shown together."""

    memory: str
    """The name of their memory, or "" if they are hidden from models."""
    last_number: int
    text: str
    """The messages as a JSON array, written as they are in the commit's row."""


def runs_of(commit: CommitRecords) -> Iterator[Run]:
    for memory, group in groupby(commit.messages, lambda message: "" if message.hidden else message.memory):
        messages = list(group)
        text = _MESSAGES.dump_json(messages, exclude_defaults=True).decode()
        yield Run(memory, max(message.number for message in messages), text)
