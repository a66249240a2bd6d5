"""All that is known of the sessions from outside. It is told of each save, and notes what must not happen."""

from picoflow.search import PROFILE_FLOW
from tests.machine.together.consent import Consent
from tests.machine.together.messages import Messages
from tests.machine.together.once import Profile, Timers


class Ledger:
    def __init__(self, vendor, read_session):
        self._vendor, self._read_session = vendor, read_session
        self.timers, self.profile = Timers(vendor.breaches), Profile(vendor.breaches)
        self.sessions, self.messages, self.consent = {}, {}, {}

    def observe(self, change):
        if change.head.flow == PROFILE_FLOW:
            self.profile.observe_profile(change.head.state)
            return
        session, commit = self._read_session(change.head.id), change.commits[-1]
        before = self.sessions.get(session.id)
        if before is None:
            self._open(session)
        self.sessions[session.id] = session
        self.messages[session.id].observe(session, commit)
        self.consent[session.id].observe(session, commit)
        self.timers.observe(before and before.handover, commit)
        self.profile.observe_session(session, commit)

    def _open(self, session):
        messages = self.messages[session.id] = Messages(self._vendor.breaches)
        self.consent[session.id] = Consent(self._vendor, messages)
        if origin := session.origin:
            messages.visible_at = dict(self.messages[origin.session_id].visible_at)
            messages.visible = set(messages.visible_at[origin.revision])

    @property
    def actions(self):
        """Every action, as the session that proposed it has it."""
        return [
            action
            for session in self.sessions.values()
            for action in session.actions
            if not (session.origin and action.trail[0].revision <= session.origin.revision)
        ]
