"""A flow that does to the profile what each message says, and ways to stop it between two saves."""

import asyncio
import json
from datetime import timedelta

import pytest
from pydantic import BaseModel, ConfigDict

from picoflow import Engine, Flow, say
from picoflow.errors import StoreUnavailable
from picoflow.search import is_profile_id
from picoflow.store import offers
from tests.kit import replay_here


class Preferences(BaseModel):
    language: str = "en"
    size: str | None = None
    notes: list[str] = []


class Anything(BaseModel):
    model_config = ConfigDict(extra="allow")


def remembering(profile=Preferences, during=None, name="prefs", **options):
    """A message is a JSON object of the fields to set, and the reply is the profile as the turn found it."""
    flow = Flow(name, profile=profile, **options)

    @flow.tool
    async def pause(ctx):
        await during()

    @flow.logic
    async def only(ctx):
        found, fields = ctx.profile.model_dump_json(), json.loads(ctx.message)
        fails = fields.pop("fail", False)
        fields.pop("padding", None)
        if fields.pop("timer", False):
            ctx.schedule("nudge", after=timedelta(hours=1), data=ctx.owner)
        for field, value in fields.items():
            setattr(ctx.profile, field, value)
        if during:
            await ctx.call(pause)
        if fails:
            raise RuntimeError("down")
        return say(found)

    @flow.on_event("nudge")
    def nudge(ctx, data: str):
        ctx.profile.notes.append("nudged")

    return flow


async def tell(engine, session_id, /, owner="ann", tenant=None, request_id=None, flow="prefs", **fields):
    """Set these fields, and return the profile as the turn found it."""
    reply = await engine.run(
        flow, json.dumps(fields), session_id=session_id, owner=owner, tenant=tenant, request_id=request_id
    )
    return json.loads(reply.text)


SAVES = ("message", "empty", "fields", "profile")
"""The saves of an owner's first change: the turn, a new profile, its fields, and the note that it is done."""
MOMENTS = [(moment, save) for save in SAVES for moment in ("before", "after")]


class Watched:
    """A store that awaits `hook(moment, name)` "before" and "after" each save, and each load or delete."""

    def __init__(self, store, hook):
        self._store, self._hook = store, hook
        for name in ("load_excerpt", "search_due", "search_approvals"):
            if offers(store, name):
                setattr(self, name, getattr(store, name))
        self.search, self.close = store.search, store.close

    async def _around(self, name, call, *args, **options):
        await self._hook("before", name)
        result = await call(*args, **options)
        await self._hook("after", name)
        return result

    async def save(self, change, *, expected):
        name = change.commits[-1].journal[0].kind
        if is_profile_id(change.head.id):
            name = "fields" if expected else "empty"
        return await self._around(name, self._store.save, change, expected=expected)

    async def load(self, session_id, *, after=None):
        name = "load profile" if is_profile_id(session_id) else "load session"
        return await self._around(name, self._store.load, session_id, after=after)

    async def delete(self, session_id, *, expected=None):
        name = "delete profile" if is_profile_id(session_id) else "delete session"
        return await self._around(name, self._store.delete, session_id, expected=expected)


def once(store, moment, name, action, skip=0):
    """Return the store, with `action()` awaited at one such moment. Its `reached` says whether it was."""

    async def hook(*now):
        nonlocal skip
        if now == (moment, name) and (skip := skip - 1) == -1:
            watched.reached = True
            await action()

    watched = Watched(store, hook)
    watched.reached = False
    return watched


async def leave_waiting(engine, session_id, lost_at=("before", "fields"), **fields):
    """Run a turn in another engine, which loses the store for good at this moment."""
    lost = asyncio.Event()

    async def hook(*now):
        if now == lost_at or lost.is_set():
            lost.set()
            raise StoreUnavailable("gone")

    async with Engine([remembering()], store=Watched(engine.store, hook), clock=engine.config.now) as other:
        with pytest.raises(StoreUnavailable):
            await tell(other, session_id, **fields)
    lost.clear()
    assert (await engine.get(session_id)).profile_change


async def kinds(engine, session_id):
    return [entry.kind for entry in (await engine.get(session_id)).journal]


async def assert_all_replay(flow, engine):
    for summary in (found := await engine.sessions()):
        report = await replay_here(flow, await engine.get(summary.id))
        assert (report.status, bool(report.compared)) == ("same", True), str(report)
    assert found
