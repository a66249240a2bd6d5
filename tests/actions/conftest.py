from dataclasses import dataclass

import pytest

from picoflow_flows.maintenance import maintenance
from picoflow_flows.vendor import Vendor
from tests.kit import KIM, Gate, named


@dataclass
class HeldVendor(Vendor):
    """Its research, and its orders on their way, stop at `gate` when there is one."""

    gate: Gate | None = None

    async def wait(self):
        if self.gate:
            await self.gate.passing()


class Desk:
    """The maintenance flow, with a worker that runs only when the test says so."""

    def __init__(self, engines, store, clock):
        self.vendor, self.store = HeldVendor("maintenance"), store
        self._engines, self._clock = engines, clock
        self.engine = self.restart()

    def restart(self, **options):
        defaults = {"store": self.store, "clock": self._clock, "deps": self.vendor, "dispatch": "worker"}
        return self._engines(maintenance, **defaults | options)

    async def say(self, text, **options):
        return await self.engine.run("maintenance", text, session_id="s", owner="guest", **options)

    async def request(self, text="North on Friday"):
        """Ask, let the research finish, and return the pending approval."""
        await self.say(text)
        await self.engine.work()
        (approval,) = await self.engine.approvals()
        return approval

    async def approved(self, text="North on Friday", **options):
        approval = await self.request(text)
        await self.engine.decide("s", approval.id, "approve", by=KIM, **options)
        return approval

    async def booked(self):
        return [(order["office"], order["day"]) for order in await self.vendor.orders()]

    async def statuses(self, name="book"):
        return [action.status for action in named(await self.engine.get("s"), name)]


@pytest.fixture
def desk(engines, store, clock):
    return Desk(engines, store, clock)
