"""Each option of a store's URL is honoured, or refused by its name."""

import asyncio
import os
import socket
from pathlib import Path

import pytest

from picoflow.errors import InvalidInput, StoreUnavailable
from picoflow.store import Query, open_store
from picoflow.testing import StoreContract
from picoflow_stores._outages import unavailable
from picoflow_stores.sqlite import SQLiteStore
from tests import servers
from tests.conftest import sql
from tests.kit import counting_flow, said


@pytest.fixture(scope="module")
def _pooler(_postgres_database):
    if not servers.pgbouncer_program():
        pytest.skip("no PgBouncer")
    with servers.pgbouncer(_postgres_database) as pooler:
        yield pooler


@pytest.fixture
def pooled_url(_pooler, postgres_url):
    return _pooler[0]


@pytest.fixture
def talk(engines):
    async def talk(url):
        engine = engines(counting_flow(), store=url)
        await engine.run("count", "hi", session_id="s")
        assert said(await engine.get("s"))[-1] == "hi"
        return engine

    return talk


class TestBehindPgBouncer(StoreContract):
    @pytest.fixture
    def store(self, pooled_url):
        return open_store(pooled_url)


@pytest.mark.parametrize("options", ["", "?pgbouncer=true&connection_limit=5", "?schema=behind%20a%20pooler"])
@pytest.mark.slow
async def test_a_hundred_turns_pass_through_pgbouncer(engines, pooled_url, options):
    both = [engines(counting_flow(), store=pooled_url + options) for _ in range(2)]

    async def converse(session_id):
        for turn in range(5):
            await both[turn % 2].run("count", str(turn), session_id=session_id)
        return said(await both[0].get(session_id))

    assert await asyncio.gather(*[converse(f"s{n}") for n in range(20)]) == [list("01234")] * 20


@pytest.mark.parametrize(
    "options",
    [
        "connect_timeout=5&pool_timeout=15&connection_limit=1",
        "sslmode=prefer&channel_binding=prefer&gssencmode=disable&sslsni=1&target_session_attrs=read-write",
        "supa=base-pooler.x&pgbouncer=true&schema=public",
        "ssl=false&client_encoding=UTF8&prepared_statement_cache_size=0&sslmode=&",
    ],
)
async def test_the_options_of_hosted_services_work(talk, postgres_url, options):
    await talk(f"{postgres_url}?{options}")


@pytest.mark.parametrize("scheme", ["postgres", "postgresql+asyncpg", "postgresql+psycopg2"])
async def test_a_scheme_may_name_a_driver(talk, postgres_url, scheme):
    await talk(f"{scheme}://{postgres_url.partition('://')[2]}")


async def test_settings_reach_the_server_and_keepalives_reach_the_socket(talk, postgres_url):
    options = "options=-c%20work_mem%3D7MB&application_name=a%26b&lock_timeout=9s&keepalives_count=4"
    store = (await talk(f"{postgres_url}?{options}")).store
    for name, value in {"work_mem": "7MB", "application_name": "a&b", "lock_timeout": "9s"}.items():
        assert (await store._fetch(f"SHOW {name}"))[0][0] == value
    async with store._pool.acquire() as connection:
        endpoint = connection._transport.get_extra_info("socket")
        assert endpoint.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        assert endpoint.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT) == 4


async def test_a_schema_keeps_its_sessions_apart(talk, engines, postgres_url):
    public = engines(counting_flow(), store=postgres_url)
    await public.sessions()
    await talk(f"{postgres_url}?schema=My%22App")
    assert await public.sessions() == []
    rows = await asyncio.to_thread(sql, postgres_url, 'SELECT id FROM "My""App".picoflow_documents')
    assert [row["id"] for row in rows] == ["s"]


async def test_connect_timeout_ends_the_wait_before_the_stores_own(postgres_url):
    proxy = servers.Proxy(postgres_url)
    proxy.open.clear()
    store = open_store(f"{proxy.url}?connect_timeout=0.2")
    with pytest.raises(StoreUnavailable):
        await asyncio.wait_for(store.load("s"), 5)
    await store.close()
    proxy.close()


async def refusal(url):
    store = open_store(url)
    with pytest.raises(StoreUnavailable) as caught:
        await store.search(Query())
    await store.close()
    return str(caught.value)


async def test_an_option_that_the_server_or_its_pooler_refuses_is_named(postgres_url, pooled_url):
    assert '"colour"' in await refusal(f"{postgres_url}?colour=red")
    assert '"work_mem"' in await refusal(f"{postgres_url}?work_mem=plenty")
    assert '"options"' in await refusal(f"{postgres_url}?options=-c%20colour%3Dred")
    assert '"work_mem"' in await refusal(f"{pooled_url}?work_mem=7MB")


async def test_channel_binding_is_enforced_by_verifying_the_certificate(
    talk, _pooler, pooled_url, monkeypatch, caplog
):
    options, certificate = "?sslmode=require&channel_binding=require", _pooler[1]
    await talk(f"{pooled_url}?sslmode=require")
    assert "channel_binding" in await refusal(pooled_url + options)
    assert "channel_binding" in await refusal(pooled_url + "?sslmode=disable&channel_binding=require")
    assert "sslrootcert" in await refusal(pooled_url + "?sslrootcert=system")
    await talk(f"{pooled_url}{options}&sslrootcert={certificate}")
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))  # Now the system trusts it.
    await talk(pooled_url + options)
    assert "channel_binding" in await refusal(pooled_url.replace("127.0.0.1", "localhost") + options)
    assert "enforced as sslmode=verify-full" in caplog.text


@pytest.mark.parametrize("option", ["sslmode=require", "ssl=true", "requiressl=1", "sslaccept=strict"])
async def test_tls_is_required_however_it_is_asked_for(_postgres_database, option):
    if await asyncio.to_thread(sql, _postgres_database, "SELECT WHERE current_setting('ssl') = 'on'"):
        pytest.skip("opt-in server has TLS")
    assert "sslmode" in await refusal(f"{_postgres_database}?{option}")


@pytest.mark.parametrize(
    ("start", "option"),
    [
        *[
            ("postgresql://127.0.0.1/db", option)
            for option in (
                "gssencmode=require",
                "require_auth=scram-sha-256",
                "sslcrldir=crls",
                "sslmode=yes",
                "channel_binding=required",
                "client_encoding=latin1",
                "connect_timeout=soon",
            )
        ],
        ("mongodb://127.0.0.1/db", "tls=yes"),
        ("mongodb://127.0.0.1/db", "ssl_ca_certs=ca.pem"),
        ("sqlite:///a.db", "mode=ro"),
        ("sqlite:///a.db", "key=secret"),
        ("sqlite:///a.db", "timeout=-1"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused_by_name(start, option):
    with pytest.raises(InvalidInput, match=f'"{option.partition("=")[0]}"'):
        open_store(f"{start}?{option}")


def test_a_driver_that_would_encrypt_is_not_taken_for_plain_sqlite():
    with pytest.raises(InvalidInput, match="pysqlcipher"):
        open_store("sqlite+pysqlcipher:///a.db")


@pytest.mark.parametrize("password", ["hun/ter", "hun?ter", "hun#ter", "12/hunter", "12?hunter", "hun@ter/2"])
def test_a_password_that_splits_the_url_is_not_quoted(password):
    url = f"postgresql://ann:{password}@127.0.0.1/db"
    with pytest.raises(InvalidInput, match="Percent-encode") as caught:
        open_store(url)
    for message in (str(caught.value), str(unavailable("PostgreSQL", url, OSError()))):
        assert "hun" not in message
        assert "ter" not in message


async def test_a_login_may_be_percent_encoded_or_hold_an_at_sign(_postgres_database):
    await asyncio.to_thread(
        sql, _postgres_database, """CREATE ROLE "ann@a b" SUPERUSER LOGIN PASSWORD 'p/w'"""
    )
    try:
        store = open_store(f"postgresql://ann@a%20b:p%2Fw@{_postgres_database.rpartition('@')[2]}")
        await open_and_close(_postgres_database)  # The tables must not belong to a role that will be dropped.
        assert (await store._fetch("SELECT current_user::text"))[0][0] == "ann@a b"
        await store.close()
    finally:
        await asyncio.to_thread(sql, _postgres_database, 'DROP ROLE "ann@a b"')


async def open_and_close(url):
    store = open_store(url)
    await store.search(Query())
    await store.close()


@pytest.mark.parametrize(
    ("url", "name", "timeout"),
    [
        ("sqlite:///a.db?timeout=30", "a.db", 30),
        ("sqlite:///a.db?timeout=0&check_same_thread=False", "a.db", 0),
        ("sqlite+aiosqlite:///my%20chat%3F.db", "my chat?.db", 10),
        ("sqlite:///100%#1.db", "100%#1.db", 10),
    ],
)
async def test_a_sqlite_url_names_a_file_and_its_options(talk, url, name, timeout):
    store = (await talk(url)).store
    await store.close()
    assert (os.listdir(), store._timeout) == ([name], timeout)


@pytest.mark.parametrize("name", ["a.db?timeout=30", "a.db?mode=ro", "my%20chat.db"])
async def test_a_file_that_was_named_after_the_whole_url_stays_in_use(talk, name, caplog):
    await talk(SQLiteStore(name))
    engine = await talk(f"sqlite:///{name}")
    assert said(await engine.get("s")) == ["hi", "hi"]
    assert name in caplog.text


async def test_a_folder_may_have_a_percent_sign_in_its_name(talk):
    Path("a%20b").mkdir()
    await talk("sqlite:///a%20b/chat.db")
    assert Path("a%20b/chat.db").exists()
