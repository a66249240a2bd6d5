"""PostgreSQL on loopback: a primary that can be killed, and a synchronous standby that takes its place."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from benchmarks.drill.process import Process
from tests.servers import free_port

SETTINGS = """
listen_addresses = '127.0.0.1'
unix_socket_directories = ''
synchronous_commit = on
synchronous_standby_names = 'walreceiver'
"""
"""A standby that has not been given a name calls itself "walreceiver"."""


def program(name: str) -> str:
    """Return the path of one of PostgreSQL's programs, which are not all on PATH on every system."""
    return str(Path(shutil.which("initdb") or "initdb").resolve().with_name(name))


class Node(Process):
    def kill(self) -> None:
        """Send SIGKILL to the server and to each of its children, as the loss of its machine would."""
        if pid := self.pid:
            os.kill(pid, signal.SIGSTOP)  # It must start no more of them.
            for child in subprocess.run(["pgrep", "-P", str(pid)], capture_output=True).stdout.split():
                with suppress(ProcessLookupError):
                    os.kill(int(child), signal.SIGKILL)
        super().kill()


class PostgresPair:
    def __init__(self, stack: ExitStack) -> None:
        self._stack, self._folder = stack, Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self._options: dict[str, Any] = {"cwd": self._folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            shutil.chown(self._folder, "nobody")
            self._options["user"] = "nobody"
        port = free_port()
        self._run("initdb", "-D", str(port), "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync")
        with (self._folder / str(port) / "postgresql.conf").open("a") as settings:
            settings.write(SETTINGS)
        self._primary = self._start(port)
        self._wait_for("SELECT true")
        self._standby = self._add_standby(free_port())
        hosts = f"127.0.0.1:{port},127.0.0.1:{self._standby.port}"
        self.url = f"postgresql://postgres@{hosts}/postgres?target_session_attrs=read-write&connect_timeout=3"

    def fail_over(self) -> None:
        """Kill the primary, promote the standby, and make a new standby where the primary was."""
        # On loopback a standby is hardly ever behind. Freezing the process that feeds it makes the primary
        # die with commits that only it has, which is safe only if none of them was acknowledged.
        os.kill(int(self._wait_for("SELECT pid FROM pg_stat_replication")), signal.SIGSTOP)
        time.sleep(0.5)
        dead, self._primary = self._primary, self._standby
        dead.kill()
        self._wait_for("SELECT true WHERE pg_promote()")
        shutil.rmtree(self._folder / str(dead.port))
        self._standby = self._add_standby(dead.port)

    def _add_standby(self, port: int) -> Node:
        quickly = ["--checkpoint=fast", "--no-sync"]
        self._run("pg_basebackup", *self._login(), "-D", str(port), "--write-recovery-conf", *quickly)
        standby = self._start(port)
        self._wait_for(
            "SELECT pid FROM pg_stat_replication WHERE sync_state = 'sync' AND state = 'streaming'"
        )
        return standby

    def _start(self, port: int) -> Node:
        command = [program("postgres"), "-D", str(port), "-p", str(port)]
        return Node(self._stack, command, port, **self._options)

    def _wait_for(self, query: str) -> str:
        """Ask the primary until it gives a row, and return that."""
        for _ in range(600):
            with suppress(subprocess.CalledProcessError):
                if row := self._run("psql", *self._login(), "-XAtc", query):
                    return row
            time.sleep(0.1)
        raise RuntimeError(f"PostgreSQL never gave a row for: {query}")

    def _login(self) -> list[str]:
        return ["-h", "127.0.0.1", "-p", str(self._primary.port), "-U", "postgres"]

    def _run(self, name: str, *arguments: str) -> str:
        command = [program(name), *arguments]
        done = subprocess.run(command, check=True, capture_output=True, text=True, **self._options)
        return str(done.stdout).strip()
