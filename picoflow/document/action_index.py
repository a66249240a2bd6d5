"""The index through which the engine reaches a session's actions and approvals."""

from bisect import bisect_left
from collections.abc import Collection, Iterable
from itertools import chain, count
from typing import Any, NamedTuple, Protocol

from picoflow.document.actions import Action, ApprovalRequest
from picoflow.document.journal import Archive
from picoflow.document.outline import Kept, ListName, Outline
from picoflow.document.subflows import SubFlowEntry


class HoldsActions(Protocol):
    """Anything that lists actions and approvals, which is a `Head` or a whole `Session`."""

    actions: list[Action]
    approvals: list[ApprovalRequest]
    subflows: list[SubFlowEntry]


class Archived(NamedTuple):
    """An action or an approval from an archive, and its position in its whole list."""

    position: int
    record: Any


class Archives(Protocol):
    """Where the actions and approvals that have left the head are found. A `Snapshot` is one."""

    def archived(self, record_id: str) -> Archived | None: ...
    def archives_since(self, revision: int) -> list[Archive]: ...
    def all_archives(self) -> list[Archive]: ...


def _outline_of(head: object) -> Outline | None:
    return vars(head).get("outline")


def numbered(head: object, name: ListName) -> dict[int, Any]:
    """Return the items that a head has of one list, by their positions in the whole list."""
    if not (items := getattr(head, name)):
        return {}
    kept: Kept = getattr(outline, name) if (outline := _outline_of(head)) else Kept()
    # Any beyond those that the outline knows of have been added by a draft.
    return dict(zip(chain(kept.positions, count(kept.count)), items, strict=False))


def length_of(head: object, name: ListName) -> int:
    """Return how long one of a head's lists is, counting the items that have left it."""
    if outline := _outline_of(head):
        kept: Kept = getattr(outline, name)
        return kept.count - len(kept.positions) + len(getattr(head, name))
    return len(getattr(head, name))


def merged(head: object, name: ListName, archives: Iterable[Archive]) -> list[Any]:
    """Return the newest version of each item that is in these archives or in the head, in order."""
    items: dict[int, Any] = {}
    for archive in archives:
        items |= getattr(archive, name)
    items |= numbered(head, name)
    return [items[position] for position in sorted(items)]


class ActionIndex:
    """The engine's only way to a session's actions and approvals: `snapshot.actions` and `draft.actions`.

    A stored head keeps those that are in play, and the rest are in `archives`. An index without `archives`
    sees only the head's. Lists are new ones, oldest first. Only a draft's index may be written to.
    """

    __slots__ = ("_archives", "_head")

    def __init__(self, head: HoldsActions, archives: Archives | None = None) -> None:
        self._head, self._archives = head, archives

    # These read only the head, and are cheap enough for every turn.

    def in_play(self) -> list[Action]:
        """Return the actions that something may still happen to, or that the model has yet to hear about."""
        if not self._head.actions:
            return []
        with_live_approval = {approval.action_id for approval in self._head.approvals if approval.live}
        return [
            each
            for each in self._head.actions
            if each.told != each.status
            or each.open
            or each.held
            or each.deliver_at
            or each.parked
            or each.id in with_live_approval
        ]

    def in_head(self) -> list[Action]:
        """Return the actions in play, each job's latest success, and any that closed in this draft."""
        return list(self._head.actions)

    def open(self) -> list[Action]:
        return [each for each in self._head.actions if each.open]

    def live_approvals(self) -> list[ApprovalRequest]:
        """Return the approvals that are pending, or approved and not yet used."""
        return [each for each in self._head.approvals if each.live]

    def pending_approvals(self) -> list[ApprovalRequest]:
        return [each for each in self._head.approvals if each.status == "pending"]

    def asked_in_chat(self) -> list[ApprovalRequest]:
        """Return the pending approvals that the owner may answer in words."""
        return [each for each in self._head.approvals if each.in_chat and each.status == "pending"]

    def needs_operator(self) -> bool:
        """Return whether there is an effect whose outcome is unknown, or an outcome that is parked."""
        return any(each.status == "unknown" or each.parked for each in self._head.actions)

    def kept(self) -> dict[str, Action | ApprovalRequest]:
        """Return the actions and approvals that the head has, by id."""
        return {each.id: each for each in self._head.actions} | {
            each.id: each for each in self._head.approvals
        }

    def ids_to_keep(self) -> set[str]:
        """Return the ids of the actions and approvals that the stored head must keep."""
        scopes = {None, *[entry.id for entry in self._head.subflows]}
        succeeded = [a for a in self._head.actions if a.kind == "job" and a.status == "succeeded"]
        results = {(a.scope, a.name): a for a in succeeded if a.scope in scopes}
        actions = [*self.in_play(), *results.values()]
        ids = [*[a.id for a in actions], *[a.approval_id for a in actions]]
        return {*filter(None, ids), *[approval.id for approval in self.live_approvals()]}

    @property
    def action_count(self) -> int:
        """How many actions the session has ever had. Ids and idempotency keys derive from it."""
        return length_of(self._head, "actions")

    @property
    def approval_count(self) -> int:
        return length_of(self._head, "approvals")

    def added_since(self, count: int) -> list[Action]:
        """Return the actions that a draft has proposed since the session had `count` of them."""
        added = self.action_count - count
        return self._head.actions[-added:] if added else []

    # These may reach an action or an approval that has left the head, and so may raise `NotLoaded`.

    def get(self, action_id: str | None) -> Action | None:
        found = self._find("actions", action_id)
        return found if isinstance(found, Action) else None

    def approval(self, approval_id: str | None) -> ApprovalRequest | None:
        found = self._find("approvals", approval_id)
        return found if isinstance(found, ApprovalRequest) else None

    def _find(self, name: ListName, record_id: str | None) -> object:
        if not isinstance(record_id, str):
            return None
        found = next((each for each in reversed(getattr(self._head, name)) if each.id == record_id), None)
        if found is None and (archives := self._archives_of(name)) and record_id.isprintable():
            archived = archives.archived(record_id)
            return archived.record if archived else None
        return found

    def changed_since(self, revision: int) -> list[Action]:
        """Return the actions whose trail has an entry from this revision or a later one."""
        return [each for each in self._since("actions", revision) if each.trail[-1].revision >= revision]

    def open_or_changed_in(self, revisions: Collection[int]) -> list[Action]:
        """Return the open actions, and those whose trail has an entry from one of these revisions."""
        actions = self._since("actions", min(revisions))
        return [
            each for each in actions if each.open or any(entry.revision in revisions for entry in each.trail)
        ]

    # These need every archive. Their cost grows with the session, so an ordinary turn must not use them.

    def all(self) -> list[Action]:
        return self._since("actions", 1)

    def all_approvals(self) -> list[ApprovalRequest]:
        return self._since("approvals", 1)

    def _since(self, name: ListName, revision: int) -> list[Any]:
        if archives := self._archives_of(name):
            found = archives.archives_since(revision) if revision > 1 else archives.all_archives()
            return merged(self._head, name, found)
        return list(getattr(self._head, name))

    def _archives_of(self, name: ListName) -> Archives | None:
        """Return the archives, unless the head has the whole of this list."""
        kept: Kept | None = getattr(_outline_of(self._head), name, None)
        return self._archives if kept and kept.count > len(kept.positions) else None

    # These write. Each assigns a new list, because the old one is shared with the draft's snapshot.

    def add(self, action: Action) -> None:
        self._head.actions = [*self._head.actions, action]

    def replace(self, action: Action) -> None:
        self._replace("actions", action)

    def add_approval(self, approval: ApprovalRequest) -> None:
        self._head.approvals = [*self._head.approvals, approval]

    def replace_approval(self, approval: ApprovalRequest) -> None:
        self._replace("approvals", approval)

    def _replace(self, name: ListName, new: Action | ApprovalRequest) -> None:
        items, outline = getattr(self._head, name), _outline_of(self._head)
        if any(each.id == new.id for each in items):
            setattr(self._head, name, [new if each.id == new.id else each for each in items])
        elif outline and self._archives and (archived := self._archives.archived(new.id)):
            # It had left the head, and comes back at its place, as for a success that is reported late.
            kept: Kept = getattr(outline, name)
            place = bisect_left(kept.positions, archived.position)
            positions = (*kept.positions[:place], archived.position, *kept.positions[place:])
            setattr(self._head, name, [*items[:place], new, *items[place:]])
            moved = outline.model_copy(update={name: Kept(count=kept.count, positions=positions)})
            self._head.outline = moved  # type: ignore[attr-defined]  # Only a `Head` has archives.
