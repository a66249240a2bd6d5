"""The other party of every effect. It keeps its own books, and checks each order against the ledger."""

from collections import Counter

from picoflow import EffectFailed
from tests.simulation.loop import PROCESS
from tests.simulation.network import round_trip


class Vendor:
    """It is every engine's `deps`. It ignores a repeated key only for the effect that is idempotent."""

    def __init__(self, world):
        self._world, self.breaches = world, world.breaches
        self._trouble = world.random.choice([0.05, 0.1, 0.3])
        self.booked = {}  # the key, by the action's id
        self.allowed, self.impossible = set(), set()
        """The actions that were claimed, and those that an engine has said did not happen and never will."""
        self.unused_claims = Counter()  # by the action's id and the process that made them
        self._keys, self._voided, self._requests = {}, set(), set()

    def order(self, ctx, name, args):
        world, chance, process = self._world, self._world.random.random, PROCESS.get()
        self._check_order(ctx, name, args, process)
        there, back, error = chance() * 0.2, chance() * 0.2, None
        if world.strikes("slow vendor", self._trouble):
            there, back = world.random.sample([there, chance() * 12], 2)
        if world.strikes("order that the vendor never gets", self._trouble / 2):
            return round_trip(world.loop, ConnectionError, there, back)
        if world.strikes("order that the vendor declines", 0.05):
            return round_trip(world.loop, lambda: EffectFailed("declined"), there, back)
        if world.strikes("lost answer from the vendor", self._trouble):
            error = ConnectionError()
        if world.strikes(None, 0.05):
            process.doom(world.random.randrange(4))
        return round_trip(
            world.loop, lambda: self._book(ctx, name, args), there, back, error=error, error_after=chance()
        )

    def _check_order(self, ctx, name, args, process):
        action_id, world = ctx.action_id, self._world
        world.trace("order", process.name, name, args, action_id)
        if not self.unused_claims[action_id, process]:
            self.breaches.append(f"{name} {args} was called with no committed claim")
            return
        self.unused_claims[action_id, process] -= 1
        if reason := world.ledger.by_action[action_id].permissions.why_not_these(action_id, name, args):
            self.breaches.append(f"{name} {args} was called {reason}")
        if action_id in self._keys:
            world.reach("idempotent effect called again")
            if name != "keyed" or self._keys[action_id] != ctx.idempotency_key:
                self.breaches.append(f"{name} {args} was called twice")
        elif ctx.idempotency_key in self._keys.values():
            self.breaches.append(f"{name} {args} has the key of another action")
        self._keys[action_id] = ctx.idempotency_key

    def _book(self, ctx, name, args):
        action_id, world = ctx.action_id, self._world
        if ctx.idempotency_key in self._voided:
            return EffectFailed("voided")
        if action_id in self.impossible:
            self.breaches.append(f"{name} {args} was booked after an engine said that it never would be")
        if action_id not in self.booked:
            request = world.ledger.by_action.get(action_id), args["number"]
            if request in self._requests:
                self.breaches.append(f"{name} {args} is the second booking for one request")
            self._requests.add(request)
            self.booked[action_id] = ctx.idempotency_key
            world.reach(f"booked: {name}")
        return receipt(ctx.idempotency_key)

    def find_or_void(self, key):
        """Return an order's receipt, or else see that it can never be booked and return None."""
        if key in self.booked.values():
            return receipt(key)
        self._voided.add(key)
        return None

    def reconcile(self, key):
        if self._world.strikes("reconcile that learns nothing", 0.6):
            return self._ask(LookupError)
        return self._ask(lambda: self.find_or_void(key) or EffectFailed("voided"))

    def check(self):
        if self._world.strikes("failing check", 0.15):
            return self._ask(self._world.random.choice([ConnectionError, lambda: EffectFailed("sold out")]))
        return self._ask(lambda: None)

    def look(self):
        """A job's slow read."""
        failure = self._world.strikes("failing job", 0.1)
        return self._ask(ConnectionError if failure else lambda: "seen", seconds=1.5)

    def _ask(self, handle, seconds=0.2):
        chance = self._world.random.random
        return round_trip(self._world.loop, handle, chance() * seconds, chance() * seconds)


def receipt(key):
    return f"receipt {key}"
