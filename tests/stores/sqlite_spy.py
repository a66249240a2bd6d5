"""Watches the connections of SQLite stores, and can hold one up as a stuck disk would."""

import asyncio
import sqlite3
import struct
import threading
from contextlib import asynccontextmanager
from pathlib import Path

from picoflow_stores import sqlite


class SQLiteSpy:
    def __init__(self, monkeypatch):
        self.steps, self.statements, self.closings = 0, [], []
        self._stuck, self._freed = threading.Event(), threading.Event()
        spy, connect = self, sqlite._connect

        class Watched:
            def __init__(self, path):
                self._connection = connect(path)
                self._connection.create_function("stall", 0, spy._stall)
                self._connection.set_progress_handler(spy._step, 1)

            def execute(self, statement, values):
                spy.statements.append(statement)
                return self._connection.execute(statement, values)

            def close(self):
                spy.closings.append("began")
                threading.Event().wait(0.02)  # Long enough for another thread to begin too, if it may.
                self._connection.close()
                spy.closings.append("ended")

        monkeypatch.setattr(sqlite, "_connect", Watched)

    def _step(self):
        self.steps += 1

    def _stall(self):
        self._stuck.set()
        self._freed.wait(30)

    @asynccontextmanager
    async def stuck(self, store):
        """The store's writer does nothing until the block ends, and then all that was sent in it."""
        stalled = asyncio.ensure_future(store._execute("writer", "SELECT stall()", ()))
        await asyncio.to_thread(self._stuck.wait, 30)
        try:
            yield
            await asyncio.sleep(0)  # Tasks that were made in the block send their statements.
        finally:
            self._freed.set()
            await asyncio.gather(stalled, return_exceptions=True)


def logged(store):
    """Return how many transactions, each of which is a sync, and how many bytes the write-ahead log has."""
    log = Path(f"{store.path}-wal").read_bytes()
    frame = 24 + struct.unpack_from(">I", log, 8)[0]
    return sum(any(log[start + 4 : start + 8]) for start in range(32, len(log), frame)), len(log)


def run_script(path, script):
    connection = sqlite3.connect(path, isolation_level=None)
    try:
        connection.executescript(script)
    finally:
        connection.close()
