import asyncio
import functools
import gc
import importlib.metadata
import os
import shutil
import signal
import uuid
from contextlib import AsyncExitStack, nullcontext
from urllib.parse import urlsplit

import asyncpg
import pymongo
import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers
from mongomock_motor import AsyncMongoMockClient

from picoflow import Engine
from picoflow.store import open_store
from picoflow_stores.mongo import MongoStore
from tests import pymongo_leak, servers
from tests.consistency import SessionsInUse
from tests.kit import Clock

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# Hypothesis also draws the constants of every local module that is imported. The examples would then depend
# on which tests ran before, and change with any edit, in spite of the seed.
providers._get_local_constants = providers.Constants
# A shell's background job ignores Ctrl-C. Its children would too, and a test that sends one would hang.
signal.signal(signal.SIGINT, signal.default_int_handler)
pymongo_leak.mend()
# Opening a store reads the entry points of every installed package, which takes longer than most tests do.
importlib.metadata.entry_points = functools.cache(importlib.metadata.entry_points)

MONGO = os.environ.get("PICOFLOW_TEST_MONGO")
POSTGRES = os.environ.get("PICOFLOW_TEST_POSTGRES")
HAS_MONGO = bool(MONGO or shutil.which("mongod"))
HAS_POSTGRES = bool(POSTGRES or shutil.which("initdb"))


def pytest_terminal_summary(terminalreporter):
    if not HAS_MONGO:
        terminalreporter.line(
            "MongoDB was tested only against mongomock, which proves nothing about races or size."
        )
        terminalreporter.line("For the real thing, put mongod on PATH or set PICOFLOW_TEST_MONGO.")
    if not HAS_POSTGRES:
        terminalreporter.line("PostgreSQL was not tested. Put initdb on PATH or set PICOFLOW_TEST_POSTGRES.")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Outside the stores' own tests, running a test again on each database server counts as slow."""
    for item in items:
        params = item.callspec.params if hasattr(item, "callspec") else {}
        on_a_server = any(params.get(name) in ("mongo", "postgres") for name in ("url", "new_store"))
        if on_a_server and item.path.parent.name != "stores":
            item.add_marker(pytest.mark.slow)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the garbage collector from walking every imported module and collected test, again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """With PICOFLOW_TEST_ALL, as in CI, a test that is skipped for want of a program fails."""
    report = yield
    if report.skipped and os.environ.get("PICOFLOW_TEST_ALL") and "opt-in" not in str(report.longrepr):
        report.outcome = "failed"
    return report


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("PICOFLOW_STORE", "PICOFLOW_MODEL", "PICOFLOW_VENDORS"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(autouse=True)
def sessions_in_use(request, monkeypatch, _own_folder):
    """It is torn down after the test's engines and stores, so it sees all that they saved."""
    sessions = SessionsInUse(monkeypatch)
    yield sessions
    if not request.node.get_closest_marker("damages_the_store"):
        sessions.check_on_a_new_loop()


def _with_database(url, name):
    return urlsplit(url)._replace(path=f"/{name}").geturl()


@pytest.fixture(scope="session")
def _mongo_database():
    if not HAS_MONGO:
        pytest.skip("no real MongoDB")
    name = f"picoflow_test_{uuid.uuid4().hex}"
    with nullcontext(MONGO) if MONGO else servers.mongod() as url, pymongo.MongoClient(url) as client:
        yield _with_database(url, name), client[name]
        client.drop_database(name)


@pytest.fixture
def mongo_url(_mongo_database):
    url, database = _mongo_database
    database.sessions.delete_many({})
    database.sessions_parts.delete_many({})
    database.sessions_profiles.delete_many({})
    return url


def sql(url, statement):
    async def run():
        connection = await asyncpg.connect(url)
        try:
            return await connection.fetch(statement)
        finally:
            await connection.close()

    loop = asyncio.new_event_loop()
    try:
        return loop.run_until_complete(run())
    finally:
        loop.close()


@pytest.fixture(scope="session")
def _postgres_database():
    if not HAS_POSTGRES:
        pytest.skip("no PostgreSQL")
    name = f"picoflow_test_{uuid.uuid4().hex}"
    with nullcontext(POSTGRES) if POSTGRES else servers.postgres() as url:
        sql(url, f"CREATE DATABASE {name}")
        yield _with_database(url, name)
        sql(url, f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def postgres_url(_postgres_database):
    empty = "BEGIN DELETE FROM picoflow_{}; EXCEPTION WHEN undefined_table THEN END;"
    sql(_postgres_database, f"DO $$ BEGIN {empty.format('sessions')} {empty.format('profiles')} END $$")
    return _postgres_database


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path}/sessions.db"


@pytest.fixture(params=["sqlite", "mongo", "postgres"])
def url(request):
    """A store that other processes can reach."""
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture(params=["memory", "sqlite", "mongo", "postgres"])
def new_store(request):
    if request.param == "mongo" and not HAS_MONGO:
        return MongoStore(AsyncMongoMockClient().test.sessions)
    return open_store(
        "memory://" if request.param == "memory" else request.getfixturevalue(f"{request.param}_url")
    )


@pytest.fixture
async def store(new_store):
    """Every store in turn."""
    yield new_store
    await new_store.close()


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
async def engines():
    """Builds engines, and closes them after the test."""
    async with AsyncExitStack() as stack:

        def build(*flows, **options):
            engine = Engine(flows, **options)
            if not isinstance(options.get("store", ""), str):
                stack.push_async_callback(engine.store.close)
            stack.push_async_callback(lambda: asyncio.wait_for(engine.close(), 10))  # a gate may be shut
            return engine

        yield build
