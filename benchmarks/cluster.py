"""Processes that can be killed and started again, and MongoDB clusters made of them, on loopback."""

import subprocess
import tempfile
import time
from contextlib import ExitStack
from typing import Any

import pymongo

from tests.servers import free_port, mongod_command, wait_for_port


class Process:
    def __init__(
        self, stack: ExitStack, command: list[str], port: int = 0, env: dict[str, str] | None = None
    ) -> None:
        self.port, self._command, self._env = port, command, env
        self.start()
        stack.callback(self.kill)
        if port:
            wait_for_port(port, self._process)

    def start(self) -> None:
        self._process = subprocess.Popen(
            self._command, env=self._env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()


def admin(port: int, *command: Any, **options: Any) -> Any:
    client: pymongo.MongoClient[Any] = pymongo.MongoClient("127.0.0.1", port, directConnection=True)
    with client:
        return client.admin.command(*command, **options)


class ReplicaSet:
    def __init__(self, stack: ExitStack, name: str, size: int, *options: str) -> None:
        self.nodes = []
        for _ in range(size):
            port, folder = free_port(), stack.enter_context(tempfile.TemporaryDirectory())
            self.nodes.append(Process(stack, mongod_command(folder, port, "--replSet", name, *options), port))
        hosts = [f"127.0.0.1:{node.port}" for node in self.nodes]
        members = [{"_id": index, "host": host} for index, host in enumerate(hosts)]
        settings = {"_id": name, "members": members, "settings": {"electionTimeoutMillis": 2000}}
        admin(self.nodes[0].port, "replSetInitiate", settings)
        self.address, self.url = f"{name}/{hosts[0]}", f"mongodb://{','.join(hosts)}/drill?replicaSet={name}"
        self.primary()

    def primary(self) -> Process:
        for _ in range(600):
            for node in self.nodes:
                if admin(node.port, "hello")["isWritablePrimary"]:
                    return node
            time.sleep(0.1)
        raise RuntimeError("no primary was elected")


def sharded(stack: ExitStack) -> str:
    """The URL of a mongos in front of two shards, with the sessions sharded by id."""
    config, port = ReplicaSet(stack, "config", 1, "--configsvr"), free_port()
    Process(
        stack,
        [
            "mongos",
            "--configdb",
            config.address,
            "--port",
            str(port),
            "--bind_ip",
            "127.0.0.1",
            "--nounixsocket",
        ],
        port,
    )
    for name in ("one", "two"):
        admin(port, "addShard", ReplicaSet(stack, name, 1, "--shardsvr").address)
    admin(port, "shardCollection", "picoflow.sessions", key={"_id": "hashed"})
    return f"mongodb://127.0.0.1:{port}/picoflow"
