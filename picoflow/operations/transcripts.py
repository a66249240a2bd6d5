"""Starting one session from each transcript in a file. No flow code, model, tool or effect runs."""

import asyncio
import json
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from picoflow.document.json_values import check_name, digest
from picoflow.engine import Engine
from picoflow.errors import InvalidInput, PicoflowError, StoreUnavailable
from picoflow.flow.flow import Flow
from picoflow.models.protocol import Identity
from picoflow.models.transcript import Transcript
from picoflow.models.transcript_content import quoted_keyword
from picoflow.operations.transcript_file import FileRecord, is_message
from picoflow.runtime import validation
from picoflow.sessions.creation import check_began_with, try_create
from picoflow.sessions.repository import SessionRepository


@dataclass
class ImportResult:
    """What became of one record."""

    line: int
    item: int | None
    session_id: str | None = None
    status: Literal["imported", "already_there", "refused"] = "refused"
    problem: str | None = None
    warnings: list[str] = field(default_factory=list)
    """The ways in which the session differs from the record."""


class TranscriptImporter:
    """Saves transcripts as sessions of one flow. Each is one commit, so an import can stop at any point."""

    def __init__(self, engine: Engine, flow: Flow) -> None:
        self._flow, self._limits = flow, engine.limits
        self._repository = SessionRepository(engine.store, engine.config.now, 0)  # Nothing is worth caching.
        self._seen = Counter[str]()

    async def run(self, records: Iterable[FileRecord]) -> AsyncIterator[ImportResult]:
        """Yield a result for each record, in order. A store that stops answering ends the import."""
        batch: dict[str | int, asyncio.Task[ImportResult]] = {}
        try:
            for record in records:
                result = ImportResult(record.line, record.item, problem=record.problem)
                parsed = None if record.problem else self._parse(record.value, result)
                # Of two records with one id, the first must win, so they are never saved side by side.
                if result.session_id in batch or len(batch) >= self._limits.concurrency:
                    for task in batch.values():
                        yield await task
                    batch = {}
                batch[result.session_id or len(batch)] = asyncio.create_task(self._save(parsed, result))
            for task in batch.values():
                yield await task
        finally:
            await asyncio.gather(*batch.values(), return_exceptions=True)

    async def _save(self, parsed: tuple[Identity, Transcript] | None, result: ImportResult) -> ImportResult:
        if parsed is None:
            return result
        repository, (identity, history) = self._repository, parsed
        try:
            if await try_create(repository, self._flow, identity, history, self._limits):
                result.status = "imported"
                return result
            existing = await repository.load(identity.session_id)
            validation.check_caller_identity(existing.head, self._flow, identity)
            await check_began_with(repository, existing, history)
            result.status = "already_there"
        except StoreUnavailable:
            raise
        except PicoflowError as error:
            result.problem = str(error)
        return result

    def _parse(self, value: Any, result: ImportResult) -> tuple[Identity, Transcript] | None:
        """Read a record, and write its id and warnings, or else its problem, into `result`."""
        try:
            fields = _fields_of(value)
            name = _field_with_messages(fields)
            history = validation.history(messages := fields.pop(name), name, self._limits)
            if not history.messages:
                raise InvalidInput(f"{name} is empty.")
            owner, tenant = _take_name(fields, "owner"), _take_name(fields, "tenant")
            context = validation.mapping(fields.pop("context", None), "context", self._limits)
            result.session_id = (
                _take_name(fields, "session_id")
                or _take_name(fields, "id")
                or self._derived_id([owner, tenant, context, messages, fields])
            )
        except PicoflowError as error:
            result.problem = str(error)
            return None
        unused = [quoted_keyword(name) for name, value in fields.items() if value is not None]
        result.warnings = [*history.warnings, *[f"A field of the record is not kept: {n}." for n in unused]]
        return Identity(session_id=result.session_id, owner=owner, tenant=tenant, context=context), history

    def _derived_id(self, content: list[Any]) -> str:
        """Return an id that a record gets again in any later import, wherever in the file it then is."""
        key = digest(json.dumps([self._flow.name, content], sort_keys=True))
        self._seen[key] += 1  # Two users may well have had the same short conversation.
        return digest(f"{key}/{self._seen[key]}")[:32]


def _fields_of(value: Any) -> dict[str, Any]:
    if isinstance(value, list):
        return {"messages": value}
    if is_message(value):
        raise InvalidInput('This is one message. Put a whole conversation in each record, under "messages".')
    if not isinstance(value, dict):
        raise InvalidInput('A record must be an object with "messages", or a list of messages.')
    return dict(value)


def _field_with_messages(fields: dict[str, Any]) -> str:
    """Return "messages", or else the name of the only field that holds a list of messages."""
    if "messages" in fields:
        return "messages"
    found = [name for name, each in fields.items() if isinstance(each, list) and any(map(is_message, each))]
    if len(found) != 1:
        raise InvalidInput('The record needs "messages", a list of messages in OpenAI\'s chat format.')
    return found[0]


def _take_name(fields: dict[str, Any], name: str) -> str | None:
    value = fields.pop(name, None)
    return None if value is None else check_name(str(value) if type(value) is int else value, name)
