"""An episode's events as text, for a person to read and for two runs to be compared by."""

import asyncio
import zlib

from picoflow.store import Change
from tests.simulation.call import Call


def lines_of(events):
    return [f"{at:9.4f} {' '.join(map(_text, parts))}" for at, *parts in events]


def _text(part):
    if isinstance(part, Call):
        return f"in {part.name}"
    if isinstance(part, Change):
        return _commit(part)
    if isinstance(part, dict):
        return str({name: value for name, value in part.items() if not isinstance(value, asyncio.Event)})
    return str(part)


def _commit(change):
    head, commit = change.head, change.commits[-1]
    entry = commit.journal[0]
    parts = [
        f"{head.id}@{head.revision}",
        entry.kind,
        entry.result,
        entry.error and entry.error.type,
        entry.input,
        [each.content for each in commit.messages if each.role in ("user", "assistant") and each.content],
        [f"{each.name} {each.id} {each.status}{' held' * each.held}" for each in head.actions],
        f"{zlib.crc32((change.head_json + change.rows[-1]).encode()):08x}",  # So no byte may differ.
    ]
    return " ".join(str(each) for each in parts if each)
