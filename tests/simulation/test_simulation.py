"""A short run of the simulation, and the proof that it repeats itself and finds what is planted."""

import subprocess
import sys
from collections import Counter

import pytest

from tests.kit import ROOT, environment
from tests.simulation.__main__ import main
from tests.simulation.call import Call, NoAnswer
from tests.simulation.episode import run_episode
from tests.simulation.planted import FAULTS
from tests.simulation.tally import never_reached
from tests.simulation.world import World

pytestmark = pytest.mark.slow

# A change to the engine's awaits changes what a seed does. So each search goes on to later seeds if it must.
SHORT_RUN = [33, 7, 45, 3, 15, 32, *range(100, 300)]
FINDS_IT = {
    "lost-claim-is-queued-again": 0,
    "lost-acknowledgement-is-a-lost-race": 9,
    "stop-leaves-queued-effects": 3,
    "rewind-brings-back-spent-timers": 17,
    "profile-forgets-what-it-applied": 2,
}


@pytest.fixture
def sessions_in_use():
    """An episode makes this check itself, while its store can still be reached."""


def test_a_short_run_reaches_everything_and_breaks_no_invariant():
    tally = Counter()
    for seed in SHORT_RUN:
        result = run_episode(seed)
        assert not result.failure, f"python -m tests.simulation --episode {seed}"
        tally += result.tally
        if not never_reached(tally):
            break
    assert not never_reached(tally)


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_found_and_its_seed_repeats_it(name, capsys):
    assert main(["--plant", name, "--seed", str(FINDS_IT[name])]) == 1
    failure, advice = capsys.readouterr().out.splitlines()[-2:]
    assert FAULTS[name][0] in failure
    assert main(advice.partition("tests.simulation")[2].split()) == 1
    assert capsys.readouterr().out.endswith(f"FAILED: {failure.partition('operations: ')[2]}\n")


def test_a_seed_gives_the_same_trace_in_any_process():
    here = run_episode(7, traced=True).trace
    assert any("fault crash" in line for line in here)
    for hash_seed in "1", "2":
        command = [sys.executable, "-m", "tests.simulation", "--episode", "7"]
        output = subprocess.check_output(
            command, cwd=ROOT, env=environment(PYTHONHASHSEED=hash_seed), text=True
        )
        assert output.splitlines()[:-1] == here


def test_a_run_that_is_too_short_to_reach_everything_fails(capsys):
    assert main(["--operations", "1"]) == 1
    assert "never reached" in capsys.readouterr().out


def test_a_process_that_crashed_runs_not_even_a_finally_block():
    world, done = World(0), []
    process = world.processes[0]

    async def work():
        try:
            done.append("began")
            process.doom(0, process.crash)
            await process.engine.get("s")
        finally:
            done.append("cleaned up")

    async def call():
        task, answer = process.start(Call("get"), work())
        with pytest.raises(NoAnswer):
            await answer
        task.cancel()
        await world.call("sessions")

    world.loop.run(call())
    assert done == ["began"]
    world.close()
