"""Redaction: copying a session with its personal values replaced, so that the copy can still be replayed."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from pydantic import BaseModel

from picoflow.actions.proposals import digest_of
from picoflow.document import notices, patch
from picoflow.document.actions import Action, Source
from picoflow.document.change import Change
from picoflow.document.head import COMMIT_FIELDS, Head, Request
from picoflow.document.journal import CommitRecords, ToolCall, prompt_key
from picoflow.document.records import PAYLOAD, Actor, Attachment, Message
from picoflow.document.session import Session, head_after, head_after_each
from picoflow.operations.placeholders import Placeholders

M = TypeVar("M", bound=BaseModel)

_TEXT_FIELDS = {"content", "author", "message", "reason", "status_reason", "note", "text", "summary"}
_TEXT_FIELDS |= {"owner", "tenant", "actor", "request_id", "session_id"}
_DERIVED = {(Request, "value"), (Action, "exclusive_key")}
"""These payloads repeat other values without their field names, so they are treated as sensitive."""


def redact(session: Session) -> Session:
    """Return a copy of a session in which personal values are replaced by placeholders.

    It replaces the values of the fields that the flow names in `sensitive`, wherever they appear, and
    anything that looks like an e-mail address, a phone number or a card number. Equal values get equal
    placeholders. Attachments and providers' reasoning are dropped. Anything else in free text, such as a
    person's name, stays, so read the copy before you share it.

    Args:
        session: The session to copy. It is not changed.

    Raises:
        InvalidDocument: The patches in the session's journal cannot be applied.
    """
    names = set(session.sensitive)
    commits = [
        commit.model_copy(update={"journal": (commit.journal[0].model_copy(update={"patch": []}),)})
        for commit in session.by_commit()
    ]
    finder, secrets = _finder(names)
    for head, commit in zip(head_after_each(session.journal), commits, strict=True):
        finder.record(Head.model_validate(head))
        finder.record(commit)
    placeholders = Placeholders(secrets)
    quoted = _secrets_in_summaries(session)

    def text(text: str) -> str:
        made_from = [secret for summary, own in quoted.items() if summary in text for secret in own]
        return placeholders.text(text, made_from=made_from)

    redactor = _RecordMapper(
        names,
        lambda value, named: placeholders.value(value, named=named),
        text,
        placeholders.key,
        placeholders.json_text,
    )

    # The patches are made again from redacted heads, so that every revision is redacted alike.
    redacted, hashes, before = [], dict[str, str](), dict[str, Any]()
    for head, commit in zip(head_after_each(session.journal), commits, strict=True):
        after = redactor.record(Head.model_validate(head)).model_dump(mode="json", exclude=set(COMMIT_FIELDS))
        redacted.append(
            _with_patch_and_prompts(redactor.record(commit), patch.diff(before, after), hashes, placeholders)
        )
        before = after
    return Session.from_change(Change(head_after(commit.journal[0] for commit in redacted), redacted))


def _finder(names: set[str]) -> tuple["_RecordMapper", list[Any]]:
    """Return a mapper, and the list to which it adds the sensitive values of each record that it is given."""
    secrets: list[Any] = []

    def collect(value: Any, named: bool) -> Any:
        if named and value is not None and value != "" and not isinstance(value, bool):
            secrets.append(value)
        return value

    return _RecordMapper(names, collect, str, str, str, finding=True), secrets


def _secrets_in_summaries(session: Session) -> dict[str, list[Any]]:
    """Return the sensitive arguments from which each approval's summary was made."""
    quoted: dict[str, list[Any]] = {}
    for approval in session.approvals:
        if approval.summary:
            finder, secrets = _finder(set(session.sensitive))
            finder.record(approval)
            quoted.setdefault(approval.summary, []).extend(secrets)
    return quoted


def _with_patch_and_prompts(
    commit: CommitRecords, changes: patch.Patch, hashes: dict[str, str], placeholders: Placeholders
) -> CommitRecords:
    """Return the commit with `changes` as its patch, and with its prompts redacted.

    A redacted prompt has a new hash. `hashes` maps the old ones to the new, and grows from commit to commit.
    """
    entry = commit.journal[0]
    listings = {each.value for each in entry.readings if each.of == "tools"}
    texts = {
        old: placeholders.json_text(text) if old in listings else placeholders.text(text)
        for old, text in (entry.prompts or {}).items()
    }
    hashes |= {old: prompt_key(text) for old, text in texts.items()}
    calls = [call.model_copy(update={"prompt": hashes.get(call.prompt, "")}) for call in entry.model_calls]
    prompts = {hashes[old]: text for old, text in texts.items()} or None
    readings = [
        each.model_copy(update={"value": hashes.get(each.value, "")}) if each.of == "tools" else each
        for each in entry.readings
    ]
    update: dict[str, Any] = {
        "patch": changes,
        "prompts": prompts,
        "model_calls": tuple(calls),
        "readings": tuple(readings),
    }
    if entry.kind == "message" and entry.input:  # A fingerprint derives from text that was masked.
        update["input"] = {name: value for name, value in entry.input.items() if name != "fingerprint"}
    entry = entry.model_copy(update=update)
    return commit.model_copy(update={"journal": (entry,)})


class _RecordMapper:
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
        *,
        finding: bool = False,
    ) -> None:
        self._names, self._scalar, self._text, self._key, self._finding = names, scalar, text, key, finding
        self._schema = schema

    def record(self, record: M) -> M:
        kind, changes = type(record), dict[str, Any]()
        for name, field in kind.model_fields.items():
            value = getattr(record, name)
            if name == "provider_data":
                changes[name] = None
            elif name == "patch":
                changes[name] = value and [self._operation(operation) for operation in value]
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
            changes["content"] = self._json_text(record.content) or changes["content"]
        if isinstance(record, Message) and record.role in ("tool", "notice"):
            changes["content"] = self._notice_text(record.content) or changes["content"]
        if isinstance(record, ToolCall) and record.call_id and isinstance(record.result, str):
            changes["result"] = self._json_text(record.result) or changes["result"]
        if isinstance(record, Attachment):
            changes |= {"url": "https://example.com/redacted", "data": None, "name": None}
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

    def _json_text(self, text: str) -> str | None:
        """A tool's result is usually JSON, in which a sensitive field can be found by its name."""
        with suppress(ValueError, RecursionError):
            result = json.loads(text)
            if (clean := self._payload(result, False)) != result:
                return json.dumps(clean, ensure_ascii=False, separators=(",", ":"))
        return None

    def _notice_text(self, text: str) -> str | None:
        """The line about an action quotes its arguments and its result, which are JSON too."""
        if (notice := notices.parse(text)) is None:
            return None
        name, _, args = notice.subject.partition(" ")
        result = notice.result or ""
        words = text[len(notice.subject) : len(text) - len(result)]
        args, result = (self._json_text(each) or self._text(each) for each in (args, result))
        return f"{self._text(name)} {args}{self._text(words)}{result}"

    def _nested(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(map(self._nested, value))
        if isinstance(value, dict):
            return {key: self._nested(item) for key, item in value.items()}
        return self.record(value) if isinstance(value, BaseModel) else value

    def _payload(self, value: Any, named: bool) -> Any:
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
