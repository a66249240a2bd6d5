"""The parts into which a session's older commits are sealed. A part never changes.

Commits are sealed in *groups*. A group is two texts: `records` has a line for each commit without its
messages, and `messages` has a line for each run of messages, so that either can be read alone. A group is
one part as a rule. A commit that is too large for that is a group by itself, and is cut into several.

The session's document lists its groups in `_parts`. A part that it does not list is never read.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from picoflow.document.journal import CommitRecords
from picoflow.document.keys import keys_of
from picoflow.store import Version
from picoflow_stores._messages import runs_of
from picoflow_stores._mongo_connection import Connection, Document, Index
from picoflow_stores._mongo_document import COMMITS_AT_ONCE
from picoflow_stores._side_rows import hashed

PART_INDEXES = (
    Index("part_session", [("session", 1)]),
    Index("part_keys", [("keys", 1)]),
    Index("part_profile", [("_profile", 1)]),
)

_CHARACTERS_IN_A_PART = 400_000
"""At four bytes for a character, a part still stays under the 2 MB that Azure Cosmos DB allows."""
_PARTS_IN_A_READ = 8


class MissingPart(Exception):
    """A part that the session's document lists is not there. The session may have just been deleted."""


class Group(NamedTuple):
    """An entry of `_parts`."""

    writer: str
    """The save that sealed it: the revision that the session was at, and the id of the new commit."""
    first: int
    last: int
    """The revisions of its first and last commits."""
    last_number: int
    """The number of its last message, or -1 if it has none."""
    pieces: int
    """How many parts it is cut into."""

    @classmethod
    def parse(cls, entry: str) -> "Group":
        writer, *numbers = entry.rsplit(" ", 4)
        return cls(writer, *map(int, numbers))

    @property
    def entry(self) -> str:
        return " ".join(map(str, self))

    def part_ids(self, incarnation: str) -> list[str]:
        return [f"{incarnation}/{self.writer}/{self.first}/{piece}" for piece in range(self.pieces)]


def listed_part_ids(document: Document) -> set[str]:
    """Return the id of every part that a session's document refers to."""
    groups = map(Group.parse, document.get("_parts", ()))
    return {part_id for group in groups for part_id in group.part_ids(document["_incarnation"])}


@dataclass
class _Contents:
    """What one group holds, while it is being filled."""

    first: int
    records: list[str] = field(default_factory=list)
    messages: list[str] = field(default_factory=list)
    keys: list[tuple[str, int]] = field(default_factory=list)
    last_number: int = -1
    size: int = 0


async def seal(
    session_id: str, incarnation: str, base: Version, commits: Sequence[CommitRecords]
) -> tuple[list[Group], list[Document]]:
    """Return the groups and the parts for these commits. The last of them is to be saved on top of `base`."""
    writer = f"{base.revision}-{commits[-1].journal[0].commit_id}"
    origin = {
        "session": session_id,
        "incarnation": incarnation,
        "base_revision": base.revision,
        "base_commit_id": base.commit_id,
        "written_at": time.time(),
    }
    groups, parts = list[Group](), list[Document]()
    for contents in await _grouped(commits):
        records, messages = "\n".join(contents.records), "\n".join(contents.messages)
        pieces = -(-contents.size // _CHARACTERS_IN_A_PART)
        last = contents.first + len(contents.records) - 1
        groups.append(group := Group(writer, contents.first, last, contents.last_number, pieces))
        for piece, part_id in enumerate(group.part_ids(incarnation)):
            keys = contents.keys[piece::pieces]
            share = {
                "keys": [hashed(f"{incarnation}/{key}") for key, _ in keys],
                "key_revisions": [revision for _, revision in keys],
                "records": _piece_of(records, piece, pieces),
                "messages": _piece_of(messages, piece, pieces),
            }
            parts.append({"_id": part_id, **origin, **share})
    return groups, parts


async def _grouped(commits: Sequence[CommitRecords]) -> list[_Contents]:
    groups: list[_Contents] = []
    for count, commit in enumerate(commits, 1):
        revision, runs = commit.journal[0].revision, list(runs_of(commit))
        records = commit.model_dump_json(exclude_defaults=True, exclude={"messages"})
        lines = [f"{revision} {hashed(run.memory)} {run.last_number} {run.text[1:-1]}" for run in runs]
        size = sum(len(line) + 1 for line in (records, *lines))
        if not groups or groups[-1].size + size > _CHARACTERS_IN_A_PART:
            groups.append(_Contents(revision))
        group = groups[-1]
        group.records.append(records)
        group.messages += lines
        group.keys += [(key, revision) for key in sorted(keys_of(commit))]
        group.last_number = max([group.last_number, *[run.last_number for run in runs]])
        group.size += size
        if count % COMMITS_AT_ONCE == 0:
            await asyncio.sleep(0)
    return groups


def _piece_of(text: str, piece: int, pieces: int) -> str:
    return text[len(text) * piece // pieces : len(text) * (piece + 1) // pieces]


class PartReader:
    """Reads from the parts that one state of a session's document lists. Each method raises `MissingPart`."""

    def __init__(self, connection: Connection, document: Document) -> None:
        self._connection, self._document = connection, document
        self._groups = [Group.parse(entry) for entry in document["_parts"]]
        self._whole_parts: dict[str, Document] = {}

    async def revisions_with(self, keys: Sequence[str]) -> set[int]:
        """Return the revisions of the sealed commits that have one of these keys."""
        wanted = {hashed(f"{self._document['_incarnation']}/{key}") for key in keys}
        where = {"session": self._document["_id"], "keys": {"$in": sorted(wanted)}}
        if parts := await self._connection.find("parts", where, None):
            listed = listed_part_ids(self._document)
            self._whole_parts |= {part["_id"]: part for part in parts if part["_id"] in listed}
        pairs = (zip(part["keys"], part["key_revisions"], strict=True) for part in self._whole_parts.values())
        return {revision for each in pairs for key, revision in each if key in wanted}

    async def rows(self, span: range, others: Iterable[int] = ()) -> dict[int, str]:
        """Return as JSON text, by revision, those of the commits in `span` and `others` that are sealed."""
        others = set(others)
        groups = [
            group
            for group in self._groups
            if max(group.first, span.start) < min(group.last + 1, span.stop)
            or any(group.first <= revision <= group.last for revision in others)
        ]
        rows: dict[int, str] = {}
        for group, parts in await self._parts_of(groups, None):
            wanted = {at for at in range(group.first, group.last + 1) if at in span or at in others}
            rows |= _rows_in(group, parts, wanted)
            await asyncio.sleep(0)
        return rows

    async def runs(self, numbers: Mapping[str, range]) -> list[str]:
        """Return, as JSON arrays, each memory's runs whose last message has one of these numbers."""
        start, stop = (
            min(each.start for each in numbers.values()),
            max(each.stop for each in numbers.values()),
        )
        groups = []
        for group in self._groups:
            if group.last_number >= start:
                groups.append(group)
            if group.last_number >= stop - 1:
                break
        wanted, arrays = {str(hashed(name)): each for name, each in numbers.items()}, []
        for _, parts in await self._parts_of(groups, {"messages": 1}):
            runs = [text for _, memory, last, text in _runs_in(parts) if int(last) in wanted.get(memory, ())]
            arrays.append(f"[{','.join(runs)}]")
            await asyncio.sleep(0)
        return arrays

    async def _parts_of(
        self, groups: Sequence[Group], fields: Document | None
    ) -> list[tuple[Group, list[Document]]]:
        ids = {group: group.part_ids(self._document["_incarnation"]) for group in groups}
        found = dict(self._whole_parts)
        lacking = [part_id for each in ids.values() for part_id in each if part_id not in found]
        for start in range(0, len(lacking), _PARTS_IN_A_READ):
            batch = lacking[start : start + _PARTS_IN_A_READ]
            where = {"session": self._document["_id"], "_id": {"$in": batch}}
            parts = await self._connection.find("parts", where, fields)
            if len(parts) < len(batch):
                raise MissingPart
            found |= {part["_id"]: part for part in parts}
        return [(group, [found[part_id] for part_id in each]) for group, each in ids.items()]


def _runs_in(parts: Sequence[Document]) -> list[list[str]]:
    """Return each run of a group as its revision, its memory's hash, its last number and its messages."""
    text = "".join([part["messages"] for part in parts])
    return [line.split(" ", 3) for line in text.split("\n")] if text else []


def _rows_in(group: Group, parts: Sequence[Document], wanted: Container[int]) -> dict[int, str]:
    runs: dict[int, list[str]] = defaultdict(list)
    for revision, _, _, text in _runs_in(parts):
        runs[int(revision)].append(text)
    lines = "".join([part["records"] for part in parts]).split("\n")
    return {
        at: f'{line[:-1]},"messages":[{",".join(runs[at])}]}}' if at in runs else line
        for at, line in zip(range(group.first, group.last + 1), lines, strict=True)
        if at in wanted
    }
