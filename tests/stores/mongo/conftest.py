import pytest

from picoflow_stores.mongo import MongoStore
from tests.stores.mongo.kit import Wire


@pytest.fixture
def database(mongo_url, _mongo_database):
    """The MongoDB database at `mongo_url`, through a client of its own."""
    return _mongo_database[1]


@pytest.fixture
async def wire(mongo_url, sessions_in_use):
    """A proxy before MongoDB. Ask for it before `engines`, so that it outlives them."""
    async with Wire(mongo_url) as wire:
        yield wire
        wire.hook = None
        await sessions_in_use.check()


@pytest.fixture
async def direct(mongo_url):
    """A MongoDB store that does not go through `wire`."""
    yield (store := MongoStore(mongo_url))
    await store.close()


@pytest.fixture
async def wired(wire):
    """A MongoDB store that goes through `wire`."""
    yield (store := MongoStore(wire.url))
    await store.close()
