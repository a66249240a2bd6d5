"""How long to wait before trying again. Every wait that grows from try to try is here."""

import asyncio
import math
import random
from dataclasses import dataclass


@dataclass(frozen=True)
class Backoff:
    """A wait that starts at `first` seconds and doubles with each failure, up to `longest`."""

    first: float
    longest: float
    jitter: float = 0
    """The share of the wait that may be left out at random, so that rivals do not try again in step."""

    def seconds(self, earlier_failures: int) -> float:
        wait = min(self.first * (1 << min(earlier_failures, 20)), self.longest)
        return wait * (1 - random.uniform(0, self.jitter)) if self.jitter else wait

    async def wait(self, earlier_failures: int) -> None:
        await asyncio.sleep(self.seconds(earlier_failures))


AFTER_LOST_RACE = Backoff(0.004, 0.25, jitter=1)
"""For a commit that lost its revision check."""
AFTER_STORE_ERROR = Backoff(0.05, 0.5)
AFTER_MODEL_ERROR = Backoff(0.5, math.inf, jitter=0.5)
AFTER_ACTION_SETBACK = Backoff(2, 6 * 3600)
"""For a check, a reconcile or a delivery that gave no result. The time is stored, so it has no jitter."""
