"""Small parts that many tests use."""

import asyncio
import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

from pydantic import BaseModel

from picoflow import Actor, Flow, Limits, Session
from picoflow.replay.replayer import Replayer
from picoflow.replay.report import Report
from picoflow.replay.substitutes import Substitutes
from picoflow.store import Query, offers
from picoflow.testing import FunctionModel, call
from picoflow_stores.memory import MemoryStore

ROOT = Path(__file__).parents[1]
GUEST = Actor("guest")
KIM = Actor("kim", roles=["supervisor"])
OPERATOR = Actor("op", roles=["operator"])


class Clock:
    """A Wednesday, until it is moved."""

    def __init__(self):
        self.now = datetime(2030, 1, 2, 9, tzinfo=UTC)

    def __call__(self):
        return self.now

    def advance(self, **span):
        self.now += timedelta(**span)


class Gate:
    """Holds whoever passes until the test opens it, which orders a race without a sleep."""

    def __init__(self):
        self._reached, self._opened = asyncio.Event(), asyncio.Event()

    async def passing(self):
        self._reached.set()
        await self._opened.wait()

    async def reached(self):
        await asyncio.wait_for(self._reached.wait(), 20)

    def open(self):
        self._opened.set()


class Tampered:
    """A store whose saves go through `around(kind, save)`."""

    def __init__(self, store, around):
        self._store, self._around = store, around
        # The engine does not trust optional methods that come through `__getattr__`.
        for name in ("load_excerpt", "search_due", "search_approvals"):
            if offers(store, name):
                setattr(self, name, getattr(store, name))

    def __getattr__(self, name):
        return getattr(self._store, name)

    async def save(self, change, *, expected):
        return await self._around(
            change.commits[-1].journal[0].kind, lambda: self._store.save(change, expected=expected)
        )


class PlainStore:
    """A store as a user of the first release wrote it: five methods, and only the filters that it knew."""

    FILTERS = (
        "flow status owner tenant pending_approval has_errors updated_before updated_after due_by after limit"
    )

    def __init__(self):
        self._store = MemoryStore()

    async def load(self, session_id, *, after=None):
        return await self._store.load(session_id, after=after)

    async def save(self, change, *, expected):
        return await self._store.save(change, expected=expected)

    async def delete(self, session_id, *, expected=None):
        return await self._store.delete(session_id, expected=expected)

    async def search(self, query):
        return list(await self._store.search(Query(**{n: getattr(query, n) for n in self.FILTERS.split()})))

    async def close(self):
        pass


def holding(store, kind, gate, *, after=False):
    """A store that stops at the gate before, or after, each save of this kind."""

    async def around(saving, save):
        if saving == kind and not after:
            await gate.passing()
        saved = await save()
        if saving == kind and after:
            await gate.passing()
        return saved

    return Tampered(store, around)


class Tally(BaseModel):
    seen: list[str] = []


def counting_flow(during=None, **options):
    """Each message is added to the state by a tool, and then answered."""

    def reply(request):
        last = request.messages[-1]
        return call("add", text=last.content[:50]) if last.role == "user" else f"got {last.content}"

    flow = Flow("count", state=Tally, model=FunctionModel(reply), **options)

    @flow.step("only").tool
    async def add(ctx, text: str):
        ctx.state.seen.append(text)
        if during:
            await during(text)
        return text

    return flow


def said(session, role="user"):
    return [
        message.content
        for message in session.messages
        if message.role == role and message.spoken and not message.hidden
    ]


def named(session, name):
    return [action for action in session.actions if action.name == name]


async def eventually(probe, seconds=20):
    """For what another process or a background task does: the first true value of `await probe()`."""
    async with asyncio.timeout(seconds):
        while not (found := await probe()):
            await asyncio.sleep(0.02)
    return found


async def replay_here(flow, session):
    """Replay's verdict on an export, from this process and so with no sandbox."""
    report, overrides = Report(), Substitutes({}, [], None, lambda *_: asyncio.sleep(0))
    await Replayer(flow, Limits(), overrides, report).play(Session.from_json(session.to_json()), None, [])
    return report


def environment(**more):
    packages = os.pathsep.join(str(ROOT / folder) for folder in ("", "stores", "flows"))
    return {**os.environ, "PYTHONPATH": packages, **more}


def cli(*args, stdin="", expect=0, **env):
    done = subprocess.run(
        [sys.executable, "-m", "picoflow.cli", *map(str, args)],
        input=stdin,
        capture_output=True,
        text=True,
        env=environment(**env),
        timeout=120,
    )
    assert done.returncode == expect, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


async def spawn(module, *args, **options):
    return await asyncio.create_subprocess_exec(
        sys.executable, "-m", module, *map(str, args), env=environment(), **options
    )
