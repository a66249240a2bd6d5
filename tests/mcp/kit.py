"""The test's side of `server.py`, and a flow whose model makes the calls that a message spells out."""

import json
import os
import sys
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

from picoflow import Flow
from picoflow.testing import FunctionModel, call
from tests.kit import eventually
from tests.servers import free_port, serving

SHORT = timedelta(seconds=2)
"""A timeout for a test that waits it out."""


def tool(name, properties=None, **more):
    return {"name": name, "inputSchema": {"type": "object", "properties": properties or {}}, **more}


FIND = tool("find", {"who": {"type": "string"}}, description="Find a customer.")
REFUND = tool("refund", {"amount": {"type": "integer"}, "to": {"type": "string"}})


class Shop:
    """One server's folder, with its address over each transport."""

    def __init__(self, folder):
        self.folder, self.port = Path(folder), free_port()
        self.url = f"http://127.0.0.1:{self.port}/mcp"
        self.command = [sys.executable, Path(__file__).with_name("server.py"), str(folder)]
        self.reset()

    def reset(self):
        self._plan = {}
        self.plan(tools=[FIND, REFUND])
        (self.folder / "seen.jsonl").write_text("")

    def plan(self, **changes):
        self._plan |= changes
        (self.folder / "next.json").write_text(json.dumps(self._plan))
        (self.folder / "next.json").replace(self.folder / "plan.json")

    @contextmanager
    def listening(self):
        with serving([*self.command, str(self.port)], self.port):
            yield self

    def seen(self, what="call"):
        lines = (self.folder / "seen.jsonl").read_text().split("\n")[:-1]
        return [each for each in map(json.loads, lines) if each["what"] == what]

    async def until_seen(self, what="call", times=1):
        async def probe():
            return len(self.seen(what)) >= times

        await eventually(probe)

    def living_children(self):
        return [each["pid"] for each in self.seen("start") if is_alive(each["pid"])]


def is_alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def obey(request):
    """Call `NAME {ARGS}`, answer "tools" with their names, and repeat anything else that it hears."""
    last = request.messages[-1]
    if last.role != "user":
        return last.content
    if last.content == "tools":
        return " ".join(spec.name for spec in request.tools) or "none"
    name, _, args = last.content.partition(" ")
    return call(name, **json.loads(args or "{}"))


def desk(*tools, **options):
    flow = Flow("desk", model=FunctionModel(obey), **options)
    flow.step("desk", tools=tools)
    return flow


def careless_server(*tools):
    return [sys.executable, Path(__file__).with_name("careless_server.py"), json.dumps(tools)]
