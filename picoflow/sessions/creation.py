"""Saving a new session, which may begin with the messages of an earlier conversation."""

from picoflow.document.json_values import size_of
from picoflow.document.snapshot import Snapshot
from picoflow.errors import InvalidInput, SessionFull
from picoflow.flow.flow import Flow
from picoflow.limits import Limits
from picoflow.models.protocol import Identity
from picoflow.models.transcript import Transcript, too_large
from picoflow.sessions.compatibility import new_session_draft
from picoflow.sessions.repository import SessionRepository
from picoflow.sessions.size import check_size


async def try_create(
    repository: SessionRepository, flow: Flow, identity: Identity, history: Transcript | None, limits: Limits
) -> Snapshot | None:
    """Save the session with its whole history in one commit. The answer is None if the id is taken."""
    draft = new_session_draft(flow, identity, repository.now(), history)
    change = draft.build_commit()
    if draft.messages:
        try:
            check_size(draft.base, size_of(change.rows[0]) + size_of(change.head_json), limits)
        except SessionFull:
            raise too_large(limits) from None
    return await repository.try_commit(draft.base, change)


async def check_began_with(repository: SessionRepository, snapshot: Snapshot, history: Transcript) -> None:
    """Refuse a history for an existing session, unless it is the one with which the session began."""
    first = await repository.read(snapshot, lambda loaded: loaded.records_at(1))
    if not history.is_stored_as(first.messages):
        raise InvalidInput(
            f'Session "{snapshot.head.id}" already exists, and did not begin with this history. A history '
            "only starts a session: leave it out to carry this one on, or use a new id."
        )
