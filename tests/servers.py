"""Real database servers on loopback, for the tests and the benchmarks."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def serving(command: list[str], port: int, **options: Any) -> Iterator["subprocess.Popen[bytes]"]:
    """A process that listens on `port`, until the block ends."""
    with subprocess.Popen(command, **{"stdout": subprocess.DEVNULL, **options}) as process:
        try:
            wait_for_port(port, process)
            yield process
        finally:
            process.terminate()
            try:
                process.wait(30)
            except subprocess.TimeoutExpired:
                process.kill()


def wait_for_port(port: int, process: "subprocess.Popen[bytes]") -> None:
    deadline = time.monotonic() + 90
    while process.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.05)
    raise RuntimeError(f"{process.args!r} did not start")


def mongod_command(folder: str, port: int, *options: str) -> list[str]:
    return [
        "mongod",
        "--dbpath",
        folder,
        "--port",
        str(port),
        "--bind_ip",
        "127.0.0.1",
        "--nounixsocket",
        *options,
    ]


@contextmanager
def mongod() -> Iterator[str]:
    port = free_port()
    with tempfile.TemporaryDirectory() as folder, serving(mongod_command(folder, port), port):
        yield f"mongodb://127.0.0.1:{port}"


@contextmanager
def postgres() -> Iterator[str]:
    port, programs = free_port(), os.path.dirname(os.path.realpath(shutil.which("initdb") or ""))
    with tempfile.TemporaryDirectory() as folder:
        options: dict[str, Any] = {"cwd": folder, "stderr": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
        if os.geteuid() == 0:  # which PostgreSQL refuses to run as
            shutil.chown(folder, "nobody")
            options["user"] = "nobody"
        setup = [
            f"{programs}/initdb",
            "-D",
            "data",
            "-U",
            "postgres",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-sync",
        ]
        subprocess.run(setup, check=True, **options)
        with serving(
            [f"{programs}/postgres", "-D", "data", "-p", str(port), "-h", "127.0.0.1", "-k", ""],
            port,
            **options,
        ):
            subprocess.run(
                ["sh", "-c", f'until "{programs}/pg_isready" -qh 127.0.0.1 -p {port}; do sleep 0.1; done'],
                check=True,
                timeout=60,
            )
            yield f"postgresql://postgres@127.0.0.1:{port}"
