"""A user's store that shares no code with the bundled ones, and so knows nothing of profiles."""

import asyncio

from picoflow.search import summary_passes
from picoflow.store import Change, Summary, Version


class DictStore:
    def __init__(self):
        self.heads, self.rows, self.summaries = {}, {}, {}

    def _version(self, session_id):
        summary = self.summaries.get(session_id)
        return summary and Version(summary.revision, summary.commit_id)

    async def load(self, session_id, *, after=None):
        await asyncio.sleep(0)
        if session_id not in self.heads:
            return None
        return Change.from_json(self.heads[session_id], self.rows[session_id])

    async def save(self, change, *, expected):
        await asyncio.sleep(0)
        head = change.head
        if self._version(head.id) != expected:
            return False
        self.heads[head.id], self.summaries[head.id] = change.head_json, Summary.of(head)
        self.rows[head.id] = [*self.rows.get(head.id, ()), *change.rows]
        assert len(self.rows[head.id]) == head.revision
        return True

    async def delete(self, session_id, *, expected=None):
        if session_id not in self.heads or expected not in (None, self._version(session_id)):
            return False
        del self.heads[session_id], self.rows[session_id], self.summaries[session_id]
        return True

    async def search(self, query):
        found = {(s.updated_at, s.id): s for s in self.summaries.values() if summary_passes(s, query)}
        places = [place for place in sorted(found, reverse=True) if not query.after or place < query.after]
        return [found[place] for place in places[: query.limit]]

    async def close(self):
        pass
