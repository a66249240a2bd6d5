"""The first release and today's code, on one database and with one vendor."""

from datetime import UTC, datetime, timedelta

import pymongo
import pytest

from picoflow_flows.vendor import Vendor
from tests.conftest import sql
from tests.release import released
from tests.release.upgrade_app import World, flow


@pytest.fixture(scope="module")
def released_python(tmp_path_factory):
    return released.install(tmp_path_factory.mktemp("released"))


@pytest.fixture
def bare_url(url):
    """A database with no table or index, so that whichever release comes first sets it up."""
    if url.startswith("postgres"):
        sql(url, "DO $$ BEGIN DROP SCHEMA public CASCADE; CREATE SCHEMA public; END $$")
    elif url.startswith("mongodb"):
        with pymongo.MongoClient(url) as client:
            client.drop_database(client.get_default_database())
    return url


@pytest.fixture
def vendor(tmp_path):
    return Vendor("shop", tmp_path / "vendor.db")


@pytest.fixture
async def old(released_python, bare_url, vendor):
    """An engine of the first release, in another process. It first touches the database at its first call."""
    async with released.running(released_python, bare_url, vendor.path) as engine:
        yield engine


@pytest.fixture
def today(engines, bare_url, vendor):
    """Builds an engine of today's code, with an empty cache and a clock that is some `hours` ahead."""

    def build(hours=0, **world):
        def clock():
            return datetime.now(UTC) + timedelta(hours=hours)

        return engines(flow, store=bare_url, deps=World(vendor, **world), dispatch="worker", clock=clock)

    return build
