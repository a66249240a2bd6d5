"""The end of an episode: with the faults over, all work must settle, and the record must match the vendor."""

import asyncio

from picoflow import PicoflowError, Session
from picoflow.errors import BudgetExceeded, SessionEnded, SessionFull
from tests.consistency import assert_consistent
from tests.kit import replay_here
from tests.simulation import app
from tests.simulation.store import at_once
from tests.simulation.vendor import receipt

_WAITS = [0, 5, 10, 20, 40, 80, 160, 320, 640, 1280]
"""The seconds before each round of settling. They outlast the back-offs that an episode can build up."""


async def settle(world, staff):
    """Have a worker pass by, and staff do only what the docs leave to people."""
    for seconds in _WAITS:
        await asyncio.sleep(seconds)
        heads = [record.head for record in world.ledger.sessions.values()]
        if not any(map(_unfinished, heads)) and not any(each.waiting_callers for each in _alive(world)):
            return
        for head in heads:
            if head.handover:
                world.spawn(staff.hand_back(head))
            for action in head.actions:
                if action.status == "unknown" and _only_an_operator_can_settle(head, action):
                    world.spawn(staff.resolve(head, action))
        world.spawn(staff.work())
    left = {head.id: _unfinished(head) for head in heads if _unfinished(head)}
    raise AssertionError(f"work never settled: {left}" if left else "a call never returned")


async def carry_on(world, users):
    """No fault may leave a session that cannot be used. These messages also release held effects."""
    for chat in list(users.chats):
        try:
            await users.write(chat, world.ledger.sessions.get(chat.id), "chat")
        except (SessionEnded, SessionFull, BudgetExceeded):
            pass
        except PicoflowError as error:
            if not isinstance(error.__cause__, app.AppError):  # The hook fails for some effects' outcomes.
                raise AssertionError(f"session {chat.id} fails with the faults over") from error


def _alive(world):
    return [each for each in world.every_process if not each.is_dead]


def _only_an_operator_can_settle(head, action):
    return action.name == "blind" or (head.origin and action.trail[0].revision <= head.origin.revision)


def _unfinished(head):
    """It does not ask the engine what is due. A held effect may wait for the user for ever."""
    return [
        *[
            f"{each.name} {each.id} is {each.status}"
            for each in head.actions
            if each.deliver_at or (each.open and not (each.held and each.status == "queued"))
        ],
        *[f"timer {each.data}" for each in head.timers if not each.parked],
        *["an unanswered message"] * bool(head.unanswered),
        *["a change to the profile"] * bool(head.profile_change and not head.origin),
    ]


async def check(world):
    for record in world.ledger.records:
        if not record.is_deleted:
            await _check_session(world, record)
    for profile in world.ledger.profiles.values():
        assert all(each.is_deleted for each in profile.waiting), "a change never reached the profile"
    for task in world.loop.tasks:
        if task.done() and task._log_traceback and not isinstance(task.exception(), PicoflowError):
            raise AssertionError("a task failed, and nobody heard of it") from task.exception()


async def _check_session(world, record):
    session_id, booked = record.head.id, world.vendor.booked
    session = Session.from_change(at_once(world.database.store.load(session_id)))
    cached = world.random.choice(world.processes).engine._repository._cache.get(session_id)
    assert_consistent(session, [cached] if cached else [])
    assert not record.messages.waiting, "a message was never answered"
    stored = {each.id: each for each in session.actions}
    for action_id in record.actions:
        assert stored[action_id] == record.actions[action_id], (
            f"action {action_id} is not as it was committed"
        )
        if (action := stored[action_id]).kind == "effect":
            has_succeeded = action.status == "succeeded"
            assert has_succeeded == (action_id in booked), f"the vendor disagrees that {action} is so"
            if has_succeeded and action.result_whole:
                assert action.result == receipt(booked[action_id]), f"{action} has another's receipt"
    has_turns = any(entry.result and not entry.error for entry in session.journal)
    if has_turns and world.version == 1 and world.random.random() < 0.1:
        flow = next(each for each in app.flows(1, world.idle_ttl) if each.name == session.flow)
        report = await replay_here(flow, session)
        assert report.status == "same", f"session {session_id} does not replay: {report}"
        world.reach("session replayed")
