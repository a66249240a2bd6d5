"""Redaction: copying a session with its personal values replaced, so that the copy can still be replayed."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from pydantic import BaseModel

from picoflow.actions.proposals import digest_of
from picoflow.document import notices, patch
from picoflow.document.actions import Action, Source
from picoflow.document.change import Change
from picoflow.document.head import COMMIT_FIELDS, Head, Request
from picoflow.document.journal import CommitRecords, JournalEntry, TimerCall, ToolCall, prompt_key
from picoflow.document.json_values import digest
from picoflow.document.records import PAYLOAD, Actor, Attachment, Message
from picoflow.document.session import Session, head_after, head_after_each
from picoflow.document.waiting import Timer
from picoflow.operations.placeholders import Placeholders

M = TypeVar("M", bound=BaseModel)

_TEXT_FIELDS = {"content", "author", "message", "reason", "status_reason", "note", "text", "summary"}
_TEXT_FIELDS |= {"owner", "tenant", "actor", "request_id", "session_id"}
_DERIVED = {(Request, "value"), (Action, "exclusive_key")}
"""These payloads repeat other values without their field names, so they are treated as sensitive."""
_ENDS_WITH_JSON = re.compile(
    r"(.*?(?:has finished\. Its result|Their note, as quoted data): )(.*)", re.DOTALL
)
"""The notices that give a sub-flow's result, and the note of a person who handed the session back."""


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
    for stored, commit in zip(head_after_each(session.journal), commits, strict=True):
        finder.record(Head.model_validate(stored))
        finder.record(commit)
    profiles = _profiles(session)
    for profile in profiles.values():
        finder.json_text(profile)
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
        placeholders.identifier,
    )
    listings = {each.value for entry in session.journal for each in entry.readings if each.of == "tools"}

    def prompt(key: str, text: str) -> str:
        if key in profiles:
            return redactor.json_text(text) or text
        return placeholders.json_text(text) if key in listings else placeholders.text(text)

    # The patches are made again from redacted heads, so that every revision is redacted alike.
    redacted, hashes, before = [], dict[str, str](), dict[str, Any]()
    timer_ids: dict[str, str] = {}
    for stored, commit in zip(head_after_each(session.journal), commits, strict=True):
        head = Head.model_validate(stored)
        clean = redactor.record(head)
        clean.timers = [
            _with_own_id(*pair, session, timer_ids) for pair in zip(head.timers, clean.timers, strict=True)
        ]
        after = clean.model_dump(mode="json", exclude=set(COMMIT_FIELDS))
        redacted.append(
            _with_patch_and_hashes(
                redactor.record(commit), patch.diff(before, after), prompt, hashes, timer_ids
            )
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

    return _RecordMapper(names, collect, str, str, str, str, finding=True), secrets


def _secrets_in_summaries(session: Session) -> dict[str, list[Any]]:
    """Return the sensitive arguments from which each approval's summary was made."""
    quoted: dict[str, list[Any]] = {}
    for approval in session.approvals:
        if approval.summary:
            finder, secrets = _finder(set(session.sensitive))
            finder.record(approval)
            quoted.setdefault(approval.summary, []).extend(secrets)
    return quoted


def _profiles(session: Session) -> dict[str, str]:
    """Return the JSON text of each profile that a turn read, by its hash.

    A run that lost its revision check leaves the text and no reading, so a profile is also told by its form.
    """
    readings = [each for entry in session.journal for each in entry.readings]
    others = {call.prompt for entry in session.journal for call in entry.model_calls}
    others |= {each.value for each in readings if each.of == "tools"}
    others -= {each.value for each in readings if each.of == "profile"}
    found = {}
    for entry in session.journal:
        for key, text in (entry.prompts or {}).items():
            with suppress(ValueError, RecursionError):
                if key not in others and isinstance(json.loads(text), dict):
                    found[key] = text
    return found


def _with_own_id(timer: Timer, clean: Timer, session: Session, ids: dict[str, str]) -> Timer:
    """Give a timer whose key was redacted the id that replay derives from the new key. `ids` notes it."""
    if clean.key != timer.key and timer.id not in ids and 1 <= timer.revision <= session.revision:
        commit_id = session.journal[timer.revision - 1].commit_id
        ids[timer.id] = digest(f"{commit_id}/timer/{timer.scope}/{clean.key}")[:16]
    return clean.model_copy(update={"id": ids.get(timer.id, timer.id)})


def _with_patch_and_hashes(
    commit: CommitRecords,
    changes: patch.Patch,
    prompt: Callable[[str, str], str],
    hashes: dict[str, str],
    timer_ids: dict[str, str],
) -> CommitRecords:
    """Return the commit with `changes` as its patch, with its prompts redacted, and its timer's new id.

    A redacted prompt has a new hash. `hashes` maps the old ones to the new, and grows from commit to commit.
    """
    entry = commit.journal[0]
    texts = {old: prompt(old, text) for old, text in (entry.prompts or {}).items()}
    hashes |= {old: prompt_key(text) for old, text in texts.items()}
    calls = [call.model_copy(update={"prompt": hashes.get(call.prompt, "")}) for call in entry.model_calls]
    prompts = {hashes[old]: text for old, text in texts.items()} or None
    readings = [
        each.model_copy(update={"value": hashes.get(each.value, "")})
        if each.of in ("tools", "profile")
        else each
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
    elif _is_about_a_timer(entry) and entry.input["timer_id"] in timer_ids:
        update["input"] = entry.input | {"timer_id": timer_ids[entry.input["timer_id"]]}
    entry = entry.model_copy(update=update)
    return commit.model_copy(update={"journal": (entry,)})


def _is_about_a_timer(entry: JournalEntry) -> bool:
    return entry.kind in ("timer", "resolve") and "timer_id" in (entry.input or {})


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

    def _input(self, entry: JournalEntry) -> Any:
        """A revision's number or a timer's id must stay as it is, however much it looks like a secret."""
        if entry.kind != "rewind" and not _is_about_a_timer(entry):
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
