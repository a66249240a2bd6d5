"""Finding the places in a stored record that may hold personal values, for redaction."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from pydantic import BaseModel

from picoflow.actions.proposals import digest_of
from picoflow.document import notices
from picoflow.document.actions import Action, Source
from picoflow.document.head import Head, Request
from picoflow.document.journal import JournalEntry, TimerCall, ToolCall
from picoflow.document.records import PAYLOAD, Actor, Attachment, Message
from picoflow.document.waiting import Timer

M = TypeVar("M", bound=BaseModel)

REDACTED_URL = "https://example.com/redacted"
"""What an attachment points to once its content has been taken out."""
_TEXT_FIELDS = {"content", "author", "message", "reason", "status_reason", "note", "text", "summary"}
_TEXT_FIELDS |= {"owner", "tenant", "actor", "request_id", "session_id"}
_DERIVED = {(Request, "value"), (Action, "exclusive_key")}
"""These payloads repeat other values without their field names, so they are treated as sensitive."""
_ENDS_WITH_JSON = re.compile(
    r"(.*?(?:has finished\. Its result|Their note, as quoted data): )(.*)", re.DOTALL
)
"""The notices that give a sub-flow's result, and the note of a person who handed the session back."""


def is_about_a_timer(entry: JournalEntry) -> bool:
    return entry.kind in ("timer", "resolve") and "timer_id" in (entry.input or {})


class RecordMapper:
    """Copies a record, passing each value, text and key in it through the given functions.

    `redact` uses one with `finding` set to collect the sensitive values, and then another to replace them.
    `names` are the sensitive fields, and `scalar` is told whether its value is inside one.
    """

    def __init__(
        self,
        names: set[str],
        scalar: Callable[[Any, bool], Any],
        text: Callable[[str], str],
        key: Callable[[str], str],
        schema: Callable[[str], str],
        identifier: Callable[[str], str],
        *,
        finding: bool = False,
    ) -> None:
        self._names, self._scalar, self._text, self._key, self._finding = names, scalar, text, key, finding
        self._schema, self._identifier = schema, identifier

    def record(self, record: M) -> M:
        kind, changes = type(record), dict[str, Any]()
        for name, field in kind.model_fields.items():
            value = getattr(record, name)
            if name == "provider_data":
                changes[name] = None
            elif name == "patch":
                changes[name] = value and [self._operation(operation) for operation in value]
            elif name == "input" and isinstance(record, JournalEntry):
                changes[name] = self._input(record)
            elif name == "retries":  # A model of the application's own words its errors as it likes.
                changes[name] = tuple(map(self._text, value))
            elif name == "key" and kind in (Timer, TimerCall):
                changes[name] = self._identifier(value)
            elif PAYLOAD in field.metadata:
                changes[name] = self._payload(value, not self._finding and (kind, name) in _DERIVED)
            elif isinstance(value, str) and (
                name in _TEXT_FIELDS or (name == "id" and kind in (Actor, Head))
            ):
                changes[name] = (
                    self._scalar(value, True)
                    if name == "owner" and name in self._names
                    else self._text(value)
                )
            else:
                changes[name] = self._nested(value)
        if isinstance(record, Message) and record.role == "tool":
            changes["content"] = self.json_text(record.content) or changes["content"]
        if isinstance(record, Message) and record.role in ("tool", "notice"):
            changes["content"] = self._notice_text(record.content) or changes["content"]
        if isinstance(record, ToolCall) and record.call_id and isinstance(record.result, str):
            changes["result"] = self.json_text(record.result) or changes["result"]
        if isinstance(record, Attachment):
            changes |= {"url": REDACTED_URL, "data": None, "name": None}
        if isinstance(record, Source):  # A server's schema may list the user's own accounts or addresses.
            changes["parameters"] = self._schema(record.parameters)
        if isinstance(record, Action):
            changes["digest"] = digest_of(record.name, changes["args"], changes["source"])
        if isinstance(record, Head):
            sources = {action.id: action.source for action in changes["actions"]}
            changes["approvals"] = [
                each.model_copy(
                    update={"digest": digest_of(each.name, each.args, sources.get(each.action_id))}
                )
                for each in changes["approvals"]
            ]
        return record.model_copy(update=changes)

    def _input(self, entry: JournalEntry) -> Any:
        """A revision's number or a timer's id must stay as it is, however much it looks like a secret."""
        if entry.kind != "rewind" and not is_about_a_timer(entry):
            return self._payload(entry.input, False)
        own = {name: value for name, value in entry.input.items() if name in ("data", "note")}
        return entry.input | self._payload(own, False)

    def json_text(self, text: str) -> str | None:
        """Map text that is JSON, in which a sensitive field has its name. Return None if nothing changes."""
        with suppress(ValueError, RecursionError):
            result = json.loads(text)
            if (clean := self._payload(result, False)) != result:
                return json.dumps(clean, ensure_ascii=False, separators=(",", ":"))
        return None

    def _notice_text(self, text: str) -> str | None:
        """The line about an action quotes its arguments and its result as JSON, and two others end in it."""
        if (notice := notices.parse(text)) is None:
            match = _ENDS_WITH_JSON.fullmatch(text)
            clean = self.json_text(match[2]) if match else None
            return self._text(match[1]) + clean if match and clean else None
        name, _, args = notice.subject.partition(" ")
        result = notice.result or ""
        words = text[len(notice.subject) : len(text) - len(result)]
        args, result = (self.json_text(each) or self._text(each) for each in (args, result))
        return f"{self._text(name)} {args}{self._text(words)}{result}"

    def _nested(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(map(self._nested, value))
        if isinstance(value, dict):
            return {key: self._nested(item) for key, item in value.items()}
        return self.record(value) if isinstance(value, BaseModel) else value

    def _payload(self, value: Any, named: bool) -> Any:
        if isinstance(value, BaseModel):  # The head marks some records as payload, for MongoDB's sake.
            return self.record(value)
        if isinstance(value, dict):
            return {self._key(k): self._payload(v, named or k in self._names) for k, v in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(self._payload(item, named) for item in value)
        return self._scalar(value, named)

    def _operation(self, operation: dict[str, Any]) -> dict[str, Any]:
        parts = operation["path"].split("/")
        changed = operation | {"path": "/".join(map(self._key, parts))}
        if "from" in operation:
            changed["from"] = "/".join(map(self._key, operation["from"].split("/")))
        if "value" in operation:
            changed["value"] = self._payload(operation["value"], bool(self._names.intersection(parts)))
        return changed
