"""What has become of each change to one owner's profile. Every change sets a field to a value of its own."""

from tests.machine.together.once import logged


class ProfileChanges:
    def __init__(self, world):
        self._world, self._breaches = world, world.breaches
        self.fields, self.waiting = {}, {}  # The second has each session's changes that are not done yet.
        self.made = {}  # the time of each change's turn, by its field and value
        self._applied, self._ever_applied, self._saves_owed = set(), set(), 0

    def observe_session(self, record, commit):
        entry = commit.journal[0]
        if changes := dict(logged(commit, "preferred")).items():
            self.made |= dict.fromkeys(changes, entry.at)
            self.waiting.setdefault(record, []).extend(changes)
            self._saves_owed += 1
        elif entry.kind == "profile":
            for change in self.waiting.pop(record, ()):
                if not any(self._stands_for(change, other) for other in self._ever_applied):
                    self._breaches.append(f"the change {change} was marked as done, and the profile lacks it")

    def _stands_for(self, change, other):
        """A change that comes late yields to that of a later turn."""
        return other[0] == change[0] and self.made[other] >= self.made[change]

    def observe_profile(self, fields):
        changed = fields.items() - self.fields.items()
        self._saves_owed -= bool(fields)  # A profile is created empty.
        if changed - self.made.keys() or self.fields.keys() - fields.keys():
            self._breaches.append(f"the profile got a change that no turn made: {fields}")
        elif changed & self._applied or self._saves_owed < 0:
            self._breaches.append(f"the profile got a change twice: {fields}")
        self._applied |= changed
        self._ever_applied |= changed
        self.fields = fields

    def observe_deletion(self):
        """A session that began while its owner was being forgotten may apply its change to a new profile."""
        self.fields, self._applied = {}, set()
        self._saves_owed += len(self.waiting)
