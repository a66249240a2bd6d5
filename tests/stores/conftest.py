import pytest

from tests.stores.sql_meter import PostgresMeter, SQLiteMeter


@pytest.fixture(params=["sqlite", "postgres"])
def sql_url(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
async def meter(sql_url, monkeypatch):
    """Each SQL store in turn, as `meter.store`, with a count of its database's work."""
    meter = SQLiteMeter(sql_url, monkeypatch) if sql_url.startswith("sqlite") else PostgresMeter(sql_url)
    yield meter
    await meter.store.close()
