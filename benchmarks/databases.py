"""Empty databases on each kind of store, and a count of the bytes that are written to one."""

import shutil
import tempfile
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import asyncpg
import pymongo

from tests.servers import mongod, postgres

TITLES = {"memory": "memory", "sqlite": "SQLite", "mongodb": "MongoDB", "postgresql": "PostgreSQL"}
PROGRAMS = {"mongodb": "mongod", "postgresql": "initdb"}
_PROCESS_IO = Path("/proc/self/io")

Meter = Callable[[], Awaitable[int]]


def is_installed(store: str) -> bool:
    return store not in PROGRAMS or shutil.which(PROGRAMS[store]) is not None


class Server:
    """Where one kind of store keeps its databases: a running server, or a folder."""

    def __init__(self, store: str, address: str) -> None:
        self.store, self._address = store, address

    async def new_database(self) -> str:
        """Return the URL of an empty database."""
        name = f"bench_{uuid.uuid4().hex}"
        if self.store == "postgresql":
            await _execute(self._address, f"CREATE DATABASE {name}")
        return {"memory": "memory://", "sqlite": f"sqlite:///{self._address}/{name}.db"}.get(
            self.store, f"{self._address}/{name}"
        )

    async def settle(self, url: str) -> None:
        """Do now what PostgreSQL would do within a minute of a bulk load, so that it falls in no timing."""
        if self.store == "postgresql":
            await _execute(url, "VACUUM ANALYZE")

    @asynccontextmanager
    async def bytes_written(self) -> AsyncIterator[Meter | None]:
        """Yield a function that reads a running total, which is kept outside picoflow, or None if none is.

        For SQLite it is what this process writes to files, which only Linux reports. For PostgreSQL it is the
        write-ahead log, and for MongoDB it is all that the server receives.
        """

        async def to_files() -> int:
            return int(_PROCESS_IO.read_text().partition("wchar:")[2].split()[0])

        async def to_the_log() -> int:
            return int(await connection.fetchval("SELECT pg_current_wal_insert_lsn() - '0/0'"))

        async def received() -> int:
            return int((await client.admin.command("serverStatus"))["network"]["bytesIn"])

        if self.store == "postgresql":
            connection = await asyncpg.connect(self._address)
            try:
                yield to_the_log
            finally:
                await connection.close()
        elif self.store == "mongodb":
            async with pymongo.AsyncMongoClient[Any](self._address) as client:
                yield received
        else:
            yield to_files if self.store == "sqlite" and _PROCESS_IO.exists() else None


@contextmanager
def running(store: str) -> Iterator[Server]:
    places: dict[str, Callable[[], AbstractContextManager[str]]] = {
        "memory": lambda: nullcontext(""),
        "sqlite": tempfile.TemporaryDirectory,
        "mongodb": mongod,
        "postgresql": postgres,
    }
    with places[store]() as address:
        yield Server(store, address)


async def _execute(url: str, statement: str) -> None:
    connection = await asyncpg.connect(url)
    try:
        await connection.execute(statement)
    finally:
        await connection.close()
