"""Profiles between real processes, and after `kill -9`."""

import signal

import pytest

from picoflow.sessions.profiles import load_profile
from tests.child import exit_code, race
from tests.profiles.child import change, die
from tests.profiles.kit import MOMENTS, Anything, assert_all_replay, kinds, remembering, tell

pytestmark = pytest.mark.slow


async def test_two_processes_that_change_it_and_work_apply_each_change_once(engines, url):
    await race((change, url, "a", 3), (change, url, "b", 3))
    engine = engines(flow := remembering(Anything), store=url)
    expected = {f"{name}{each}.{number}": number for name in "ab" for each in range(3) for number in range(3)}
    assert await engine.profile("ann") == expected
    assert (await load_profile(engine.store, "ann", None)).revision == 1 + len(expected)
    assert await engine.work() == 0
    await assert_all_replay(flow, engine)


async def test_a_process_killed_around_each_save_leaves_the_change_to_be_applied_once(engines, url, clock):
    owners = [" ".join(each) for each in MOMENTS]
    assert [await exit_code(die, url, owner, *owner.split()) for owner in owners] == [-signal.SIGKILL] * 8
    engine, french = engines(flow := remembering(), store=url, clock=clock), {"language": "fr"}
    assert [await engine.profile(owner) for owner in owners] == [None] * 5 + [french] * 3
    assert (await engine.work(), await engine.work()) == (6, 0)
    assert [await engine.profile(owner) for owner in owners] == [None] + [french] * 7
    for owner in owners:
        await tell(engine, owner, owner=owner, request_id="r", language="fr")
        assert (await load_profile(engine.store, owner, None)).revision == 2
        assert await kinds(engine, owner) == ["create", "message", "profile"]
    await assert_all_replay(flow, engine)
