"""Branching off from the record: sending a replayed session messages that it never had.

A branch in this sense is another course of the conversation. It is unrelated to a nested step's `branch`.
"""

from collections.abc import Sequence

from picoflow.document.journal import CommitRecords
from picoflow.document.notices import describe
from picoflow.document.records import assistant_replies
from picoflow.errors import InvalidInput
from picoflow.replay.replay_io import ReplayIO
from picoflow.replay.replayed_session import ReplayedSession
from picoflow.replay.report import Exchange
from picoflow.sessions.size import check_running
from picoflow.turn.reply_stream import join_texts
from picoflow.turn.triggers import DeliveryTrigger, Trigger, UserMessage


async def send_message(replayed: ReplayedSession, text: str, history: Sequence[CommitRecords]) -> bool:
    """Send a new message, deliver the outcomes that follow, and add the exchange to the report.

    An action runs only if it has a stub, and any other stays as it is. `history` is the whole record, from
    which tools are served. Returns False if the flow made a call that nothing could answer.
    """
    replayed.migrate()
    check_running(replayed.snapshot.head)
    before = replayed.snapshot
    trigger: Trigger | None = UserMessage(text)
    for _ in range(replayed.limits.step_moves):
        if trigger is None:
            break
        draft = replayed.new_draft(trigger.kind)
        draft.input, draft.dispatch = trigger.input, "worker"
        io = ReplayIO(replayed.substitutes, replayed.report, draft.now, None, history, replayed.prompts)
        if not await replayed.run_turn(draft, trigger, io):
            replayed.report.problem = (
                "On a branch, a model needs --model, and a new tool call --stubs or --live."
            )
            return False
        if draft.result == "failed":
            raise InvalidInput(f"The turn on the branch failed with {draft.error}")
        trigger = await _next_outcome(replayed)
    head, commits = replayed.snapshot.head, replayed.snapshot.records_after(before.revision)
    replies = [message.content for commit in commits for message in assistant_replies(commit.messages)]
    changed = [
        describe(action)
        for action in replayed.snapshot.actions.all()
        if action != before.actions.get(action.id)
    ]
    replayed.report.branch.append(
        Exchange(message=text, reply=join_texts(*replies), step=head.step, actions=changed)
    )
    return True


async def _next_outcome(replayed: ReplayedSession) -> DeliveryTrigger | None:
    """Run each queued action that has a stub, and return the first outcome that is to be delivered."""
    for action in replayed.snapshot.actions.in_play():
        if action.status == "queued" and action.name in replayed.substitutes.stubs:
            await replayed.attempt(action, replayed.call_stub)
    return next(
        (DeliveryTrigger(action.id) for action in replayed.snapshot.actions.in_play() if action.deliver_at),
        None,
    )
