"""How the corpus was written. It is kept as the pattern for the next format's.

python -m tests.release.corpus_2.record FOLDER, with mongod and initdb on PATH.
"""

import asyncio
import sys
import tempfile
from pathlib import Path

from picoflow import Engine, Session
from picoflow.store import open_store
from picoflow_stores.memory import MemoryStore
from tests import servers
from tests.kit import Clock
from tests.release import dumps, stored_fields
from tests.release.corpus_2.app import FLOWS
from tests.release.corpus_2.stories import STORIES


class Recording:
    """The store that one story runs on. It repeats each save on the databases, until a crash.

    So each database holds what its own store wrote, commit by commit, and all hold the same session. The
    engine does not notice a crash, and goes on in memory, where nothing is kept.
    """

    def __init__(self, story, databases):
        self._databases, self.clock = databases, Clock()
        self._fatal_kind, self._spared, self._crashed = None, 0, False
        self.story = story(None)

    def crash_before(self, kind, *, after=0):
        """Lose every commit from the next of this kind on, or from a later one if `after` is given."""
        self._fatal_kind, self._spared = kind, after

    async def restart(self):
        """Give the story a new engine, which has only what the databases have."""
        await self.stop()
        self._memory, self._fatal_kind, self._crashed = MemoryStore(), None, False
        if stored := await self._databases[0].load(self.story.id):
            await self._memory.save(stored, expected=None)
        self.story.engine = Engine(FLOWS, store=self, clock=self.clock, deps=[])

    async def stop(self):
        if self.story.engine:
            await self.story.engine.close()

    async def save(self, change, *, expected):
        if not await self._memory.save(change, expected=expected):
            return False
        if change.commits[-1].journal[0].kind == self._fatal_kind:
            self._crashed, self._spared = self._spared <= 0, self._spared - 1
        for database in () if self._crashed else self._databases:
            assert await database.save(change, expected=expected)
        return True

    def __getattr__(self, name):
        return getattr(self._memory, name)


async def record(folder, urls):
    # The databases begin as the first release left them, so their tables are upgraded as a user's will be.
    databases = [open_store(await dumps.RESTORE[kind](1, url)) for kind, url in urls.items()]
    for database in databases:
        for unneeded in ("running", "unknown", "cancelled"):
            await database.delete(unneeded)
    folder.mkdir()
    for story in STORIES:
        recording = Recording(story, databases)
        await recording.restart()
        await recording.story.record(recording)
        await recording.stop()
        dumps.write_export(folder, Session.from_change(await databases[0].load(recording.story.id)))
    for database in databases:
        await database.close()
    await dumps.write_databases(folder, urls)
    (folder / "fields.txt").write_text("".join(f"{line}\n" for line in sorted(stored_fields.lines())))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, servers.mongod() as mongo, servers.postgres() as postgres:
        urls = {
            "sqlite": f"sqlite:///{scratch}/sessions.db",
            "mongo": f"{mongo}/corpus",
            "postgres": postgres,
        }
        asyncio.run(record(Path(sys.argv[1]), urls))
