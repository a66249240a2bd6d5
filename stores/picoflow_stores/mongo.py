"""A store in MongoDB: one document for each session, changed by one conditional update."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from pydantic_core import to_json

from picoflow.document import native
from picoflow.document.change import check_version
from picoflow.document.head import Head
from picoflow.document.records import Records
from picoflow.errors import InvalidDocument, InvalidInput, MissingExtra
from picoflow.store import Change, Query, Summary, Version
from picoflow_stores._shared import COLUMNS, columns_of, conditions, micros, summary_of, unavailable

try:
    from pymongo import AsyncMongoClient, ReadPreference, WriteConcern
    from pymongo.errors import ConfigurationError, DuplicateKeyError, PyMongoError
    from pymongo.read_concern import ReadConcern
except ImportError:
    raise MissingExtra("mongo") from None

__all__ = ["MongoStore"]

_OPERATORS = {"=": "$eq", "<": "$lt", ">": "$gt", "<=": "$lte"}
_ORDER = [("_search.updated_at", -1), ("_id", -1)]
_INDEXES: dict[str, tuple[list[tuple[str, int]], dict[str, Any] | None]] = {
    "by_updated": ([*_ORDER, ("_search.status", 1), ("_search.flow", 1), ("_search.tenant", 1)], None),
    "by_owner": ([("_search.owner", 1)], None),
    "by_due": ([("_search.due_at", 1)], {"_search.due_at": {"$gt": 0}}),
    "by_pending": ([*_ORDER, ("_search.pending", 1)], {"_search.pending": {"$gt": 0}}),
    "by_errors": ([*_ORDER, ("_search.errors", 1)], {"_search.errors": {"$gt": 0}}),
}
_LISTS = ("journal", "sequence", "logs")
_MOST = 2**31 - 1


class MongoStore:
    """Takes a URL, or a collection from PyMongo's async client, Motor or mongomock-motor.

    A URL's database defaults to "picoflow", and its collection is "sessions". Writes are journalled by a
    majority and reads go to the primary. `timeout` bounds each operation, in seconds.
    """

    def __init__(self, source: Any, *, timeout: float = 10) -> None:
        self._source, self._timeout = source, timeout
        self._client: AsyncMongoClient[Any] | None = None
        self._collection: Any = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._indexed = False

    async def load(self, session_id: str, *, after: Version | None = None) -> Change | None:
        async with self._open() as collection:
            if after:
                found = await collection.find_one({"_id": session_id}, {"commit_id": 1})
                if found is None:
                    return None
                if after.head and found.get("commit_id") == after.commit_id:
                    return Change(after.head, [])
                # The known revision's own entry comes too, to show that this is the same history.
                skips = {**after.lengths, "journal": after.revision - 1}
                tails = {path: {"$slice": [skip, _MOST]} for path, skip in skips.items()}
                found = await collection.find_one({"_id": session_id}, {"_search": 0, **tails})
                if found and [entry["commit_id"] for entry in found["journal"][:1]] == [after.commit_id]:
                    return await _change(found, since=after.revision)
            found = await collection.find_one({"_id": session_id})
        return found and await _change(found, since=0)

    async def save(self, change: Change, *, expected: Version | None) -> bool:
        head = native.pack(Head, change.head.model_dump(mode="json"))
        head["_search"] = columns_of(change.head)
        windows = head.pop("memories")
        appended: dict[str, list[Any]] = defaultdict(list)
        for index, commit in enumerate(change.commits):
            records = native.pack(Records, commit.model_dump(mode="json", exclude_defaults=True))
            for message in records.pop("messages", ()):
                appended[f"memories.{message.get('memory', 'main')}.messages"].append(message)
            for name, items in records.items():
                appended[name] += items
            if index % 50 == 49:
                await asyncio.sleep(0)
        async with self._open() as collection:
            if expected is None:
                memories = {
                    n: w | {"messages": appended[f"memories.{n}.messages"]} for n, w in windows.items()
                }
                try:
                    lists = {name: appended[name] for name in _LISTS}
                    await collection.insert_one(
                        {"_id": change.head.id, **head, "memories": memories, **lists}
                    )
                except DuplicateKeyError:
                    return False
                return True
            head |= {
                f"memories.{name}.{key}": value for name, w in windows.items() for key, value in w.items()
            }
            update = {"$set": head, "$push": {path: {"$each": items} for path, items in appended.items()}}
            return bool((await collection.update_one(_at(change.head.id, expected), update)).matched_count)

    async def delete(self, session_id: str, *, expected: Version | None = None) -> bool:
        async with self._open() as collection:
            return bool((await collection.delete_one(_at(session_id, expected))).deleted_count)

    async def search(self, query: Query) -> Sequence[Summary]:
        async with self._open() as collection:
            cursor = collection.find(_filter(query), {"_search": 1}, sort=_ORDER, limit=query.limit)
            if query.due_by:  # left alone, the planner may walk every session to find the few that are due
                cursor = cursor.hint("picoflow_by_due")
            return [summary_of([found["_search"][name] for name in COLUMNS]) async for found in cursor]

    async def close(self) -> None:
        client, self._client, self._collection = self._client, None, None
        if client and self._loop is asyncio.get_running_loop():
            await client.close()

    @asynccontextmanager
    async def _open(self) -> AsyncIterator[Any]:
        if self._collection is None or self._loop is not asyncio.get_running_loop():
            self._loop, self._collection = asyncio.get_running_loop(), self._connect()
        collection = self._collection
        try:
            async with asyncio.timeout(self._timeout):
                if not self._indexed:
                    for name, (keys, only) in _INDEXES.items():
                        options = {"partialFilterExpression": only} if only else {}
                        await collection.create_index(keys, name=f"picoflow_{name}", **options)
                    self._indexed = True
                yield collection
        except (PyMongoError, TimeoutError) as error:
            url = self._source if isinstance(self._source, str) else "://the given client's host"
            raise unavailable("MongoDB", url, error) from None

    def _connect(self) -> Any:
        if isinstance(self._source, str):
            try:
                self._client = AsyncMongoClient(self._source, serverSelectionTimeoutMS=self._timeout * 500)
            except (ConfigurationError, ValueError) as error:
                raise InvalidInput(f"The MongoDB URL cannot be used ({type(error).__name__}).") from None
            database, name = self._client.get_default_database("picoflow"), "sessions"
        else:
            database, name = self._source.database, self._source.name
        # A majority read never shows a commit that a failover could take back, such as our own claim.
        return database.get_collection(
            name,
            write_concern=WriteConcern("majority", j=True),
            read_preference=ReadPreference.PRIMARY,
            read_concern=ReadConcern("majority"),
        )


def _filter(query: Query) -> dict[str, Any]:
    parts: list[dict[str, Any]] = [
        {f"_search.{name}": {_OPERATORS[op]: value}} for name, op, value in conditions(query)
    ]
    if query.due_by:
        parts.append({"_search.due_at": {"$gt": 0}})
    if query.after:
        time, last = micros(query.after[0]), query.after[1]
        parts.append({"_search.updated_at": {"$lte": time}})
        parts.append({"$or": [{"_search.updated_at": {"$lt": time}}, {"_id": {"$lt": last}}]})
    return {"$and": parts} if parts else {}


def _at(session_id: str, version: Version | None) -> dict[str, Any]:
    return {
        "_id": session_id,
        **({"revision": version.revision, "commit_id": version.commit_id} if version else {}),
    }


async def _change(document: dict[str, Any], *, since: int) -> Change:
    check_version(document)
    commits: dict[int, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    try:
        lists = {name: document.pop(name, ()) for name in _LISTS}
        messages = [
            message for memory in document["memories"].values() for message in memory.pop("messages", ())
        ]
        lists["messages"] = sorted(messages, key=lambda message: message.get("number", 0))
        for name, records in lists.items():
            for record in records:
                if record["revision"] > since:
                    commits[record["revision"]][name].append(record)
        rows = []
        for revision in sorted(commits):
            rows.append(to_json(native.unpack(Records, commits[revision])).decode())
            if revision % 50 == 0:
                await asyncio.sleep(0)
        head = to_json(native.unpack(Head, document)).decode()
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise InvalidDocument(
            f'Stored session "{document.get("id")}" is damaged: {type(error).__name__}.'
        ) from None
    return Change.from_json(head, rows)
