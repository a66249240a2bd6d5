"""Profiles in MongoDB: one small document each, in a collection of their own."""

from typing import Any

from picoflow.store import Change, Query, Version
from picoflow_stores._columns import micros
from picoflow_stores._mongo_connection import Connection, Index
from picoflow_stores._mongo_orphans import remove_orphans_of_owner
from picoflow_stores._mongo_search import place
from picoflow_stores._mongo_writing import at_version
from picoflow_stores._profiles import change_of, row_of, values_of

_FIELDS = ("_id", "revision", "commit_id", "updated_at", "head")
_NEWEST_FIRST = Index("profile_updated", [("_updated", -1)])


class MongoProfiles:
    """It has the methods of `MemoryProfiles`."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def load(self, profile_id: str) -> Change | None:
        found = await self._connection.find_one("profiles", {"_id": profile_id}, {"head": 1})
        return change_of(found.get("head")) if found else None

    async def save(self, change: Change, expected: Version | None) -> bool:
        head = change.head
        document = dict(zip(_FIELDS, values_of(change), strict=True))
        document["_updated"] = place(micros(head.updated_at), head.id)
        if expected is None:
            return await self._connection.insert("profiles", document)
        return await self._connection.replace(at_version(head.id, expected), document, "profiles")

    async def delete(self, profile_id: str, expected: Version | None) -> bool:
        if expected:
            return await self._connection.delete_one(at_version(profile_id, expected), "profiles")
        # The owner is being forgotten, and no search finds what is left of a session whose document is gone.
        await remove_orphans_of_owner(self._connection, profile_id)
        return await self._connection.delete_one({"_id": profile_id}, "profiles")

    async def rows(self, query: Query) -> list[list[Any]]:
        await self._connection.create_indexes("profiles", [_NEWEST_FIRST])
        where = {"_updated": {"$lt": place(micros(query.after[0]), query.after[1])}} if query.after else {}
        fields = dict.fromkeys(_FIELDS[:-1], 1)
        found = await self._connection.find("profiles", where, fields, _NEWEST_FIRST.keys, query.limit)
        return [row_of(*map(document.get, _FIELDS[:-1])) for document in found]
