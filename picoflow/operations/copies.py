"""Copies of a session. A copy can be carried on, but nothing that was open in it can ever run."""

from datetime import datetime
from pathlib import Path
from typing import Literal

from picoflow.actions import cancellation
from picoflow.document import patch
from picoflow.document.change import Change
from picoflow.document.draft import Draft
from picoflow.document.head import Origin
from picoflow.document.json_values import check_name
from picoflow.document.session import COMMIT_FIELDS, Session, head_after
from picoflow.document.snapshot import Snapshot
from picoflow.errors import InvalidDocument, InvalidInput, LimitExceeded, SessionConflict
from picoflow.store import Store

FILE_BYTES = 100_000_000
"""Room for a full document, pretty-printed."""


def read_session(path: Path) -> Session:
    try:
        with path.open("rb") as file:
            content = file.read(FILE_BYTES + 1)
        if len(content) > FILE_BYTES:
            raise LimitExceeded(f"{path} is over {FILE_BYTES:,} bytes, so it is not one session.")
        return record_manual_edit(Session.from_json(content))
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read: {error.strerror}.") from None
    except InvalidDocument as error:
        raise InvalidDocument(f"{path}: {error}") from None


def record_manual_edit(session: Session) -> Session:
    """The session with an `edit` revision, if its head was changed by hand and left its journal behind."""
    change, recorded = session.to_change(), head_after(session.journal)
    edited = change.head.model_copy(update={name: getattr(recorded, name) for name in COMMIT_FIELDS})
    base = Snapshot.of(Change(recorded, change.commits))
    changes = patch.diff(recorded.model_dump(mode="json"), edited.model_dump(mode="json"))
    if all(map(patch.is_reordering, changes)):  # An editor may have sorted the keys, which is no edit.
        return base.session()
    draft = Draft(base, "edit", recorded.updated_at)
    draft.head = edited
    return base.extend(draft.build_commit()).session()


async def save_copy(
    store: Store, session: Session, kind: Literal["import", "fork"], session_id: str, now: datetime
) -> Session:
    base = Snapshot.of(session.to_change())
    draft = Draft(base, "copy", now)
    draft.head.id = check_name(session_id, "The session's id")
    cancellation.mark_as_copy(
        draft, Origin(kind=kind, session_id=session.id, revision=session.revision, at=now)
    )
    copy = base.extend(draft.build_commit())
    if not await store.save(Change(copy.head, copy.all_records()), expected=None):
        raise SessionConflict(f'Session "{session_id}" already exists. Give the copy another id, with --id.')
    return copy.session()
