"""Starting the drill's application as a user would: HTTP servers under uvicorn, and `picoflow worker`s."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.drill.process import Process
from picoflow_flows.vendor import Vendor
from tests.servers import free_port

SERVERS, WORKERS = 3, 2


class Deployment:
    """One release on one store. The vendor's records and the processes' log are kept in `folder`.

    `python` is that of an environment in which another release is installed. Without it, today's code runs.
    """

    def __init__(self, stack: ExitStack, url: str, folder: Path, python: Path | None = None) -> None:
        self.url, self._stack, self.folder = url, stack, folder
        self.vendor = Vendor("drill", folder / "vendor.db")
        self.hook_runs = Vendor("hook runs", self.vendor.path)
        # -I keeps today's code, which may be on PYTHONPATH, out of the other release's processes.
        self._python = [str(python), "-I", "-m"] if python else [sys.executable, "-m"]
        self._env = {**os.environ, "PICOFLOW_STORE": url, "PICOFLOW_VENDORS": str(self.vendor.path)}
        self._log = folder / "processes.log"
        self._output = stack.enter_context(self._log.open("ab"))
        shutil.copy(Path(__file__).with_name("app.py"), folder)

    def start_server(self, number: int) -> Process:
        """Start an HTTP server. The first runs effects inline, and the others leave them to the workers."""
        port = free_port()
        options = ["--port", str(port), "--log-level", "error", "--timeout-keep-alive", "600"]
        return self._start(["uvicorn", "app:app", *options], port, DRILL_INLINE="" if number else "yes")

    def start_worker(self) -> Process:
        """Start a worker, and wait until it says that it is working."""
        before = self._log.read_text().count("Working on")
        worker = self._start(["picoflow.cli", "worker", "app:engine", "--interval", "0.2"])
        while self._log.read_text().count("Working on") == before:
            if not worker.pid:
                raise RuntimeError("A worker did not start.")
            time.sleep(0.1)
        return worker

    def run_command(self, *arguments: str) -> None:
        """Run `picoflow` with these arguments, to its end."""
        command = [*self._python, "picoflow.cli", *arguments]
        subprocess.run(command, check=True, cwd=self.folder, stdout=subprocess.DEVNULL, stderr=self._output)

    def _start(self, command: list[str], port: int = 0, **env: str) -> Process:
        options = {"cwd": self.folder, "env": self._env | env, "stderr": self._output}
        return Process(self._stack, [*self._python, *command], port, **options)
