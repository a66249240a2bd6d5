from pathlib import Path

import pytest

from picoflow import Limits
from picoflow.store import open_store
from tests.clients.driver import Client, Node
from tests.clients.shop import Shop
from tests.http.conftest import serve  # noqa: F401


@pytest.fixture(scope="package")
def node():
    if not Path(__file__).with_name("node_modules").exists():
        pytest.skip("run npm install in tests/clients")
    yield (running := Node())
    running.close()


class Site(Shop):
    """The shop behind a real server. Its engines cache nothing, as if each request met another process."""

    async def start(self, engines, serve, node, library, **hooks):  # noqa: F811
        self._engines, self._serve, self._node, self.library = engines, serve, node, library
        self._store = open_store("memory://")
        self.engine, self.http = await self.another_server(**hooks)
        return self

    async def another_server(self, **hooks):
        engine = self._engines(self.flow, store=self._store, limits=Limits(cache_bytes=0))
        return engine, await self._serve(engine, work=False, **hooks)

    async def client(self, who="ann", **options):
        client, url = Client(self._node, self.library), str(self.http.base_url)
        opened = await client.open(self.library, {"url": url, "who": who, "chat": "c1"} | options)
        assert "thrown" not in opened.state
        return client

    async def session(self, owner="ann"):
        (found,) = await self.engine.sessions(owner=owner)
        return await self.engine.get(found.id)

    async def transcript(self):
        page = await self.http.get(f"/sessions/{(await self.session()).id}/messages")
        return [each["text"] for each in page.json()["items"] if each["text"] and not each["failed"]]


@pytest.fixture
def open_site(engines, serve, node, library):  # noqa: F811
    return lambda hooks={}, **options: Site(**options).start(engines, serve, node, library, **hooks)


@pytest.fixture
async def site(open_site):
    return await open_site(rewindable=True)


@pytest.fixture
async def client(site):
    return await site.client()
