from dataclasses import replace

import pytest
from mongomock_motor import AsyncMongoMockClient
from motor.motor_asyncio import AsyncIOMotorClient

from picoflow.testing import StoreContract
from picoflow_stores.memory import MemoryStore
from picoflow_stores.mongo import MongoStore
from tests.stores.dict_store import DictStore


class TestBundledStores(StoreContract):
    @pytest.fixture
    def store(self, new_store):
        return new_store


class TestMongomock(StoreContract):
    @pytest.fixture
    def store(self):
        return MongoStore(AsyncMongoMockClient().test.sessions)


class TestFiveMethods(StoreContract):
    @pytest.fixture
    def store(self):
        return DictStore()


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


def test_the_contract_fails_a_store_whose_excerpts_take_any_commit_id_for_the_known_one():
    class Careless(MemoryStore):
        async def load_excerpt(self, session_id, selection):
            excerpt = await super().load_excerpt(session_id, selection)
            return excerpt and replace(excerpt, continues=selection.known is not None)

    with pytest.raises(AssertionError):
        StoreContract().test_an_excerpt_says_how_a_known_version_stands(Careless())
