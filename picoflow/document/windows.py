"""The messages that models may see, which are all that a turn needs of a session's earlier messages."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from picoflow.document import attachments
from picoflow.document.frozen import freeze_payloads
from picoflow.document.head import Head, window_starts
from picoflow.document.records import Message

_BYTES_FOR_A_RECORD = 2_000


@dataclass(frozen=True, slots=True)
class Windows:
    """The messages in each memory's window, at one revision. Nothing in it may be changed."""

    by_memory: Mapping[str, Sequence[Message]] = field(default_factory=dict)
    estimated_bytes: int = 0
    """About how much memory they take."""
    have_references: bool = False
    """Whether one of their attachments may still be only a reference to an earlier one."""

    def moved(self, before: Head, after: Head) -> "Windows | None":
        """Return what is left once the windows are as in `after`, or None if one has moved back."""
        if after.memories is before.memories:
            return self
        by_memory, size = dict(self.by_memory), self.estimated_bytes
        for name, window in before.memories.items():
            start, messages = after.memories.get(name, window).start, by_memory.get(name, ())
            if start < window.start:
                return None
            if start > window.start:
                by_memory[name] = [message for message in messages if message.number >= start]
                size -= _estimated_bytes([message for message in messages if message.number < start])
        return Windows(by_memory, max(size, 0), self.have_references)

    def extended(self, head: Head, messages: Sequence[Message]) -> "Windows":
        """Return these windows with those of the later `messages` that belong in them."""
        if not messages:
            return self
        starts, size, references = window_starts(head), self.estimated_bytes, self.have_references
        by_memory = {name: [*self.by_memory.get(name, ())] for name in starts}
        for message in messages:  # There may be thousands, so this is the only pass over them.
            if message.hidden or message.number < starts.get(message.memory, math.inf):
                continue
            by_memory[message.memory].append(message)
            size += _BYTES_FOR_A_RECORD + len(message.content)
            if message.calls or message.data is not None or message.provider_data is not None:
                freeze_payloads(message)
            if message.attachments:
                size += _attachment_bytes(message)
                references = references or attachments.has_references([message])
        return Windows(by_memory, size, references)

    def with_contents(self, data_of: Callable[[str], str | None]) -> "Windows":
        """Return these windows with the data of every attachment that was only a reference."""
        by_memory = {name: attachments.with_contents(each, data_of) for name, each in self.by_memory.items()}
        return Windows(by_memory, sum(map(_estimated_bytes, by_memory.values())))


def _estimated_bytes(messages: Sequence[Message]) -> int:
    return sum([_BYTES_FOR_A_RECORD + len(each.content) + _attachment_bytes(each) for each in messages])


def _attachment_bytes(message: Message) -> int:
    return sum([len(each.data or "") for each in message.attachments])
