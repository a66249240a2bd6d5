"""Redaction: copying a session with its personal values replaced, so that the copy can still be replayed."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from picoflow.document import patch
from picoflow.document.change import Change
from picoflow.document.head import COMMIT_FIELDS, Head
from picoflow.document.journal import CommitRecords, prompt_key
from picoflow.document.json_values import digest
from picoflow.document.session import Session, head_after, head_after_each
from picoflow.document.waiting import Timer
from picoflow.operations.placeholders import Placeholders
from picoflow.operations.record_mapper import RecordMapper, is_about_a_timer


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

    redactor = RecordMapper(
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


def _finder(names: set[str]) -> tuple[RecordMapper, list[Any]]:
    """Return a mapper, and the list to which it adds the sensitive values of each record that it is given."""
    secrets: list[Any] = []

    def collect(value: Any, named: bool) -> Any:
        if named and value is not None and value != "" and not isinstance(value, bool):
            secrets.append(value)
        return value

    return RecordMapper(names, collect, str, str, str, str, finding=True), secrets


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
    elif is_about_a_timer(entry) and entry.input["timer_id"] in timer_ids:
        update["input"] = entry.input | {"timer_id": timer_ids[entry.input["timer_id"]]}
    entry = entry.model_copy(update=update)
    return commit.model_copy(update={"journal": (entry,)})
