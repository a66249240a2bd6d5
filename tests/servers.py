"""Real database servers on loopback, for the tests and the benchmarks."""

import os
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit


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
def mongod(*options: str) -> Iterator[str]:
    port = free_port()
    with tempfile.TemporaryDirectory() as folder, serving(mongod_command(folder, port, *options), port):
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


def pgbouncer_program() -> str | None:
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


def at_port(url: str, port: int) -> str:
    """The same database and login, reached through a port on loopback."""
    parts = urlsplit(url)
    login, at, _ = parts.netloc.rpartition("@")
    return parts._replace(netloc=f"{login}{at}127.0.0.1:{port}").geturl()


@contextmanager
def pgbouncer(url: str) -> Iterator[tuple[str, Path]]:
    """PgBouncer in transaction mode before a database. Gives its URL, and its self-signed certificate."""
    port, target = free_port(), urlsplit(url)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        certify = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=pooler"
        names = ["-addext", "subjectAltName=IP:127.0.0.1"]
        subprocess.run([*certify.split(), *names], cwd=folder, check=True, capture_output=True)
        password = f"password={target.password}" if target.password else ""
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\n{target.path[1:]} = host={target.hostname} port={target.port or 5432} "
            f"user={target.username} {password}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n"
            "client_tls_sslmode = allow\nclient_tls_key_file = key.pem\nclient_tls_cert_file = cert.pem\n"
        )
        options: dict[str, Any] = {"cwd": folder, "stderr": subprocess.DEVNULL}
        if os.geteuid() == 0:  # PgBouncer refuses to run as root.
            for path in (folder, *folder.iterdir()):
                shutil.chown(path, "nobody")
            options["user"] = "nobody"
        with serving([pgbouncer_program() or "pgbouncer", "pgbouncer.ini"], port, **options):
            yield at_port(url, port), folder / "cert.pem"


class Proxy:
    """Stands before a server. While `open` is clear it holds every byte, as a frozen server's kernel does."""

    def __init__(self, url: str) -> None:
        self._target = urlsplit(url)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = [self._listener]
        self.url = at_port(url, self._listener.getsockname()[1])
        self.open = threading.Event()
        self.silent_from: bytes | None = None
        """The proxy goes silent when a client sends this."""
        self.delivered = threading.Event()
        """Set when the server has ended the connection on which `silent_from` was sent."""
        self._marked: socket.socket | None = None
        self.open.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()
        self.open.set()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                self._sockets.append(client := self._listener.accept()[0])
                self._sockets.append(
                    server := socket.create_connection((self._target.hostname, self._target.port))
                )
                for ends in ((client, server), (server, client)):
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while data := source.recv(65536):
                if self.silent_from and self.silent_from in data:
                    self.silent_from, self._marked = None, sink
                    self.open.clear()
                self.open.wait()
                with suppress(OSError):
                    sink.sendall(data)
        self.open.wait()
        if source is self._marked:
            self.delivered.set()
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR)
