"""Multiplies sessions inside a database. Saving 100,000 of them one by one would take minutes on each store.

The sessions to copy have `PREFIX` in their ids. Every row or document that belongs to one is copied, with
another prefix wherever that one stands, so nothing here depends on what a store keeps in them.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import groupby
from typing import Any

import asyncpg
import pymongo
from bson.raw_bson import RawBSONDocument

PREFIX = "copy-000-"

_SQLITE_COLUMNS = """
    SELECT t.name, c.name, lower(c.type) FROM sqlite_master t, pragma_table_info(t.name) c
    WHERE t.type = 'table' ORDER BY t.name, c.cid
"""
_POSTGRESQL_COLUMNS = """
    SELECT table_name, column_name, data_type FROM information_schema.columns
    JOIN information_schema.tables USING (table_schema, table_name)
    WHERE table_schema = 'public' AND table_type = 'BASE TABLE' ORDER BY table_name, ordinal_position
"""


async def multiply(url: str, times: int) -> None:
    """Leave `times` as many sessions with a prefix as there were, where `times` is at most 1,000."""
    prefixes = [f"copy-{number:03}-" for number in range(1, times)]
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as database, database:
            database.executescript("PRAGMA cache_size = -1000000; PRAGMA synchronous = OFF")
            for statement in _statements(database.execute(_SQLITE_COLUMNS).fetchall(), prefixes):
                database.execute(statement)
    elif url.startswith("postgresql"):
        connection = await asyncpg.connect(url)
        try:
            await connection.execute("SET session_replication_role = replica")  # No foreign key is checked.
            for statement in _statements(await connection.fetch(_POSTGRESQL_COLUMNS), prefixes):
                await connection.execute(statement)
        finally:
            await connection.close()
    else:
        _multiply_documents(url, prefixes)


def _statements(columns: Sequence[Any], prefixes: Sequence[str]) -> Iterator[str]:
    for table, rows in groupby(columns, key=lambda row: row[0]):
        types = {name: kind for _, name, kind in rows}
        key = "session_id" if "session_id" in types else "id"
        for prefix in prefixes:
            values = ", ".join(
                f"replace({name}, '{PREFIX}', '{prefix}')" if kind == "text" else name
                for name, kind in types.items()
            )
            originals = f"{key} >= '{PREFIX}' AND {key} < '{PREFIX}~'"
            yield f"INSERT INTO {table} SELECT {values} FROM {table} WHERE {originals}"


def _multiply_documents(url: str, prefixes: Sequence[str]) -> None:
    """All prefixes are equally long, so one can replace another in the bytes of a document."""
    with pymongo.MongoClient(url, document_class=RawBSONDocument) as client:
        database, original = client.get_default_database(), PREFIX.encode()
        for name in database.list_collection_names():
            found = [bytes(each.raw) for each in database[name].find()]
            if found := [raw for raw in found if original in raw]:
                for prefix in prefixes:
                    database[name].insert_many(
                        RawBSONDocument(raw.replace(original, prefix.encode())) for raw in found
                    )
