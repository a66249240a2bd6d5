"""The first release: installed from this repository's history, and run in a process of its own."""

import asyncio
import json
import subprocess
import sys
import venv
from contextlib import asynccontextmanager, suppress

import pytest
from pydantic_core import to_json

from tests.kit import ROOT
from tests.release import upgrade_app

COMMIT = "43b3ff1"


def install(folder):
    """Make an environment with the release and the dependencies that it pinned, and return its Python."""
    source, python = folder / "source", folder / "environment/bin/python"
    archive = subprocess.run(["git", "archive", COMMIT], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout lacks the commit {COMMIT}: {archive.stderr.decode()}")
    source.mkdir()
    subprocess.run(["tar", "-x"], cwd=source, input=archive.stdout, check=True)
    venv.create(folder / "environment", symlinks=True)
    pip = [sys.executable, "-I", "-m", "pip", "--python", python, "install", "--quiet", "--no-compile"]
    subprocess.run([*pip, "-c", "constraints.txt", ".[mongo,postgres]"], cwd=source, check=True)
    return python


class Refused(Exception):
    """The released engine raised a `PicoflowError`. The text starts with the name of its class."""


class ReleasedEngine:
    """Makes calls on the engine in the other process. Their results come back as plain JSON."""

    def __init__(self, process):
        self._process = process

    async def call(self, method, *args, **options):
        self._process.stdin.write(to_json([method, args, options, None]) + b"\n")
        return (await self._answer())["result"]

    async def hold(self, moment, method, *args, **options):
        """Start a call, and return when it has stopped at this moment of `upgrade_app`."""
        self._process.stdin.write(to_json([method, args, options, moment]) + b"\n")
        assert await self._answer() == {"held": moment}

    async def resume(self):
        """Let the held call go on, and return its result."""
        self._process.stdin.write(b"\n")
        return (await self._answer())["result"]

    async def kill(self):
        self._process.kill()
        await self._process.wait()

    async def _answer(self):
        line = await asyncio.wait_for(self._process.stdout.readline(), 60)
        assert line, "The released engine crashed. Its traceback is in the captured stderr."
        if "error" in (answer := json.loads(line)):
            raise Refused(answer["error"])
        return answer


@asynccontextmanager
async def running(python, url, vendor_path):
    """`-I` keeps today's code, which may be on PYTHONPATH, out of the process."""
    process = await asyncio.create_subprocess_exec(
        *(python, "-I", upgrade_app.__file__, url, vendor_path),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        limit=2**26,
    )
    try:
        yield ReleasedEngine(process)
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.communicate()
