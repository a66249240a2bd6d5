"""The commands that the MongoDB store sends. Each has a timeout, and is sent again while it is throttled.

They work on a collection from PyMongo's async client, Motor or mongomock-motor.
"""

import asyncio
import random
import re
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple, TypeVar

from picoflow.errors import InvalidInput, MissingExtra, SessionFull
from picoflow.exception_log import logger
from picoflow_stores._outages import grace_seconds, unavailable

try:
    import pymongo
    from bson.errors import InvalidBSON as InvalidBSON
    from pymongo import AsyncMongoClient, IndexModel, ReadPreference, WriteConcern
    from pymongo.errors import (
        ConfigurationError,
        DocumentTooLarge,
        DuplicateKeyError,
        OperationFailure,
        PyMongoError,
    )
    from pymongo.read_concern import ReadConcern
    from pymongo.uri_parser import split_options
except ImportError:
    raise MissingExtra("mongo") from None

T = TypeVar("T")
Document = dict[str, Any]
Place = Literal["sessions", "parts", "profiles"]
"""One of the store's three collections."""
Order = Sequence[tuple[str, int]]

_UNAUTHORIZED, _AUTHENTICATION_FAILED, _THROTTLED = 13, 18, 16500
_TOO_LARGE = (10334, 17419)


class Index(NamedTuple):
    """An index that the store asks for. `only` limits it to the documents that match."""

    name: str
    keys: Order
    only: Document | None = None


class Connection:
    """The store's three collections, which are connected to at first use on each event loop."""

    def __init__(self, source: Any, timeout: Callable[[], float]) -> None:
        self._source, self._timeout = source, timeout
        self._client: AsyncMongoClient[Any] | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self.collections: dict[Place, Any] = {}
        self._refusals: dict[str, int | None] = {}
        """For each index that was asked for, the code with which it was refused, or None if it was made."""
        if isinstance(source, str):
            _check_security_options(source)

    async def find_one(self, place: Place, where: Document, fields: Document | None) -> Document | None:
        found: Document | None = await self._run(place, lambda each: each.find_one(where, fields))
        return found

    async def find(
        self, place: Place, where: Document, fields: Document | None, order: Order = (), limit: int = 0
    ) -> list[Document]:
        async def read(collection: Any) -> list[Document]:
            cursor = collection.find(where, fields, sort=list(order) or None, limit=limit, batch_size=limit)
            return [found async for found in cursor]

        return await self._run(place, read)

    async def insert(self, place: Place, document: Document) -> bool:
        """Return False if there already is a document with its `_id`."""

        async def write(collection: Any) -> bool:
            try:
                await collection.insert_one(document)
            except DuplicateKeyError:
                return False
            return True

        return await self._run(place, write)

    async def update(self, where: Document, update: Document) -> bool:
        return bool((await self._run("sessions", lambda each: each.update_one(where, update))).matched_count)

    async def replace(self, where: Document, new: Document, place: Place = "sessions") -> bool:
        return bool((await self._run(place, lambda each: each.replace_one(where, new))).matched_count)

    async def delete_one(self, where: Document, place: Place = "sessions") -> bool:
        return bool((await self._run(place, lambda each: each.delete_one(where))).deleted_count)

    async def delete_many(self, place: Place, where: Document) -> int:
        return int((await self._run(place, lambda each: each.delete_many(where))).deleted_count)

    async def create_indexes(self, place: Place, indexes: Sequence[Index]) -> None:
        """Ask for each index once. Everything works without them, so a refusal is only logged."""
        if not (wanted := [index for index in indexes if index.name not in self._refusals]):
            return
        refusals: dict[str, int | None] = {index.name: None for index in wanted}
        # One command builds them all in one pass over the collection, but is refused as a whole.
        if await self._refusal_of(place, wanted):
            for index in wanted:
                if refusal := await self._refusal_of(place, [index]):
                    refusals[index.name] = refusal.code or 0
                    logger.warning(
                        "MongoDB refused to create the index picoflow_%s (error %s). If it is missing, "
                        "searches will be slow: list the sessions once as a user who may run createIndexes.",
                        index.name,
                        refusal.code,
                    )
        self._refusals |= refusals

    def is_unsupported(self, index: Index) -> bool:
        """Return whether the server refused an index for another reason than the user's rights."""
        return self._refusals.get(index.name) not in (None, _UNAUTHORIZED)

    def doubt_indexes(self) -> None:
        """Have the indexes that were made asked for again, in case somebody has dropped one."""
        self._refusals = {name: code for name, code in self._refusals.items() if code is not None}

    async def close(self) -> None:
        """Close the client if it was made here. A later command connects again."""
        client, self._client, self.collections, self._refusals = self._client, None, {}, {}
        if client and self._loop is asyncio.get_running_loop():
            # The client tells the server that it is leaving, which is not worth a long wait.
            with suppress(TimeoutError), pymongo.timeout(grace := grace_seconds(self._timeout())):
                async with asyncio.timeout(self._timeout() + grace):
                    await client.close()

    async def _refusal_of(self, place: Place, indexes: Sequence[Index]) -> OperationFailure | None:
        models = [
            IndexModel(
                list(keys), name=f"picoflow_{name}", **({"partialFilterExpression": only} if only else {})
            )
            for name, keys, only in indexes
        ]

        async def create(collection: Any) -> OperationFailure | None:
            try:
                await collection.create_indexes(models)
            except OperationFailure as error:
                if error.timeout or error.code in (_THROTTLED, _AUTHENTICATION_FAILED):
                    raise
                return error
            return None

        return await self._run(place, create)

    async def _run(self, place: Place, command: Callable[[Any], Awaitable[T]]) -> T:
        """Call `command` with a collection, and again while the server throttles it and there is time."""
        if not self.collections or self._loop is not asyncio.get_running_loop():
            self._loop, self.collections = asyncio.get_running_loop(), self._connect()
        collection, timeout = self.collections[place], self._timeout()
        deadline, pause = time.monotonic() + timeout, 0.01
        try:
            # PyMongo's timeout is sent to the server too, so that it drops a write whose caller has left.
            async with asyncio.timeout(timeout + grace_seconds(timeout)):
                with pymongo.timeout(timeout):
                    while True:
                        try:
                            return await command(collection)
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
        except (PyMongoError, DocumentTooLarge, TimeoutError) as error:
            if isinstance(error, DocumentTooLarge) or getattr(error, "code", None) in _TOO_LARGE:
                raise SessionFull(
                    "The session does not fit in a MongoDB document. Its state, context and open actions "
                    "must stay under 15 MB together, and so must the whole of a session in format 1."
                ) from None
            failure, advice = error, ""
        url = self._source if isinstance(self._source, str) else "://the given client's host"
        raise unavailable("MongoDB", url, failure, advice)

    def _connect(self) -> dict[Place, Any]:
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
        options: Document = {
            "write_concern": WriteConcern("majority", j=True),
            "read_preference": ReadPreference.PRIMARY,
            "read_concern": ReadConcern("majority"),
        }
        return {
            "sessions": database.get_collection(name, **options),
            "parts": database.get_collection(f"{name}_parts", **options),
            "profiles": database.get_collection(f"{name}_profiles", **options),
        }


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
