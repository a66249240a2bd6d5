"""A store in MongoDB: one document for each session, changed by one conditional update."""

import asyncio
import random
import re
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from pydantic_core import to_json

from picoflow.document import mongo_format
from picoflow.document.change import check_version
from picoflow.document.head import Head
from picoflow.document.journal import CommitRecords
from picoflow.errors import InvalidDocument, InvalidInput, MissingExtra
from picoflow.exception_log import logger
from picoflow.store import Change, Query, Summary, Version
from picoflow_stores._columns import COLUMNS, columns_of, micros
from picoflow_stores._outages import grace_seconds, unavailable
from picoflow_stores._pages import PageReader
from picoflow_stores._queries import conditions

try:
    import pymongo
    from bson.errors import InvalidBSON
    from pymongo import AsyncMongoClient, ReadPreference, WriteConcern
    from pymongo.errors import ConfigurationError, DuplicateKeyError, OperationFailure, PyMongoError
    from pymongo.read_concern import ReadConcern
    from pymongo.uri_parser import split_options
except ImportError:
    raise MissingExtra("mongo") from None

__all__ = ["MongoStore"]

T = TypeVar("T")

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
_MAX_SLICE = 2**31 - 1
_ANY_NUMBER = {"$gte": -(2**63)}
_MAX_FOREIGN_REPORTED = 100
"""How many documents that are not sessions a search reports."""
_BAD_VALUE, _AUTHENTICATION_FAILED, _THROTTLED = 2, 18, 16500


class MongoStore:
    """A `Store` in MongoDB, with one document for each session.

    Writes are journalled by a majority, and reads go to the primary. Indexes are created at first use.

    Args:
        source: A URL, or a collection from PyMongo's async client, Motor or mongomock-motor. With a URL, the
            collection is "sessions", and the database defaults to "picoflow".
        timeout: How many seconds an operation may take before it raises `StoreUnavailable`.

    Raises:
        InvalidInput: The URL has a TLS or an authentication option that the driver cannot read.
    """

    def __init__(self, source: Any, *, timeout: float = 10) -> None:
        self._source, self._timeout = source, timeout
        self._client: AsyncMongoClient[Any] | None = None
        self._collection: Any = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._indexes: dict[str, bool] = {}
        """For each index that was asked for, whether the server made it."""
        self._pages = PageReader()
        if isinstance(source, str):
            _check_security_options(source)

    async def load(self, session_id: str, *, after: Version | None = None) -> Change | None:
        """Return the session's head and its commits since `after`, or None. See `Store.load`."""
        try:
            found, since = await self._run(partial(_find, session_id, after))
        except InvalidBSON:
            raise InvalidDocument(
                f'Stored session "{session_id}" is damaged: it is not valid BSON.'
            ) from None
        if found is None or isinstance(found, Change):
            return found
        return await _to_change(session_id, found, since=since)

    async def save(self, change: Change, *, expected: Version | None) -> bool:
        """Write `change` if the session is at `expected`, and say whether it was. See `Store.save`."""
        head = mongo_format.pack(Head, change.head.model_dump(mode="json"))
        head["_search"] = columns_of(change.head)
        windows = head.pop("memories")
        appended: dict[str, list[Any]] = defaultdict(list)
        for index, commit in enumerate(change.commits):
            records = mongo_format.pack(CommitRecords, commit.model_dump(mode="json", exclude_defaults=True))
            for message in records.pop("messages", ()):
                appended[f"memories.{message.get('memory', 'main')}.messages"].append(message)
            for name, items in records.items():
                appended[name] += items
            if index % 50 == 49:
                await asyncio.sleep(0)
        if expected is None:
            memories = {n: w | {"messages": appended[f"memories.{n}.messages"]} for n, w in windows.items()}
            lists = {name: appended[name] for name in _LISTS}
            document = {"_id": change.head.id, **head, "memories": memories, **lists}
            return await self._run(partial(_insert, document), indexed=True)
        head |= {f"memories.{name}.{key}": value for name, w in windows.items() for key, value in w.items()}
        update = {"$set": head, "$push": {path: {"$each": items} for path, items in appended.items()}}
        at = _session_filter(change.head.id, expected)
        return bool((await self._run(lambda collection: collection.update_one(at, update))).matched_count)

    async def delete(self, session_id: str, *, expected: Version | None = None) -> bool:
        """Remove the session, and say whether it was removed. See `Store.delete`."""
        at = _session_filter(session_id, expected)
        return bool((await self._run(lambda collection: collection.delete_one(at))).deleted_count)

    async def search(self, query: Query) -> Sequence[Summary]:
        """Return one page of the sessions that match `query`. See `Store.search`."""

        async def read(collection: Any) -> Sequence[Summary]:
            page = await self._pages.read(query, partial(self._rows, collection))
            if not conditions(query) and not query.after:
                others = {"_search.updated_at": {"$not": _ANY_NUMBER}}
                async for found in collection.find(others, {"_id": 1}, limit=_MAX_FOREIGN_REPORTED):
                    self._pages.leave_out(
                        page, found["_id"], "it is damaged, or is another program's document"
                    )
            return page

        return await self._run(read, indexed=True)

    async def close(self) -> None:
        """Close the client if this store made it. A later call connects again."""
        client, self._client, self._collection, self._indexes = self._client, None, None, {}
        if client and self._loop is asyncio.get_running_loop():
            # The client tells the server that it is leaving, which is not worth a long wait.
            with suppress(TimeoutError), pymongo.timeout(grace := grace_seconds(self._timeout)):
                async with asyncio.timeout(self._timeout + grace):
                    await client.close()

    async def _rows(self, collection: Any, query: Query) -> list[list[Any]]:
        cursor = collection.find(_search_filter(query), {"_search": 1}, sort=_ORDER, limit=query.limit)
        # Left alone, the planner may walk every session to find the few that are due.
        if hinted := query.due_by and self._indexes.get("by_due"):
            cursor = cursor.hint("picoflow_by_due")
        try:
            return [_row(found) async for found in cursor]
        except OperationFailure as error:
            if not hinted or error.code != _BAD_VALUE:
                raise
        self._indexes.clear()  # Somebody has dropped the index, so the next search makes it again.
        return await self._rows(collection, query)

    async def _run(self, operation: Callable[[Any], Awaitable[T]], *, indexed: bool = False) -> T:
        """Call `operation` with the collection, and again while the server throttles it and there is time."""
        if self._collection is None or self._loop is not asyncio.get_running_loop():
            self._loop, self._collection = asyncio.get_running_loop(), self._connect()
        collection, deadline, pause = self._collection, time.monotonic() + self._timeout, 0.01
        try:
            # PyMongo's timeout is sent to the server too, so that it drops a write whose caller has left.
            async with asyncio.timeout(self._timeout + grace_seconds(self._timeout)):
                with pymongo.timeout(self._timeout):
                    while True:
                        try:
                            if indexed:
                                await self._create_indexes(collection)
                            return await operation(collection)
                        except OperationFailure as error:
                            if error.code != _THROTTLED:
                                raise
                            asked = re.search(r"RetryAfterMs=(\d+)", str(error))
                        pause = min(pause * 2, 0.5)
                        wait = (int(asked[1]) / 1000 if asked else 0) + random.uniform(pause / 2, pause)
                        if time.monotonic() + wait >= deadline:
                            break
                        await asyncio.sleep(wait)
            failure: Exception = TimeoutError()
            advice = f"It is throttling requests (error {_THROTTLED})."
        except (PyMongoError, TimeoutError) as error:
            failure, advice = error, ""
        url = self._source if isinstance(self._source, str) else "://the given client's host"
        raise unavailable("MongoDB", url, failure, advice)

    async def _create_indexes(self, collection: Any) -> None:
        """Ask for each index once. Everything works without them, so a refusal is only logged."""
        for name, (keys, only) in _INDEXES.items():
            if name in self._indexes:
                continue
            try:
                options = {"partialFilterExpression": only} if only else {}
                await collection.create_index(keys, name=f"picoflow_{name}", **options)
                self._indexes[name] = True
            except OperationFailure as error:
                if error.timeout or error.code in (_THROTTLED, _AUTHENTICATION_FAILED):
                    raise
                self._indexes[name] = False
                logger.warning(
                    "MongoDB refused to create the index picoflow_%s (error %s). If it is missing, searches "
                    "will be slow: list the sessions once as a user who may run createIndexes.",
                    name,
                    error.code,
                )

    def _connect(self) -> Any:
        if isinstance(self._source, str):
            try:
                # By default, one date that Python cannot hold would fail every search that finds it.
                self._client = AsyncMongoClient(self._source, datetime_conversion="DATETIME_AUTO")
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


def _check_security_options(url: str) -> None:
    """PyMongo only warns of an option that it cannot read, and would then connect without it."""
    for option in re.split("[&;]", url.partition("?")[2]):
        if name := re.match(r"(tls|ssl|auth)\w*", option, re.IGNORECASE):
            try:
                split_options(option)
            except (PyMongoError, ValueError, TypeError, OSError):
                raise InvalidInput(
                    f'The MongoDB driver cannot honour "{name[0]}" as it is written. Correct it in the URL.'
                ) from None


async def _find(
    session_id: str, after: Version | None, collection: Any
) -> tuple[Change | dict[str, Any] | None, int]:
    """Return the document, and the revision after which its lists start.

    In place of the document there is None if it is absent, or an empty `Change` if nothing follows `after`.
    """
    if after:
        found = await collection.find_one({"_id": session_id}, {"commit_id": 1})
        if found is None:
            return None, 0
        if after.head and found.get("commit_id") == after.commit_id:
            return Change(after.head, []), 0
        # The known revision's own entry comes too, to show that this is the same history.
        skips = {**after.lengths, "journal": after.revision - 1}
        tails = {path: {"$slice": [skip, _MAX_SLICE]} for path, skip in skips.items()}
        match found := await collection.find_one({"_id": session_id}, {"_search": 0, **tails}):
            case {"journal": [{"commit_id": after.commit_id}, *_]}:
                return found, after.revision
    return await collection.find_one({"_id": session_id}), 0


async def _insert(document: dict[str, Any], collection: Any) -> bool:
    try:
        await collection.insert_one(document)
    except DuplicateKeyError:
        return False
    return True


def _row(document: dict[str, Any]) -> list[Any]:
    """Return a search result in the order of `COLUMNS`. Its id is `_id`, by which pages are ordered."""
    columns = document["_search"] if isinstance(document.get("_search"), dict) else {}
    return [document["_id"], *(columns.get(name) for name in COLUMNS[1:])]


def _search_filter(query: Query) -> dict[str, Any]:
    parts: list[dict[str, Any]] = [
        {f"_search.{name}": {_OPERATORS[op]: value}} for name, op, value in conditions(query)
    ]
    if query.due_by:
        parts.append({"_search.due_at": {"$gt": 0}})
    if query.after:
        time, last = micros(query.after[0]), query.after[1]
        parts.append({"_search.updated_at": {"$lte": time}})
        parts.append({"$or": [{"_search.updated_at": {"$lt": time}}, {"_id": {"$lt": last}}]})
    # With no filter, a search would read all the documents of any program that shares the collection.
    return {"$and": parts} if parts else {"_search.updated_at": _ANY_NUMBER}


def _session_filter(session_id: str, version: Version | None) -> dict[str, Any]:
    return {
        "_id": session_id,
        **({"revision": version.revision, "commit_id": version.commit_id} if version else {}),
    }


async def _to_change(session_id: str, document: dict[str, Any], *, since: int) -> Change:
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
            rows.append(to_json(mongo_format.unpack(CommitRecords, commits[revision])).decode())
            if revision % 50 == 0:
                await asyncio.sleep(0)
        head = to_json(mongo_format.unpack(Head, document)).decode()
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise InvalidDocument(f'Stored session "{session_id}" is damaged: {type(error).__name__}.') from None
    return Change.from_json(head, rows)
