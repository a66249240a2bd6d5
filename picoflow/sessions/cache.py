"""The sessions that this process has loaded, kept so that the next turn reads only what is new."""

from collections import OrderedDict

from picoflow.document.snapshot import Snapshot


class SnapshotCache:
    """The most recently used snapshots that fit in `capacity` bytes of memory."""

    def __init__(self, capacity: int) -> None:
        self._snapshots: OrderedDict[str, tuple[Snapshot, int]] = OrderedDict()
        self._free = self._capacity = capacity

    def get(self, session_id: str) -> Snapshot | None:
        return self._snapshots.get(session_id, (None, 0))[0]

    def put(self, snapshot: Snapshot) -> Snapshot:
        """Keep the snapshot in place of any other of its session, and return it."""
        self.evict(snapshot.head.id)
        if (size := _estimated_bytes(snapshot)) <= self._capacity:
            self._snapshots[snapshot.head.id] = snapshot, size
            self._free -= size
            while self._free < 0:
                self.evict(next(iter(self._snapshots)))
        return snapshot

    def evict(self, session_id: str) -> None:
        self._free += self._snapshots.pop(session_id, (None, 0))[1]


def _estimated_bytes(snapshot: Snapshot) -> int:
    """About how much memory a snapshot takes: its text, and Python's cost for each record."""
    messages = snapshot.windows.estimated_bytes if snapshot.windows else 0
    return 8_000 + 10 * snapshot.head_bytes + snapshot.history.estimated_bytes + messages
