"""What a turn sends to MongoDB and gets back. These count commands and bytes on the wire, and never time."""

import pytest

from picoflow import Attachment
from picoflow.document import keys
from picoflow.document.change import Selection
from tests.sessions.kit import COLD, shop
from tests.stores.mongo.kit import names

READ, READ_PARTS, WRITE = "find sessions", "find sessions_parts", "update sessions"


async def talk(engine, numbers, session_id="s", length=2000):
    for number in numbers:
        text = f"<{number}>".ljust(length)
        await engine.run("shop", text, session_id=session_id, request_id=f"r{number}")


def turn(engine, session_id="s", **options):
    return engine.run("shop", "hello", session_id=session_id, **options)


def received(commands):
    return b"".join(command.received for command in commands)


@pytest.fixture
async def seeder(wire, engines, direct, database):
    """An engine that has made the session "s" of 10 turns, and "long", which has been sealed twice."""
    engine = engines(shop(), store=direct)
    await talk(engine, range(10))
    await talk(engine, range(215), "long")
    assert [len(each.get("_parts", ())) for each in database.sessions.find(sort=[("_id", 1)])] == [2, 0]
    return engine


async def test_a_cold_turn_is_one_read_of_its_window_and_one_write_at_any_length(wire, engines, seeder):
    engine = engines(shop(), store=wire.url, limits=COLD)
    for session_id in ("s", "long"):
        memory = (await seeder.get(session_id)).memories["main"]
        window = [each.content.strip() for each in memory.messages[memory.start :] if each.role == "user"]
        read, write = await wire.during(turn(engine, session_id))
        assert names([read, write]) == [READ, WRITE]
        assert [f"<{n}>" for n in range(215) if b"<%d>" % n in read.received] == window
        assert b"journal" not in read.received
        assert (len(read.received) < 2_500 + 2_400 * len(window), len(write.sent) < 3_500) == (True, True)


async def test_a_window_stays_in_the_document_across_a_seal(wire, engines, direct, database):
    seeder = engines(shop(), store=direct)
    await turn(seeder)
    while not database.sessions_parts.count_documents({}):
        await seeder.run("shop", "x" * 10_000, session_id="s")
    assert names(await wire.during(turn(engines(shop(), store=wire.url)))) == [READ, WRITE]


async def test_a_warm_turn_reads_a_version_and_does_not_write_what_it_left_alone(wire, engines):
    engine = engines(shop(), store=wire.url)
    await turn(engine, context={"large": "x" * 100_000})
    read, write = await wire.during(turn(engine))
    assert names([read, write]) == [READ, WRITE]
    assert (len(read.received) < 400, len(write.sent) < 3_500) == (True, True)


async def test_a_cache_that_is_behind_reads_only_the_commits_that_it_lacks(wire, engines, seeder):
    engine = engines(shop(), store=wire.url)
    for session_id in ("s", "long"):
        await turn(engine, session_id)
        await talk(seeder, [1000, 1001], session_id)
        commands = await wire.during(turn(engine, session_id))
        assert names(commands) == [READ, READ, WRITE]
        assert [n for n in range(1002) if b"<%d>" % n in received(commands)] == [1000, 1001]
        assert len(received(commands)) < 15_000


async def test_a_request_id_is_looked_up_in_one_part_at_most(wire, wired, engines, seeder, database):
    new = Selection(keys=[keys.for_request("new")], messages=True)
    assert names(await wire.during(wired.load_excerpt("s", new))) == [READ]
    commands = await wire.during(wired.load_excerpt("long", new))
    assert (names(commands), len(commands[1].received) < 300) == ([READ, READ_PARTS], True)
    engine = engines(flow := shop(), store=wired, limits=COLD)
    assert names(await wire.during(talk(engine, [213], "long"))) == [READ, READ, READ_PARTS]
    database.command("profile", 2)
    commands = await wire.during(talk(engine, [3], "long"))
    database.command("profile", 0)
    *_, lookup = database.system.profile.find({"command.find": "sessions_parts"})
    assert (names(commands), lookup["docsExamined"], flow.requests) == ([READ, READ_PARTS], 1, [])


async def test_a_photo_is_no_longer_read_once_the_window_has_passed_it(wire, engines):
    engine = engines(shop(), store=wire.url, limits=COLD)
    await turn(engine, attachments=[Attachment.from_bytes(bytes(500_000), media_type="image/png")])
    assert names(await wire.during(turn(engine))) == [READ, READ_PARTS, WRITE]
    await talk(engine, range(5), length=10)
    commands = await wire.during(turn(engine))
    assert (names(commands), len(received(commands)) < 5_000) == ([READ, WRITE], True)


async def test_a_seal_adds_one_read_and_one_insert_and_a_delete_takes_the_document_first(wire, engines):
    engine = engines(shop(), store=wire.url)
    await turn(engine)
    commands = await wire.during(talk(engine, [0], length=260_000))
    assert names(commands) == [READ, READ, "insert sessions_parts", WRITE]
    commands = await wire.during(engine.delete("s", force=True))
    assert names(commands) == ["delete sessions", READ_PARTS, READ, "delete sessions_parts"]
