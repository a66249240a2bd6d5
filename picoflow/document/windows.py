"""The messages that models may see, which are all that a turn needs of a session's earlier messages."""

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
        by_memory, size, references = dict(self.by_memory), self.estimated_bytes, self.have_references
        for name, start in window_starts(head).items() if messages else ():
            added = [m for m in messages if m.memory == name and m.number >= start and not m.hidden]
            for message in added:
                if message.calls or message.data is not None or message.provider_data is not None:
                    freeze_payloads(message)
            by_memory[name] = [*by_memory.get(name, ()), *added]
            size, references = size + _estimated_bytes(added), references or attachments.has_references(added)
        return Windows(by_memory, size, references)

    def with_contents(self, data_of: Callable[[str], str | None]) -> "Windows":
        """Return these windows with the data of every attachment that was only a reference."""
        by_memory = {name: attachments.with_contents(each, data_of) for name, each in self.by_memory.items()}
        return Windows(by_memory, sum(map(_estimated_bytes, by_memory.values())))


def _estimated_bytes(messages: Sequence[Message]) -> int:
    files = [
        len(each.data or "") for message in messages if message.attachments for each in message.attachments
    ]
    return _BYTES_FOR_A_RECORD * len(messages) + sum([len(each.content) for each in messages]) + sum(files)
