"""Removing *orphans*: the parts that no session's document refers to, or ever will.

They are left by a writer that lost its revision check or crashed, by a delete that was interrupted, and by a
delete of the first release. Age alone never makes a part an orphan, because its writer may only be slow.
"""

import secrets
import time
from collections import defaultdict
from collections.abc import Sequence

from picoflow.document.head import Head
from picoflow.errors import StoreUnavailable
from picoflow.exception_log import logger
from picoflow.search import profile_id
from picoflow_stores._mongo_connection import Connection, Document
from picoflow_stores._mongo_parts import listed_part_ids

ABANDONED_SECONDS = 3600.0
"""How old a reservation, or a part that has no session, must be before a sweep removes it."""

_ORIGIN = dict.fromkeys(("session", "incarnation", "base_revision", "base_commit_id", "written_at"), 1)
_STANDING = dict.fromkeys(("revision", "commit_id", "_incarnation", "_parts"), 1)
_PARTS_IN_A_STEP = 200


def reservation_mark(seconds: float | None = None) -> Document:
    """Return the fields by which a sweep finds a reservation in the index of tags, and tells its age."""
    return {"_tags": ["reserved"], "_tagged": f"{time.time() if seconds is None else seconds:020.6f}"}


async def remove_orphans_of(connection: Connection, session_id: str) -> None:
    """Remove a session's orphans, after its document was deleted. A namesake's parts are spared."""
    parts = await connection.find("parts", {"session": session_id}, _ORIGIN)
    await remove_orphans(connection, parts, headless_before=float("inf"))


def owner_mark(head: Head) -> Document:
    """Return the field by which an owner's parts and reservations are found without their sessions."""
    return {} if head.owner is None else {"_profile": profile_id(head.owner, head.tenant)}


async def remove_orphans_of_owner(connection: Connection, profile: str) -> None:
    """Remove the reservations and the orphans of the owner whose profile has this id."""
    await connection.delete_many("sessions", {"_tags": "reserved", "revision": 0, "_profile": profile})
    parts = await connection.find("parts", {"_profile": profile}, _ORIGIN)
    await remove_orphans(connection, parts, headless_before=float("inf"))


async def remove_orphans(connection: Connection, parts: Sequence[Document], *, headless_before: float) -> int:
    """Remove those of the parts that are orphans, and return how many.

    The sessions are read after the parts were, so each is seen at least as late as its parts' writers saw it.
    A part that has no session is removed only if it was written before the time `headless_before`.
    """
    by_session: dict[str, list[Document]] = defaultdict(list)
    for part in parts:
        if part.keys() >= _ORIGIN.keys():  # Anything else is not ours to remove.
            by_session[part["session"]].append(part)
    if not by_session:
        return 0
    found = await connection.find("sessions", {"_id": {"$in": list(by_session)}}, _STANDING)
    documents, removed = {document["_id"]: document for document in found}, 0
    for session_id, own in by_session.items():
        try:
            orphans = _orphans_among(own, documents.get(session_id), headless_before)
        except (LookupError, TypeError, AttributeError, ValueError):
            continue  # The session is damaged, and whoever repairs it needs its parts.
        if orphans:
            removed += await connection.delete_many("parts", {"session": session_id, "_id": {"$in": orphans}})
    return removed


def _orphans_among(parts: Sequence[Document], document: Document | None, headless_before: float) -> list[str]:
    listed = listed_part_ids(document) if document else set()

    def is_orphan(part: Document) -> bool:
        if document and "_incarnation" in document:
            if document["_incarnation"] != part["incarnation"]:
                return True
            return document["revision"] > part["base_revision"] and part["_id"] not in listed
        # A session in format 1 has no incarnation. Its only parts are those of an upgrade that is under way.
        if document and document["commit_id"] == part["base_commit_id"]:
            return False
        has_passed = document is not None and document["revision"] > part["base_revision"]
        return has_passed or bool(part["written_at"] < headless_before)

    return [part["_id"] for part in parts if is_orphan(part)]


class Sweeper:
    """Walks through all the parts, a few at a time, and removes the orphans."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        # Ids begin with a random incarnation. So processes that live briefly still visit every part in time.
        self._place = secrets.token_hex(12)

    async def sweep(self, older_than: float) -> int:
        """Visit every part, and return how many were removed."""
        before = time.time() - older_than
        await self._remove_reservations(before)
        place, total = await self._visit("", before)
        while place:
            place, removed = await self._visit(place, before)
            total += removed
        return total

    async def step(self) -> None:
        """Visit the next few parts. A failure is logged, and not raised."""
        before = time.time() - ABANDONED_SECONDS
        try:
            await self._remove_reservations(before)
            self._place, _ = await self._visit(self._place, before)
        except StoreUnavailable as error:
            logger.warning("Parts that no session refers to could not be removed. %s", error)

    async def _remove_reservations(self, before: float) -> None:
        """Their creators, if they are only slow, then lose their revision checks."""
        old = {"_tags": "reserved", "_tagged": {"$lt": reservation_mark(before)["_tagged"]}, "revision": 0}
        await self._connection.delete_many("sessions", old)

    async def _visit(self, place: str, before: float) -> tuple[str, int]:
        """Return where the next step starts, which is "" after the last part, and how many were removed."""
        where = {"_id": {"$gt": place}}
        parts = await self._connection.find("parts", where, _ORIGIN, [("_id", 1)], _PARTS_IN_A_STEP)
        removed = await remove_orphans(self._connection, parts, headless_before=before)
        return parts[-1]["_id"] if len(parts) == _PARTS_IN_A_STEP else "", removed
