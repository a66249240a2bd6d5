"""Saving a new session, which may begin with the messages of an earlier conversation."""

from datetime import datetime

from picoflow.document.draft import Draft
from picoflow.document.head import Head
from picoflow.document.json_values import size_of
from picoflow.document.records import Usage
from picoflow.document.snapshot import Snapshot
from picoflow.document.tracked_state import empty_state
from picoflow.errors import InvalidInput, SessionFull
from picoflow.flow.flow import Flow
from picoflow.limits import Limits
from picoflow.models.protocol import Identity
from picoflow.models.transcript import Transcript, too_large
from picoflow.sessions.repository import SessionRepository
from picoflow.sessions.size import check_size
from picoflow.turn.scopes import current_memory

NOT_SCREENED = "The flow's on_message hooks do not see a history, so its text is stored as it was given."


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


def new_session_draft(
    flow: Flow, identity: Identity, now: datetime, history: Transcript | None = None
) -> Draft:
    """The draft that creates a session. A history goes into the memory of its first step."""
    head = Head(
        id=identity.session_id,
        flow=flow.name,
        flow_version=flow.version,
        owner=identity.owner,
        tenant=identity.tenant,
        context=dict(identity.context),
        revision=0,
        commit_id="",
        created_at=now,
        updated_at=now,
        expires_at=now + flow.idle_ttl if flow.idle_ttl else None,
        step=flow.steps[0].name,
        state=empty_state(flow.state, flow.name),
        sensitive=flow.sensitive_names(),
        usage=Usage(),
    )
    draft = Draft(Snapshot.empty(head), "create", now)
    if history and history.messages:
        _add_history(draft, flow, history)
    return draft


def _add_history(draft: Draft, flow: Flow, history: Transcript) -> None:
    place = {"memory": current_memory(flow, draft.head), "revision": draft.revision}
    for number, message in enumerate(history.messages):
        author = (draft.head.owner or "user") if message.role == "user" else message.author
        draft.messages.append(message.model_copy(update={**place, "number": number, "author": author}))
    for warning, positions in history.warnings.items():
        draft.log("warning", warning, {"positions": list(positions)})
    if flow.hooks.on_message:
        draft.log_engine_event("warning", NOT_SCREENED)
