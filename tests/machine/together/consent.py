"""Which claims in one session are legitimate, going by what people did and not by the approvals' statuses."""

from picoflow.document.subflows import is_within
from tests.machine.app import HOUR


def asked_on_screen(session):
    """Return the actions that the last thing said asks the user about."""
    last = session.transcript[-1].content if session.transcript else ""
    return [each for each in session.actions if each.name == "ask" and f"Book {each.args['tag']}?" in last]


class Consent:
    def __init__(self, vendor, messages):
        self.vendor, self.messages = vendor, messages
        self.agrees_to = {}  # by the tag of a "yes": the actions that its writer was being asked about
        self.approved, self.withdrawn, self.held, self.entered = set(), set(), set(), set()

    def observe(self, session, commit):
        entry = commit.journal[0]
        effects = [each for each in session.actions if each.kind == "effect"]
        self._note_consent(session, entry)
        self._note_withdrawals(session, commit, effects)
        if self.messages.has_just_failed and session.status == "running":  # An ended one hears no message.
            self.held = {each.id for each in effects}
        elif self.messages.just_answered:
            self.held = set()
        for action in effects:
            if action.status == "failed":
                self.vendor.impossible.add(action.id)
            if entry.kind == "claim" and (action.status, action.trail[-1].revision) == (
                "running",
                entry.revision,
            ):
                if reason := self._why_not(session, action, entry.at):
                    self.vendor.breaches.append(f"{action.name} {action.args['tag']} was claimed {reason}")
                self.vendor.allowed.add(action.id)

    def _why_not(self, session, action, now):
        if session.handover:
            return "while a person had the session"
        if self.messages.waiting or action.id in self.held:
            return "while a message was unanswered"
        if action.id in self.withdrawn:
            return "after it was withdrawn"
        if action.name in ("book", "ask") and not (
            action.id in self.approved and now < action.trail[0].at + HOUR
        ):
            return "without consent"
        return None

    def _note_consent(self, session, entry):
        if entry.kind == "decision":
            decided = self.approved if entry.input["decision"] == "approve" else self.withdrawn
            decided.add(session.approval(entry.input["approval_id"]).action_id)
        if len(answered := self.messages.just_answered) == 1:  # Only a message that stands alone consents.
            self.approved |= {each.id for each in self.agrees_to.get(answered[0], ())}

    def _note_withdrawals(self, session, commit, effects):
        if commit.journal[0].kind in ("cancel", "rewind", "handback", "copy"):
            self.withdrawn |= {each.id for each in effects}
        states = {None: session.state} | {each.id: each.state for each in session.subflows}
        self.withdrawn |= {
            a.id for a in effects if a.scope in states and states[a.scope]["day"] != a.args["day"]
        }
        entered = {each.id for each in session.subflows if not each.left}
        if not any(each.content == "done" for each in commit.messages):  # They were left early.
            for scope in self.entered - entered:
                self.withdrawn |= {a.id for a in effects if is_within(a.scope, scope) and not a.claims}
        self.entered = entered
