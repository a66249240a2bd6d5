"""Saving a copy of a session. A copy can be continued, but no action that was open in it can ever run."""

from datetime import datetime
from typing import Literal

from picoflow.actions import cancellation
from picoflow.document.change import Change
from picoflow.document.draft import Draft
from picoflow.document.head import SCHEMA_VERSION, Origin
from picoflow.document.json_values import check_name
from picoflow.document.session import Session
from picoflow.document.snapshot import Snapshot
from picoflow.errors import SessionConflict
from picoflow.search import check_not_a_profile
from picoflow.store import Store


async def save_copy(
    store: Store, session: Session, kind: Literal["import", "fork"], session_id: str, now: datetime
) -> Session:
    """Save `session` under the id `session_id`, marked as a copy, and return that copy.

    Raises `SessionConflict` if the id is taken, and `InvalidInput` if it is not a valid id.
    """
    base = Snapshot.of(Change(session.whole_head(), session.by_commit()))
    draft = Draft(base, "copy", now)
    draft.head.schema_version = SCHEMA_VERSION
    draft.head.id = check_name(session_id, "The session's id")
    check_not_a_profile(session_id)
    cancellation.mark_as_copy(
        draft, Origin(kind=kind, session_id=session.id, revision=session.revision, at=now)
    )
    copy = base.extend(draft.build_whole_commit()).session()
    if not await store.save(copy.to_change(), expected=None):
        raise SessionConflict(f'Session "{session_id}" already exists. Give the copy another id, with --id.')
    return copy
