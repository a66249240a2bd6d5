"""The other party of every effect. It keeps its own books, so that effects are counted from outside."""

from picoflow import EffectFailed

MODES = ["answers", "answers", "delays", "declines", "never hears", "loses the response"]


class Vendor:
    """It is the engine's `deps`. `mode` is how it treats the next order."""

    def __init__(self, hang):
        self._hang = hang
        self.mode, self.voids = "answers", False
        self.bookings, self.voided = [], set()
        self.allowed = set()  # the actions with a legitimate claim
        self.impossible = set()  # the actions that the engine has said did not happen
        self.breaches = []

    async def order(self, key, action_id, ignores_repeats):
        mode, self.mode = self.mode, "answers"
        if action_id not in self.allowed:
            self.breaches.append("an effect was called with no valid claim")
        if mode == "delays":
            await self._hang()
        if mode == "declines" or key in self.voided:
            raise EffectFailed("no")
        if mode != "never hears":
            if action_id in self.impossible:
                self.breaches.append("booked after failed or confirmed")
            if not (ignores_repeats and (key, action_id) in self.bookings):
                self.bookings.append((key, action_id))
        if mode in ("never hears", "loses the response"):
            raise ConnectionError
        return key

    def find(self, key):
        if key in dict(self.bookings):
            return key
        if self.voids:
            self.voided.add(key)
            raise EffectFailed("voided")
        raise LookupError

    @property
    def booked(self):
        return [action_id for _, action_id in self.bookings]

    def assert_agrees_with(self, actions):
        assert not self.breaches, self.breaches
        booked, statuses = self.booked, {action.id: action.status for action in actions}
        assert len(booked) == len(set(booked)), "two bookings for one approval"
        assert {each.id for each in actions if (each.kind, each.status) == ("effect", "succeeded")} <= set(
            booked
        )
        assert all(statuses[each] in ("running", "unknown", "succeeded") for each in booked)
