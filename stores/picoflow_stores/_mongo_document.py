"""A session's own document in MongoDB: its head, and its *tail*, which is the commits that are not sealed.

The tail's records are in the lists `journal`, `sequence`, `logs` and `memories.*.messages`, as in an export.
A document in format 2 also has the fields of `_mongo_search.py`, and these:

- `_incarnation`: a random id, which tells this document from any other that has had the session's id.
- `_keys`: for each key of the tail's commits, their revisions.
- `_windows`: the head's `memories` as JSON text, since a projection cannot take them without their messages.
- `_shown`: for each memory, a copy of the runs of messages in its window, as JSON text. A cold turn reads
  this and no list. Each run is under the number of its last message.
- `_sealed` and `_parts`: what has been sealed, and where it is. See `Sealed` and `_mongo_parts.py`.

A document in format 1 has none of them, because the first release would take it for damaged.
"""

import asyncio
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from picoflow.document import mongo_format
from picoflow.document.head import Head, window_starts
from picoflow.document.journal import CommitRecords
from picoflow.document.keys import keys_of
from picoflow.document.mongo_format import field_name
from picoflow.errors import InvalidDocument, InvalidInput
from picoflow_stores._messages import runs_of
from picoflow_stores._mongo_connection import Document, InvalidBSON
from picoflow_stores._side_rows import hashed

LISTS = ("journal", "sequence", "logs")
COMMITS_AT_ONCE = 20
"""How many commits are converted between pauses, so that a long session does not stall the event loop."""
_LONGEST_WINDOWS_COPY = 32_000

Shown = dict[str, dict[str, str]]
"""The field `_shown`."""


class Sealed(NamedTuple):
    """The field `_sealed`, which says where a session's tail begins."""

    revision: int = 0
    """The last revision that is in a part."""
    lengths: dict[str, int] = {}
    """How many items of each list are in parts, by the list's dotted path."""
    shown_from: dict[str, int] = {}
    """For a memory whose window was too large to copy, the number from which `_shown` has its runs."""

    @classmethod
    def of(cls, document: Document) -> "Sealed":
        return cls(*from_json(document["_sealed"])) if "_sealed" in document else cls()


def damaged(session_id: str, reason: str) -> InvalidDocument:
    return InvalidDocument(f'Stored session "{session_id}" is damaged: {reason}.')


@contextmanager
def reporting_damage(session_id: str) -> Iterator[None]:
    """Turn the errors that come of a stored field of the wrong shape into `InvalidDocument`."""
    try:
        yield
    except InvalidBSON:
        raise damaged(session_id, "it is not valid BSON") from None
    except InvalidInput:  # It is a `ValueError` too, but is about the store's URL.
        raise
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise damaged(session_id, type(error).__name__) from None


def key_field(key: str) -> str:
    """Return the name under which `_keys` lists a key."""
    return f"k{hashed(key):x}"


def run_field(last_number: int) -> str:
    """Return the name under which `_shown` holds a run."""
    return f"n{last_number}"


def path_of_list(path: str) -> str:
    """Return where the document keeps the list that has this dotted path in a session."""
    if path in LISTS:
        return path
    return f"memories.{field_name(path.removeprefix('memories.').removesuffix('.messages'))}.messages"


def head_fields(head: Head, before: Head | None) -> Document:
    """Return the head's fields by their dotted paths, without those that it shares with `before`."""
    old = vars(before) if before else {}
    changed = {name for name, value in vars(head).items() if name not in old or old[name] is not value}
    fields = mongo_format.pack(Head, head.model_dump(mode="json", include=changed))
    if (windows := fields.pop("memories", None)) is not None:
        for name, window in windows.items():
            fields |= {f"memories.{field_name(name)}.{key}": value for key, value in window.items()}
        if head.schema_version > 1:
            text = to_json(windows).decode()
            fields["_windows"] = text if len(text) <= _LONGEST_WINDOWS_COPY else None
    return fields


async def list_items(head: Head, commits: Sequence[CommitRecords]) -> dict[str, list[Any]]:
    """Return what these commits append to each of the document's lists, by its dotted path."""
    items: dict[str, list[Any]] = defaultdict(list)
    for count, commit in enumerate(commits, 1):
        records = mongo_format.pack(CommitRecords, commit.model_dump(mode="json", exclude_defaults=True))
        for message in records.pop("messages", ()):
            items[f"memories.{field_name(message.get('memory', 'main'))}.messages"].append(message)
        for name, added in records.items():
            items[name] += added
        if head.schema_version > 1:
            for key in keys_of(commit):
                items[f"_keys.{key_field(key)}"].append(commit.journal[0].revision)
        if count % COMMITS_AT_ONCE == 0:
            await asyncio.sleep(0)
    return items


async def shown_in(head: Head, commits: Sequence[CommitRecords]) -> Shown:
    """Return the runs of these commits that are in the head's windows."""
    starts, shown = window_starts(head), Shown()
    for count, commit in enumerate(commits, 1):
        if any(message.number >= starts.get(message.memory, 0) for message in commit.messages):
            for run in runs_of(commit):
                if run.memory in starts and run.last_number >= starts[run.memory]:
                    shown.setdefault(field_name(run.memory), {})[run_field(run.last_number)] = run.text
        if count % COMMITS_AT_ONCE == 0:
            await asyncio.sleep(0)
    return shown


async def whole_document(head: Head, tail: Sequence[CommitRecords]) -> Document:
    """Return a document with this head and this tail. The caller adds the store's other fields."""
    document: Document = {"_id": head.id, "memories": {}}
    empty: Document = {
        path: [] for path in (*LISTS, *(f"memories.{field_name(n)}.messages" for n in head.memories))
    }
    for path, value in (head_fields(head, None) | empty | await list_items(head, tail)).items():
        *parents, name = path.split(".")
        holder = document
        for parent in parents:
            holder = holder.setdefault(parent, {})
        holder[name] = value
    return document


def windows_of(document: Document) -> Document:
    """Return the head's `memories` as plain JSON, from a document that has them or their copy."""
    if "memories" not in document:
        return dict(from_json(document["_windows"]))
    return {
        name: {key: value for key, value in memory.items() if key != "messages"}
        for name, memory in mongo_format.memories_of(document).items()
    }


def head_json_of(document: Document) -> str:
    """Return the head as JSON text. A field that this release does not know is kept, to be refused later."""
    fields = {name: value for name, value in document.items() if name not in LISTS}
    fields["memories"] = windows_of(document)
    return to_json(mongo_format.unpack(Head, fields)).decode()


async def rows_of(document: Document, wanted: Container[int]) -> dict[int, str]:
    """Return the wanted commits of the tail as JSON text, by revision. Their records are changed in place."""
    commits: dict[int, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    messages = [each for memory in document["memories"].values() for each in memory.get("messages", ())]
    messages.sort(key=lambda message: message.get("number", 0))
    for name, records in {**{name: document.get(name, ()) for name in LISTS}, "messages": messages}.items():
        for record in records:
            if record["revision"] in wanted:
                commits[record["revision"]][name].append(record)
    rows = {}
    for count, revision in enumerate(sorted(commits), 1):
        rows[revision] = to_json(mongo_format.unpack(CommitRecords, commits[revision])).decode()
        if count % COMMITS_AT_ONCE == 0:
            await asyncio.sleep(0)
    return rows
