"""MongoDB on loopback: a replica set whose primary can be killed, and a sharded cluster."""

import tempfile
import time
from contextlib import ExitStack
from typing import Any

import pymongo

from benchmarks.drill.process import Process
from tests.servers import free_port, mongod_command

SHARD_KEYS = {"sessions": "_id", "sessions_parts": "session", "sessions_profiles": "_id"}
"""The field by which docs/deployment.md says to shard each collection."""


def connect(url: str, **options: Any) -> "pymongo.MongoClient[Any]":
    return pymongo.MongoClient(url, **options)


def admin(port: int, *command: Any, **options: Any) -> Any:
    with connect(f"mongodb://127.0.0.1:{port}", directConnection=True) as client:
        return client.admin.command(*command, **options)


class ReplicaSet:
    def __init__(self, stack: ExitStack, name: str, size: int, *options: str) -> None:
        self._nodes = []
        for _ in range(size):
            port, folder = free_port(), stack.enter_context(tempfile.TemporaryDirectory())
            command = mongod_command(folder, port, "--replSet", name, *options)
            self._nodes.append(Process(stack, command, port))
        hosts = [f"127.0.0.1:{node.port}" for node in self._nodes]
        members = [{"_id": index, "host": host} for index, host in enumerate(hosts)]
        settings = {"_id": name, "members": members, "settings": {"electionTimeoutMillis": 2000}}
        admin(self._nodes[0].port, "replSetInitiate", settings)
        self.address, self.url = f"{name}/{hosts[0]}", f"mongodb://{','.join(hosts)}/drill?replicaSet={name}"
        self._primary()

    def fail_over(self) -> None:
        """Kill the primary, wait until the others have elected another, and start it again."""
        primary = self._primary()
        primary.kill()
        self._primary()
        primary.start()

    def _primary(self) -> Process:
        for _ in range(600):
            for node in self._nodes:
                if node.pid and admin(node.port, "hello")["isWritablePrimary"]:
                    return node
            time.sleep(0.1)
        raise RuntimeError("The replica set elected no primary.")


def sharded(stack: ExitStack) -> str:
    """Start a mongos in front of two shards, and return its URL."""
    config, port = ReplicaSet(stack, "config", 1, "--configsvr"), free_port()
    listen = ["--port", str(port), "--bind_ip", "127.0.0.1", "--nounixsocket"]
    Process(stack, ["mongos", "--configdb", config.address, *listen], port)
    for name in ("one", "two"):
        admin(port, "addShard", ReplicaSet(stack, name, 1, "--shardsvr").address)
    for collection, field in SHARD_KEYS.items():
        admin(port, "shardCollection", f"drill.{collection}", key={field: "hashed"})
    return f"mongodb://127.0.0.1:{port}/drill"


def sessions_with_parts(url: str) -> set[str]:
    """Return the sessions whose document lists sealed parts, and for which the database has some."""
    with connect(url) as client:
        database = client.get_default_database()
        listing = database.sessions.distinct("_id", {"_parts.0": {"$exists": True}})
        return set(listing) & set(database.sessions_parts.distinct("session"))
