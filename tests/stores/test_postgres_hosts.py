"""A PostgreSQL URL may name several hosts, so that the store finds the new primary after a failover."""

import socket
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import pytest

from picoflow.store import StoreTimeout
from picoflow_stores.postgres import PostgresStore
from tests.servers import free_port

WRITABLE = "target_session_attrs=read-write"


@pytest.fixture
def silent_port():
    """A port that never answers, like that of a machine which has lost its power."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]


@asynccontextmanager
async def opened(url, **options):
    store = PostgresStore(url, **options)
    try:
        yield store
    finally:
        await store.close()


def after(port, url, options=WRITABLE):
    """The same URL, with a port on loopback as its first host."""
    parts = urlsplit(url)
    login, at, host = parts.netloc.rpartition("@")
    return parts._replace(netloc=f"{login}{at}127.0.0.1:{port},{host}", query=options).geturl()


async def test_a_host_that_refuses_connections_is_passed_over(postgres_url):
    async with opened(after(free_port(), postgres_url)) as store:
        assert await store.load("s") is None


async def test_connect_timeout_limits_the_wait_for_each_host(postgres_url, silent_port):
    async with opened(after(silent_port, postgres_url, f"{WRITABLE}&connect_timeout=2")) as store:
        assert await store.load("s") is None


async def test_a_host_that_used_up_the_stores_timeout_is_tried_last_next_time(postgres_url, silent_port):
    async with opened(after(silent_port, postgres_url), timeout=0.2) as store:
        with pytest.raises(StoreTimeout):
            await store.load("s")
        store._timeout = 10
        assert await store.load("s") is None


async def test_hosts_keep_their_order_unless_the_url_says_which_kind_it_wants(postgres_url, silent_port):
    async with opened(after(silent_port, postgres_url, "connect_timeout=0.2")) as store:
        for _ in range(2):
            with pytest.raises(StoreTimeout):
                await store.load("s")
