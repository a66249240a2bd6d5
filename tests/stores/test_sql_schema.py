"""The view of whole documents, and the upgrade of the tables that the first release made."""

import asyncio
import json
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing

import asyncpg
import pytest

from picoflow import Attachment, Session
from picoflow.errors import StoreUnavailable
from picoflow.store import Query, open_store
from picoflow.testing.fixtures import first_draft, next_draft, save
from picoflow_stores.postgres import PostgresStore
from picoflow_stores.sqlite import SQLiteStore
from tests.conftest import sql
from tests.kit import KIM, ROOT
from tests.sessions.kit import shop

CORPUS = ROOT / "tests/release/format-1"
AWKWARD = 'NUL \0, an escape \\u0000, a "quote" and 😀'


async def test_the_view_shows_what_an_export_does_when_the_head_has_left_things_out(engines, meter):
    prompts = (f"{'Sell well. ' * 40} It is turn {number}." for number in range(999))
    engine = engines(shop(prompt=lambda ctx: next(prompts)), store=meter.store)
    photo = Attachment.from_bytes(bytes(range(256)) * 4, media_type="image/png")
    for number in range(12):  # More than ten, so that positions are in order as numbers and not as text.
        await engine.run(
            "shop", f"buy {AWKWARD}", session_id="s", attachments=[photo], request_id=str(number)
        )
        if number % 5 == 0:
            await engine.cancel("s")
        if number in (2, 7):
            asked = await engine.run(
                "shop", f"refund {number}", session_id="s", request_id=f"refund {number}"
            )
            await engine.decide("s", asked.approvals[0].id, "approve", by=KIM)
    await engine.run("shop", "refund one that stays in the head", session_id="s", request_id="last")
    session, head = await engine.get("s"), (await meter.store.load("s")).head
    assert all(
        0 < len(getattr(head, n)) < len(getattr(session, n)) for n in ("actions", "approvals", "stops")
    )

    ((document,),) = await meter.fetch("SELECT document FROM picoflow_documents")
    assert Session.from_json(document) == session
    shown, exported = json.loads(document), json.loads(session.to_json())
    assert shown.keys() == exported.keys()
    assert [each["id"] for each in shown["actions"]] == [each["id"] for each in exported["actions"]]
    assert (document.count(photo.data), '"archive"' in document, "prompt_edits" in document) == (
        1,
        False,
        True,
    )


async def install_format_1(url, schema="public"):
    """Put the tables and the sessions that the first release wrote in place of any that are there."""
    if url.startswith("sqlite"):
        shutil.copy(CORPUS / "sessions.sqlite", url.removeprefix("sqlite:///"))
        return
    tables, connection = json.loads((CORPUS / "postgresql.rows").read_text()), await asyncpg.connect(url)
    await connection.execute(
        f"CREATE SCHEMA IF NOT EXISTS {schema}; SET search_path = {schema}; "
        f"DROP TABLE IF EXISTS picoflow_commits, picoflow_sessions CASCADE; {tables.pop('schema')}"
    )
    for name, rows in tables.items():
        await connection.copy_records_to_table(name, records=[tuple(row.values()) for row in rows])
    await connection.close()


async def test_stores_that_start_at_once_upgrade_the_tables_and_change_no_session(sql_url, meter):
    await install_format_1(sql_url)
    stores = [open_store(sql_url) for _ in range(4)]
    pages = await asyncio.gather(*[store.search(Query(schema_version=1)) for store in stores])
    for store in stores:
        await store.close()
    documents = dict(await meter.fetch("SELECT id, document FROM picoflow_documents"))
    assert [{summary.id for summary in page} for page in pages] == [documents.keys()] * 4
    assert documents
    for session_id, document in documents.items():
        assert Session.from_json(document) == Session.from_change(await meter.store.load(session_id))
    assert (
        await meter.fetch("SELECT id FROM picoflow_format_2 UNION SELECT session_id FROM picoflow_runs") == []
    )


@pytest.mark.damages_the_store
async def test_side_rows_do_not_outlive_a_return_to_a_backup_from_before_the_upgrade(postgres_url):
    store = PostgresStore(postgres_url)
    for _ in range(2):  # The second time, a row that was left would be in the way.
        await save(store, next_draft(await save(store, first_draft("new"))))
        await store.close()
        await install_format_1(postgres_url)
    assert await store._fetch("SELECT * FROM picoflow_runs") == []
    await store.close()


@pytest.fixture
def own_schema(postgres_url):
    """Runs a statement. The schemas "old" and "first" are dropped after the test."""
    yield lambda statement: asyncio.to_thread(sql, postgres_url, statement)
    sql(postgres_url, "DROP SCHEMA IF EXISTS old, first CASCADE")


async def test_tables_in_a_later_schema_of_the_search_path_are_upgraded_where_they_are(
    postgres_url, own_schema
):
    await install_format_1(postgres_url, "old")
    await own_schema("CREATE SCHEMA first")
    store = PostgresStore(f"{postgres_url}?search_path=first,old")
    assert await store.search(Query())
    await store.close()
    assert await own_schema("SELECT tablename FROM pg_tables WHERE schemaname = 'first'") == []


async def test_an_upgrade_that_cannot_be_made_says_what_to_run_and_leaves_nothing(postgres_url, own_schema):
    await install_format_1(postgres_url, "old")
    store = PostgresStore(f"{postgres_url}?schema=old&default_transaction_read_only=on")
    with pytest.raises(StoreUnavailable, match=r"postgres\.sql"):
        await store.search(Query())
    await store.close()
    assert len(await own_schema("SELECT tablename FROM pg_tables WHERE schemaname = 'old'")) == 2


@pytest.mark.skipif(not shutil.which("psql"), reason="psql is not on PATH")
async def test_the_script_can_be_run_with_psql_and_a_store_then_changes_no_table(postgres_url, own_schema):
    await install_format_1(postgres_url, "old")
    script = ROOT / "stores/picoflow_stores/postgres.sql"
    command = ["psql", postgres_url, "--single-transaction", "-v", "ON_ERROR_STOP=1", "-f", script]
    environment = os.environ | {"PGOPTIONS": "-c search_path=old"}
    for _ in range(2):
        await asyncio.to_thread(subprocess.run, command, env=environment, check=True, capture_output=True)
    store = PostgresStore(f"{postgres_url}?schema=old&default_transaction_read_only=on")
    assert await store.search(Query(schema_version=1))
    await store.close()


async def test_opening_a_sqlite_file_that_is_upgraded_needs_no_write_lock(sqlite_url):
    await install_format_1(sqlite_url)
    store = SQLiteStore.from_url(f"{sqlite_url}?timeout=1")
    sessions = await store.search(Query())
    await store.close()
    with closing(sqlite3.connect(store.path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert await store.search(Query()) == sessions != []
    await store.close()


@pytest.mark.parametrize("upgraded", [False, True], ids=["new", "upgraded"])
async def test_the_tables_that_the_first_release_shares_have_exactly_its_columns(sql_url, meter, upgraded):
    """It inserts rows without naming their columns, so one more would make its saves fail."""
    released = json.loads((CORPUS / "postgresql.rows").read_text())
    expected = {table: list(released[table][0]) for table in ("picoflow_sessions", "picoflow_commits")}
    names = "SELECT attname FROM pg_attribute WHERE attrelid = '{}'::regclass AND attnum > 0 ORDER BY attnum"
    if sql_url.startswith("sqlite"):
        names = "SELECT name FROM pragma_table_info('{}')"
        expected["picoflow_commits"].remove("commit_id")
    if upgraded:
        await install_format_1(sql_url)
    elif sql_url.startswith("postgres"):
        await meter.execute("DROP TABLE IF EXISTS picoflow_commits, picoflow_sessions CASCADE")
    await meter.store.search(Query())
    found = {table: [name for (name,) in await meter.fetch(names.format(table))] for table in expected}
    assert found == expected
