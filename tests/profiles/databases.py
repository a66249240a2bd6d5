"""Reading every table and collection of a real database, with its own driver and none of picoflow's code."""

import sqlite3
from contextlib import closing

import asyncpg
import pymongo


async def contents(url):
    """Return the rows, as text, of each table or collection that has any."""
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as database:
            names = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
            found = {name: database.execute(f"SELECT * FROM {name}").fetchall() for (name,) in names}
    elif url.startswith("mongodb"):
        with pymongo.MongoClient(url) as client:
            database = client.get_default_database()
            found = {name: list(database[name].find()) for name in database.list_collection_names()}
    else:
        connection = await asyncpg.connect(url)
        try:
            names = await connection.fetch("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
            found = {name: map(tuple, await connection.fetch(f"SELECT * FROM {name}")) for (name,) in names}
        finally:
            await connection.close()
    return {name: rows for name, each in found.items() if (rows := sorted(map(repr, each)))}
