"""Instruments for the MongoDB store's tests: a proxy that sees each command, and tiny limits for sealing."""

import asyncio
import struct
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

import bson

from picoflow_stores import _mongo_parts, _mongo_writing
from tests.servers import at_port

WRITES = ("insert", "update", "delete")
_OP_MSG = 2013


class Cut(Exception):
    """Raised by a `Wire`'s hook to drop the connection, and the message with it."""


@dataclass
class Command:
    name: str
    collection: str
    sent: bytes
    received: bytes = b""

    def __str__(self):
        return f"{self.name} {self.collection}"


class Wire:
    """A proxy on the test's event loop. `hook(moment, command)` is awaited "before" the server gets each read
    or write, and "after" it has answered but before the client hears of that.
    """

    def __init__(self, url):
        self._target, self._tasks = url, set()
        self.commands, self.hook = [], None

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.url = at_port(self._target, self._server.sockets[0].getsockname()[1])
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for task in (tasks := list(self._tasks)):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def during(self, work):
        """Return the commands that are sent while `work` is awaited."""
        self.commands = []
        self.result = await work
        return list(self.commands)

    def once(self, moment, name, action, *, skip=0):
        """Await `action()` at one moment of the next command with this name, such as "update sessions"."""

        async def hook(now, command):
            nonlocal skip
            if now == moment and (str(command) == name or (name == "write" and command.name in WRITES)):
                skip -= 1
                if skip < 0:
                    self.hook = None
                    await action()

        self.hook = hook

    async def _serve(self, from_client, to_client):
        target, waiting = urlsplit(self._target), {}
        from_server, to_server = await asyncio.open_connection(target.hostname, target.port)

        async def request(message):
            request_id, _, operation = struct.unpack_from("<iii", message, 4)
            if operation == _OP_MSG:
                (size,) = struct.unpack_from("<i", message, 21)
                name, collection = next(iter(bson.decode(message[21 : 21 + size]).items()))
                if name in ("find", "getMore", *WRITES):
                    self.commands.append(command := Command(name, collection, message))
                    waiting[request_id] = command
                    if self.hook:
                        await self.hook("before", command)

        async def reply(message):
            if command := waiting.pop(struct.unpack_from("<i", message, 8)[0], None):
                command.received = message
                if self.hook:
                    await self.hook("after", command)

        async def carry(source, look, sink):
            try:
                with suppress(Cut, OSError, asyncio.IncompleteReadError):
                    while True:
                        start = await source.readexactly(4)
                        message = start + await source.readexactly(struct.unpack("<i", start)[0] - 4)
                        await look(message)
                        sink.write(message)
            finally:
                to_client.close()
                to_server.close()

        for direction in (carry(from_client, request, to_server), carry(from_server, reply, to_client)):
            self._tasks.add(asyncio.ensure_future(direction))


def names(commands):
    return [str(command) for command in commands]


def shrink(monkeypatch, seal=3000, part=1500, shown=400):
    """Make a few small commits enough to seal, to span parts, and to overflow the copy of a window."""
    monkeypatch.setattr(_mongo_writing, "SEAL_BYTES", seal)
    monkeypatch.setattr(_mongo_writing, "_MOST_SHOWN_BYTES", shown)
    monkeypatch.setattr(_mongo_parts, "_CHARACTERS_IN_A_PART", part)


def unlisted_parts(database):
    """Return the ids of the parts that no session refers to."""
    listed = {
        each for document in database.sessions.find() for each in _mongo_parts.listed_part_ids(document)
    }
    return {part["_id"] for part in database.sessions_parts.find({}, {"_id": 1})} - listed


def largest_document(database):
    return max(
        len(bson.encode(each)) for name in ("sessions", "sessions_parts") for each in database[name].find()
    )
