"""The scenario in which release 0.1.0 is replaced under load, by the numbered steps of docs/deployment.md."""

import asyncio
import importlib
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import bson

from benchmarks.drill import scripts
from benchmarks.drill.audit import Report, audit, unknown_effects
from benchmarks.drill.clients import Clients
from benchmarks.drill.deployment import SERVERS, WORKERS, Deployment
from benchmarks.drill.mongo_cluster import connect
from benchmarks.drill.postgres_pair import program
from picoflow import Engine, Session
from picoflow_stores.mongo import MongoStore

REQUESTS_BETWEEN_STEPS = 40


def install_first_release(folder: Path) -> Path:
    """Install the release from this repository's history, and return the Python that has it."""
    # The module has no type annotations, so it is imported where mypy does not follow.
    return Path(importlib.import_module("tests.release.released").install(folder))


async def upgrade(old: Deployment, new: Deployment, backup: Path) -> Report:
    """Replace the processes one by one. No request may fail, and no effect's outcome may be unknown."""
    clients = Clients([old.start_server(number) for number in range(SERVERS)], sticky=True)
    old_workers = [old.start_worker() for _ in range(WORKERS)]
    have_paused, upgraded = asyncio.Barrier(3), asyncio.Event()

    async def wait_for_the_upgrade() -> None:
        await have_paused.wait()
        await upgraded.wait()

    async with clients.running(scripts.IN_BOTH_RELEASES) as tasks:
        for padding in (0, scripts.LONG_PADDING):  # These two keep an approval open from start to end.
            tasks.create_task(scripts.booking(clients, padding, wait_for_the_upgrade))
        await have_paused.wait()
        await clients.progress(3 * REQUESTS_BETWEEN_STEPS)

        await asyncio.to_thread(back_up, new.url, backup)  # Step 1.
        took_long = await add_tables_and_indexes(new)  # Step 2.
        for worker in old_workers:  # Step 3.
            await clients.progress(REQUESTS_BETWEEN_STEPS)
            await asyncio.to_thread(worker.stop)
        await clients.progress(4 * REQUESTS_BETWEEN_STEPS)
        before = await _read_sessions(new.url, clients)
        for place, server in enumerate(clients.servers):  # Steps 4 and 5.
            clients.servers[place] = await asyncio.to_thread(new.start_server, place)
            while clients.in_flight[server]:
                await asyncio.sleep(0.02)
            await asyncio.to_thread(server.stop)
            await clients.progress(REQUESTS_BETWEEN_STEPS)
        for _ in range(WORKERS):  # Step 6.
            await asyncio.to_thread(new.start_worker)
        dropped = await asyncio.to_thread(drop_old_indexes, new.url)  # Step 7.

        upgraded.set()
        clients.sticky, clients.scripts = False, scripts.EVERY_SCRIPT
        await clients.progress(8 * REQUESTS_BETWEEN_STEPS)

    report, cases = await audit(new, clients)
    converted = [
        (before[case.session.id], case)
        for case in cases
        if case.session.id in before and case.session.schema_version == 2
    ]
    statuses = [action.status for earlier, _ in converted for action in earlier.actions]
    report.events |= {
        "effects run by the old release": sum(
            action.status == "succeeded" for each in before.values() for action in each.actions
        ),
        "sessions converted": len(converted),
        "long sessions converted": sum(case.user.padding > 0 for _, case in converted),
        "approvals carried over": statuses.count("proposed"),
        "queued effects carried over": statuses.count("queued"),
    }
    if dropped is not None:
        report.events["old indexes dropped"] = dropped
    report.faults |= {
        "sessions converted too early": [name for name, each in before.items() if each.schema_version != 1],
        "requests that failed": list(clients.repeats.elements()),
        "effects unknown for a time": unknown_effects(cases),
    }
    report.figures["step 2 needed a longer timeout"] = took_long
    return report


def back_up(url: str, target: Path) -> None:
    if url.startswith("sqlite"):
        source = sqlite3.connect(url.removeprefix("sqlite:///"))
        with closing(source), closing(sqlite3.connect(target)) as copy:
            source.backup(copy)
    elif url.startswith("postgresql"):
        subprocess.run([program("pg_dump"), "--file", target, url], check=True)
    else:  # This is what mongodump writes. That program does not come with the server.
        with connect(url) as client, target.open("wb") as file:
            file.writelines(map(bson.encode, client.get_default_database().sessions.find()))


async def add_tables_and_indexes(new: Deployment) -> bool:
    """Return whether the command failed, so that the longer timeout which the page gives was needed."""
    try:
        await asyncio.to_thread(new.run_command, "sessions", "list", "--store", new.url)
    except subprocess.CalledProcessError:
        if not new.url.startswith("mongodb"):
            raise
        store = MongoStore(new.url, timeout=600)
        await Engine([], store=store).sessions()
        await store.close()
        return True
    return False


def drop_old_indexes(url: str) -> int | None:
    """Drop the indexes that only the first release needs, and count them. Only MongoDB has any."""
    if not url.startswith("mongodb"):
        return None
    with connect(url) as client:
        sessions = client.get_default_database().sessions
        names = [name for name in sessions.index_information() if name.startswith("picoflow_by_")]
        for name in names:
            sessions.drop_index(name)
        return len(names)


async def _read_sessions(url: str, clients: Clients) -> dict[str, Session]:
    """Return every session so far. Reading a session does not convert it."""
    names = [each.session_id for each in clients.conversations if each.session_id]
    async with Engine([], store=url) as engine:
        return {name: await engine.get(name) for name in names}
