"""Hears of every read and write at the database, and passes it to the record that it concerns."""

from collections import defaultdict

from picoflow.search import PROFILE_FLOW, is_profile_id, profile_id
from tests.simulation.profiles import ProfileChanges
from tests.simulation.record import Record


class Ledger:
    def __init__(self, world):
        self._world = world
        self.sessions = {}  # the record of each session that exists, by its id
        self.records = []  # those of deleted sessions too
        self.by_action = {}
        self.profiles = defaultdict(lambda: ProfileChanges(world))  # by the profile's id

    def records_of(self, session_id):
        """An id may be used again after a deletion."""
        return [each for each in self.records if each.head.id == session_id]

    def note_read(self, session_id, call):
        """A "yes" answers what was last said when it arrived, which an engine learns by its first read."""
        if call.name in ("run", "stream") and not call.has_read and not is_profile_id(session_id):
            call.has_read = True
            if call.intent and (record := self.sessions.get(session_id)):
                record.permissions.agrees_to.setdefault(call.intent, []).extend(record.asked_on_screen())

    def note_model_call(self, session_id, call):
        if call.first_asked_model_at is None and (record := self.sessions.get(session_id)):
            call.first_asked_model_at = record.head.revision

    def note_save(self, change, process, call):
        world, head, commit = self._world, change.head, change.commits[-1]
        entry = commit.journal[0]
        world.trace("commit", process.name, call, change)
        if head.flow == PROFILE_FLOW:
            self.profiles[head.id].observe_profile(head.state)
            return
        record = self.sessions.get(head.id) or self._open(change)
        record.observe(head, commit, process, call)
        if not head.origin:
            self.profiles[profile_id(head.owner, head.tenant)].observe_session(record, commit)
        self._count(head, commit)
        is_half_done = entry.kind == "claim" or head.unanswered or head.profile_change
        if is_half_done and world.strikes(None, 0.025):  # Chance alone would seldom hit this moment.
            process.doom(world.random.randrange(4))

    def _open(self, change):
        head, original = change.head, None
        if origin := head.origin:  # Of the sessions that have had this id, it is the one with this commit.
            commit_id = change.commits[-2].journal[0].commit_id
            candidates = self.records_of(origin.session_id)
            original = next(each for each in candidates if commit_id in each.commit_ids), origin.revision
        record = self.sessions[head.id] = Record(self._world, original)
        self.records.append(record)
        return record

    def note_delete(self, session_id, call):
        self._world.trace("delete", session_id, call)
        if is_profile_id(session_id):
            self.profiles[session_id].observe_deletion()
            self._world.reach("profile deleted")
            return
        record = self.sessions.pop(session_id)
        record.is_deleted = True
        self._world.reach("session deleted")
        if call.name == "delete" and any(each.unsettled for each in record.actions.values()):
            self._world.breaches.append("a session was deleted with an unsettled effect")

    def _count(self, head, commit):
        entry, reach = commit.journal[0], self._world.reach
        reach(f"turn {entry.result}" if entry.failed else f"commit: {entry.kind}")
        if entry.closed and len(entry.closed.revisions) > 1:
            reach("messages merged")
        if head.status != "running":
            reach(f"commit to a session that is {head.status}")
        if entry.failed and entry.kind in ("timer", "delivery"):
            for name, items in ("timer", head.timers), ("outcome", head.actions):
                if any(each.parked for each in items):
                    reach(f"parked {name}")
        if entry.kind == "create" and commit.messages:
            reach("history imported")
        for each in entry.model_calls:
            if each.model != "first" and not each.error:
                reach(f"reply from the {each.model}")
        for message in commit.messages:
            if message.attachments or message.card:
                reach("attachment" if message.attachments else "card")
