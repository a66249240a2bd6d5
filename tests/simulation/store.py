"""The memory store, behind connections that are slow, fail, and lose acknowledgements."""

from picoflow.errors import StoreUnavailable
from picoflow.store import StoreTimeout
from picoflow_stores.memory import MemoryStore
from tests.simulation.call import CALL
from tests.simulation.network import round_trip

_TIMEOUT = 1.5


def at_once(work):
    """Run one of the memory store's methods in a single step, so that it is atomic."""
    try:
        while True:
            work.send(None)
    except StopIteration as end:
        return end.value


class Database:
    """It tells the ledger of every write at the moment when it lands."""

    def __init__(self, world):
        self._world, self.store = world, MemoryStore()
        self._down_until = {}  # by process, or None for all of them

    def go_down(self, seconds, process):
        self._down_until[process] = self._world.loop.now + seconds

    def ask(self, process, handle, *, writes=False):
        world, loop, chance = self._world, self._world.loop, self._world.random.random
        there, back = chance() * world.latency, chance() * world.latency
        if loop.now < max(self._down_until.get(None, 0), self._down_until.get(process, 0)):
            world.note_fault("request refused in an outage")
            if chance() < 0.3:
                return round_trip(loop, lambda: StoreTimeout("It timed out."), _TIMEOUT, 0)
            return round_trip(loop, lambda: StoreUnavailable("It is down."), there, back)
        if writes and world.strikes("lost acknowledgement from the store", 0.02):
            return round_trip(loop, handle, there, back, error=StoreUnavailable("The connection broke."))
        if writes and world.strikes("write that lands after its error", 0.01):
            error = world.random.choice([StoreTimeout, StoreUnavailable])("There was no answer.")
            return round_trip(loop, handle, chance() * 3, 0, error=error, error_after=there)
        if world.strikes("slow store", 0.01):
            there, back = chance() ** 2, chance() ** 2
        return round_trip(loop, handle, there, back)

    def read(self, process, session_id, read):
        call = CALL.get()

        def handle():
            self._world.ledger.note_read(session_id, call)
            return at_once(read())

        return self.ask(process, handle)

    def save(self, process, change, expected):
        call = CALL.get()

        def handle():
            if saved := at_once(self.store.save(change, expected=expected)):
                self._world.ledger.note_save(change, process, call)
            else:
                self._world.reach("lost revision check")
            return saved

        return self.ask(process, handle, writes=True)

    def delete(self, process, session_id, expected):
        call = CALL.get()

        def handle():
            if deleted := at_once(self.store.delete(session_id, expected=expected)):
                self._world.ledger.note_delete(session_id, call)
            return deleted

        return self.ask(process, handle, writes=True)


class Connection:
    """One process's way to the database, with only the five methods that every store has."""

    def __init__(self, database, process):
        self._database, self._store, self._process = database, database.store, process

    def _search(self, method, query):
        return self._database.ask(self._process, lambda: at_once(method(query)))

    async def load(self, session_id, *, after=None):
        return await self._database.read(
            self._process, session_id, lambda: self._store.load(session_id, after=after)
        )

    async def save(self, change, *, expected):
        return await self._database.save(self._process, change, expected)

    async def delete(self, session_id, *, expected=None):
        return await self._database.delete(self._process, session_id, expected)

    async def search(self, query):
        return await self._search(self._store.search, query)

    async def close(self):
        pass


class IndexedConnection(Connection):
    async def load_excerpt(self, session_id, selection):
        return await self._database.read(
            self._process, session_id, lambda: self._store.load_excerpt(session_id, selection)
        )

    async def search_due(self, query):
        return await self._search(self._store.search_due, query)

    async def search_approvals(self, query):
        return await self._search(self._store.search_approvals, query)
