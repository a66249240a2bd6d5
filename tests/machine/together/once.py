"""Counting the timers that fire and the changes that reach the profile, by the flow's own log lines."""

from collections import Counter
from datetime import datetime


def logged(commit, message):
    """The data of these lines, if what the flow did in the commit stands."""
    return (
        []
        if commit.journal[0].error
        else [each.data["what"] for each in commit.logs if each.message == message]
    )


class Timers:
    """A timer's data has its message's tag and its time. So has an event's, which may wait as a timer."""

    def __init__(self, breaches):
        self.breaches, self.fired = breaches, set()

    def observe(self, was_with_a_person, commit):
        entry = commit.journal[0]
        for _, _, tag, at in logged(commit, "fired"):
            if tag in self.fired:  # Its copies count too.
                self.breaches.append(f"timer {tag} was committed twice")
            if was_with_a_person or entry.at < datetime.fromisoformat(at):
                self.breaches.append(f"timer {tag} fired too early")
            self.fired.add(tag)


class Profile:
    """Each change sets one field to a tag, so each save of the profile must bring one that is owed.

    A change that comes late yields to a newer one, and its save then changes nothing.
    """

    def __init__(self, breaches):
        self.breaches, self.owed, self.fields, self.yielded = breaches, Counter(), {}, 0

    @property
    def outstanding(self):
        return self.owed.total() - self.yielded

    def observe_session(self, head, commit):
        if not head.origin:
            self.owed.update(map(tuple, logged(commit, "preferred")))

    def observe_profile(self, fields):
        changed = Counter(fields.items() - self.fields.items())
        self.yielded += bool(fields and not changed)  # A profile is created empty.
        unowed, self.owed, self.fields = changed - self.owed, self.owed - changed, fields
        if unowed or self.outstanding < 0:
            self.breaches.append(f"the profile got a change twice, or one that no turn made: {fields}")
