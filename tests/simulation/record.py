"""All that is known of one session from outside, from its first commit to its deletion."""

from types import SimpleNamespace

from tests.machine.together.messages import Messages
from tests.machine.together.once import Timers, logged
from tests.simulation.models import UNFINISHED
from tests.simulation.permissions import Permissions

HISTORY = [{"role": "user", "content": "chat fri #0"}, {"role": "assistant", "content": "Hello."}]
_EXPECTED_ERRORS = {
    *("AppError", "ConnectionError", "ModelError", "ModelRefused", "ReplyCutShort", "ReplyMalformed"),
    *("TurnCancelled", "CallerLeft", "SessionConflict", "SessionFull", "SessionEnded", "TurnFailed"),
    *("BudgetExceeded", "LimitExceeded"),
}
"""Any other error in a turn is the engine's own mistake, which its caller would see only as `TurnFailed`."""


class Record:
    def __init__(self, world, original):
        """`original` is the record of the session that this one is a fork of, with the revision, if any."""
        self._world, self._breaches = world, world.breaches
        self.messages = Messages(world.breaches)
        self.permissions = Permissions(world, self.messages)
        self.timers = Timers(world.breaches)
        self.head, self.is_deleted = None, False
        self.commit_ids, self.request_ids = set(), set()
        self.actions = {}  # the latest version of each that this session proposed
        self._last_said, self._last_stop, self._delivered = "", 0, set()
        self.before_landmarks = [1]
        """The revisions just before a commit that is hard to undo, which are the ones worth going back to."""
        self.messages.visible.add("#0")
        if original:
            record, revision = original
            self.timers = record.timers
            self.messages.visible_at = dict(record.messages.visible_at)
            self.messages.visible = set(self.messages.visible_at[revision])

    def asked_on_screen(self):
        """Return the approvals that the last thing said asks the user about."""
        return [each for each in self.head.approvals if each.in_chat and each.summary in self._last_said]

    def observe(self, head, commit, process, call):
        entry, before, self.head = commit.journal[0], self.head, head
        self.commit_ids.add(entry.commit_id)
        if entry.kind in ("timer", "claim", "outcome", "decision", "profile", "takeover"):
            self.before_landmarks.append(entry.revision - 1)
        if not entry.failed:
            self.request_ids.add(entry.request_id)
        self._note_messages(commit)
        self.permissions.observe_call(head, commit, call)
        self._note_actions(entry, process)
        self._check_turn(commit, call)
        self.timers.observe(before and before.handover, commit)
        if before and before.timers:
            self._check_no_timer_is_lost(before, commit)

    def _note_messages(self, commit):
        entry = commit.journal[0]
        own = [] if entry.kind == "create" else [each for each in commit.messages if not each.branch]
        self.messages.observe(self.head, SimpleNamespace(journal=commit.journal, messages=own))
        for message in own:
            if message.spoken and message.role == "assistant":
                self._last_said = message.content
            if message.content == UNFINISHED and not (message.hidden and message.internal):
                self._breaches.append("an unfinished reply was delivered")
            if message.content.startswith("secret"):
                self._breaches.append("a text that on_message replaces was stored")

    def _note_actions(self, entry, process):
        world, origin = self._world, self.head.origin
        for action in (*self.head.actions, *(entry.archive.actions.values() if entry.archive else ())):
            if origin and action.trail[0].revision <= origin.revision:
                continue
            earlier, self.actions[action.id] = self.actions.get(action.id), action
            if earlier is None:
                world.ledger.by_action[action.id] = self
            elif earlier.status == action.status:
                continue
            world.reach(f"{action.kind} {action.status}")
            if action.kind == "effect" and action.status == "running":
                world.vendor.unused_claims[action.id, process] += 1
                if action.scope:
                    world.reach("claim in a sub-flow")
            elif action.kind == "effect" and not (action.open or action.status == "succeeded"):
                world.vendor.impossible.add(action.id)

    def _check_turn(self, commit, call):
        entry = commit.journal[0]
        if entry.error and entry.error.type not in _EXPECTED_ERRORS:
            self._breaches.append(f"a turn failed with {entry.error}")
        if entry.kind in ("cancel", "rewind"):
            self._last_stop = entry.revision
        elif entry.kind == "message" and entry.result in ("answered", "continuing"):
            began_by = call.first_asked_model_at
            if began_by is not None and began_by < self._last_stop:
                self._breaches.append("a turn that was running at a stop was committed")
        for action_id, status in logged(commit, "delivered"):
            outcome = action_id, status, self.actions[action_id].claims
            if outcome in self._delivered:
                self._breaches.append(f"the outcome {outcome} was delivered twice")
            self._delivered.add(outcome)

    def _check_no_timer_is_lost(self, before, commit):
        entry, head = commit.journal[0], self.head
        if entry.kind in ("cancel", "rewind", "resolve") or head.status != "running":
            return
        kept = {(each.scope, each.key) for each in head.timers}
        scopes = {None, *[each.id for each in head.subflows if not each.left]}
        for timer in before.timers:
            if not (
                (timer.scope, timer.key) in kept
                or timer.scope not in scopes
                or timer.data in logged(commit, "fired")
                or timer.key in logged(commit, "unscheduled")
                or (timer.unless_user_writes and entry.kind in ("message", "answer"))
            ):
                self._breaches.append(f"timer {timer.data} went without firing")
