"""Answering the messages that a flow with `on_busy="merge"` has stored.

Each message is a commit of its own. Its caller then runs the turn that answers all that are stored, unless
someone else has. That turn continues the call of the newest message, and the other callers join that call.
"""

from picoflow.actions import unanswered
from picoflow.document.draft import Draft
from picoflow.document.journal import JournalEntry
from picoflow.document.schedule import due_work
from picoflow.document.snapshot import Snapshot
from picoflow.errors import SessionEnded, TurnFailed
from picoflow.runtime.call import EngineCall
from picoflow.runtime.cancel_token import CancelToken
from picoflow.runtime.services import Services
from picoflow.runtime.turn_runner import TurnRunner
from picoflow.turn import failure
from picoflow.turn.triggers import AnswerTrigger


async def answer(services: Services, call: EngineCall, snapshot: Snapshot, token: CancelToken) -> Snapshot:
    """See the call's stored message answered, and make `call` the one that answered it.

    Raises what the answering turn did, even if another caller ran it.
    """
    snapshot = await TurnRunner(services, call, AnswerTrigger()).run(snapshot, token)
    entry = await services.repository.read(snapshot, lambda now: now.entry_that_closed(call.first_revision))
    if entry is None or entry.closed is None or entry.closed.how == "handed_over":
        return snapshot
    if entry.closed.how == "answered":
        call.first_revision = entry.follows or entry.revision
        return snapshot
    if entry.closed.how == "ended":
        raise SessionEnded(f'Session "{snapshot.head.id}" ended before this message was answered.')
    actions = (await services.repository.read(snapshot, call.reply)).actions
    error = (
        failure.cancelled_error(snapshot.head.id)
        if entry.closed.how == "stopped"
        else _failure(snapshot, entry)
    )
    error.session_id, error.actions = snapshot.head.id, actions
    raise error


def message_in_the_way(call: EngineCall, snapshot: Snapshot) -> int | None:
    """Return the revision of a newer message that held the effect for which this call's reply was waiting.

    That message's answer decides what becomes of the effect, and so is this call's reply too.
    """
    if not call.is_unanswered(snapshot):
        return None
    last = snapshot.records_of_call(call.first_revision)[-1].journal[0].revision
    later = snapshot.entries_since(last + 1)
    return next((each.revision for each in later if (each.kind, each.result) == ("message", "stored")), None)


def _failure(snapshot: Snapshot, entry: JournalEntry) -> TurnFailed:
    kinds = {kind.code: kind for kind in TurnFailed.__subclasses__()}
    kind = kinds.get(entry.error.code or "", TurnFailed) if entry.error else TurnFailed
    cause = f" {entry.error.type} was raised." if entry.error else ""
    return kind(f'The turn failed at revision {entry.revision} of session "{snapshot.head.id}".{cause}')


async def claim_overdue(services: Services, snapshot: Snapshot) -> tuple[Snapshot, EngineCall | None]:
    """Take on, for a worker, the messages whose deadline has passed. Return their call if it is now its own.

    The try is counted in a commit first, so that a message which kills every worker does not do so for ever.
    """
    config = services.config

    def edit(draft: Draft) -> EngineCall | None:
        waiting = draft.head.unanswered
        if waiting is None or not due_work(draft.head, draft.now, "answer"):
            return None
        if waiting.tries < unanswered.MOST_TRIES:
            unanswered.count_try(draft, config.limits.turn_seconds)
            return EngineCall(waiting.revisions[-1])
        draft.kind = "answer"
        error = TurnFailed(
            f"Workers began {waiting.tries} times to answer these messages, and none finished."
        )
        failure.record_interrupted_turn(draft, config.flow_of(draft.head), AnswerTrigger(), error)
        return None

    return await services.repository.commit_with_retry(snapshot, "retry", edit)
