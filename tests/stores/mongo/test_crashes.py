"""A killed process and a lost acknowledgement, before and after every write that sealing makes."""

import signal
from functools import partial
from multiprocessing import connection

import pytest

from picoflow import Session
from picoflow.errors import StoreUnavailable
from picoflow.store import Query
from picoflow.testing.fixtures import next_draft, save
from tests.child import started
from tests.kit import said
from tests.stores.mongo import sealer
from tests.stores.mongo.kit import WRITES, Cut, names, unlisted_parts
from tests.stores.mongo.sealer import LARGE

PART, COMMIT, REMOVE_PARTS = "insert sessions_parts", "update sessions", "delete sessions_parts"


async def nothing(store):
    pass


# For each: what is stored first, the operation, and its writes. Earlier commits take one more part.
STORIES = {
    "first seal": (sealer.small, "append", [PART] * 3 + [COMMIT]),
    "later seal": (sealer.sealed, "append", [PART] * 2 + [COMMIT]),
    "upgrade": (partial(sealer.small, format_1=True), "append", [PART] * 3 + [COMMIT]),
    "import": (nothing, "create", ["insert sessions", *[PART] * 3, COMMIT]),
    "lost race": (sealer.small, "append", [PART] * 3 + [COMMIT, REMOVE_PARTS]),
    "delete": (sealer.sealed, "delete", ["delete sessions", REMOVE_PARTS]),
}
at_every_write = pytest.mark.parametrize(
    ("story", "number", "moment"),
    [
        (story, number, moment)
        for story, (_, _, writes) in STORIES.items()
        for number in range(len(writes))
        for moment in ("before", "after")
    ],
)


async def texts(store):
    change = await store.load("s")
    return change and said(Session.from_change(change))


async def prepare(story, wire, direct):
    """Store what the story starts from, and return its texts. A rival commits at the first write."""
    base = await STORIES[story][0](direct)
    if story != "lost race":
        return await texts(direct)
    planned = wire.hook

    async def rival_first(moment, command):
        if command.name in WRITES:
            await save(direct, next_draft(base, "rival"))
            wire.hook = planned
            if planned:
                await planned(moment, command)

    wire.hook = rival_first
    return [*await texts(direct), "rival"]


def once_done(story, before):
    return {"import": ["old", LARGE], "lost race": before, "delete": None}.get(
        story, [*(before or ()), LARGE]
    )


async def assert_a_delete_leaves_nothing(direct, database):
    await direct.delete("s")
    assert database.sessions.count_documents({}) == database.sessions_parts.count_documents({}) == 0


@pytest.mark.parametrize("story", STORIES)
async def test_these_are_all_the_writes(wire, wired, direct, database, story):
    before = await prepare(story, wire, direct)
    commands = await wire.during(getattr(sealer, STORIES[story][1])(wired))
    assert names(each for each in commands if each.name in WRITES) == STORIES[story][2]
    assert (await texts(direct), unlisted_parts(database)) == (once_done(story, before), set())


@pytest.mark.slow
@at_every_write
async def test_a_killed_process_loses_nothing_and_leaves_nothing(
    wire, direct, database, story, number, moment
):
    async def kill():
        child.process.kill()
        assert connection.wait([child.process.sentinel], 60)
        raise Cut

    _, operation, writes = STORIES[story]
    wire.once(moment, "write", kill, skip=number)
    before = await prepare(story, wire, direct)
    with started(getattr(sealer, operation), wire.url) as child:
        assert await child.exit_code() == -signal.SIGKILL

    landed = writes[: number + (moment == "after")]
    is_done = COMMIT in landed or "delete sessions" in landed
    expected = once_done(story, before) if is_done else before
    assert await texts(direct) == expected
    assert len(await direct.search(Query())) == (expected is not None)
    if story == "delete":  # Nobody may ever ask for this session again, so a sweep must be enough.
        await direct.sweep(older_than=0)
        assert (unlisted_parts(database), await texts(direct)) == (set(), expected)
    elif not is_done or story == "lost race":
        assert await getattr(sealer, operation)(direct)
        await direct.sweep()
        carried_on = ["old", LARGE] if story == "import" else [*before, LARGE]
        assert (unlisted_parts(database), await texts(direct)) == (set(), carried_on)
    await assert_a_delete_leaves_nothing(direct, database)


@at_every_write
async def test_a_write_that_is_never_answered_loses_nothing_and_leaves_nothing(
    wire, wired, direct, database, story, number, moment
):
    async def cut():
        raise Cut

    wire.once(moment, "write", cut, skip=number)
    before = await prepare(story, wire, direct)
    if story == "delete":
        with pytest.raises(StoreUnavailable):
            await sealer.delete(wired)
        await sealer.delete(wired)
        assert database.sessions_parts.count_documents({}) == 0
    else:
        committed = await getattr(sealer, STORIES[story][1])(wired)
        assert (committed is None) == (story == "lost race")
    assert (wire.hook, await texts(direct)) == (None, once_done(story, before))
    await assert_a_delete_leaves_nothing(direct, database)


@pytest.mark.parametrize("story", ["first seal", "upgrade", "import"])
async def test_a_delete_takes_the_parts_of_a_save_that_never_finished(wire, wired, direct, database, story):
    async def cut_every_commit(moment, command):
        if str(command) == COMMIT:
            raise Cut

    wire.hook = cut_every_commit
    await prepare(story, wire, direct)
    with pytest.raises(StoreUnavailable):
        await getattr(sealer, STORIES[story][1])(wired)
    assert unlisted_parts(database)
    await assert_a_delete_leaves_nothing(direct, database)
