"""A child process that can be killed, stopped in good order, and started again."""

import subprocess
from contextlib import ExitStack
from typing import Any

from tests.servers import wait_for_port


class Process:
    """Starts at once, and is killed when `stack` closes. `options` are those of `subprocess.Popen`."""

    def __init__(self, stack: ExitStack, command: list[str], port: int = 0, **options: Any) -> None:
        self.port, self._command = port, command
        self._options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, **options}
        stack.callback(self.kill)
        self._process: subprocess.Popen[bytes] | None = None
        self.start()

    @property
    def pid(self) -> int | None:
        """The process's id, or None if it is not running."""
        return self._process.pid if self._process and self._process.poll() is None else None

    def start(self) -> None:
        """Start the process, and if it has a port, wait until it listens."""
        self._process = subprocess.Popen(self._command, **self._options)
        if self.port:
            wait_for_port(self.port, self._process)

    def kill(self) -> None:
        """Send SIGKILL."""
        if self._process:
            self._process.kill()
            self._process.wait()

    def stop(self) -> None:
        """Send SIGTERM, and wait for the process to finish what it has begun."""
        if self._process:
            self._process.terminate()
            self._process.wait(60)
