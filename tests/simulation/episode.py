"""One short history, decided wholly by its seed: moves and faults at random, then calm, then the audit."""

import asyncio
import logging
import traceback
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass

from picoflow.exception_log import logger
from tests.simulation import audit
from tests.simulation.loop import seeded
from tests.simulation.planted import planted
from tests.simulation.staff import Staff
from tests.simulation.trace import lines_of
from tests.simulation.users import Users
from tests.simulation.world import World

_MOVES = 200
_WEIGHTS = {
    Users.write: 36,
    Users.correct_at_once: 3,
    Users.let_the_flow_speak: 0.5,
    Users.send_event: 4,
    Users.stop: 3,
    Users.rewind: 2,
    Users.fork: 0.5,
    Users.read: 1.5,
    Users.read_profile: 1,
    Users.delete: 0.4,
    Users.ask_to_be_forgotten: 0.15,
    Staff.review: 16,
    Staff.review_from_the_inbox: 2,
    Staff.take_over: 1,
    Staff.serve_a_handover: 6,
    Staff.search: 1,
    Staff.operate: 3,
    Staff.work: 10,
    Staff.work_in_rivalry: 3,
    Staff.serve_for_a_while: 0.5,
    Staff.restart: 0.3,
    Staff.deploy: 0.1,
}
"""How often each move is tried. One that finds nothing to act on makes no call, and is not counted."""


@dataclass
class Result:
    seed: int
    tally: Counter
    failure: str | None
    trace: list[str]


def run_episode(seed, planted_fault=None, *, traced=False):
    world = World(seed)
    with seeded(seed, world.loop), _logs_to(world), planted(planted_fault):
        try:
            world.loop.run(_play(world), should_stop=lambda: world.breaches)
        except Exception as error:
            world.breaches.append(error)
        failure = _describe(world.breaches[0]) if world.breaches else None
        result = Result(seed, world.tally.copy(), failure, lines_of(world.events) if traced else [])
        world.close()
    return result


async def _play(world):
    users, random = Users(world), world.random
    staff = Staff(world, users)
    seconds_apart = random.choice([0.1, 0.3, 0.6])
    weights = [each * random.choice([0.5, 1, 1, 3]) for each in _WEIGHTS.values()]
    for move in random.choices(list(_WEIGHTS), weights, k=_MOVES):
        if move in vars(Staff).values():
            world.spawn(move(staff))
        else:
            chat, record = users.pick_chat()
            world.spawn((move if record else Users.write)(users, chat, record))
        _cause_trouble(world)
        await asyncio.sleep(random.expovariate(1 / seconds_apart) * random.choice([0.02, 1, 2]))
        if random.random() < 0.01:  # A lull, in which deadlines pass and only workers can finish anything.
            await asyncio.sleep(9)
            world.spawn(staff.work_in_rivalry())
    world.is_calm = True
    await asyncio.sleep(30)  # Stalls and outages end, and people stop trying again.
    await audit.settle(world, staff)
    await audit.carry_on(world, users)
    await audit.settle(world, staff)
    await audit.check(world)


def _cause_trouble(world):
    random = world.random
    if world.strikes(None, 0.025):
        random.choice(world.processes).doom(random.randrange(30))
    if world.strikes("store outage", 0.005):
        cut_off = random.choice([None, random.choice(world.processes)])
        world.database.go_down(random.choice([0.1, 0.5, 2, 12]), cut_off)


@contextmanager
def _logs_to(world):
    """An engine logs what goes wrong in the background. An error that is not picoflow's own is a breach."""

    def swallow(line):
        if line.levelno >= logging.ERROR:
            first = line.getMessage().partition("\n")[0]
            if not any(each in first for each in _EXPECTED_IN_LOGS):
                world.breaches.append(f"an engine logged: {line.getMessage()}")
        return False

    logger.addFilter(swallow)
    try:
        yield
    finally:
        logger.removeFilter(swallow)


_EXPECTED_IN_LOGS = ("AppError", "ConnectionError", "LookupError", "TimeoutError", "StoreUnavailable")


def _describe(breach):
    if isinstance(breach, str):
        return breach
    if isinstance(breach, AssertionError) and breach.args and not breach.__cause__:
        return str(breach)
    return "".join(traceback.format_exception(breach))
