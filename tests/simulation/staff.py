"""What reviewers, agents, operators and workers do."""

import asyncio
from contextlib import suppress

from picoflow import Actor
from picoflow.errors import NotAuthorized
from tests.simulation.app import MOST_SEATS
from tests.simulation.permissions import Grant


def _actor(head, name, *roles):
    return Actor(name, roles=roles, tenant=head.tenant)


class Staff:
    def __init__(self, world, users):
        self._world, self._users, self._random = world, users, world.random

    def _heads(self):
        return [record.head for record in self._world.ledger.sessions.values()]

    async def review(self):
        """Decide an approval, which may be decided already. The same person may try to count twice."""
        if live := [(head, each) for head in self._heads() for each in head.approvals if each.live]:
            head, approval = self._random.choice(live)
            await self._decide(head, approval)
            if approval.count > 1:
                await self._decide(head, approval)

    async def review_from_the_inbox(self):
        by, order = Actor("kim", roles=["supervisor"]), self._random.choice(["newest", "oldest"])
        if found := await self._world.call("approvals", by=by, order=order, limit=3):
            await self._decide(self._world.ledger.records_of(found[0].session_id)[0].head, found[0])

    async def _decide(self, head, approval):
        pick, chance = self._random.choice, self._random.random
        by = _actor(head, pick(["kim", "lee"]), "supervisor") if approval.role else _actor(head, head.owner)
        if chance() < 0.03:
            with suppress(NotAuthorized):  # It comes with no intent, so the ledger fails if it is committed.
                await self._world.call("decide", head.id, approval.id, "approve", by=_actor(head, "eve"))
            return
        decision = pick(["approve"] * 8 + ["reject", "revoke"])
        args, bounds = {}, {}
        if decision == "approve" and approval.editable and chance() < 0.25:
            args = {"seats": self._random.randint(2, MOST_SEATS + 1)}
        elif decision == "approve" and approval.name == "book" and chance() < 0.5:
            bounds = {"number": {"max": approval.args["number"] + 30}, "day": {"in": ["mon", "fri"]}}
            self._world.spawn(self._users.write_to(head.id, "book"))  # It may take the approval over.
        intent = Grant(approval.name, approval.args | args, bounds, {by.id})
        await self._world.call(
            "decide", head.id, approval.id, decision, by=by, args=args, bounds=bounds, intent=intent
        )

    async def take_over(self):
        if heads := self._heads():
            head = self._random.choice(heads)
            await self._world.call("take_over", head.id, by=_actor(head, self._agent(), "agent"))

    async def serve_a_handover(self):
        if heads := [each for each in self._heads() if each.handover]:
            head = self._random.choice(heads)
            taken_by = head.handover.taken_by
            by = taken_by or _actor(head, self._agent(), "agent")
            if not taken_by:
                await self._world.call("take_over", head.id, by=by)
            if self._random.random() < 0.5:
                await self._world.call("post", head.id, "Anything else?", by=by)
            await self.hand_back(head, by)

    def _agent(self):
        return self._random.choice(["alex", "bo"])

    async def hand_back(self, head, by=None):
        by = by or _actor(head, "op", "operator")
        await self._world.call("hand_back", head.id, by=by, note="Done by hand.")

    async def search(self):
        flag = self._random.choice(["needs_operator", "handed_over", "pending_approval", "last_turn_failed"])
        await self._world.call("sessions", **{flag: True})

    async def operate(self):
        if stuck := [(head, each) for head in self._heads() for each in waiting_for_an_operator(head)]:
            await self.resolve(*self._random.choice(stuck))

    async def resolve(self, head, stuck):
        """An operator tells the truth, having first made sure at the vendor that it stays true."""
        world, result = self._world, None
        if getattr(stuck, "status", None) == "unknown":
            result = world.vendor.find_or_void(stuck.idempotency_key)
            resolution = "succeeded" if result else "failed"
        else:
            is_timer = stuck in head.timers
            resolution = self._random.choice(["redeliver", "failed"]) if is_timer else "redeliver"
        by = _actor(head, "op", "operator")
        await world.call("resolve", head.id, stuck.id, resolution, by=by, result=result)

    async def work(self, process=None):
        if not await self._world.call("work", process=process):
            self._world.reach("pass of a worker that did nothing")

    async def work_in_rivalry(self):
        rivals = self._random.sample(self._world.processes, 2)
        await asyncio.wait([self._world.spawn(self.work(each)) for each in rivals])

    async def serve_for_a_while(self):
        stop = asyncio.Event()
        self._world.loop.outside(self._random.random() * 8, stop.set)
        await self._world.call("serve", stop=stop, interval=1)

    async def restart(self, process=None):
        """Close an engine in good order, once its calls have returned, as a server does."""
        process = process or self._random.choice(self._world.processes)
        self._world.replace(process)
        while process.waiting_callers and not process.is_dead:
            await asyncio.sleep(1)
        if not process.is_dead:
            await self._world.call("close", process=process)

    async def deploy(self):
        """Replace the processes one by one with those of the flows' next version."""
        self._world.version = 2
        for process in list(self._world.processes):
            if process.version < 2:
                self._world.spawn(self.restart(process))
                await asyncio.sleep(self._random.random())


def waiting_for_an_operator(head):
    return [
        *[each for each in head.actions if each.status == "unknown" or each.parked],
        *[each for each in head.timers if each.parked],
    ]
