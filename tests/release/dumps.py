"""Reading and writing the files of a corpus: a dump of each database, and an export of each session.

A dump is made and restored with the database's own driver, so nothing in it passes through picoflow.
"""

import gzip
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import asyncpg
import pymongo
from bson import json_util

from tests.kit import ROOT

_TABLES = ("sessions", "commits", "runs", "keys", "windows", "listings", "profiles")
_MONGO_FILES = {
    "sessions": "mongodb.jsonl",
    "sessions_parts": "mongodb-parts.jsonl",
    "sessions_profiles": "mongodb-profiles.jsonl",
}
_LARGEST_PLAIN_FILE = 100_000


def folder_of(version):
    return Path(__file__).with_name(f"format-{version}")


def read(version, name):
    path = folder_of(version) / name
    return path.read_bytes() if path.exists() else gzip.decompress(Path(f"{path}.gz").read_bytes())


def _write(path, content):
    if len(content) > _LARGEST_PLAIN_FILE:
        path, content = Path(f"{path}.gz"), gzip.compress(content, mtime=0)
    path.write_bytes(content)


async def restore_sqlite(version, url):
    Path(url.removeprefix("sqlite:///")).write_bytes(read(version, "sessions.sqlite"))
    return url


async def restore_mongo(version, url):
    with pymongo.MongoClient(url) as client:
        for name in _MONGO_FILES if version > 1 else ["sessions"]:
            lines = read(version, _MONGO_FILES[name]).splitlines()
            client.get_default_database()[name].insert_many(map(json_util.loads, lines))
    return url


async def restore_postgres(version, url):
    tables, connection = json.loads(read(version, "postgresql.rows")), await asyncpg.connect(url)
    dropped = ", ".join(f"picoflow_{name}" for name in (_TABLES if version > 1 else _TABLES[:2]))
    await connection.execute(f"DROP TABLE IF EXISTS {dropped} CASCADE;" + tables.pop("schema"))
    for name, rows in tables.items():
        await connection.copy_records_to_table(name, records=[tuple(row.values()) for row in rows])
    await connection.close()
    return url


RESTORE = {"sqlite": restore_sqlite, "mongo": restore_mongo, "postgres": restore_postgres}


def write_export(folder, session):
    _write(folder / f"{session.id}.json", f"{session.to_json()}\n".encode())


async def write_databases(folder, urls):
    path = Path(urls["sqlite"].removeprefix("sqlite:///"))
    with closing(sqlite3.connect(path)) as database:
        database.execute("VACUUM")
    _write(folder / "sessions.sqlite", path.read_bytes())

    with pymongo.MongoClient(urls["mongo"]) as client:
        for name, file in _MONGO_FILES.items():
            documents = client.get_default_database()[name].find()
            lines = [
                json_util.dumps(each, json_options=json_util.CANONICAL_JSON_OPTIONS) for each in documents
            ]
            _write(folder / file, "".join(f"{line}\n" for line in lines).encode())

    connection, tables = await asyncpg.connect(urls["postgres"]), {}
    for name in (f"picoflow_{name}" for name in _TABLES):
        tables[name] = [dict(row) for row in await connection.fetch(f"SELECT * FROM {name}")]
    await connection.close()
    tables["schema"] = (ROOT / "stores/picoflow_stores/postgres.sql").read_text()
    _write(folder / "postgresql.rows", f"{json.dumps(tables)}\n".encode())
