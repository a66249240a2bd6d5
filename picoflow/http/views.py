"""What each audience is shown, whatever the protocol. A field that is not listed here is never sent.

The audiences are a session's owner, an operator, and a reviewer, who may decide an approval and nothing else.
A person to whom a session is handed over is shown what its owner is.
The models' names and docstrings are published in the OpenAPI description.
"""

from collections.abc import Iterable
from datetime import datetime
from itertools import islice
from typing import Any, Literal

from picoflow.actions.approvals import has_approved, has_authority
from picoflow.document.action_index import ActionIndex
from picoflow.document.actions import Action, ActionStatus, ApprovalRequest, ApprovalStatus
from picoflow.document.cancellation import Cancellation, was_open_at
from picoflow.document.head import Head
from picoflow.document.journal import JournalEntry
from picoflow.document.records import Actor, Attachment, Record, Status, Usage
from picoflow.document.snapshot import Snapshot
from picoflow.document.undone import is_shown_to_user, is_unheard
from picoflow.document.waiting import Handover
from picoflow.errors import SessionNotFound, TurnCancelled
from picoflow.events import Reply
from picoflow.http.access import is_operator


class ActionView(Record):
    """An effect or a job, without its arguments or its result."""

    id: str
    kind: Literal["effect", "job"]
    name: str
    status: ActionStatus
    held: bool

    @classmethod
    def of(cls, action: Action) -> "ActionView":
        return cls(**{name: getattr(action, name) for name in cls.model_fields})


class ApprovalView(Record):
    """A request for approval.

    `args`, `editable`, `summary` and `approvers` are shown only to those whom it asks. It needs `count`
    people, of whom `approved_count` have approved. It is not `decidable` for one of those. If it is `held`,
    its action will not run, even when approved, until a message from the user has been answered.
    """

    id: str
    session_id: str
    action_id: str
    name: str
    status: ApprovalStatus
    role: str | None
    requested_at: datetime
    expires_at: datetime
    requested_by: str | None
    decidable: bool
    args: dict[str, Any] | None
    editable: list[str]
    summary: str | None
    in_chat: bool
    count: int
    approved_count: int
    approvers: list[str]
    held: bool

    @classmethod
    def of(
        cls, approval: ApprovalRequest, owner: str | None, actor: Actor, actions: Iterable[Action] = ()
    ) -> "ApprovalView":
        """Show an approval. Its action must be among `actions` for `held` to be known."""
        is_asked = has_authority(owner, approval, actor)
        # The record lists approvers only if it needs several, and otherwise names one as its decider.
        approved_alone = approval.count == 1 and approval.status in ("approved", "consumed")
        approvers = [approval.decided_by] if approved_alone and approval.decided_by else approval.approvers
        shown = {name: value for name, value in approval if name in cls.model_fields} | {
            "requested_by": owner,
            "decidable": is_asked and not has_approved(approval, actor),
            "approved_count": len(approvers),
            "approvers": [each.id for each in approvers],
            "held": any(each.id == approval.action_id and each.held and each.unclaimed for each in actions),
        }
        # A summary is made from the arguments, so it is as private as they are.
        hidden: dict[str, Any] = {"args": None, "editable": [], "summary": None, "approvers": []}
        return cls.model_validate(shown if is_asked else shown | hidden)


class ReplyView(Record):
    """The result of a call. A reviewer sees the actions that they decided on, and no conversation."""

    text: str = ""
    data: Any = None
    cards: list[Any] = []
    session_id: str
    revision: int
    step: str | None = None
    status: Status | None = None
    usage: Usage | None = None
    approvals: list[ApprovalView] = []
    actions: list[ActionView]

    @classmethod
    def of(cls, reply: Reply, owner: str | None, actor: Actor) -> "ReplyView":
        return cls.model_validate(
            vars(reply)
            | {"approvals": [ApprovalView.of(each, owner, actor, reply.actions) for each in reply.approvals]}
            | {"actions": [ActionView.of(action) for action in reply.actions]}
        )

    @classmethod
    def for_reviewer(
        cls, snapshot: Snapshot, approval_id: str, actor: Actor, *, corrected: bool
    ) -> "ReplyView":
        """Show the action that a decision was about, and the one that replaced it if it was `corrected`.

        If that still needs other people, its approval is shown too.
        """
        approval = snapshot.actions.approval(approval_id)
        decided = snapshot.actions.get(approval.action_id) if approval else None
        if decided is None:  # The session was deleted, and its id used again.
            raise SessionNotFound(snapshot.head.id)
        actions = snapshot.actions.changed_since(decided.trail[-1].revision)
        # A correction proposes a second action in the commit that ends the first.
        replacements = [
            each
            for each in actions
            if corrected
            and each.name == decided.name
            and each.trail[0].revision == decided.trail[-1].revision
        ]
        shown = [ActionView.of(action) for action in (decided, *replacements)]
        waiting = [
            ApprovalView.of(each, snapshot.head.owner, actor, actions)
            for each in snapshot.actions.pending_approvals()
            if any(action.id == each.action_id for action in shown)
        ]
        return cls(session_id=snapshot.head.id, revision=snapshot.revision, actions=shown, approvals=waiting)


class MessageView(Record):
    """A message that the user wrote or was shown. One that has a `card` has no text."""

    number: int
    revision: int
    at: datetime
    role: str
    author: str
    text: str
    data: Any
    card: Any
    attachments: list[Attachment]
    failed: bool
    """Whether its turn failed or was cancelled, so that the flow never took it in."""
    stopped: bool = False
    """Whether a stop ended its turn. Such a message is saved after that stop, though it was sent before."""
    request_id: str | None = None
    """The `Idempotency-Key` of a user's message. A failed message that is sent again is saved again."""


def messages_since(
    snapshot: Snapshot, revision: int, *, start: int = 0, limit: int | None = None
) -> list[MessageView]:
    """Return up to `limit` messages that were committed after `revision`, from the one numbered `start`."""
    # Everything here is lazy, so no commit is parsed once the limit is reached.
    commits = snapshot.records_after(revision) if limit is None else snapshot.records_from_message(start)
    found = (
        MessageView(
            number=message.number,
            revision=message.revision,
            at=commit.journal[0].at,
            role=message.role,
            author=message.author,
            text=message.content,
            data=message.data,
            card=message.card,
            attachments=list(message.attachments),
            failed=commit.journal[0].failed or is_unheard(message, snapshot.head.undone),
            stopped=was_stopped_in_flight(commit.journal[0]),
            request_id=commit.journal[0].request_id if message.role == "user" else None,
        )
        for commit in commits
        for message in commit.messages
        if message.number >= start
        and message.revision > revision
        and is_shown_to_user(message, snapshot.head.undone)
    )
    return list(islice(found, limit))


def was_stopped_in_flight(entry: JournalEntry) -> bool:
    return entry.failed and entry.error is not None and entry.error.code == TurnCancelled.code


class StopView(Record):
    """A cancellation or a rewind, as a line of the transcript.

    `open_actions` are the ids of the actions that it found open. The session's `actions` tell what has become
    of them.
    """

    revision: int
    at: datetime
    kind: Literal["cancel", "rewind"]
    by_owner: bool
    open_actions: list[str]


def _stops_among(entries: list[JournalEntry], head: Head) -> list[StopView]:
    """Return those of the entries that are stops, and that no rewind took back. `head` must be whole.

    They come from the journal, because in the head a stop can share its record with the one before.
    """
    rewound = [range(each.first, each.last + 1) for each in head.undone if each.rewound]
    return [
        StopView(
            revision=entry.revision,
            at=entry.at,
            kind=entry.kind,
            by_owner=entry.actor is not None and entry.actor.id == head.owner,
            open_actions=[each.id for each in ActionIndex(head).all() if was_open_at(each, entry.revision)],
        )
        for entry in entries
        if entry.kind in ("cancel", "rewind") and not any(entry.revision in each for each in rewound)
    ]


def cancellation_for(actor: Actor, cancellation: Cancellation) -> Cancellation:
    """Hide effects' raw results from all but operators. The owner hears of them in the flow's own words."""
    return cancellation if is_operator(actor) else cancellation.model_copy(update={"receipts": {}})


class HandoverView(Record):
    """The session is with the person whose id is `taken_by`, or else waits for someone with the `role`."""

    role: str | None
    since: datetime
    taken_by: str | None
    taken_by_you: bool

    @classmethod
    def of(cls, handover: Handover, actor: Actor) -> "HandoverView":
        person = handover.taken_by.id if handover.taken_by else None
        return cls(role=handover.role, since=handover.since, taken_by=person, taken_by_you=person == actor.id)


class SessionView(Record):
    """Where a session stands, without its state or its messages."""

    id: str
    flow: str
    owner: str | None
    status: Status
    step: str
    revision: int
    created_at: datetime
    updated_at: datetime
    usage: Usage
    approvals: list[ApprovalView]
    actions: list[ActionView]
    cancellation: Cancellation | None
    handover: HandoverView | None

    @classmethod
    def of(cls, head: Head, actor: Actor) -> "SessionView":
        """Show a head that is whole, since the view lists every action and approval."""
        index = ActionIndex(head)
        opened = index.open()
        return cls.model_validate(
            {name: value for name, value in head if name in cls.model_fields}
            | {"approvals": [ApprovalView.of(a, head.owner, actor, opened) for a in index.all_approvals()]}
            | {"actions": [ActionView.of(action) for action in index.all()]}
            | {"cancellation": cancellation_for(actor, Cancellation.of(head)) if head.stops else None}
            | {"handover": HandoverView.of(head.handover, actor) if head.handover else None}
        )


class Update(Record):
    """The session as it is now, and the messages and stops that were committed since the last update.

    If earlier messages have changed, `replaces_after` is a revision. Drop the messages and stops that you
    have from later revisions: the update has all of those that still stand.
    """

    session: SessionView
    messages: list[MessageView]
    stops: list[StopView] = []
    replaces_after: int | None = None

    @classmethod
    def of(cls, snapshot: Snapshot, seen: int, actor: Actor) -> "Update":
        """Show what has changed for a listener who has seen the revision `seen`."""
        after = seen
        for entry in snapshot.entries_since(seen + 1):
            if entry.kind == "rewind":  # It may also bring back what an earlier rewind took.
                after = 0
            elif entry.closed and entry.closed.how not in ("answered", "handed_over"):
                after = min(after, entry.closed.revisions[0] - 1)  # Those messages are now `failed`.
        head = snapshot.whole_head()
        return cls(
            session=SessionView.of(head, actor),
            messages=messages_since(snapshot, after),
            stops=_stops_among(snapshot.entries_since(after + 1), head),
            replaces_after=after if after < seen else None,
        )
