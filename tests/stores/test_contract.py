import pytest
from mongomock_motor import AsyncMongoMockClient
from motor.motor_asyncio import AsyncIOMotorClient

from picoflow.testing import StoreContract
from picoflow_stores.memory import MemoryStore
from picoflow_stores.mongo import MongoStore


class TestBundledStores(StoreContract):
    @pytest.fixture
    def store(self, new_store):
        return new_store


class TestMongomock(StoreContract):
    @pytest.fixture
    def store(self):
        return MongoStore(AsyncMongoMockClient().test.sessions)


class TestMotor(StoreContract):
    @pytest.fixture
    def store(self, mongo_url):
        client = AsyncIOMotorClient(mongo_url)
        yield MongoStore(client.get_default_database().sessions)
        client.close()


def test_the_contract_fails_a_store_that_ignores_commit_ids():
    class Careless(MemoryStore):
        async def save(self, change, *, expected):
            stored = await self.load(change.head.id)
            if stored and expected and stored.head.revision == expected.revision:
                expected = type(expected)(expected.revision, stored.head.commit_id)
            return await super().save(change, expected=expected)

    with pytest.raises(AssertionError):
        StoreContract().test_a_late_writer_neither_revives_a_session_nor_appends_to_its_namesake(Careless())
