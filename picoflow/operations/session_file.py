"""Reading a session from an exported file, which a person may have edited."""

from pathlib import Path

from picoflow.document.change import Change
from picoflow.document.draft import Draft
from picoflow.document.head import COMMIT_FIELDS
from picoflow.document.json_values import canonical
from picoflow.document.session import Session, head_after
from picoflow.document.snapshot import Snapshot
from picoflow.errors import InvalidDocument, InvalidInput, LimitExceeded
from picoflow.operations.file_checks import check_references

_MAX_FILE_BYTES = 400_000_000
"""This leaves room for the largest session, even when it is indented."""


def session_files(folder: Path) -> list[Path]:
    """List a folder's `.json` files by name. Raises `InvalidInput` if it has none, and `OSError`."""
    files = sorted(path for path in folder.iterdir() if path.suffix.lower() == ".json")
    if not files:
        raise InvalidInput(f"{folder} has no .json files.")
    return files


def read_session(path: Path) -> Session:
    """Return the session in a file, with any change that was made by hand recorded as a new revision.

    Raises `InvalidInput` if the file cannot be read, `LimitExceeded` if it is too large, and
    `InvalidDocument` or `IncompatibleSession` if it is not a session that this release can open.
    """
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
        if len(content) > _MAX_FILE_BYTES:
            raise LimitExceeded(f"{path} is over {_MAX_FILE_BYTES:,} bytes, so it is not one session.")
        return record_manual_edit(Session.from_json(content))
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read: {error.strerror}.") from None
    except InvalidDocument as error:
        raise InvalidDocument(f"{path}: {error}") from None


def record_manual_edit(session: Session) -> Session:
    """Return the session with a journal that adds up to its head.

    If the head was changed by hand, the journal no longer leads to it. An "edit" revision is then added,
    whose patch is the difference. Raises `InvalidDocument` if an edit names what the session does not have.
    """
    change, recorded = Change(session.whole_head(), session.by_commit()), head_after(session.journal)
    check_references(session)
    edited = change.head.model_copy(update={name: getattr(recorded, name) for name in COMMIT_FIELDS})
    base = Snapshot.of(Change(recorded, change.commits))
    before, after = (canonical(head.model_dump(mode="json")) for head in (recorded, edited))
    if before == after:  # An editor may have sorted the keys, which is no edit.
        return base.session()
    draft = Draft(base, "edit", recorded.updated_at)
    draft.head = edited
    return base.extend(draft.build_whole_commit()).session()
