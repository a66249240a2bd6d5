"""Reads a conversation in OpenAI's chat format, as the messages with which a session starts.

Whatever order they came in, each call is followed by exactly one result and has an id of its own, since
providers refuse anything else.
"""

import json
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from picoflow.document.json_values import as_text, size_of, to_json_value, truncate
from picoflow.document.records import Attachment, Call, Message
from picoflow.errors import InvalidInput, LimitExceeded
from picoflow.limits import Limits
from picoflow.models.transcript_content import as_list, as_object, as_string, quoted_keyword, read_part

NO_RESULT = "No result was recorded for this call, so it is not known whether it ran."
"""The result of a call that the transcript leaves unanswered."""

_ROLES = ("user", "assistant", "tool", "function", "system", "developer")
_FIELDS_READ = {
    "assistant": ("refusal", "tool_calls", "function_call"),
    "tool": ("tool_call_id", "name"),
    "function": ("name",),
}
"""The fields that are read for each role, besides `role` and `content`."""
_BYTES_FOR_A_RECORD = 200
"""About the least that a message takes when it is stored. A call and a part are counted as the same."""


@dataclass(frozen=True)
class Transcript:
    """An earlier conversation. Its messages have no place in a session yet, and its user has no name."""

    messages: Sequence[Message] = ()
    warnings: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """Each way in which it differs from what was given, with the positions of the messages concerned."""

    def is_stored_as(self, stored: Sequence[Message]) -> bool:
        """Return whether a session's first messages were made from an equal transcript."""
        return list(map(_substance, self.messages)) == list(map(_substance, stored))


def _substance(message: Message) -> tuple[object, ...]:
    return message.role, message.content, message.calls, message.call_id, message.attachments


def read_transcript(given: object, what: str, limits: Limits) -> Transcript:
    """Convert a list of messages, called `what` in errors. Raises `InvalidInput` or `LimitExceeded`."""
    reader = _Reader(what, limits)
    for position, message in enumerate(reader.counted(given, what)):
        reader.add(position, message)
    return reader.finish()


@dataclass(eq=False)
class _OpenCall:
    """A call that has no result yet."""

    call: Call
    position: int
    """The position of its message in what was given."""
    result_index: int
    """The place that is kept for its result among the converted messages."""


class _Reader:
    def __init__(self, what: str, limits: Limits) -> None:
        self._what, self._limits, self._room = what, limits, limits.document_bytes
        self._messages: list[Message] = []
        self._warnings: dict[str, list[int]] = {}
        self._position = 0
        self._unanswered: dict[str, _OpenCall] = {}
        """By the id with which the call is stored. Every such id is also in `_ids`."""
        self._ids: set[str] = set()
        self._candidates: dict[tuple[str, str], deque[_OpenCall]] = {}
        """The calls that a result may mean by an id or by a name: those of the last message that used it."""

    def add(self, position: int, given: object) -> None:
        self._position, where = position, f"{self._what}[{position}]"
        fields = as_object(given, where)
        if (role := fields.get("role")) not in _ROLES:
            raise InvalidInput(
                f"{where}.role must be one of {', '.join(_ROLES)}, not {quoted_keyword(role)}. "
                "Messages must be in OpenAI's chat format."
            )
        for name, value in fields.items():
            if value and name not in ("role", "content", *_FIELDS_READ.get(role, ())):
                self._warn(f"A field of a message is not kept: {quoted_keyword(name)}.")
        if role in ("tool", "function"):
            return self._add_result(fields, where)
        text, attachments = self._content(fields.get("content"), f"{where}.content")
        if attachments and role != "user":
            raise InvalidInput(f"{where} has an image or a file, which only a user or a tool can send.")
        if role == "assistant":
            return self._add_reply(text, fields, where)
        if role == "user":
            return self._messages.append(Message(role="user", content=text, attachments=attachments))
        # It was another program's prompt. Showing it would give whoever wrote the history the flow's voice.
        self._warn("System and developer messages are stored, and kept from models.")
        return self._messages.append(Message(role="notice", content=text, author=role, hidden=True))

    def finish(self) -> Transcript:
        for each in self._unanswered.values():
            self._position = each.position
            self._warn("A call has no result, and models are told so.")
        return Transcript(self._messages, self._warnings)

    def counted(self, value: object, where: str) -> Sequence[object]:
        """Return a list, having first refused one that is too long to be stored."""
        items = as_list(value, where)
        self._use_room(len(items) * _BYTES_FOR_A_RECORD)
        return items

    def _add_reply(self, text: str, fields: Mapping[str, Any], where: str) -> None:
        refusal = self._text(fields.get("refusal") or "", f"{where}.refusal")
        text = "\n".join(filter(None, dict.fromkeys([text, refusal])))
        listed = self.counted(fields.get("tool_calls") or (), f"{where}.tool_calls")
        given = [self._tool_call(each, f"{where}.tool_calls[{at}]") for at, each in enumerate(listed)]
        if not given and fields.get("function_call"):
            given = [self._call(fields["function_call"], "", f"{where}.function_call")]
        calls = [self._with_own_id(call, index) for index, call in enumerate(given)]
        self._messages.append(Message(role="assistant", content=text, author="model", calls=tuple(calls)))
        candidates: dict[tuple[str, str], deque[_OpenCall]] = {}
        for original, call in zip(given, calls, strict=True):
            self._unanswered[call.id] = opened = _OpenCall(call, self._position, len(self._messages))
            self._messages.append(Message(role="tool", content=NO_RESULT, author=call.name, call_id=call.id))
            for key in (("id", original.id), ("name", call.name), ("name", "")):
                candidates.setdefault(key, deque()).append(opened)
        self._candidates |= candidates

    def _tool_call(self, given: object, where: str) -> Call:
        fields = as_object(given, where)
        kind = "custom" if fields.get("type") == "custom" else "function"
        return self._call(fields.get(kind), self._id(fields.get("id"), f"{where}.id"), f"{where}.{kind}")

    def _call(self, given: object, call_id: str, where: str) -> Call:
        fields = as_object(given, where)
        if not (name := self._text(fields.get("name"), f"{where}.name")):
            raise InvalidInput(f"{where}.name is empty.")
        if not isinstance(args := self._arguments(fields.get("arguments", fields.get("input")), where), dict):
            self._warn("A call's arguments are not a JSON object. They are stored as text, and not shown.")
        return Call(name=name, args=args, id=call_id)

    def _arguments(self, given: object, where: str) -> dict[str, Any] | str:
        text = self._text(self._json_text(given, f"{where}.arguments"), f"{where}.arguments")
        try:
            args = to_json_value(json.loads(text.strip() or "null"), where, self._limits.json_depth)
        except (ValueError, RecursionError):
            return text
        return {} if args is None else args if isinstance(args, dict) else text

    def _with_own_id(self, call: Call, index: int) -> Call:
        call_id = call.id or f"call_{self._position}_{index}"
        while call_id in self._ids:
            call_id = f"{call_id}_{self._position}_{index}"
        self._ids.add(call_id)
        return call if call_id == call.id else call.model_copy(update={"id": call_id})

    def _add_result(self, fields: Mapping[str, Any], where: str) -> None:
        content = fields.get("content")
        if not _is_parts(content):  # Logs often hold a tool's result as the JSON value itself.
            content = self._json_text(content, f"{where}.content")
        whole, attachments = self._content(content, f"{where}.content", self._limits.document_bytes)
        if (text := truncate(whole, self._limits.result_bytes)) != whole:
            self._warn("A result is cut to Limits.result_bytes.")
        call_id = self._id(fields.get("tool_call_id"), f"{where}.tool_call_id")
        name = self._text(fields.get("name") or "", f"{where}.name")
        if opened := self._close_call(("id", call_id) if call_id else ("name", name)):
            kept = self._messages[opened.result_index]
            update = {"content": text, "attachments": attachments}
            self._messages[opened.result_index] = kept.model_copy(update=update)
            return
        self._warn("A result answers no call. It is stored, and kept from models.")
        self._messages.append(
            Message(role="tool", content=text, author=name, attachments=attachments, hidden=True)
        )

    def _close_call(self, key: tuple[str, str]) -> _OpenCall | None:
        candidates = self._candidates.get(key)
        while candidates:
            if opened := self._unanswered.pop(candidates.popleft().call.id, None):
                return opened
        return None

    def _content(
        self, given: object, where: str, limit: int | None = None
    ) -> tuple[str, tuple[Attachment, ...]]:
        if given is None or isinstance(given, str):
            return self._text(given or "", where, limit), ()
        if not isinstance(given, Sequence):
            raise InvalidInput(f"{where} must be a string, a list of parts or null.")
        texts, attachments = [], []
        for index, each in enumerate(self.counted(given, where)):
            part = read_part(each, f"{where}[{index}]")
            if isinstance(part, str):
                texts.append(self._text(part, f"{where}[{index}]", limit))
            else:
                self._use_room(len(part.data or part.url or ""))
                attachments.append(part)
        return "\n".join(texts), tuple(attachments)

    def _json_text(self, given: object, where: str) -> str:
        return "" if given is None else as_text(to_json_value(given, where, self._limits.json_depth))

    def _id(self, given: object, where: str) -> str:
        return str(given) if type(given) is int else self._text(given or "", where)

    def _text(self, given: object, where: str, limit: int | None = None) -> str:
        """Return a string that is within `limit`, or else within the limit for a message."""
        if isinstance(given, str):
            self._use_room(len(given))
        text = as_string(given, where)
        if size_of(text) > (limit := limit or self._limits.message_bytes):
            raise LimitExceeded(f"{where} is over the limit of {limit:,} bytes.")
        return text

    def _use_room(self, size: int) -> None:
        """Stop as soon as the transcript cannot fit. The exact size is checked when it is saved."""
        self._room -= size
        if self._room < 0:
            raise too_large(self._limits)

    def _warn(self, warning: str) -> None:
        self._warnings.setdefault(warning, []).append(self._position)


def _is_parts(content: object) -> bool:
    """Tell a tool's content parts from a result that is itself a list. Each part has its type as a field."""
    return isinstance(content, list | tuple) and any(
        isinstance(each, Mapping)
        and (kind := each.get("type")) in ("text", "image_url", "file")
        and kind in each
        for each in content
    )


def too_large(limits: Limits) -> LimitExceeded:
    return LimitExceeded(
        f"The history is too large for a session of {limits.document_bytes:,} bytes (Limits.document_bytes). "
        "Give only its latest messages."
    )
