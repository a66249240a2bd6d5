"""Runs episodes of the simulation, with one seed after another, until enough operations have been made.

An episode depends on its seed alone. So the result does not depend on the number of processes, and runs over
seeds that do not overlap add up.
"""

import argparse
import gc
import itertools
import multiprocessing
import sys
import time
from collections import Counter, deque

from tests.simulation.episode import run_episode
from tests.simulation.planted import FAULTS
from tests.simulation.tally import never_reached, table, total

_PROGRESS_EVERY = 10_000


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--operations", type=_positive, default=20_000, help="the least number to make")
    parser.add_argument("--seed", type=int, default=0, help="the seed of the first episode")
    parser.add_argument("--processes", type=_positive, default=1)
    parser.add_argument("--keep-going", action="store_true", help="do not end at the first failure")
    parser.add_argument("--episode", type=int, metavar="SEED", help="run only this one, and print its trace")
    parser.add_argument("--plant", choices=FAULTS, help="put this fault into the engine first")
    options = parser.parse_args(arguments)
    if options.episode is None:
        return _search(options)
    result = run_episode(options.episode, options.plant, traced=True)
    print(*result.trace, f"FAILED: {result.failure}" if result.failure else "Every invariant held.", sep="\n")
    return int(bool(result.failure))


def _positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be 1 or more")
    return int(text)


def _search(options):
    tally, failed, began = Counter(), [], time.monotonic()
    for result in _results(options):
        before = total(tally, "operations")
        tally += result.tally
        made = total(tally, "operations")
        summary = (
            f"{made:,} operations, seeds {options.seed} to {result.seed}, {time.monotonic() - began:.0f} s"
        )
        if result.failure:
            failed.append(result.seed)
            plant = f" --plant {options.plant}" if options.plant else ""
            print(f"Seed {result.seed} FAILED after {made:,} operations: {result.failure}")
            print(f"Repeat it with: python -m tests.simulation --episode {result.seed}{plant}", flush=True)
            if not options.keep_going:
                return 1
        if made >= options.operations:
            break
        if made // _PROGRESS_EVERY > before // _PROGRESS_EVERY:
            print(f"{summary}, {len(failed)} failed", flush=True)
    print(table(tally), summary, sep="\n")
    if missing := never_reached(tally):
        print(f"FAILED, because these were never reached: {', '.join(missing)}.")
    print(f"These seeds FAILED: {failed}" if failed else "Every invariant held.")
    return int(bool(missing or failed))


def _results(options):
    """Yield the episodes' results in the order of their seeds."""
    seeds = itertools.count(options.seed)
    if options.processes == 1:
        yield from (run_episode(seed, options.plant) for seed in seeds)
    with multiprocessing.Pool(options.processes) as pool:
        running = deque()
        for seed in seeds:
            running.append(pool.apply_async(run_episode, (seed, options.plant)))
            if len(running) > 4 * options.processes:
                yield running.popleft().get()


if __name__ == "__main__":
    gc.freeze()
    gc.set_threshold(100_000)
    sys.exit(main())
