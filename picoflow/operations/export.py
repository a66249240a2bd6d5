"""Writing many sessions into a folder, one file each."""

import re
from pathlib import Path

from picoflow.document.json_values import digest
from picoflow.document.session import Session
from picoflow.engine import Engine
from picoflow.errors import IncompatibleSession, InvalidDocument, InvalidInput, SessionNotFound
from picoflow.operations.redaction import redact
from picoflow.sessions.heads import search_exactly
from picoflow.store import Query, Store

_PLAIN_ID = re.compile(r"[a-z0-9][a-z0-9_-]{0,99}")
"""An id that is a file name of its own on every system, even where upper and lower case are one."""


async def find_ids(store: Store, query: Query, limit: int | None, unreadable: dict[str, str]) -> list[str]:
    """List the sessions that match, the latest first. Rows that cannot be read are added to `unreadable`."""
    ids: dict[str, None] = {}
    async for summary in search_exactly(store, query, unreadable):
        ids[summary.id] = None
        if len(ids) == limit:
            break
    return list(ids)


def file_name(session_id: str) -> str:
    """Return a name that no other id gets, and that stays inside its folder whatever the id holds."""
    if _PLAIN_ID.fullmatch(session_id):
        return f"{session_id}.json"
    return f"{re.sub(r'[^A-Za-z0-9]+', '_', session_id)[:60]}.{digest(session_id)[:12]}.json"


def unused_sensitive_names(session: Session) -> list[str]:
    """Return the names that the flow calls sensitive, and that nothing in the session has."""
    document = session.to_json() if session.sensitive else ""
    return [name for name in session.sensitive if not re.search(rf'"{re.escape(name)}\\?":', document)]


class FolderExport:
    """A folder that is being filled. A session that cannot be read is noted, and the rest go on."""

    def __init__(self, path: Path, *, raw: bool) -> None:
        self.path, self._raw = path, raw
        self.written: set[Path] = set()
        self.problems: dict[str, str] = {}
        """Why a session was not written, by its id."""
        self._is_used: dict[str, bool] = {}
        """For each sensitive name, whether some session has it."""

    async def add(self, engine: Engine, session_id: str) -> None:
        """Write a session, in place of any earlier export of it. Raises `InvalidInput` if that is refused."""
        try:
            session = await engine.get(session_id)
            text = (session if self._raw else redact(session)).to_json(indent=2)
        except (SessionNotFound, InvalidDocument, IncompatibleSession) as error:
            self.problems[session_id] = str(error)
            return
        unused = unused_sensitive_names(session)
        for name in [] if self._raw else session.sensitive:
            self._is_used[name] = self._is_used.get(name) or name not in unused
        file = self.path / file_name(session_id)
        partial = file.with_suffix(".partial")  # An export that is cut off must leave no half of a session.
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            partial.write_text(f"{text}\n", encoding="utf-8")
            self.written.add(partial.replace(file))
        except OSError as error:
            raise InvalidInput(f"{file} cannot be written: {error.strerror}.") from None

    def unused_names(self) -> list[str]:
        """Return the sensitive names that none of the redacted sessions has."""
        return [name for name, is_used in self._is_used.items() if not is_used]

    def other_files(self) -> int:
        """Count the `.json` files that were in the folder already, and that this export did not replace."""
        return len(set(self.path.glob("*.json")) - self.written)
