"""What people have allowed in one session, going by the calls that they made and not by any status."""

from dataclasses import dataclass, field

from tests.machine.together.consent import Consent
from tests.simulation.app import APPROVAL_LIFE, APPROVALS


@dataclass
class Grant:
    """What a person means to approve: the arguments that they saw or wrote, and any bounds."""

    name: str
    args: dict
    bounds: dict = field(default_factory=dict)
    people: set = field(default_factory=set)
    used_by: str | None = None

    def covers(self, name, args):
        return name == self.name and all(self._allows(key, value) for key, value in args.items())

    def _allows(self, key, value):
        if (bound := self.bounds.get(key)) is None:
            return value == self.args[key]
        return value in bound["in"] if "in" in bound else value <= bound["max"]


class Permissions(Consent):
    """Adds corrections, bounds, second approvers and acknowledged stops to the machine's rules."""

    def __init__(self, world, messages):
        super().__init__(world.vendor, messages)
        self._world, self._call = world, None
        self._grants, self._expiries = {}, {}  # by the approval's id
        self._refused, self._claimed = set(), {}
        self.stopped = set()
        """The actions that were proposed before a stop whose caller has had its answer."""

    def observe_call(self, head, commit, call):
        self._call = call
        self.observe(head, commit)

    def _note_consent(self, head, entry):
        new = [each.id for each in head.approvals if each.id not in self._expiries]
        self._expiries |= dict.fromkeys(new, entry.at + APPROVAL_LIFE)
        if entry.kind == "decision" and entry.input["decision"] == "approve":
            # A correction is a new approval.
            self._add(new[0] if new else entry.input["approval_id"], self._call.intent)
        elif entry.kind == "decision":
            self._refused.add(entry.input["approval_id"])
        elif entry.kind in ("cancel", "rewind", "handback", "copy"):
            self._refused |= self._expiries.keys()
        if len(answered := self.messages.just_answered) == 1:  # Only a message that stands alone consents.
            for asked in self.agrees_to.get(answered[0], ()):
                self._add(asked.id, Grant(asked.name, asked.args, people={head.owner}))

    def _add(self, approval_id, given):
        grant = self._grants.setdefault(approval_id, Grant(given.name, given.args, given.bounds))
        if grant.args == given.args:
            grant.people |= given.people

    def _why_not(self, head, action, now):
        self._claimed[action.id] = action
        if reason := self._why_not_now(head, action, now):
            self.vendor.breaches.append(f"{action.name} {action.args} was claimed {reason}")

    def _why_not_now(self, head, action, now):
        if action.id in self.stopped:
            return "after an acknowledged stop"
        if head.handover:
            return "while a person had the session"
        if self.messages.waiting or action.id in self.held:
            return "while a message was unanswered"
        if action.id in self.withdrawn:
            return "after it was withdrawn"
        return self._why_not_approved(action, now) if APPROVALS[action.name] else None

    def _why_not_approved(self, action, now):
        grant = self._grants.get(action.approval_id)
        if grant is None or len(grant.people) < APPROVALS[action.name].count:
            return "without the approval of enough people"
        if action.approval_id in self._refused or now >= self._expiries[action.approval_id]:
            return "under an approval that was no longer live"
        if grant.used_by not in (None, action.id):
            return "under an approval that another action had used"
        grant.used_by = action.id
        if grant.args != action.args:
            self._world.reach("claim within bounds")
        elif action.args["seats"] > 1:
            self._world.reach("claim of a correction")
        return None

    def why_not_these(self, action_id, name, args):
        """Say what is wrong with the arguments that the vendor was given under a claim, if anything."""
        action = self._claimed[action_id]
        if (name, args) != (action.name, action.args):
            return "with other arguments than were claimed"
        grant = self._grants.get(action.approval_id)
        if APPROVALS[name] and not (grant and grant.covers(name, args)):
            return "with arguments that nobody approved"
        return None
