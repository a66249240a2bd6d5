"""The sessions that this process has loaded, kept so that the next turn reads only what is new."""

from collections import OrderedDict

from picoflow.document.snapshot import Snapshot


class SnapshotCache:
    """The most recently used snapshots that fit in `capacity` bytes of memory."""

    def __init__(self, capacity: int) -> None:
        self._snapshots: OrderedDict[str, Snapshot] = OrderedDict()
        self._free = self._capacity = capacity

    def get(self, session_id: str) -> Snapshot | None:
        return self._snapshots.get(session_id)

    def put(self, snapshot: Snapshot) -> Snapshot:
        """Keep the snapshot in place of any other of its session, and return it."""
        self.evict(snapshot.head.id)
        if (size := _estimated_bytes(snapshot)) <= self._capacity:
            self._snapshots[snapshot.head.id] = snapshot
            self._free -= size
            while self._free < 0:
                self.evict(next(iter(self._snapshots)))
        return snapshot

    def evict(self, session_id: str) -> None:
        if snapshot := self._snapshots.pop(session_id, None):
            self._free += _estimated_bytes(snapshot)


def _estimated_bytes(snapshot: Snapshot) -> int:
    """About how much memory a snapshot takes: its text, and Python's cost for each record."""
    text = 10 * snapshot.head_bytes + 3 * snapshot.history_bytes
    return 8_000 + text + 3_000 * snapshot.revision + 2_500 * sum(snapshot.lengths.values())
